"""Ranges of a file's bytes, wherever it lies."""
