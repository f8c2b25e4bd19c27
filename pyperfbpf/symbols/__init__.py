"""Names for addresses: address spaces over time, ELF, DWARF and unwinding."""
