"""How large an Arrow file's batches become. pyarrow allots what a compressed one asks for, and tells nobody."""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from corpuspipes._leaves.limits import Limits

_CONTENT, _BUFFERS, _COMPRESSION, _VALUES = 2, 2, 3, 1  # Fields of a message, of a batch (two), and of a dictionary.


def within_limits(stream: Any, label: str, limits: Limits) -> Iterator[Any]:
    """Its messages, each before it is decompressed."""
    stored = expanded = 0
    for message in pa.ipc.MessageReader.open_stream(stream):
        if message.type in ("record batch", "dictionary"):
            try:
                size = _expanded_size(memoryview(message.metadata), message.body, message.type == "dictionary")
            except struct.error as error:
                raise ValueError("a batch's buffers lie outside it") from error
            stored, expanded = stored + len(message.body), expanded + size
            limits.require_expansion(label, stored, expanded)
        yield message


def _expanded_size(head: memoryview, body: Any, is_dictionary: bool) -> int:
    """A compressed buffer starts with its size, or with -1."""
    batch = _field(head, _pointed_to(head, 0), _CONTENT)
    batch = _field(head, batch, _VALUES) if is_dictionary else batch
    if not (_field(head, batch, _COMPRESSION) and (buffers := _field(head, batch, _BUFFERS))):
        return len(body)
    (count,) = struct.unpack_from("<I", head, buffers)
    places = struct.iter_unpack("<qq", head[buffers + 4 : buffers + 4 + 16 * count])
    return sum(max(struct.unpack_from("<q", body, start)[0], size) for start, size in places if size)


def _field(data: memoryview, table: int, number: int) -> int:
    """Where a field of a FlatBuffers table points, or 0 if it is absent."""
    layout = table - struct.unpack_from("<i", data, table)[0]
    is_listed = 4 + 2 * number < struct.unpack_from("<H", data, layout)[0]
    place = struct.unpack_from("<H", data, layout + 4 + 2 * number)[0] if is_listed else 0
    return place and _pointed_to(data, table + place)


def _pointed_to(data: memoryview, place: int) -> int:
    return place + int(struct.unpack_from("<I", data, place)[0])
