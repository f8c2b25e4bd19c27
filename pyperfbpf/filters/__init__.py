"""The filter language: text to a checked tree, and the tree to BPF or to numpy."""
