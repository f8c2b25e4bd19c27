"""Runs the tests that depend on the kernel in QEMU guests; and the tests that need such a guest."""
