"""Where what is worked out from a tree's records is cached, and who may read it there."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from corpuspipes._bytes.opening import fixed
from corpuspipes._index.lengths import Writes
from corpuspipes._leaves.saved.manifest import MANIFEST
from corpuspipes._ops.base import Node
from corpuspipes._ops.by_files import ByFiles
from corpuspipes._ops.sources import Load, Read, Some, Spool
from corpuspipes._storage.arrays import cached_array
from corpuspipes._storage.atomic import ReadOnly
from corpuspipes._storage.caching import default_folder
from corpuspipes._storage.scratch import scratch


def _sources(tree: Node) -> list[Read | Load]:
    ops = [node.op for node in tree.walk()]
    for op in ops:
        ops += [node.op for node in op.tree.walk()] if isinstance(op, Spool) and op.tree else []
    inside = (op.files if isinstance(op, ByFiles) else op.whole if isinstance(op, Some) else op for op in ops)
    return [op for op in inside if isinstance(op, Read | Load)]


def cache_folder(tree: Node) -> Path:
    """That of its first source."""
    for op in _sources(tree):
        for folder in [op.site.caching.folder] if isinstance(op, Load) else (file.folder for file in op.listed()):
            return folder
    return default_folder()


def paths_in(tree: Node) -> list[Path]:
    """The local files that its records come from."""
    found = list[Path]()
    for op in _sources(tree):
        found += (
            [op.site.local / MANIFEST] if isinstance(op, Load) else [p for f in op.listed() for p in f.users_paths()]
        )
    return found


def kept_array(tree: Node, kind: str, order: str, writes: Callable[[], Writes]) -> NDArray[Any]:
    """A token file's identity has only samples, so its version goes into the name."""
    key = order, [fixed(file).mark() for op in _sources(tree) if isinstance(op, Read) for file in op.listed()]
    try:
        return cached_array(cache_folder(tree), kind, key, writes, lambda: paths_in(tree))
    except ReadOnly as error:
        warnings.warn(f"{error} Until then, each run goes through the documents' lengths again.", stacklevel=2)
        folder = scratch.folder()
        scratch.claim()
        return cached_array(folder, kind, key, writes, tuple)
