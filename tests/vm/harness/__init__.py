"""The host side of the matrix: fetches kernels, boots them and gathers results."""
