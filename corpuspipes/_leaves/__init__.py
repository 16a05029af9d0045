"""The indexes that read storage."""
