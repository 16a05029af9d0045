"""What Parquet and Arrow files share: the choice of columns, and rows as Python's values."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from corpuspipes._errors import ParseError
from corpuspipes._index.base import Array
from corpuspipes._index.columns import as_array
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import published

Columns = str | tuple[str, ...] | None

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(file: File) -> dict[str, str | None]:
    """What the folders straight above it say, where they have names such as `lang=en`."""
    found: dict[str, str | None] = {}
    for folder in reversed(published(file).folders()):
        name, sign, value = folder.partition("=")
        if not (name and sign):
            break
        found = {unquote(name): None if value == _NO_VALUE else unquote(value)} | found
    return found


class RowMaker:
    """Makes a file's records from batches of its `stored` columns."""

    def __init__(self, file: File, present: Sequence[str], columns: Columns, partitions: Mapping[str, Any]) -> None:
        self._constants = {name: value for name, value in partitions.items() if name not in present}
        offered, self._is_bare = [*present, *self._constants], isinstance(columns, str)
        self._names = [columns] if isinstance(columns, str) else list(columns or offered)
        for name in self._names:
            if offered.count(name) != 1:
                problem = "has no column" if name not in offered else "has several columns called"
                raise ParseError(f"{file.label()} {problem} {name!r}. Set columns= to some of {offered}.")
        self.stored = [name for name in self._names if name not in self._constants]

    def records(self, batch: Any) -> list[Any]:
        values = [self._values(batch, name) for name in self._names]
        return values[0] if self._is_bare else list(map(dict, map(zip, repeat(self._names), zip(*values, strict=True))))

    def column(self, batches: Sequence[Any]) -> Any:
        """Its first."""
        arrays = [batch.column(name) for name in self.stored[:1] for batch in batches]
        are_plain = (pa.types.is_primitive(one.type) and not pa.types.is_temporal(one.type) for one in arrays)
        if arrays and all(are_plain) and not any(one.null_count for one in arrays):
            return np.concatenate([one.to_numpy(zero_copy_only=False) for one in arrays])
        return as_array([value for batch in batches for value in self._values(batch, self._names[0])])

    def _values(self, batch: Any, name: str) -> list[Any]:
        if name in self._constants:
            return [self._constants[name]] * len(batch)
        # For text, older versions of to_pylist are many times slower.
        column = batch.column(name)
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        values: list[Any] = column.to_numpy(zero_copy_only=False).tolist() if is_text else column.to_pylist()
        return values


def taken(batch: Any, places: Array) -> Any:
    if not batch.num_columns:  # Then `take` would give no rows.
        return pa.concat_batches([batch[:1]] * len(places))
    try:
        return batch.take(places)
    except pa.ArrowNotImplementedError:  # As for string views.
        return pa.concat_batches([batch.slice(place, 1) for place in places.tolist()])
