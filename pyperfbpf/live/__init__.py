"""Sampling running programs."""
