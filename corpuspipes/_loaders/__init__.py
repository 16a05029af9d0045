"""Who makes shards: our own loader, and an adapter for each foreign loader and trainer."""
