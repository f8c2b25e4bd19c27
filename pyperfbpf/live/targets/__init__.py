"""Whom to sample. Each kind of target is one subclass of `Target`."""
