"""Our own loader, and what trainers need of it."""
