"""Finds the binary or the kernel that the code in a recorded mapping came from."""
