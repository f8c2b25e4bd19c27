"""What each process had mapped and what each thread was called, at every time of a recording."""
