"""Reads a flow, and keeps track of the source records that went into each record.

Source records are numbered as they are met. A record's trail holds their numbers, and is empty after a stage that
regroups records in a way that we cannot follow.
"""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from itertools import chain, count, islice, repeat
from typing import Any

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Index, grouped
from corpuspipes._index.origins import Origins
from corpuspipes._storage.atomic import Busy
from corpuspipes.datapipes import _stages
from corpuspipes.datapipes._flows import Chained, Counted, Declared, Flow, Looped, Piped, Share, Shuffled, Sought
from corpuspipes.datapipes._packing import Pack
from corpuspipes.datapipes._splitting import Split

Trail = tuple[int, ...]
Traced = Iterator[tuple[Any, Trail]]

# The flows whose inputs a tracer reads itself.
FOLLOWED = (Piped, Counted, Chained, Shuffled, Looped, Declared)
_ALONE = (_stages.Map, _stages.Filter, _stages.FlatMap, _stages.Unchanged)
_FROM_THE_LATEST = (*_ALONE, _stages.Window, _stages.Enumerate, _stages.Pair, Split)
_ROOM = 1 << 44  # The numbers that are kept free for a source until its length is known.


def treats_each_alone(stage: _stages.Stage) -> bool:
    return isinstance(stage, _ALONE) or (isinstance(stage, _stages.MapBatches) and stage.one_to_one)


class ByFile(Chained):
    """`stream()` with its files spelled out. A later shuffle reorders them."""


class Tracer:
    """With a `limit`, sources that follow each other end after that many records in all."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit, self._free = limit, 0
        self._firsts: list[int] = []
        self._sources: list[Index[Any]] = []
        self._reported: BaseException | None = None

    def read(self, flow: Flow, share: Share) -> Traced:
        if isinstance(flow, Sought):
            return self._source(flow, share)
        if isinstance(flow, Chained | Declared):
            order = list(flow.inputs)
            if isinstance(flow, ByFile) and share.file_seed is not None:
                random.Random(share.file_seed).shuffle(order)
            return chain.from_iterable(self.read(each, share) for each in order)
        if isinstance(flow, Looped) and flow.times is not None:
            return chain.from_iterable(self.read(flow.inputs[0], share.again(turn)) for turn in range(flow.times))
        if isinstance(flow, Shuffled):
            seed = share.seed_for(flow) if flow.seed is None else flow.seed
            return flow.permute(self.read(flow.inputs[0], replace(share, file_seed=seed)), random.Random(seed))
        if isinstance(flow, Piped | Counted):
            inputs = [self.read(each, share if isinstance(flow, Piped) else share.whole()) for each in flow.inputs]
            if isinstance(flow.stage, _stages.MapBatches) and flow.stage.one_to_one:
                return self._in_batches(flow.stage, *inputs)
            if isinstance(flow.stage, Pack):
                return self._in_rows(flow.stage, *inputs)
            return self._through(flow.stage, inputs)
        return zip(flow.read(share), repeat(()))

    def origins(self, trails: Sequence[Trail]) -> Origins:
        numbers = np.fromiter(chain.from_iterable(trails), np.int64)
        asked = np.arange(len(trails)).repeat(list(map(len, trails)))
        pieces = []
        for source, which in grouped(np.searchsorted(self._firsts, numbers, "right") - 1) if len(numbers) else ():
            try:
                found = self._sources[source].locate(numbers[which] - self._firsts[source])
            except CorpusError as error:
                if type(error) is not CorpusError:  # Anything but "these records' origins are not kept".
                    raise
            else:
                pieces.append(found.renumbered(which))
        return Origins.merged(pieces).renumbered(asked)

    def name(self, trail: Trail) -> str:
        places = [f"record {number} of {file}" for file, number in self.origins([trail]).lists(1)[0][:3]]
        return " with ".join(places) or (f"record {trail[0] % _ROOM} of this job" if trail else "a record")

    def _source(self, flow: Sought, share: Share) -> Traced:
        first, numbers = self._free, count(self._free)
        if self._limit is not None and first >= self._limit:
            return
        try:
            index = flow.plan.open(share.epoch)
            self._firsts.append(first)
            self._sources.append(index)
            self._free += _ROOM
            records = index if self._limit is None else islice(index, self._limit - first)
            yield from zip(records, zip(numbers), strict=False)
        except (CorpusError, OSError) as error:  # It names its own file.
            self._reported = error
            raise
        except Exception as error:
            self._fail(error, (next(numbers),))
        if self._free == first + _ROOM:
            self._free = next(numbers)

    def _through(self, stage: _stages.Stage, inputs: Sequence[Traced]) -> Traced:
        latest: list[Trail] = [()] * len(inputs)
        group: list[int] = []
        keeps_latest, groups = isinstance(stage, _FROM_THE_LATEST), isinstance(stage, _stages.Batch)

        def feed(side: int, traced: Traced) -> Iterator[Any]:
            for record, latest[side] in traced:
                if groups:
                    group.extend(latest[side])
                yield record

        try:
            for record in stage(*map(feed, count(), inputs)):
                if keeps_latest:
                    yield record, latest[0] if len(latest) == 1 else sum(latest, ())
                else:
                    yield record, tuple(group)
                    group.clear()
        except Exception as error:
            self._fail(error, sum(latest, ()), "at" if keeps_latest else "in the batch that ends with")

    def _in_batches(self, stage: _stages.MapBatches, traced: Traced) -> Traced:
        while batch := list(islice(traced, stage.size)):
            records, trails = zip(*batch, strict=True)
            try:
                results = list(stage(iter(records)))
            except Exception as error:
                self._blame(stage, batch)
                self._fail(error, trails[-1], "in the batch that ends with")
            yield from zip(results, trails, strict=True)

    def _in_rows(self, stage: Pack, traced: Traced) -> Traced:
        waiting: deque[tuple[int, Trail]] = deque()  # For each document, how many tokens lie before its end.

        def feed() -> Traced:
            end = 0
            for document, trail in traced:
                if isinstance(document, Sized) and len(document):
                    waiting.append((end := end + len(document), trail))
                yield document, trail

        for end, (row, _) in zip(count(stage.size, stage.size), self._through(stage, [feed()])):
            inside: list[int] = []
            while waiting and waiting[0][0] < end:
                inside += waiting.popleft()[1]
            if waiting:  # The one with the row's last token, which may go on in the next.
                inside += (waiting.popleft() if waiting[0][0] == end else waiting[0])[1]
            yield row, tuple(inside)

    def _blame(self, stage: _stages.Stage, batch: Iterable[tuple[Any, Trail]]) -> None:
        for record, trail in batch:
            try:
                list(stage(iter([record])))
            except Exception as error:
                self._fail(error, trail)

    def _fail(self, error: Exception, trail: Trail, where: str = "at") -> None:
        if error is self._reported or isinstance(error, Busy):
            raise error
        cause = error if isinstance(error, CorpusError) else f"{type(error).__name__}: {error}"
        self._reported = CorpusError(
            f"save stopped {where} {self.name(trail)}. {cause}\nFinished parts are kept. Mend that, and save again."
        )
        raise self._reported from error
