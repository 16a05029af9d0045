"""Stages that make and reshape batches."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from typing import Any, Self, TypeVar

import torch
from torch.utils.data import IterDataPipe, functional_datapipe

from corpuspipes._arguments import at_least
from corpuspipes.datapipes._steering import insides
from corpuspipes.datapipes._steering.torchdata09 import adopt_torchdata

T = TypeVar("T")


@functional_datapipe("bucket_by_length")
class LengthBucketer(IterDataPipe[list[T]]):
    """Batches of records of like length (functional name: `bucket_by_length`). Each record is in exactly one.

    Args:
        source_datapipe: The records.
        batch_size: The most records in a batch.
        max_tokens: The most tokens in a batch once it is padded. A longer record is a batch by itself.
        length: Gives a record's length.
        pool_size: How many records are sorted together.
        shuffle: Hand over a pool's batches in random order, and not the shortest first.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.datapipes.LengthBucketer(["barn owl", "jay", "red kite", "tit"], 2, shuffle=False))
        [['jay', 'tit'], ['barn owl', 'red kite']]
    """

    def __init__(
        self,
        source_datapipe: Iterable[T],
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        length: Callable[[Any], int] = len,
        pool_size: int = 4096,
        shuffle: bool = True,
    ) -> None:
        if batch_size is None and max_tokens is None:
            raise ValueError("Give batch_size, max_tokens or both")
        self.source_datapipe, self.length, self.in_random_order = source_datapipe, length, shuffle
        self.batch_size = None if batch_size is None else at_least(1, "batch_size", batch_size)
        self.max_tokens = None if max_tokens is None else at_least(1, "max_tokens", max_tokens)
        # Whole batches fill a pool, so that only the last batch of all is short.
        self.pool_size = at_least(1, "pool_size", pool_size) + -pool_size % (self.batch_size or 1)
        self.seed: int | None = None

    def set_seed(self, seed: int) -> Self:
        """Seed the order of the batches in the next pass, and return this pipe. Loaders call this each epoch.

        Args:
            seed: Decides that order.

        Example:
            >>> import corpuspipes as cp
            >>> batches = cp.datapipes.LengthBucketer(list("abcdefgh"), 2)
            >>> list(batches.set_seed(7)) == list(batches.set_seed(7))
            True
        """
        self.seed = seed
        return self

    def __iter__(self) -> Iterator[list[T]]:
        generator = random.Random(int(torch.randint(2**62, ())) if self.seed is None else self.seed)
        self.seed = None
        records = iter(self.source_datapipe)
        while pool := list(islice(records, self.pool_size)):
            batches = self._batches(pool)
            if self.in_random_order:
                generator.shuffle(batches)
            yield from batches

    def _batches(self, pool: list[T]) -> list[list[T]]:
        lengths = [self.length(record) for record in pool]
        batches: list[list[T]] = []
        for i in sorted(range(len(pool)), key=lengths.__getitem__):
            size = len(batches[-1]) if batches else 0
            over_budget = self.max_tokens is not None and (size + 1) * lengths[i] > self.max_tokens
            if size in (0, self.batch_size) or over_budget:
                batches.append([])
            batches[-1].append(pool[i])
        return batches

    def __len__(self) -> int:
        if self.max_tokens is not None or self.batch_size is None or not isinstance(self.source_datapipe, Sized):
            raise TypeError("The number of batches is known only with batch_size alone, over a pipe with a length")
        return -(-len(self.source_datapipe) // self.batch_size)


class RowsToColumns(IterDataPipe[dict[str, list[Any]]]):
    """Turns each batch of rows into a dict of columns (functional name: `rows2columnar`)."""

    def __init__(self, source_datapipe: IterDataPipe[Any], column_names: Sequence[str] | None = None) -> None:
        self.source_datapipe, self.column_names = source_datapipe, list(column_names or ())

    def __iter__(self) -> Iterator[dict[str, list[Any]]]:
        for batch in self.source_datapipe:
            columns = defaultdict(list)
            for row in batch:
                for name, value in self._cells(row):
                    columns[name].append(value)
            yield columns

    def _cells(self, row: Any) -> Iterable[tuple[str, Any]]:
        if isinstance(row, Mapping):
            return [(name, row[name]) for name in self.column_names or row]
        if len(row) > len(self.column_names):
            raise IndexError(f"A row has {len(row)} values, and column_names is {self.column_names}")
        return zip(self.column_names, row, strict=False)

    def __len__(self) -> int:
        return len(self.source_datapipe)


# torchtext's tutorials use it. torchdata 0.9 brings its own, and could not be imported if we took the name first.
if not adopt_torchdata() and not insides.has_functional_form("rows2columnar"):
    functional_datapipe("rows2columnar")(RowsToColumns)
