"""libbpf: objects, programs, maps and links."""
