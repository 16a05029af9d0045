"""What the stages of a stream do to records. They know nothing of loaders.

Each calls users' functions inside a generator, which turns a stray StopIteration into an error and not the end.
"""

import heapq
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import DataChunk

BUFFER = 10_000


class Stage(ABC):
    @abstractmethod
    def __call__(self, records: Iterator[Any], /) -> Iterator[Any]: ...

    def length(self, length: int, /, *others: int) -> int:
        """How many records come of so many."""
        raise TypeError(
            f"The length after {type(self).__name__} is not known without reading every record. "
            "to_map_dataset() has one, and set_length() declares one."
        )


def _in_lists(records: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(records, size)):
        yield batch


def _on_columns(function: Callable[..., Any], columns: Any) -> Callable[[Any], Any]:
    """torch's `input_col`: one column is the argument, and several are the arguments."""
    if columns is None:
        return function
    listed = columns if isinstance(columns, list | tuple) else [columns]
    return lambda record: function(*[record[column] for column in listed])


@dataclass(frozen=True)
class Map(Stage):
    function: Callable[[Any], Any]

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        function = self.function
        return (function(record) for record in records)

    def length(self, length: int, *others: int) -> int:
        return length


@dataclass(frozen=True)
class Filter(Stage):
    function: Callable[..., Any]
    columns: Any

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        function = _on_columns(self.function, self.columns)
        for record in records:
            keep = function(record)
            # A function that forgot to return would otherwise drop every record.
            if keep is not True and keep is not False and not isinstance(keep, np.bool_):
                raise ValueError(f"filter's function must return True or False, and returned {keep!r}")
            if keep:
                yield record


@dataclass(frozen=True)
class FlatMap(Stage):
    function: Callable[..., Iterable[Any]] | None
    columns: Any

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        function = _on_columns(self.function or (lambda first, *rest: (first, *rest) if rest else first), self.columns)
        for record in records:
            yield from function(record)


@dataclass(frozen=True)
class MapBatches(Stage):
    function: Callable[[list[Any]], Iterable[Any]]
    size: int
    columns: Any
    one_to_one: bool

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        columns = self.columns
        for batch in _in_lists(records, self.size):
            if isinstance(columns, list | tuple):
                batch = [[record[column] for column in columns] for record in batch]
            elif columns is not None:
                batch = [record[columns] for record in batch]
            size, results = len(batch), self.function(batch)
            if self.one_to_one:
                results = list(results)
                if len(results) != size:
                    raise ValueError(
                        f"map_batches has one_to_one=True, but gave {len(results)} results for {size} records"
                    )
            yield from results

    def length(self, length: int, *others: int) -> int:
        return length if self.one_to_one else super().length(length)


@dataclass(frozen=True)
class Batch(Stage):
    size: int
    drop_last: bool = False
    wrapper: Callable[[list[Any]], Any] = DataChunk

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        batches = _in_lists(records, self.size)
        return (self.wrapper(batch) for batch in batches if len(batch) == self.size or not self.drop_last)

    def length(self, length: int, *others: int) -> int:
        return length // self.size if self.drop_last else -(-length // self.size)


@dataclass(frozen=True)
class TokenBatches(Stage):
    """Takes the shortest record of a buffer each time, and closes a batch when the next would not fit."""

    budget: int
    function: Callable[[Any], int]
    shortest: int
    longest: int
    buffer_size: int
    padded: bool

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        batch: list[Any] = []
        total = widest = 0
        for item in self._shortest_first(records):
            total, widest = total + item.length, max(widest, item.length)
            if (widest * (len(batch) + 1) if self.padded else total) > self.budget:
                yield DataChunk(batch)
                batch, total, widest = [], item.length, item.length
            batch.append(item.record)
        if batch:
            yield DataChunk(batch)

    def _shortest_first(self, records: Iterator[Any]) -> Iterator["_Measured"]:
        heap: list[_Measured] = []
        for record in records:
            if self.shortest <= (length := self.function(record)) <= self.longest:
                heapq.heappush(heap, _Measured(length, record))
                if len(heap) == self.buffer_size:
                    yield heapq.heappop(heap)
        while heap:
            yield heapq.heappop(heap)


@dataclass(slots=True)
class _Measured:
    length: int
    record: Any

    def __lt__(self, other: "_Measured") -> bool:
        return self.length < other.length


@dataclass(frozen=True)
class Window(Stage):
    start: int = 0
    stop: int | None = None

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        return islice(records, self.start, self.stop)

    def length(self, length: int, *others: int) -> int:
        return len(range(length)[self.start : self.stop])


class Header(Window):
    """A window that gives its limit as its length where it knows no better."""


@dataclass(frozen=True)
class Enumerate(Stage):
    start: int

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        return enumerate(records, self.start)

    def length(self, length: int, *others: int) -> int:
        return length


@dataclass(frozen=True)
class Pair(Stage):
    def __call__(self, *sides: Iterator[Any]) -> Iterator[Any]:
        return zip(*sides, strict=False)

    def length(self, *lengths: int) -> int:
        return min(lengths)


@dataclass(frozen=True)
class Unchanged(Stage):
    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        return records

    def length(self, length: int, *others: int) -> int:
        return length


def buffer_shuffled(records: Iterator[Any], generator: random.Random, size: int = BUFFER) -> Iterator[Any]:
    """Draws as torch's Shuffler does, because the orders of maps depend on that."""
    held = list(islice(records, size))
    for record in records:
        place = generator.randrange(size)
        yield held[place]
        held[place] = record
    while held:
        yield held.pop(generator.randrange(len(held)))


def pool_shuffled(records: Iterator[Any], generator: random.Random, size: int) -> Iterator[Any]:
    for pool in _in_lists(records, size):
        yield from generator.sample(pool, len(pool))
