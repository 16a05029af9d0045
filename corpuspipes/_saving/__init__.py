"""`save`: describe a chain, cut it into jobs, run those, and publish the folder."""
