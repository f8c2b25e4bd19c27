"""One ELF file: its symbols, source lines, debug files and unwinding rules."""
