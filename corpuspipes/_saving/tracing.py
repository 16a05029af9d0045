"""Reads a tree, and keeps track of the source records that went into each record.

Source records are numbered as they are met. A record's trail holds their numbers, and is empty after a stage that
regroups records in a way that we cannot follow.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import partial
from itertools import chain, count, islice, repeat
from typing import Any, NoReturn, TypeVar

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Index, grouped
from corpuspipes._index.documents import ids_in
from corpuspipes._index.origins import Origins, origins_if_kept
from corpuspipes._ops.base import Node, Op, Origin, Sees
from corpuspipes._ops.keeping import file_in
from corpuspipes._ops.mapping import Filter
from corpuspipes._ops.ordering import SetShuffle
from corpuspipes._ops.packing import Pack
from corpuspipes._ops.shard import ShardSpec
from corpuspipes._saving.stages import Counting, Flows
from corpuspipes._storage.atomic import Busy
from corpuspipes._storage.filtered import published

T = TypeVar("T")
Trail = tuple[int, ...]
Traced = Iterator[tuple[Any, Trail]]

_ROOM = 1 << 44  # The numbers that are kept free for a source until its length is known.
_ADVICE = {
    "save": "\nFinished parts are kept. Mend that, and save again. After an edit that leaves those parts right, "
    "check=False keeps them."
}


def is_followed(op: Op) -> bool:
    """Whether a tracer reads the inputs of this stream itself. `set_shuffle` changes how those are to be read."""
    return (op.origin is Origin.MOVED or type(op).stream is not Op.stream) and not isinstance(op, SetShuffle)


class _Pairs(Op):
    """A source of records with their trails."""

    sees = Sees.WHOLE

    def __init__(self, read: Callable[[ShardSpec], Traced]) -> None:
        self._read = read

    def read(self, node: Node, shard: ShardSpec) -> Traced:
        return self._read(shard)


class Tracer:
    """With a `limit`, sources that follow each other end after that many records in all."""

    def __init__(self, task: str, counting: Counting, limit: int | None, doubts: bool) -> None:
        """`task` is the method that errors name. `doubts` is whether a filter that remembers would go wrong."""
        self._task, self.counting, self._limit, self._doubts, self._free = task, counting, limit, doubts, 0
        self._met: list[Node] = []
        self._firsts: list[int] = []
        self._sources: list[Index[Any]] = []
        self._reported: BaseException | None = None
        self._trees: dict[Node, Node] = {}
        self.unfinished: set[Node] = set()  # The sources that were read, but not to their end.
        self.first_remote_end = 0  # The records up to the end of the first remote file that has any.

    def traced(self, node: Node) -> Node:
        """The same tree over records with their trails, which an op that only moves records takes as they are."""
        if node not in self._trees:
            moves = not node.seeks and node.op.origin is Origin.MOVED and is_followed(node.op)
            traced = node.over(self._inputs(node)) if moves else Node(_Pairs(partial(self._made, node)))
            self._trees[node] = self.counting.giving(node.op, traced)
        return self._trees[node]

    def flows(self) -> Flows:
        """At the end of a job."""
        return self.counting.flows(self._met)

    def records_read(self) -> int:
        """Of sources that were read to their end."""
        return self._free

    def _inputs(self, node: Node) -> list[Node]:
        return [self.counting.taking(node.op, self.traced(each)) for each in node.inputs]

    def _made(self, node: Node, shard: ShardSpec) -> Traced:
        op = node.op.doubted() if self._doubts and isinstance(node.op, Filter) else node.op
        if node.seeks:
            return self._source(node, shard)
        if not is_followed(op):
            return zip(node.read(shard), repeat(()))
        inputs = [each.read(shard.whole() if op.sees is Sees.WHOLE else shard) for each in self._inputs(node)]
        if op.origin is Origin.SAME_PLACE:
            return self._in_batches(op, *inputs)
        return self._in_rows(op, *inputs) if isinstance(op, Pack) else self._through(op, inputs)

    def origins(self, trails: Sequence[Trail]) -> Origins:
        numbers = np.fromiter(chain.from_iterable(trails), np.int64)
        asked = np.arange(len(trails)).repeat(list(map(len, trails)))
        pieces = []
        for source, which in grouped(np.searchsorted(self._firsts, numbers, "right") - 1) if len(numbers) else ():
            found = origins_if_kept(self._sources[source].locate, numbers[which] - self._firsts[source])
            pieces.append(found.renumbered(which))
        return Origins.merged(pieces).renumbered(asked)

    def name(self, trail: Trail) -> str:
        places = [f"record {number} of {file}" for file, number in self.origins([trail]).lists(1)[0][:3]]
        return " with ".join(places) or (f"record {trail[0] % _ROOM} of this job" if trail else "a record")

    def _source(self, node: Node, shard: ShardSpec) -> Traced:
        first, numbers = self._free, count(self._free)
        if self._limit is not None and first >= self._limit:
            return
        try:
            index = node.index_for(shard)
            self._firsts.append(first)
            self._sources.append(index)
            self._met.append(node)
            self._free += _ROOM
            records = index if self._limit is None else islice(index, self._limit - first)
            self.unfinished.add(node)
            yield from zip(records, zip(numbers), strict=False)
            self.unfinished.discard(node)
        except (CorpusError, OSError) as error:  # It names its own file.
            self._reported = error
            raise
        except Exception as error:
            self._fail(error, (next(numbers),) if self._free > first else ())
        if self._free == first + _ROOM:
            self._free = next(numbers)
            if (file := file_in(node)) and published(file).is_remote:
                self.first_remote_end = self.first_remote_end or self._free

    def _through(self, op: Op, inputs: Sequence[Traced]) -> Traced:
        latest: list[Trail] = [()] * len(inputs)
        group: list[int] = []
        keeps_latest, groups = op.origin is Origin.LATEST, op.origin is Origin.SINCE

        def feed(side: int, traced: Traced) -> Iterator[Any]:
            for record, latest[side] in traced:
                if groups:
                    group.extend(latest[side])
                yield record

        try:
            for record in op.stream(*map(feed, count(), inputs)):
                if keeps_latest:
                    yield record, latest[0] if len(latest) == 1 else sum(latest, ())
                else:
                    yield record, tuple(group)
                    group.clear()
        except Exception as error:
            self._fail(error, sum(latest, ()), "at" if keeps_latest else "in the batch that ends with")

    def _in_batches(self, op: Any, traced: Traced) -> Traced:
        while batch := list(islice(traced, op.batch_size)):
            records, trails = zip(*batch, strict=True)
            results = self.as_one(lambda some: list(op.stream(iter(some))), list(records), trails)
            yield from zip(results, trails, strict=True)

    def _in_rows(self, op: Pack, traced: Traced) -> Traced:
        waiting: deque[tuple[int, Trail]] = deque()  # For each document, how many tokens lie before its end.

        def feed() -> Traced:
            end = 0
            for document, trail in traced:
                if isinstance(ids := ids_in(document), Sized) and len(ids):
                    waiting.append((end := end + len(ids), trail))
                yield document, trail

        for end, (row, _) in zip(count(op.size, op.size), self._through(op, [feed()])):
            inside: list[int] = []
            while waiting and waiting[0][0] < end:
                inside += waiting.popleft()[1]
            if waiting:  # The one with the row's last token, which may go on in the next.
                inside += (waiting.popleft() if waiting[0][0] == end else waiting[0])[1]
            yield row, tuple(inside)

    def as_one(self, function: Callable[[list[Any]], T], records: list[Any], trails: Sequence[Trail]) -> T:
        """`function` of some records. An error names the first that fails alone."""
        try:
            return function(records)
        except Exception as error:
            for record, trail in zip(records, trails, strict=True):
                try:
                    function([record])
                except Exception as own:
                    self._fail(own, trail)
            self._fail(error, trails[-1], "in the batch that ends with")

    def _fail(self, error: Exception, trail: Trail, where: str = "at") -> NoReturn:
        if error is self._reported or isinstance(error, Busy):
            raise error
        cause = error if isinstance(error, CorpusError) else f"{type(error).__name__}: {error}"
        self._reported = CorpusError(
            f"{self._task} stopped {where} {self.name(trail)}. {cause}{_ADVICE.get(self._task, '')}"
        )
        raise self._reported from error
