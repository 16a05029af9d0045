"""The stages that make lists of records, and that turn such lists into columns."""

import heapq
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from corpuspipes._arguments import at_least
from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Index
from corpuspipes._index.bucketing import Buckets, within_pools
from corpuspipes._index.iterators import joined
from corpuspipes._index.lengths import Memo
from corpuspipes._ops.base import Node, Op, Origin, Sees
from corpuspipes._ops.mapping import Alias, MapBatches, in_lists
from corpuspipes._ops.ordering import PoolShuffle, Shuffle
from corpuspipes._ops.packing import draws_anew, measurer_of, shuffles_a_choice, stores_lengths
from corpuspipes._ops.shard import Epoch, ShardSpec
from corpuspipes._ops.wording import call


@dataclass(frozen=True, eq=False)
class Batch(Op):
    wrapper_class: Callable[[list[Any]], Any] = field(repr=False)
    batch_size: int
    drop_last: bool = False
    name, sees, origin, keeps_ids = "batch", Sees.GROUPS, Origin.SINCE, True

    @property
    def run(self) -> int:  # type: ignore[override]
        return self.batch_size

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        batches = in_lists(records, self.batch_size)
        return (self.wrapper_class(batch) for batch in batches if len(batch) == self.batch_size or not self.drop_last)

    def length(self, length: int) -> int:
        return length // self.batch_size if self.drop_last else -(-length // self.batch_size)

    def recipe(self) -> Mapping[str, Any]:
        return self.arguments() | {"wrapper_class": self.wrapper_class}


def _measuring(function: Callable[[Any], int], argument: str) -> Callable[[Any], int]:
    """`len` alone would count the fields of a record that has several."""

    def tokens_in(record: Any) -> int:
        if isinstance(record, Mapping) and "input_ids" in record:
            return len(record["input_ids"])
        if isinstance(record, Mapping) or (isinstance(record, tuple) and not all(type(i) is int for i in record)):
            raise CorpusError(
                f"This record has several fields, so its length is not clear: {record!r:.80}. "
                f"Pass {argument}=, such as {argument}=lambda record: len(record[...])."
            )
        return len(record)

    return tokens_in if function is len else function


@dataclass(frozen=True, eq=False)
class Bucket(Op):
    """Sorts each pool of records by length, and cuts it into batches. It seeks where the lengths are stored."""

    batch_size: int | None = None
    max_tokens: int | None = None
    measure: Callable[[Any], int] = field(default=len, metadata={"name": "length"})
    pool_size: int = 4096
    shuffle: bool = True
    memo: Memo = field(default_factory=Memo, repr=False)
    name, sees, shuffles, keeps_ids = "bucket_by_length", Sees.GROUPS, 1, True

    def __post_init__(self) -> None:
        if self.batch_size is None and self.max_tokens is None:
            raise ValueError("Give batch_size, max_tokens or both")
        for name in ("batch_size", "max_tokens", "pool_size"):
            if getattr(self, name) is not None:
                vars(self)[name] = at_least(1, name, getattr(self, name))

    @property
    def reorders(self) -> bool:  # type: ignore[override]
        return self.shuffle

    def pool(self, source: Node | None = None) -> int | None:
        """Whole batches fill a pool, so that only the last batch of all is short. None is one pool of everything."""
        if source is not None and source.varies and self.max_tokens is not None:
            return None  # Each epoch's pools would hold other lengths, and so make another number of batches.
        return self.pool_size + -self.pool_size % (self.batch_size or 1)

    def batches(self, records: Iterator[Any], seed: int) -> Iterator[list[Any]]:
        generator = random.Random(seed)
        for pool in in_lists(records, self.pool() or 0):
            lengths, batches = list(map(_measuring(self.measure, "length"), pool)), list[list[Any]]()
            for i in sorted(range(len(pool)), key=lengths.__getitem__):
                size = len(batches[-1]) if batches else 0
                over_budget = self.max_tokens is not None and (size + 1) * lengths[i] > self.max_tokens
                if size in (0, self.batch_size) or over_budget:
                    batches.append([])
                batches[-1].append(pool[i])
            if self.shuffle:
                generator.shuffle(batches)
            yield from batches

    def length(self, length: int) -> int:
        if self.max_tokens is not None or self.batch_size is None:
            raise TypeError("The number of batches is known only with batch_size alone, over a pipe with a length")
        return -(-length // self.batch_size)

    def seeks(self, inputs: Sequence[Node]) -> bool:
        return self.measure is len and stores_lengths(inputs[0]) and not (self.max_tokens and draws_anew(inputs[0]))

    def varies(self, node: Node) -> bool:
        return self.shuffle or not node.seeks or super().varies(node)  # As a stream, it always takes a seed.

    def drifts(self, node: Node) -> bool:
        return super().drifts(node) or (self.max_tokens is not None and shuffles_a_choice(node.inputs[0]))

    def open(self, node: Node, epoch: Epoch) -> Index[Any]:
        (source,) = node.inputs
        buckets = Buckets(
            source.open(epoch), measurer_of(source, self.memo), self.batch_size, self.max_tokens, self.pool(source)
        )
        seed = epoch.seed_for(node) if self.shuffle else None
        return buckets if seed is None else within_pools(buckets, seed)

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        def batches(shard: ShardSpec) -> Iterator[list[Any]]:
            seed = shard.seed_always(node, 0)
            return self.batches(node.inputs[0].read(shard), seed)

        return joined(map(batches, [shard]))


def bucket_batches(
    source: Node, batch: Batch, batch_num: int, bucket_num: int, sort_key: Any, use_in_batch_shuffle: bool
) -> Node:
    """torchdata's `bucketbatch`: shuffle a pool, sort each bucket in it, cut those into batches, and shuffle these."""
    shuffle, bucket = PoolShuffle if use_in_batch_shuffle else Shuffle, batch.batch_size * batch_num
    ops: list[Op] = [shuffle(buffer_size=bucket * bucket_num)] if bucket_num > 1 or sort_key is None else []
    if sort_key is None:
        ops += [batch]
    else:
        ops += [
            MapBatches(sort_key, bucket),
            batch,
            shuffle(buffer_size=bucket_num if use_in_batch_shuffle else bucket),
        ]
    options = {"batch_num": batch_num, "bucket_num": bucket_num, "sort_key": sort_key}
    options = batch.arguments() | options | {"use_in_batch_shuffle": use_in_batch_shuffle}
    tree = reduce(lambda node, op: Node(op, node, streams=True), ops, source)
    return Node(Alias("bucketbatch", options, [source], call("bucketbatch", batch.batch_size)), tree)


@dataclass(frozen=True, eq=False)
class TokenBatches(Op):
    """Takes the shortest record of a buffer each time, and closes a batch when the next would not fit."""

    wrapper_class: Callable[[list[Any]], Any] = field(repr=False)
    max_token_count: int
    len_fn: Callable[[Any], int] = len
    min_len: int = 0
    max_len: int | None = None
    buffer_size: int = 1000
    include_padding: bool = False
    name, sees = "max_token_bucketize", Sees.GROUPS

    def __post_init__(self) -> None:
        at_least(1, "buffer_size", self.buffer_size)
        if not 0 <= self.min_len <= self.longest <= self.max_token_count:
            raise ValueError(
                "0 <= min_len <= max_len <= max_token_count must hold, not "
                f"{self.min_len}, {self.longest}, {self.max_token_count}"
            )

    @property
    def longest(self) -> int:
        return self.max_token_count if self.max_len is None else self.max_len

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        batch: list[Any] = []
        total = widest = 0
        for item in self._shortest_first(records):
            total, widest = total + item.length, max(widest, item.length)
            if (widest * (len(batch) + 1) if self.include_padding else total) > self.max_token_count:
                yield self.wrapper_class(batch)
                batch, total, widest = [], item.length, item.length
            batch.append(item.record)
        if batch:
            yield self.wrapper_class(batch)

    def _shortest_first(self, records: Iterator[Any]) -> Iterator["_Measured"]:
        heap, longest, measure = list[_Measured](), self.longest, _measuring(self.len_fn, "len_fn")
        for record in records:
            if (length := measure(record)) > longest and self.max_len is None:
                raise CorpusError(
                    f"A record has {length:,} tokens, and a batch holds {longest:,}: {record!r:.80}. Raise "
                    f"max_token_count, or pass max_len={longest} to leave such records out."
                )
            if self.min_len <= length <= longest:
                heapq.heappush(heap, _Measured(length, record))
                if len(heap) == self.buffer_size:
                    yield heapq.heappop(heap)
        while heap:
            yield heapq.heappop(heap)


@dataclass(order=True, slots=True)
class _Measured:
    length: int
    record: Any = field(compare=False)


@dataclass(frozen=True, eq=False)
class RowsToColumns(Op):
    column_names: Sequence[str] = ()
    name, sees, origin = "rows2columnar", Sees.EACH, Origin.LATEST

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        for batch in records:
            columns = defaultdict(list)
            for count, row in enumerate(batch, 1):
                for name, value in self._cells(row):
                    columns[name].append(value)
                if short := [name for name in self.column_names or columns if len(columns[name]) < count]:
                    raise CorpusError(
                        f"Only some rows of a batch have {short[0]!r}, so its columns would not line up. They differ "
                        f"at {row!r:.80}. Give every row each field with map(), or choose with column_names=."
                    )
            yield columns

    def _cells(self, row: Any) -> Iterable[tuple[str, Any]]:
        if isinstance(row, Mapping):
            return [(name, row[name]) for name in self.column_names or row if name in row]
        if len(row) > len(self.column_names):
            raise IndexError(f"A row has {len(row)} values, and column_names is {list(self.column_names)}")
        return zip(self.column_names, row, strict=False)

    def length(self, length: int) -> int:
        return length

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        # Shuffles are numbered as they are met, and stored orders have those before this stage met at its first record.
        return self.stream(joined(map(node.inputs[0].read, [shard])))
