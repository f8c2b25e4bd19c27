"""From the addresses in samples to named frames."""
