"""Saved records as one Arrow table, over the maps of their files."""

from typing import Any

import numpy as np
import pyarrow as pa

from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Array, Index
from corpuspipes._index.columns import leaves_of
from corpuspipes._leaves.saved.columns import Shape
from corpuspipes._leaves.saved.leaf import BatchLeaf


def table_of(index: Index[Any]) -> tuple[Any, Array]:
    """The table of the batches that hold its records, and each record's row."""
    found = sorted(leaves_of(index), key=lambda leaf: leaf[1][0])
    firsts, rows, size = dict[BatchLeaf, int](), np.empty(len(index), np.int64), 0
    for leaf, which, places in found:
        if not isinstance(leaf, BatchLeaf):
            raise CorpusError("to_hf_dataset() needs records as save() wrote them. Call save() after the last map().")
        if leaf not in firsts:
            firsts[leaf], size = size, size + len(leaf)
        rows[which] = firsts[leaf] + places
    tables = list(map(_table, firsts)) or [pa.table({})]
    if len({frozenset(table.column_names) for table in tables}) > 1:
        raise _unlike("records")
    try:
        return pa.concat_tables(tables, promote_options="permissive"), rows  # It copies only the narrower integers.
    except pa.ArrowTypeError as error:
        raise _unlike(f"fields ({error})") from None


def _table(leaf: BatchLeaf) -> Any:
    shape = leaf.shape
    if shape.kind not in ("dict", "tuple"):
        columns = {"input_ids" if leaf.tokens() else "text" if shape.kind == "str" else "record": (leaf.array, shape)}
    else:
        columns = dict(zip(shape.keys, zip(leaf.array.flatten(), shape.items, strict=True), strict=True))
    for name, (_, own) in columns.items():
        if _has_json(own):
            raise _unlike("records" if own is shape else f"values of {name!r}")
    return pa.table({name: array for name, (array, _) in columns.items()})


def _has_json(shape: Shape) -> bool:
    return shape.kind == "json" or any(map(_has_json, shape.items))


def _unlike(what: str) -> CorpusError:
    return CorpusError(f"The {what} are not all alike, so Arrow has no type for them. Make them so before save().")
