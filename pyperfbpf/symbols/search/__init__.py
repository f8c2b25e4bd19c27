"""From names to addresses, for filters, gates and watchpoints."""
