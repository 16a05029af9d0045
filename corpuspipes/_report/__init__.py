"""What a pipe holds: its stages' counts, its records' lengths and its files' shares."""
