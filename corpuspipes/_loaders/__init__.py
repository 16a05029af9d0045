"""Who makes shards: our own loader, and an adapter for each foreign loader and trainer."""

# First, because that installs the adapter, which imports files of this folder. None may be half imported then.
import torch  # noqa: F401
