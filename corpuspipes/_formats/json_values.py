"""Decodes JSON values, whole or by columns. Python's json module defines them, and msgspec decodes where it agrees."""

import json
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import msgspec

from corpuspipes._formats.base import SKIP_ADVICE, Fault, Format
from corpuspipes._formats.columns import name_among

REFUSED = (ValueError, RecursionError)


class Decoders(NamedTuple):
    one: Callable[[bytes], Any]
    array: Callable[[bytes], list[Any]]
    records: Callable[[Iterable[Any]], list[Any]]  # Of what the other two give.


@lru_cache(64)
def decoders(columns: str | tuple[str, ...] | None) -> Decoders:
    """With columns, msgspec checks the syntax of the other fields and builds nothing of them."""
    if columns is None:
        return Decoders(msgspec.json.Decoder().decode, msgspec.json.Decoder(list).decode, list)
    names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if re.search(r'["\\\x00-\x1f\ud800-\udfff]', "".join(names)):  # No field of msgspec's has such a name.
        return decoders(None)._replace(records=lambda values: [_columns_of(value, columns) for value in values])
    fields = {f"field{i}": name for i, name in enumerate(names)}
    row: Any = msgspec.defstruct("Row", list(fields), rename=fields, gc=False)

    def records(rows: Iterable[Any]) -> list[Any]:
        if isinstance(columns, str):
            return [row.field0 for row in rows]
        return [dict(zip(names, values, strict=False)) for values in map(msgspec.structs.astuple, rows)]

    return Decoders(msgspec.json.Decoder(row).decode, msgspec.json.Decoder(list[row]).decode, records)


@dataclass(frozen=True)
class JsonFormat(Format[Any]):
    columns: str | tuple[str, ...] | None = None

    advice: ClassVar[str]  # For text that is not one value.

    def _record(self, data: bytes) -> Any:
        try:
            return self._parsed(data)
        except RecursionError:
            pass
        # How deep a value may be would depend on who asks. A new thread's stack is the same for every reader.
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(self._parsed, data).result()
            except RecursionError:
                raise Fault(0, f"the value is nested too deeply for Python. {self.advice} {SKIP_ADVICE}") from None

    def _parsed(self, data: bytes) -> Any:
        one, _, records = decoders(self.columns)
        try:
            return one(data) if self.columns is None else records([one(data)])[0]
        except REFUSED:
            text = data.decode("utf-8", self.errors).rstrip(" \t\r\n")
        try:
            value = json.loads(text)  # It reads what json.dumps writes and msgspec refuses: NaN, lone surrogates.
        except json.JSONDecodeError as error:
            # With lines counted in bytes, since a replaced byte has changed the text's length.
            offset = sum(len(line) + 1 for line in data.split(b"\n")[: error.lineno - 1])
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            problem = f"not one JSON value ({cause}): {text.strip()[:60]!r}. {self.advice}"
            raise Fault(offset, f"{problem} {SKIP_ADVICE}") from None
        except ValueError:
            problem = "an integer has more digits than Python reads. Call sys.set_int_max_str_digits(0) first."
            raise Fault(0, f"{problem} {SKIP_ADVICE}") from None
        return value if self.columns is None else _columns_of(value, self.columns)


def _columns_of(value: Any, columns: str | tuple[str, ...]) -> Any:
    if not isinstance(value, dict):
        raise Fault(0, f"the value is not an object, so it has no columns. Leave columns= out. {SKIP_ADVICE}")
    if not isinstance(columns, str):
        return {column: _columns_of(value, column) for column in columns}
    name = name_among(value, columns)
    if name is None:
        raise Fault(0, f"no column {columns!r} among the keys {list(value)[:20]}. Check columns=. {SKIP_ADVICE}")
    return value[name]
