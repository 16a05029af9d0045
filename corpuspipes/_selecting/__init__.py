"""Chooses records by their content, once: jobs hash them, a rule says which stay, and a mask is stored."""
