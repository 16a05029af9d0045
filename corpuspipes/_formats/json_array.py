"""The items of one JSON array. A record runs from the bracket or comma before its item, and the last to the end."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from corpuspipes._formats.arrays import QUOTE, outside, places_of, without_escapes
from corpuspipes._formats.base import SKIP_ADVICE, Fault, Found, Top
from corpuspipes._formats.json_values import REFUSED, JsonFormat, decoders

_SPACE = b" \t\r\n"
_END = b"\xff\0end\0\xff"  # Stands after the file's last byte, and in no text.
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_LINES_ADVICE = "If each line holds a value, use read_jsonl()."


@dataclass(frozen=True)
class JsonArray(JsonFormat):
    block_bytes = 1 << 18
    has_lines = False
    runaway_advice = f"The array is cut short, or a quote or bracket in this item is never closed. {SKIP_ADVICE}"
    advice = "Mend the item."

    def key(self) -> object:
        return "json"

    def begin(self, top: Top) -> Self:
        offset, head = top.head(4096)
        if head.lstrip(_SPACE)[:1] not in b"[":
            raise _no_array(offset + len(head) - len(head.lstrip(_SPACE)))
        return self

    def terminate(self, data: bytes) -> bytes:
        return data + b","

    def finish(self, data: bytes) -> bytes:
        return data + _END

    def find(self, data: bytes) -> Found:
        lead = len(data) - len(data.lstrip(_SPACE)) if data[:1] in _SPACE else 0
        if lead == len(data) or data[lead:] == _END:
            return Found(len(data), np.empty(0, np.int64))
        if data[lead] not in b"[,":
            raise _no_array(lead)
        array = np.frombuffer(data, np.uint8)
        quotes = places_of(QUOTE, _unescaped(data))
        marks = np.concatenate([places_of(mark, data) for mark in b",[]{}" if mark in data])
        marks.sort(kind="stable")
        marks = outside(quotes, marks)[1:]
        depths = np.cumsum(_STEPS[array[marks]])
        (closings,) = (depths < 0).nonzero()
        inside = int(closings[0]) if len(closings) else len(marks)
        commas = marks[:inside][(depths[:inside] == 0) & (array[marks[:inside]] == ord(","))]
        bounds = np.concatenate(([lead], commas))
        if len(closings):
            closing = int(marks[inside])
            rest = data[closing + 1 :].lstrip(_SPACE)
            if rest == _END and data[closing] == ord("]"):
                return Found(len(data), bounds[:0] if data[:closing].strip(_SPACE) == b"[" else bounds)
            if len(rest) > len(_END) * data.endswith(_END) and not len(commas):
                raise Fault(closing, f"the array ends here, and more text follows. {_LINES_ADVICE} Otherwise mend it.")
        return Found(int(commas[-1]) if len(commas) else 0, bounds[:-1])

    def could_part(self, pair: bytes) -> bool:
        return pair[1] in b"[,"

    def broken_length(self, data: bytes, whole: bool) -> int | None:
        # Only an item that is sound as far as the file goes. After a stray quote, nothing tells items from text.
        item = data.strip(_SPACE)[1:]
        if not whole or (item.endswith(b"]") and _unescaped(item).count(b'"') % 2):
            return None
        try:
            msgspec.json.decode(item.rstrip(b"+-.eE"), type=msgspec.Raw)  # It calls a number cut there invalid.
        except REFUSED as error:
            if "truncated" not in str(error):
                return None
        return len(data)

    def decode(self, data: bytes, count: int | None) -> list[Any] | None:
        _, array, records = decoders(self.columns)
        items = memoryview(data.lstrip(_SPACE))[1:]
        for closing in (b"]", b""):  # The file's last record has its own.
            with suppress(*REFUSED, Fault):
                values = array(b"".join((b"[", items, closing)))
                return records(values) if len(values) == count else None
        return None

    def decode_one(self, data: bytes) -> Any:
        item = data[1:].rstrip(_SPACE)
        if item.endswith(b"]") and _closes_the_array(item):
            item = item[:-1]
        return self._record(b" " + item)


def _unescaped(data: bytes) -> bytes:
    return without_escapes(data, b"\\", b'"')


def _closes_the_array(item: bytes) -> bool:
    """Whether the bracket that ends an item is not the item's own."""
    if not item.lstrip(_SPACE).startswith(b"["):
        return True
    unquoted = b"".join(_unescaped(item).split(b'"')[::2])
    return unquoted.count(b"]") > unquoted.count(b"[")


def _no_array(offset: int) -> Fault:
    return Fault(
        offset,
        f"the file is not one JSON array. {_LINES_ADVICE} If it is one object, use read_text().map(json.loads). "
        "If a title stands above the array, set skip_lines=.",
    )
