"""Turns addresses into names, and names into addresses.

Each room imports only from those before it: binaries, history, origins, runtimes, and then stacks and search.
"""
