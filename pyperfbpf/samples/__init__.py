"""Samples as columns, and the account of those that were not kept."""
