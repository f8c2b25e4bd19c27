"""Names for code that a language runtime generates or interprets."""
