"""What makes samples. Each kind of source is one subclass of `Source`."""
