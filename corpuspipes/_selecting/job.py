"""One job of a selection: read some records through their stages, and store a hash of each that comes out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from corpuspipes._index.base import Array
from corpuspipes._ops.generators import rewinding, seed_all
from corpuspipes._saving.piece import Pace, Piece
from corpuspipes._saving.tracing import Tracer
from corpuspipes._selecting.rule import Rule
from corpuspipes._storage.atomic import locked
from corpuspipes._storage.rows import Rows, store

_SAMPLE = 256  # Source records.


class Done(msgspec.Struct, frozen=True):
    sample: str
    counts: list[int]  # The source's records, and then what each stage gave.


@dataclass(frozen=True)
class Job:
    piece: Piece
    rule: Rule
    path: Path
    sources: Sequence[Path]
    seed: str

    def done(self) -> Rows[Done] | None:
        return Rows.if_whole(self.path, self._row(), Done)

    def __call__(self) -> None:
        tracer, crc = self.piece.tracer(self.rule.name), 0

        def rows() -> Iterator[NDArray[Any]]:
            nonlocal crc
            for places, texts in self._blocks(tracer):
                crc, some = _sampled(crc, places, texts), np.empty(len(places), self._row())
                some["place"], some["hash"] = places, self.rule.hashes(texts)
                yield some

        def notes() -> Done:
            flows = tracer.flows()
            return Done(f"{crc:08x}", [tracer.records_read(), *(flows[n][1] or 0 for n in sorted(flows))])

        with locked(self.path):
            if not self.done():
                store(self.path, rows(), notes, self.sources)

    def sample(self) -> str:
        crc = 0
        for places, texts in self._blocks(self.piece.tracer(self.rule.name, _SAMPLE)):
            crc = _sampled(crc, places, texts)
        return f"{crc:08x}"

    def _row(self) -> np.dtype[Any]:
        return np.dtype([("place", "<i8"), ("hash", self.rule.dtype)])

    def _blocks(self, tracer: Tracer) -> Iterator[tuple[Array, list[str]]]:
        pace = Pace()
        with rewinding():  # A function that draws random numbers then gives the same in any process.
            seed_all(self.seed)
            for records, trails in self.piece.blocks(tracer, pace):
                texts = tracer.as_one(self.rule.texts, records, trails)
                yield np.array([trail[0] for trail in trails]), texts
                pace.took(len(texts), sum(map(len, texts)))


def _sampled(crc: int, places: Array, texts: list[str]) -> int:
    for place, text in zip(places[places < _SAMPLE].tolist(), texts, strict=False):
        crc = crc32(f"{place}:{text}".encode("utf-8", "surrogatepass"), crc)
    return crc
