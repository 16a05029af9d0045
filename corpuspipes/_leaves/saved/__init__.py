"""A saved folder: Arrow IPC parts and the JSON manifest that lists them."""
