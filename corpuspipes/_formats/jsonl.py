"""One JSON value a line. Blank lines are not records."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from corpuspipes._formats.arrays import LF, blank_lines, lines_ending_at, places_of
from corpuspipes._formats.base import Fault, Found, Top
from corpuspipes._formats.json_values import REFUSED, JsonFormat, decoders
from corpuspipes._formats.lines import LineFormat

_OPENS_AN_OBJECT = re.compile(rb'\s*\{\s*\n[ \t]+"')
_OBJECTS_BUT_NO_CHAT = re.compile(rb'\s*\[\s*\{(?!\s*"(role|content|from)")')
_ARRAY_ADVICE = "If the file is one JSON array, use read_json()."


@dataclass(frozen=True)
class JsonLines(JsonFormat, LineFormat[Any]):
    runaway_advice = f"{_ARRAY_ADVICE} {LineFormat.runaway_advice}"
    advice = "Each line must hold a whole value. Mend the line, or set skip_lines= if it is a title."

    def key(self) -> object:
        return "jsonl"

    def begin(self, top: Top) -> Self:
        offset, head = top.head(256)
        if _OPENS_AN_OBJECT.match(head):
            advice = "If the file is one object, use read_text().map(json.loads). Otherwise each must be on one line."
            raise Fault(offset, f"an object goes on past this line. {advice}")
        if head.lstrip().startswith(b"["):
            (offset, first), *second = islice(top.peek(self), 2)
            if not second and (top.name.lower().endswith(".json") or _OBJECTS_BUT_NO_CHAT.match(first)):
                advice = "For its items use read_json(). For one record, use read_lines().map(json.loads)."
                raise Fault(offset, f"the file is one array. {advice}")
            # Not a fault of one line: leaving it out would make records of some lines inside the array.
            if second and _is_one_array(first, second[0][1]):
                raise Fault(offset, f"an array goes on past this line. {_ARRAY_ADVICE} Otherwise mend the line.")
        return self

    def find(self, data: bytes) -> Found:
        breaks = places_of(LF, data)
        end, starts = lines_ending_at(breaks)
        return Found(end, starts[~blank_lines(data, starts, breaks, b" \t\r\n")])

    def decode(self, data: bytes, count: int | None) -> list[Any] | None:
        # Line by line: msgspec's decode_lines would accept two values on a line, or one over two.
        one, _, records = decoders(self.columns)
        with suppress(*REFUSED, Fault):
            return records(map(one, io.BytesIO(data)))
        with suppress(*REFUSED, Fault):
            return records(map(one, filter(None, data.replace(b"\r\n", b"\n").split(b"\n"))))
        return None

    def decode_one(self, data: bytes) -> Any:
        return self._record(data)


def _is_one_array(first: bytes, second: bytes) -> bool:
    """Whether the first line opens an array that the second goes on with, and is not just a line cut short."""
    first = first.strip()
    if first == b"[" or first.endswith((b"],", b"},")):
        return True
    return first.endswith((b"{", b",", b"}")) and not second.startswith((b"[", b"{"))
