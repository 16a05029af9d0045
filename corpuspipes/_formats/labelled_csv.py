"""The CSV layout of the classification datasets, which is read often enough to earn its own fast path."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute

from corpuspipes._formats.base import Fault
from corpuspipes._formats.csv import Csv

# An odd run of quotes after ordinary text either closes a field or is text itself. So an LF after it ends a row,
# whatever came before, and the rest of the block needs no search.
_SURE_ROW_END = re.compile(rb'(?s).*[^",\r\n](?:"")*+"\r?\n')


@dataclass(frozen=True)
class LabelledCsv(Csv):
    """Rows as (the first field as an int, the others joined by spaces), built by pyarrow and not row by row."""

    delimiter: str = ","
    strict: bool = False

    def cut(self, data: bytes) -> int | None:
        # The count is not needed: a blank row has no label, and so fails the block.
        found = _SURE_ROW_END.match(data, max(len(data) - 4096, 0))
        return found.end() if found else None

    def decode_one(self, data: bytes) -> tuple[int, str]:
        label, *texts = super().decode_one(data)
        try:
            return int(label), " ".join(texts)
        except ValueError:
            raise Fault(0, f"the label {label[:60]!r} is not an integer. Replace the file.") from None

    def _records(self, columns: Sequence[Any]) -> Iterable[Any] | None:
        texts = pa.compute.binary_join_element_wise(*columns[1:], " ") if len(columns) > 2 else columns[1]
        return zip(columns[0].cast(pa.int64()).to_pylist(), texts.to_pylist(), strict=True)
