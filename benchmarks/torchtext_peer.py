"""Imports the pure-Python parts of torchtext 0.18, whose compiled extension does not load on current torch."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def load(name):
    """Return a module such as `torchtext.datasets`. Its hash check stays on."""
    if "torchtext" not in sys.modules:
        folder = Path(importlib.util.find_spec("torchtext").origin).parent
        # Empty packages stand in for those whose `__init__` needs the extension.
        for package in ("torchtext", "torchtext.data", "torchtext.vocab"):
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(folder.joinpath(*package.split(".")[1:]))]
        vars(sys.modules["torchtext"]).update(_WARN=False, _CACHE_DIR="unused")
    return importlib.import_module(name)
