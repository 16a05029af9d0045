"""The seekable pipe's operations. Each one only makes a new plan."""

import operator
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any, Literal, Self, TypeVar, cast, overload

import numpy as np
from torch.utils.data import IterDataPipe

from corpuspipes._arguments import at_least
from corpuspipes._errors import CorpusError
from corpuspipes._index.base import origins_of
from corpuspipes._index.blocks import block_shuffled
from corpuspipes._index.choices import Enumerated, Selected, Transformed, contiguous_part, zip_shortest
from corpuspipes._index.packing import Overflow, Row
from corpuspipes._index.plans import Cycled, Epoch, Joined, Plan, Reshuffled, Settled, View
from corpuspipes._index.shuffling import Permuted, within_fences
from corpuspipes._index.views import Mapped, Slice, Zip
from corpuspipes.datapipes._by_files import by_files
from corpuspipes.datapipes._chains import Chain, call
from corpuspipes.datapipes._flows import Evening, Sought
from corpuspipes.datapipes._packing import Pack, buckets_over
from corpuspipes.datapipes._pipe import Pipe, Stream
from corpuspipes.datapipes._splitting import Draws, SplitPlan
from corpuspipes.datapipes._steering.insides import form
from corpuspipes.datapipes._torchdata_forms import SplitPart

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Records(Pipe[T_co]):
    """A seekable pipe, which has a length and goes straight to any record. Datasets and readers give one.

    It is an IterDataPipe that shards itself under any loader. A chain of its methods equals the same operations on a
    list. Some, such as `filter` and `batch`, give a stream, which can only be read from its start.

    Example:
        >>> import corpuspipes as cp
        >>> letters = cp.files("abcd.txt").read_lines()
        >>> isinstance(letters, cp.Records), len(letters), list(letters.skip(2))
        (True, 4, ['c', 'd'])
    """

    _flow: Sought

    def __init__(self, plan: Plan[T_co], *stages: IterDataPipe[Any], step: str | None = None) -> None:
        """`stages` are the pipes that it is made from, and `step` is how `repr` shows the call that made it."""
        earlier, step = [pipe for pipe in stages if isinstance(pipe, Pipe)], step or f"{type(self).__name__}()"
        if earlier:
            chain = earlier[0]._then(step, *earlier[1:])
        else:
            chain = Chain(repr(stages[0])).then(step) if stages else Chain(step)
        even = next((pipe._flow.even for pipe in earlier if pipe._flow.even), None)
        super().__init__(Sought(plan, even), chain, *stages)

    @property
    def _plan(self) -> Plan[T_co]:
        return self._flow.plan

    @property
    def _even(self) -> Evening | None:
        return self._flow.even

    def _seeking(
        self, plan: Plan[T], stream: Pipe[Any], *others: "Records[Any]", once_streamed: bool = False
    ) -> "Records[T]":
        """The seekable twin of `stream`, which is what `Pipe` makes of the same call."""
        pipe = Records(plan, self, *others, step="")
        pipe._chain = stream._chain
        if once_streamed or any(source._flow.former for source in (self, *others)):
            pipe._flow.former = stream._flow
        return pipe

    def _switch_shuffle(self, shuffle: bool) -> None:
        self._flow = Sought(Reshuffled(self._plan, within_fences) if shuffle else Settled(self._plan), self._even)
        self._chain = self._chain.reshuffled() if shuffle else Chain(self._chain.text)

    def skip(self, offset: int) -> "Records[T_co]":
        """The records after the first `offset`, which are not read.

        Args:
            offset: How many to drop, in all and not in each worker. Past the end is no error.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().skip(3))
            ['d']
        """
        return cast("Records[T_co]", super().skip(offset))

    def take(self, count: int) -> "Records[T_co]":
        """The first `count` records.

        Args:
            count: How many to keep, in all and not in each worker. Past the end is no error.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().take(2))
            ['a', 'b']
        """
        return self._seeking(View(Slice, self._plan, start=0, stop=at_least(0, "count", count)), super().take(count))

    @overload
    def map(self, fn: Callable[[T_co], T]) -> "Records[T]": ...
    @overload
    def map(self, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> Pipe[Any]: ...
    def map(self, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> Pipe[Any]:
        """`fn` of each record, computed as it is read. With columns this is torch's `map`, which cannot seek.

        Args:
            fn: Takes a record, and returns the new one.
            input_col: Gives the function this column of each record, or these columns as its arguments.
            output_col: The column that gets the result. By default it replaces the input.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().map(str.upper))
            ['A', 'B', 'C', 'D']
        """
        stream = super().map(fn, input_col, output_col)
        if input_col is not None or output_col is not None:
            return stream
        return self._seeking(View(Mapped, self._plan, function=fn), stream)

    def shuffle(
        self,
        *,
        seed: int | None = None,
        by: Literal["records", "blocks"] = "records",
        window: int | None = None,
        buffer_size: int = 0,
        unbatch_level: int = 0,
    ) -> "Records[T_co]":
        """All the records in another order: a new one each epoch or, with a `seed`, a fixed one.

        Args:
            seed: Fixes the order, for every epoch and machine.
            by: "records" permutes globally. "blocks" reads runs of about 1 MB from all over the corpus and permutes
                their records, which is far cheaper for compressed, remote and Parquet files.
            window: With "blocks", how many runs are mixed and held in memory at once. By default 32.
            buffer_size: Accepted for torch's sake. No buffer is needed.
            unbatch_level: As for torch's `shuffle`. The result cannot seek.

        Example:
            >>> import corpuspipes as cp
            >>> lines = cp.files("corpus/*.txt").read_lines()
            >>> sorted(lines.shuffle(by="blocks")) == sorted(lines)
            True
        """
        if by not in ("records", "blocks") or (window is not None and by != "blocks"):
            raise ValueError(f'by must be "records" or "blocks", and window= needs "blocks". They are {by!r}, {window}')
        stream = super().shuffle(seed=seed, buffer_size=max(buffer_size, 0), unbatch_level=unbatch_level)
        if unbatch_level:
            return stream  # type: ignore[return-value]
        make: Callable[..., Any] = Permuted if by == "records" else block_shuffled
        options = {} if by == "records" else {"window": 32 if window is None else at_least(1, "window", window)}
        if seed is None:
            pipe = self._seeking(Reshuffled(self._plan, make, **options), stream)
        else:
            pipe = self._seeking(View(make, self._plan, seed=operator.index(seed), **options), stream)
        if pipe._flow.former and (options or seed is not None):
            pipe._flow.former = Sought(pipe._plan)  # No stream had this order, and a buffer would give another.
        if options:
            pipe._chain = Chain(self._then(call("shuffle", seed=seed, by=by, window=window)).text, stream._chain.cuts)
        return pipe

    @form
    def stream(self) -> Stream[T_co]:
        """The same records with no index, so that reading starts at once. The result has no length and cannot seek.

        Loaders shard and shuffle it by whole files. A `shuffle()` after it also mixes records through a buffer.

        Example:
            >>> import corpuspipes as cp
            >>> next(iter(cp.files("corpus/*.txt").read_lines().stream()))
            'one line'
        """
        if self._even:
            raise TypeError("even_shards() needs an index. Leave it out, or leave stream() out.")
        return Stream(by_files(self._plan), self._then("stream()"), self)

    @overload
    def concat(self, *datapipes: "Records[T]") -> "Records[T_co | T]": ...
    @overload
    def concat(self, *datapipes: IterDataPipe[Any]) -> Pipe[Any]: ...
    def concat(self, *datapipes: Any) -> Pipe[Any]:
        """These records and then the others', as `+` gives. Seekable if all of them are.

        Args:
            *datapipes: The pipes that follow, in order.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines()
            >>> list(letters.skip(3).concat(letters.take(1)))
            ['d', 'a']
        """
        stream = super().concat(*datapipes)
        if not all(isinstance(pipe, Records) for pipe in datapipes):
            return stream
        return self._seeking(Joined(self._plan, *(pipe._plan for pipe in datapipes)), stream, *datapipes)

    @overload
    def __add__(self, other: "Records[T]") -> "Records[T_co | T]": ...
    @overload
    def __add__(self, other: Any) -> Any: ...
    def __add__(self, other: Any) -> Any:
        return self.concat(other)

    @overload
    def zip(self, *datapipes: "Records[Any]") -> "Records[tuple[Any, ...]]": ...
    @overload
    def zip(self, *datapipes: IterDataPipe[Any]) -> Pipe[tuple[Any, ...]]: ...
    def zip(self, *datapipes: Any) -> Pipe[Any]:
        """Tuples of the records at each position. Seekable if all the pipes are; their lengths must then be equal.

        After `header`, `enumerate`, `cycle` or `random_split` it ends with the shortest pipe, as torchdata's does.

        Args:
            *datapipes: The pipes that give the tuples' other items.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines()
            >>> list(letters.take(2).zip(letters.skip(2)))
            [('a', 'c'), ('b', 'd')]
        """
        stream, sides = super().zip(*datapipes), (self, *datapipes)
        if not all(isinstance(pipe, Records) for pipe in datapipes):
            return stream
        plans = [side._plan for side in sides]
        lenient = any(side._flow.former for side in sides)
        return self._seeking(
            View(zip_shortest, *plans) if lenient else View(Zip, *plans, strict=True), stream, *datapipes
        )

    @form
    def header(self, limit: int | None = 10) -> "Records[T_co]":
        """The first `limit` records. It is torchdata's name for `take`.

        Args:
            limit: How many to keep. None keeps all.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().header(2))
            ['a', 'b']
        """
        plan = View(Slice, self._plan, start=0, stop=None if limit is None else max(operator.index(limit), 0))
        return self._seeking(plan, Pipe.header(self, limit), once_streamed=True)

    @form
    def enumerate(self, starting_index: int = 0) -> "Records[tuple[int, T_co]]":
        """Each record as (number, record). A record keeps its number when a loader shuffles or shards.

        Args:
            starting_index: The first record's number.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().enumerate(1))
            [(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')]
        """
        plan = View(Enumerated, self._plan, start=operator.index(starting_index))
        return self._seeking(plan, Pipe.enumerate(self, starting_index), once_streamed=True)

    @overload  # type: ignore[override]
    def cycle(self, count: int) -> "Records[T_co]": ...
    @overload
    def cycle(self, count: None = None) -> Pipe[T_co]: ...
    @form
    def cycle(self, count: int | None = None) -> Pipe[T_co]:
        """The records `count` times, or as a stream for ever. An unseeded `shuffle()` has a new order each time.

        Args:
            count: The number of passes. None never ends.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().take(2).cycle(2))
            ['a', 'b', 'a', 'b']
        """
        stream = Pipe.cycle(self, count)
        return stream if count is None else self._seeking(Cycled(self._plan, int(count)), stream, once_streamed=True)

    @form
    def map_batches(
        self,
        fn: Callable[[list[Any]], Iterable[Any]],
        batch_size: int,
        input_col: Any = None,
        *,
        one_to_one: bool = False,
    ) -> Any:
        """The items of `fn(records)`, for `batch_size` records at a time. Seekable with `one_to_one=True`.

        Args:
            fn: Takes a list of records, and returns any number of results.
            batch_size: The most records in one call.
            input_col: Gives `fn` this column of each record, or a list of these columns.
            one_to_one: Promises one result for each record, whatever its neighbours.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().map_batches(lambda some: ["".join(some)], 3))
            ['abc', 'd']
        """
        stream: Any = Pipe.map_batches(self, fn, batch_size, input_col, one_to_one=one_to_one)
        return (
            self._seeking(View(Transformed, self._plan, transform=stream._flow.stage), stream) if one_to_one else stream
        )

    def _length_to_split(self) -> None:
        return None  # It is known when the plan is opened.

    def _part(self, draws: Draws, number: int, chain: Chain) -> "Records[T_co]":
        part: _SeekingPart[T_co] = _SeekingPart(SplitPlan(self._plan, draws, number), self)
        part._draws, part._chain = draws, chain
        part._flow.former = super()._part(draws, number, chain)._flow if draws.total else Sought(part._plan)
        return part

    @form
    def select(self, positions: Iterable[int]) -> "Records[T_co]":
        """The records at `positions`, in that order.

        Args:
            positions: Integers, as a list, range or array. They may repeat, and negative ones count from the end.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().select([2, 0, -1]))
            ['c', 'a', 'd']
        """
        chosen: Any = positions
        if not isinstance(positions, range):
            chosen = np.asarray(positions if hasattr(positions, "__array__") else list(positions))
            if chosen.ndim != 1 or (len(chosen) and chosen.dtype.kind not in "iu"):
                raise TypeError(f"select needs a flat list of integers, not {chosen.dtype} in the shape {chosen.shape}")
            chosen = chosen.astype(np.int64)
        return self._cut(View(Selected, self._plan, positions=chosen), call("select", positions))

    @form
    def shard(self, count: int, number: int) -> "Records[T_co]":
        """One of `count` contiguous parts, whose lengths differ by at most one. Loaders need no such call.

        Args:
            count: The number of parts.
            number: Which part, from 0.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().shard(2, 1))
            ['c', 'd']
        """
        count, number = at_least(1, "count", count), at_least(0, "number", number)
        if number >= count:
            raise ValueError(f"number must be below count, and they are {number} and {count}")
        return self._cut(View(contiguous_part, self._plan, count=count, number=number), call("shard", count, number))

    def _cut(self, plan: Plan[T_co], step: str) -> "Records[T_co]":
        pipe = Records(plan, self, step=step)
        pipe._chain = pipe._chain.cut(step)
        return pipe

    @form
    def pack(
        self, length: int, *, pad: int | None = None, whole: bool = False, overflow: Overflow = "split"
    ) -> "Records[Row]":
        """Rows of `length` tokens, as dicts of arrays: `input_ids`, and `position_ids` that restart at each document.

        Args:
            length: The tokens in a row. Documents are laid end to end, and cut into consecutive rows.
            pad: Keep the last, short row, filled up with this token. Without it that row is dropped.
            whole: Place whole documents by best fit, pad every row (by default with 0) and add `attention_mask`.
            overflow: With `whole`, what becomes of a document longer than a row: "split" loses no token,
                "truncate" keeps its start, "drop" leaves it out, and "error" names it.

        Example:
            >>> import corpuspipes as cp
            >>> documents = cp.datapipes.IterToMapConverter([[1, 2, 3], [4, 5, 6, 7]]).to_iter_datapipe()
            >>> [(row["input_ids"].tolist(), row["position_ids"].tolist()) for row in documents.pack(4, pad=0)]
            [([1, 2, 3, 4], [0, 1, 2, 0]), ([5, 6, 7, 0], [0, 1, 2, 0])]
        """
        plan = Pack.checked(length, pad, whole, overflow).over(self._plan)
        return Records(plan, self, step=call("pack", length, pad=pad, whole=whole or None))

    def bucket_by_length(self, batch_size: int | None = None, **options: Any) -> Any:
        """Lists of records of like length, which need little padding. Over stored tokens the result is seekable.

        Args:
            batch_size: The most records in a list.
            **options: `max_tokens`, `length`, `pool_size` and `shuffle`, as for `LengthBucketer`.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().bucket_by_length(2, shuffle=False))
            [['a', 'b'], ['c', 'd']]
        """
        if (plan := buckets_over(self._plan, batch_size, **options)) is None:
            return super().bucket_by_length(batch_size, **options)
        return Records(plan, self, step=call("bucket_by_length", batch_size=batch_size, **options))

    @form
    def locate(self, position: int) -> list[tuple[str, int]]:
        """The (file, record number) of everything that went into one record, through `save`, `pack` and `mix`.

        Args:
            position: Which record of this pipe. Positions and record numbers count from 0.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("abcd.txt").read_lines().skip(2).locate(1)
            [('...abcd.txt', 3)]
        """
        if self._plan.reshuffles():
            raise CorpusError(
                "This pipe has a new order in each epoch, so a position names no one record. "
                "Ask loader.locate(step), or to_map_dataset().locate(position), or give shuffle() a seed=."
            )
        return origins_of(self._plan.open(Epoch(None)), position)

    def even_shards(self, how: Evening = "drop") -> "Records[T_co]":
        """The same records, of which each worker of each rank gets equally many, so that no rank waits for another.

        Args:
            how: "drop" leaves out the last few, and "pad" repeats the first few: fewer than there are readers.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines().even_shards("drop")
            >>> letters.apply_sharding(3, 0)  # As a loader does for the first of three ranks.
            >>> list(letters)
            ['a']
        """
        if how not in ("drop", "pad"):
            raise ValueError(f"how must be 'drop' or 'pad', not {how!r}")
        # A view of everything, so that a later + nests this pipe. Loader states depend on that.
        pipe = Records(View(Slice, self._plan, start=0, stop=None), self, step=call("even_shards", how))
        pipe._flow.even = how
        return pipe

    def build_index(self, workers: int | None = None, *, executor: Executor | None = None) -> Self:
        """Fetch the files and store their checkpoints now, and return this pipe.

        Args:
            workers: How many files to do at a time, in threads. By default the cores, at most 8.
            executor: Any `concurrent.futures.Executor`, to do them in their place. Its workers must share the cache.

        Example:
            >>> import corpuspipes as cp
            >>> len(cp.files("abcd.txt").read_lines().build_index(workers=2))
            4
        """
        for plan in self._plan.every_plan():
            plan.build_checkpoints(None if workers is None else at_least(1, "workers", workers), executor)
        return self


class _SeekingPart(SplitPart, Records[T_co]):
    pass


def zipped(*sides: Records[Any], strict: bool) -> Records[Any]:
    return Records(View(Zip, *(side._plan for side in sides), strict=strict), *sides, step=call("zip", *sides[1:]))
