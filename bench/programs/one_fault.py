"""Prints the address of a fresh page, and touches that page when a line comes on stdin."""

import ctypes
import mmap

memory = mmap.mmap(-1, mmap.PAGESIZE)
print(ctypes.addressof(ctypes.c_char.from_buffer(memory)), flush=True)
input()
memory[0] = 1
