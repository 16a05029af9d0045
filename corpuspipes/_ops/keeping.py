"""What `unique` and its like leave in a tree: a stored mask on each source, and their name above the later stages."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from corpuspipes._errors import CacheError
from corpuspipes._hashing import digest
from corpuspipes._index.base import Index
from corpuspipes._index.masked import ROW, Bits, Masked
from corpuspipes._ops.base import Node, Op
from corpuspipes._ops.cutting import Cut
from corpuspipes._ops.mapping import Alias
from corpuspipes._ops.sources import OneFile
from corpuspipes._storage.files import File
from corpuspipes._storage.rows import Rows

Flow = tuple[int | None, int | None]  # How many records a stage took in, and how many it gave.


class MaskNotes(msgspec.Struct, frozen=True):
    """A part is a file, or a source that cannot be divided by files. Their bits follow each other."""

    marks: list[int]  # The checksum of each part's bits.
    samples: list[tuple[int, int, int | None, str]]  # For each job: its part, its range there, and a hash of its start.
    counts: list[list[int]]  # For each part: its records, and what each later stage gave.


def mask_at(path: Path) -> Rows[MaskNotes] | None:
    return Rows.if_whole(path, (np.uint8, ROW), MaskNotes)


@lru_cache(16)
def _opened(path: Path, crc: int) -> tuple[Bits, list[int], list[int]]:
    if (mask := mask_at(path)) is None or mask.crc != crc:
        raise CacheError(
            f"{path} says which records were kept, and is gone or damaged. Make the pipe anew. An executor's workers "
            "must see the cache under the same path."
        )
    return Bits(mask.mapped()), [0, *accumulate(counts[0] for counts in mask.notes.counts)], mask.notes.marks


class Kept(Cut):
    """The records whose bit is set, in these `parts` of a stored mask."""

    def __init__(self, name: str, path: Path, crc: int, parts: range) -> None:
        self.name, self.path, self.crc, self.parts = name, path, crc, parts
        self._held: tuple[Bits, list[int], list[int]] | None = None  # A map outlives a pruning of its file.

    def of_each_part(self) -> list["Kept"]:
        return [Kept(self.name, self.path, self.crc, range(part, part + 1)) for part in self.parts]

    def mark(self) -> str:
        return digest(self._mask()[2][self.parts.start : self.parts.stop])

    def index(self, source: Index[Any]) -> Index[Any]:
        bits, starts, _ = self._mask()
        return Masked(source, bits, range(starts[self.parts.start], starts[self.parts.stop]), self.mark())

    def _mask(self) -> tuple[Bits, list[int], list[int]]:
        self._held = self._held or _opened(self.path, self.crc)
        return self._held

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_held": None}


class Match(NamedTuple):
    """A record that `decontaminate` dropped, and a test text that it shares words with."""

    file: str
    record: int
    test: int
    text: str


@dataclass(frozen=True, eq=False)
class Selection(Alias):
    """The filters before it have gone into its masks, so only it knows what the written stages took in and gave."""

    version: object = None
    flows: Mapping[Op, Flow] = field(default_factory=dict)
    sizes: Flow = (None, None)
    matches: Callable[[], Iterator[Match]] | None = None

    def recipe(self) -> Mapping[str, Any]:
        return {**self.options, "version": self.version}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"matches": None}  # It holds every test text.


def selections_in(tree: Node) -> Sequence[Selection]:
    return [node.op for node in tree.as_written() if isinstance(node.op, Selection)]


def file_in(node: Node) -> File | None:
    """The file, if the node is one for a job, whole or masked."""
    while isinstance(node.op, Kept):
        (node,) = node.inputs
    return node.op.file if isinstance(node.op, OneFile) else None
