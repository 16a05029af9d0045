"""The sizes that a column's pages claim. pyarrow allots what a page asks for, and tells nobody beforehand."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_FIRST_LOOK, _LONGEST_HEADER = 256, 16 << 20
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12  # Thrift's types. A header has no others.


def pages_in(read: Callable[[int, int], bytes], start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Each one's number of values and its bytes once decompressed. It ends at damage, which pyarrow then reports."""
    look = _FIRST_LOOK
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        while start < stop:
            try:
                header, size = _struct(read(start, min(start + look, stop)), 0)
            except IndexError:  # It has statistics, which may hold long texts.
                if (look := 16 * look) > _LONGEST_HEADER:
                    return
                continue
            yield (header.get(5) or header.get(7) or header[8])[1], header[2]
            start += size + max(header[3], 0)


def _struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """Its numbers and structs by their fields' ids, in the compact protocol. And where it ends."""
    fields: dict[int, Any] = {}
    field = 0
    while tag := data[at]:
        if not tag >> 4:
            raise ValueError("Its fields are not in order")
        field, kind, at = field + (tag >> 4), tag & 15, at + 1
        if kind == _STRUCT:
            fields[field], at = _struct(data, at)
        elif kind in _INTEGERS:
            number, at = _varint(data, at)
            fields[field] = number >> 1 ^ -(number & 1)
        elif kind == _BINARY:
            at = sum(_varint(data, at))
        elif kind not in (_TRUE, _FALSE):
            raise ValueError(kind)
    return fields, at + 1


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for place in range(10):
        number |= (data[at + place] & 127) << 7 * place
        if data[at + place] < 128:
            return number, at + place + 1
    raise ValueError("It is too long")
