"""What goes into the HTML page. The modules here gather its data, and those in web/ draw it in a browser."""
