"""Gates, which say when to sample: from Python, from BPF, or by probes on native functions."""
