"""One job of a save: read a piece of the chain, write its part, and leave a note that it is done."""

import hashlib
import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from corpuspipes._bytes.opening import check_whole
from corpuspipes._errors import CorpusError
from corpuspipes._index.flat import Block, records_of
from corpuspipes._leaves.saved import tagged
from corpuspipes._leaves.saved.manifest import MANIFEST, RECIPE, Part, Sample
from corpuspipes._leaves.saved.sites import Site
from corpuspipes._leaves.saved.writer import PartWriter
from corpuspipes._ops.generators import seed_all
from corpuspipes._ops.keeping import Flow, file_in
from corpuspipes._saving.piece import Pace, Piece
from corpuspipes._saving.tracing import Tracer, Trail

_SAMPLE_INPUTS = 2048
_SAMPLE_BYTES = 1 << 16


class Done(msgspec.Struct, frozen=True):
    part: Part | None
    sample: Sample
    flows: dict[int, Flow] | None = None


def _results(
    piece: Piece, tracer: Tracer, size: Callable[[], int], most: int | None = None
) -> Iterator[tuple[list[Any] | Block, list[Trail]]]:
    for records, trails in piece.blocks(tracer, size, most):
        yield records if piece.last is None else tracer.as_one(piece.last.fn, records, trails), trails


def still_gives(piece: Piece, sample: Sample) -> bool:
    """A filter may drop every record, so the sample ends with the inputs wherever those can be cut off."""
    sampler = _Sampler(piece.alone, sample.inputs, sys.maxsize)
    tracer = piece.tracer("save", sample.inputs if piece.alone else None)
    for block in _results(piece, tracer, lambda: 64, None if piece.alone else sample.inputs):
        sampler.take(*block, tracer)
    return sampler.sample() == sample


class _Sampler:
    def __init__(self, alone: bool, inputs: int = _SAMPLE_INPUTS, room: int = _SAMPLE_BYTES) -> None:
        self._alone, self._inputs, self._room, self._hash = alone, inputs, room, hashlib.sha256()
        self._taken, self._previous, self._is_full = 0, -1, False

    def end_at(self, inputs: int) -> None:
        if self._alone and inputs:
            self._inputs = min(self._inputs, inputs)

    def take(self, records: list[Any] | Block, trails: list[Trail], tracer: Tracer) -> None:
        for record, trail in () if self._is_full else zip(_listed(records), trails, strict=True):
            source = trail[0] if self._alone else self._taken
            if self._room <= 0 and source != self._previous:
                self._inputs = min(self._inputs, source)
            if source >= self._inputs:
                self._is_full = True
                return
            text, self._previous, self._taken = _as_json(record, trail, tracer), source, self._taken + 1
            self._hash.update(text + b"\n")
            self._room -= len(text)

    def sample(self) -> Sample:
        return Sample(self._inputs, self._hash.hexdigest()[:16])


def _listed(records: list[Any] | Block) -> Iterable[Any]:
    return records if isinstance(records, list) else records_of(records, tagged.Listed)


def _as_json(record: object, trail: Trail, tracer: Tracer) -> bytes:
    try:
        return tagged.dumps(record)
    except tagged.Unstorable as reason:
        raise CorpusError(f"save cannot store what the chain made of {tracer.name(trail)}: {reason}.") from None


def done(site: Site, work: str, number: int) -> Done | None:
    try:
        note = msgspec.json.decode(site.read(f"{work}/{number}.json") or b"", type=Done)
    except msgspec.DecodeError:
        return None
    return note if note.part is None or site.holds(note.part) else None


def is_published(site: Site, recipe: str) -> bool:
    """A recipe that is to replace another waits elsewhere, until its own manifest stands."""
    return site.exists(MANIFEST) if recipe == RECIPE else not site.exists(recipe)


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


@dataclass(frozen=True)
class Job:
    piece: Piece
    site: Site
    work: str
    recipe: str  # Parts are as readable as it is.
    number: int
    earlier: list[int] | None  # The jobs that this run has done so far, if a filter may remember their records.
    maker: tuple[str, int] = field(default_factory=_process)

    def __call__(self) -> None:
        note = f"{self.work}/{self.number}.json"
        with self.site.locked(note):
            if not is_published(self.site, self.recipe) and not done(self.site, self.work, self.number):
                self.site.write(note, msgspec.json.encode(self._write()))

    def _write(self) -> Done:
        if _process() != self.maker:  # Forked workers would all draw the same numbers.
            seed_all(self.piece.seed, "job", self.number)
        tracer = self.piece.tracer("save", doubts=self.earlier != list(range(self.number)))
        sampler, pace = _Sampler(self.piece.alone), Pace()
        if self.earlier is not None:
            self.earlier.append(self.number)
        with PartWriter(self.site.local / self.work / str(self.number), self.site.like(self.recipe)) as writer:
            for records, trails in _results(self.piece, tracer, pace):
                sampler.end_at(tracer.first_remote_end)  # Each further file would cost every later call a request.
                sampler.take(records, trails, tracer)
                try:
                    pace.took(len(trails), writer.add(records, tracer.origins(trails)))
                except tagged.Unstorable:
                    for record, trail in zip(_listed(records), trails, strict=True):
                        _as_json(record, trail, tracer)
                    raise
            for file in filter(None, map(file_in, tracer.unfinished)):
                check_whole(file)
            return Done(writer.finish(self.site, self.number), sampler.sample(), dict(tracer.flows()))
