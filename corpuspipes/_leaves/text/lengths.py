"""The lengths that are too long for the checkpoint file, in a file beside it. docs/formats.md gives its layout."""

import json
import struct
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
from isal.isal_zlib import crc32

from corpuspipes._index.base import Array

LONG = 0xFFFF  # In the checkpoint file, it stands for any length from here up.
_SEAL = struct.Struct("<I")


def header(description: object) -> bytes:
    """A stored file is current exactly when it starts with these bytes."""
    return b"corpuspipes lengths 1\n" + json.dumps(description, separators=(",", ":")).encode() + b"\n"


def among(first: int, bounds: Array) -> list[Array]:
    """A row (position, length) for each long record between `bounds`, where the record at `first` starts."""
    lengths = bounds[1:] - bounds[:-1]
    (places,) = (lengths >= LONG).nonzero()
    return [np.column_stack((first + places, lengths[places]))] if len(places) else []


class Lengths:
    def __init__(self, parts: Sequence[Array] = ()) -> None:
        """`parts` hold the rows of `among`, in order."""
        self._rows = rows = np.concatenate([np.empty((0, 2), np.int64), *parts])
        # Views give plain ints, which are several times quicker to search and add than numpy's.
        self._positions = rows[:, 0].copy().data
        self._excess_before = np.concatenate(([0], np.cumsum(rows[:, 1] - LONG))).data

    def __len__(self) -> int:
        return len(self._rows)

    def excess_before(self, position: int) -> int:
        """How many bytes of the records before this one the checkpoints' lengths leave out."""
        return self._excess_before[bisect_left(self._positions, position)]

    def encode(self, head: bytes) -> bytes:
        body = head + self._rows.astype("<i8").tobytes()
        return body + _SEAL.pack(crc32(body))

    @classmethod
    def load(cls, path: Path, head: bytes) -> Self | None:
        """None if the file is absent, stale, of another version or damaged."""
        with suppress(OSError, ValueError):
            data = path.read_bytes()
            body, seal = data[: -_SEAL.size], data[-_SEAL.size :]
            if body.startswith(head) and seal == _SEAL.pack(crc32(body)):
                return cls([np.frombuffer(body, "<i8", offset=len(head)).reshape(-1, 2)])
        return None
