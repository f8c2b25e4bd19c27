"""The BPF back end: a checked tree becomes a program, linked with routines from the precompiled object."""
