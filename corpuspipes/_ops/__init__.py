"""The stages, each defined once, and the tree that a pipe makes of them. Knows nothing of torch."""
