"""What a sample can hold, and how many samples are stored."""
