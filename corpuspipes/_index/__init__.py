"""Records by position, as arithmetic alone. Knows nothing of storage, formats or torch."""
