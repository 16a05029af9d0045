"""The records of a text file, found through its checkpoints."""
