"""The forms of all our pipes. Here each gives a stream, and `Records` overrides those that can seek."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar

from torch.utils.data import DataChunk, IterableDataset, IterDataPipe
from torch.utils.data.datapipes.iter import Mapper

from corpuspipes._arguments import at_least
from corpuspipes._errors import CorpusError
from corpuspipes._index.packing import Overflow, Row
from corpuspipes.datapipes import _stages as stages
from corpuspipes.datapipes._batches import LengthBucketer, RowsToColumns
from corpuspipes.datapipes._chains import Chain, call
from corpuspipes.datapipes._flows import Chained, Counted, Declared, Flow, Looped, Piped, Remembered, Shuffled
from corpuspipes.datapipes._packing import Pack
from corpuspipes.datapipes._preparing import Preparing
from corpuspipes.datapipes._splitting import Draws, Split
from corpuspipes.datapipes._steering import graphs
from corpuspipes.datapipes._steering.foreign import Port, flow_of
from corpuspipes.datapipes._steering.insides import form, maker_of
from corpuspipes.datapipes._steering.patches import patch_plus

if TYPE_CHECKING:
    from corpuspipes.datapipes._converter import IterToMapConverter

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# DataLoader2 and torchdata's disk cache look for these stages in the graph, so they must stay torchdata's.
_PART_OF_A_LOADER = {"fullsync", "on_disk_cache", "pin_memory", "prefetch", "sharding_round_robin_dispatch"}


class Pipe(Preparing[T_co]):
    """A pipe of ours. Under any loader it gives the records that it gives when it is read plainly."""

    def __init__(self, flow: Flow, chain: Chain, *earlier: IterDataPipe[Any]) -> None:
        super().__init__(flow, *earlier)
        self._chain = chain

    def _then(self, step: str, *others: object) -> Chain:
        return self._chain.then(step, (pipe._chain for pipe in others if isinstance(pipe, Pipe)))

    def _piped(self, stage: stages.Stage, step: str) -> "Stream[Any]":
        return Stream(Piped(stage, self._flow), self._then(step), self)

    def __repr__(self) -> str:
        return self._chain.text

    __str__ = __repr__

    def __getattr__(self, name: str) -> Any:
        """The other forms of torch and torchdata 0.9 run as they are, inside a stream of ours."""
        function = super().__getattr__(name)
        if maker_of(name) not in ("torch", "torchdata") or name in _PART_OF_A_LOADER or "dataframes" in name:
            return function
        return wraps(function)(partial(self._through, name, IterDataPipe.functions[name]))

    def _through(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def port(value: Any) -> Any:
            return Port(flow_of(value)) if isinstance(value, IterDataPipe) and graphs.is_steered(value) else value

        def ours(value: Any) -> Any:
            if not isinstance(value, IterDataPipe) or "DataFrame" in type(value).__name__:
                return value
            others = [*args, *kwargs.values()]
            return Stream(flow_of(value, private=True), self._then(call(name, *args, **kwargs), *others), self, *others)

        result = function(Port(self._flow), *map(port, args), **{key: port(value) for key, value in kwargs.items()})
        return type(result)(map(ours, result)) if isinstance(result, list | tuple) else ours(result)

    def skip(self, offset: int) -> "Pipe[T_co]":
        """The records after the first `offset`, which are read and dropped.

        Args:
            offset: How many to drop, in all and not in each worker. Past the end is no error.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().stream().skip(3))
            ['d']
        """
        return IterDataPipe.functions["skip"](self, offset)  # type: ignore[no-any-return]

    def take(self, count: int) -> "Pipe[T_co]":
        """The first `count` records.

        Args:
            count: How many to keep, in all and not in each worker. Past the end is no error.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().stream().take(2))
            ['a', 'b']
        """
        window = stages.Window(0, at_least(0, "count", count))
        return Stream(Counted(window, self._flow), self._then(call("take", count)).cut("take"), self)

    def map(self, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> "Pipe[Any]":
        """`fn` of each record, computed as it is read.

        Args:
            fn: Takes a record, and returns the new one.
            input_col: Gives the function this column of each record, or these columns as its arguments.
            output_col: The column that gets the result. By default it replaces the input.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().stream().map(str.upper))
            ['A', 'B', 'C', 'D']
        """
        if input_col is not None or output_col is not None:
            return self._through("map", Mapper, fn, input_col, output_col)  # type: ignore[no-any-return]
        return self._piped(stages.Map(checked_function("map", fn)), call("map", fn))

    def shuffle(self, *, seed: int | None = None, buffer_size: int = 0, unbatch_level: int = 0) -> "Pipe[T_co]":
        """The records in another order, drawn from a buffer: a new one each epoch or, with a `seed`, a fixed one.

        Args:
            seed: Fixes the order.
            buffer_size: How many records are held to draw from. By default 10,000.
            unbatch_level: How many levels of batches to take apart first, as for torch's `shuffle`.

        Example:
            >>> import corpuspipes as cp
            >>> sorted(cp.files("abcd.txt").read_lines().stream().shuffle(buffer_size=2))
            ['a', 'b', 'c', 'd']
        """
        source = self.unbatch(unbatch_level) if unbatch_level else self
        permute = partial(stages.buffer_shuffled, size=at_least(0, "buffer_size", buffer_size) or stages.BUFFER)
        chain = self._then(call("shuffle", seed=seed))
        flow = Shuffled(permute, source._flow, None if seed is None else operator.index(seed))
        return Stream(flow, chain.reshuffled() if seed is None else chain, self)

    def concat(self, *datapipes: IterDataPipe[Any]) -> "Pipe[Any]":
        """These records and then the others', as `+` gives.

        Args:
            *datapipes: The pipes that follow, in order.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines().stream()
            >>> list(letters.skip(3).concat(letters.take(1)))
            ['d', 'a']
        """
        flow = Chained(self._flow, *map(_flow_of_argument, datapipes))
        return Stream(flow, self._then(call("concat", *datapipes), *datapipes), self, *datapipes)

    def __add__(self, other: Any) -> Any:
        return self.concat(other) if isinstance(other, IterDataPipe) else IterableDataset.__add__(self, other)

    def zip(self, *datapipes: IterDataPipe[Any]) -> "Pipe[tuple[Any, ...]]":
        """Tuples of the records at each position, as far as the shortest pipe goes.

        Args:
            *datapipes: The pipes that give the tuples' other items.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines().stream()
            >>> list(letters.take(2).zip(letters.skip(2)))
            [('a', 'c'), ('b', 'd')]
        """
        flow = Counted(stages.Pair(), self._flow, *map(_flow_of_argument, datapipes))
        return Stream(flow, self._then(call("zip", *datapipes), *datapipes), self, *datapipes)

    def sharding_filter(self, sharding_group_filter: object = None) -> Self:
        """This very pipe, which shards itself already. Scripts that were written for torchtext call it.

        Args:
            sharding_group_filter: Accepted for torch's sake, and ignored.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines()
            >>> letters.sharding_filter() is letters
            True
        """
        return self

    @form
    def filter(self, filter_fn: Callable[..., Any], input_col: Any = None) -> "Stream[T_co]":
        """A stream of the records for which `filter_fn` returns True.

        Args:
            filter_fn: Takes a record, and says whether to keep it.
            input_col: Gives the function this column of each record, or these columns as its arguments.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().filter(lambda letter: letter > "b"))
            ['c', 'd']
        """
        return self._piped(stages.Filter(checked_function("filter", filter_fn), input_col), call("filter", filter_fn))

    @form
    def batch(self, batch_size: int, drop_last: bool = False, wrapper_class: Any = DataChunk) -> "Stream[list[T_co]]":
        """A stream of lists of records.

        Args:
            batch_size: The records in a list.
            drop_last: Leave out each worker's last list if it is short.
            wrapper_class: The type of the lists.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().batch(3))
            [['a', 'b', 'c'], ['d']]
        """
        _require(batch_size > 0, f"batch_size must be at least 1, not {batch_size}")
        return self._piped(stages.Batch(batch_size, drop_last, wrapper_class), call("batch", batch_size))

    @form
    def flatmap(self, fn: Callable[..., Iterable[Any]] | None = None, input_col: Any = None) -> "Stream[Any]":
        """A stream of the items of `fn(record)`, for each record.

        Args:
            fn: Takes a record, and returns any number of results. By default they are the record's own items.
            input_col: Gives the function this column of each record, or these columns as its arguments.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().take(2).flatmap(lambda letter: [letter, letter.upper()]))
            ['a', 'A', 'b', 'B']
        """
        stage = stages.FlatMap(fn if fn is None else checked_function("flatmap", fn), input_col)
        return self._piped(stage, call("flatmap", fn))

    @form
    def map_batches(
        self,
        fn: Callable[[list[Any]], Iterable[Any]],
        batch_size: int,
        input_col: Any = None,
        *,
        one_to_one: bool = False,
    ) -> "Pipe[Any]":
        """The items of `fn(records)`, for `batch_size` records at a time.

        Args:
            fn: Takes a list of records, and returns any number of results.
            batch_size: The most records in one call.
            input_col: Gives `fn` this column of each record, or a list of these columns.
            one_to_one: Promises one result for each record, whatever its neighbours. A seekable pipe then stays so.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().stream().map_batches(lambda some: ["".join(some)], 3))
            ['abc', 'd']
        """
        _require(batch_size > 0, f"batch_size must be at least 1, not {batch_size}")
        stage = stages.MapBatches(checked_function("map_batches", fn), batch_size, input_col, one_to_one)
        return self._piped(stage, call("map_batches", fn, batch_size))

    @form
    def header(self, limit: int | None = 10) -> "Pipe[T_co]":
        """The first `limit` records. Where the pipe has no length, `len` warns and gives the limit.

        Args:
            limit: How many to keep. None keeps all.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().stream().header(2))
            ['a', 'b']
        """
        stage = stages.Header(0, None if limit is None else max(operator.index(limit), 0))
        return Stream(Counted(stage, self._flow), self._then(call("header", limit)).cut("take"), self)

    @form
    def enumerate(self, starting_index: int = 0) -> "Pipe[tuple[int, T_co]]":
        """Each record as (number, record). The numbers run over all workers and ranks.

        Args:
            starting_index: The first record's number.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().stream().enumerate(1))
            [(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')]
        """
        stage = stages.Enumerate(operator.index(starting_index))
        return Stream(Counted(stage, self._flow), self._then("enumerate()"), self)

    @form
    def cycle(self, count: int | None = None) -> "Pipe[T_co]":
        """The records `count` times, or for ever. An unseeded `shuffle()` before it has a new order each time.

        Args:
            count: The number of passes. None never ends.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().stream().take(2).cycle(2))
            ['a', 'b', 'a', 'b']
        """
        times = None if count is None else at_least(0, "count", count)
        return Stream(Looped(self._flow, times), self._then(call("cycle", count)), self)

    @form
    def random_split(
        self, weights: Mapping[Any, float], seed: Any, total_length: int | None = None, target: Any = None
    ) -> Any:
        """A list of pipes that share the records out, each keeping their order.

        Args:
            weights: Each part's name and its share, such as `{"train": 0.9, "valid": 0.1}`.
            seed: Decides where each record goes.
            total_length: The number of records. A pipe with no length needs it.
            target: Return only the part of this name.

        Example:
            >>> import corpuspipes as cp
            >>> train, valid = cp.files("abcd.txt").read_lines().random_split({"train": 3, "valid": 1}, seed=0)
            >>> len(train), len(valid), sorted(train + valid)
            (3, 1, ['a', 'b', 'c', 'd'])
        """
        if target is not None and target not in weights:
            raise KeyError(f"target={target!r} is none of the parts, which are {list(weights)}")
        draws = Draws(weights, seed, self._length_to_split() if total_length is None else total_length)
        chain = self._then(call("random_split", weights, seed)).cut("random_split", "its other parts")
        parts = {name: self._part(draws, number, chain) for number, name in enumerate(weights)}
        return list(parts.values()) if target is None else parts[target]

    def _length_to_split(self) -> int | None:
        try:
            return len(Port(self._flow))
        except TypeError as error:
            raise TypeError("random_split needs total_length=, because this pipe has no length") from error

    def _part(self, draws: Draws, number: int, chain: Chain) -> "Pipe[T_co]":
        part: _StreamPart[T_co] = _StreamPart(Counted(Split(draws, number), self._flow), chain, self)
        part._draws = draws
        return part

    @form
    def in_memory_cache(self, size: int | None = None) -> "Stream[T_co]":
        """A stream of the same records, which keeps them in memory after the first whole pass.

        Args:
            size: A bound in MB on the list that holds them, which does not count the records themselves.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines().map(print).in_memory_cache()
            >>> _ = list(iter(letters)), list(iter(letters))  # The second pass calls nothing.
            a
            b
            c
            d
        """
        flow = Remembered(self._flow, None if size is None else int(size * 2**20) // 8)
        return Stream(flow, Chain(self._then("in_memory_cache()").text), self)

    @form
    def set_length(self, length: int) -> "Stream[T_co]":
        """A stream of the same records, with `length` as the answer to `len`.

        Args:
            length: The number of records. It is not checked.

        Example:
            >>> import corpuspipes as cp
            >>> len(cp.files("abcd.txt").read_lines().filter(str.islower).set_length(4))
            4
        """
        _require(length >= 0, f"length must be at least 0, not {length}")
        return Stream(Declared(self._flow, length), self._then(call("set_length", length)), self)

    @form
    def bucketbatch(
        self,
        batch_size: int,
        drop_last: bool = False,
        batch_num: int = 100,
        bucket_num: int = 1,
        sort_key: Callable[[list[Any]], Iterable[Any]] | None = None,
        use_in_batch_shuffle: bool = True,
    ) -> "Stream[list[T_co]]":
        """Batches cut from sorted buckets, as torchdata 0.9 makes them. `bucket_by_length` is simpler to use.

        Args:
            batch_size: The records in a batch.
            drop_last: Leave out a short last batch.
            batch_num: The batches in a bucket.
            bucket_num: The buckets in a pool, which is shuffled before it is cut into buckets.
            sort_key: Takes a bucket and returns it sorted.
            use_in_batch_shuffle: With False, shuffle through a buffer and not pool by pool.

        Example:
            >>> import corpuspipes as cp
            >>> sorted(cp.files("abcd.txt").read_lines().bucketbatch(2, sort_key=sorted))
            [['a', 'b'], ['c', 'd']]
        """
        _require(min(batch_size, batch_num, bucket_num) > 0, "batch_size, batch_num and bucket_num must be at least 1")
        flow, bucket = self._flow, batch_size * batch_num
        permute = stages.pool_shuffled if use_in_batch_shuffle else stages.buffer_shuffled
        if bucket_num > 1 or sort_key is None:
            flow = Shuffled(partial(permute, size=bucket * bucket_num), flow)
        if sort_key is not None:
            flow = Piped(stages.MapBatches(sort_key, bucket, None, one_to_one=False), flow)
        flow = Piped(stages.Batch(batch_size, drop_last), flow)
        if sort_key is not None:
            flow = Shuffled(partial(permute, size=bucket_num if use_in_batch_shuffle else bucket), flow)
        return Stream(flow, self._then(call("bucketbatch", batch_size)), self)

    @form
    def max_token_bucketize(
        self,
        max_token_count: int,
        len_fn: Callable[[Any], int] = len,
        min_len: int = 0,
        max_len: int | None = None,
        buffer_size: int = 1000,
        include_padding: bool = False,
    ) -> "Stream[list[T_co]]":
        """Batches of at most `max_token_count` tokens, as torchdata 0.9 makes them.

        Args:
            max_token_count: The most tokens in a batch.
            len_fn: Gives a record's number of tokens.
            min_len: Shorter records are left out.
            max_len: Longer records are left out. By default it is `max_token_count`.
            buffer_size: How many records are held, of which the shortest goes next.
            include_padding: Count each record as long as the longest in its batch.

        Example:
            >>> import corpuspipes as cp
            >>> [len(batch) for batch in cp.files("abcd.txt").read_lines().max_token_bucketize(3)]
            [3, 1]
        """
        longest = max_token_count if max_len is None else max_len
        if not 0 <= min_len <= longest <= max_token_count:
            raise ValueError(
                f"0 <= min_len <= max_len <= max_token_count must hold, not {min_len}, {longest}, {max_token_count}"
            )
        held = at_least(1, "buffer_size", buffer_size)
        stage = stages.TokenBatches(max_token_count, len_fn, min_len, longest, held, include_padding)
        return self._piped(stage, call("max_token_bucketize", max_token_count))

    @form
    def rows2columnar(self, column_names: Sequence[str] | None = None) -> "Stream[dict[str, list[Any]]]":
        """Each batch of rows as a dict of columns.

        Args:
            column_names: The names of a row's values. Rows that are dicts need none, and then it chooses among their
                keys.

        Example:
            >>> import corpuspipes as cp
            >>> batches = cp.files("abcd.txt").read_lines().enumerate().batch(4)
            >>> [dict(columns) for columns in batches.rows2columnar(["n", "x"])]
            [{'n': [0, 1, 2, 3], 'x': ['a', 'b', 'c', 'd']}]
        """
        return self._through("rows2columnar", RowsToColumns, column_names)  # type: ignore[no-any-return]

    def bucket_by_length(self, batch_size: int | None = None, **options: Any) -> "Pipe[list[T_co]]":
        """Lists of records of like length, which need little padding.

        Args:
            batch_size: The most records in a list.
            **options: `max_tokens`, `length`, `pool_size` and `shuffle`, as for `LengthBucketer`.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().stream().bucket_by_length(2, shuffle=False))
            [['a', 'b'], ['c', 'd']]
        """
        return self._through("bucket_by_length", LengthBucketer, batch_size, **options)  # type: ignore[no-any-return]

    @form
    def pack(
        self, length: int, *, pad: int | None = None, whole: bool = False, overflow: Overflow = "split"
    ) -> "Pipe[Row]":
        """Rows of `length` tokens, as `Records.pack` makes them. Each worker reads all documents, so `save` first.

        Args:
            length: The tokens in a row.
            pad: Keep the last, short row, filled up with this token.
            whole: True is an error here, since it needs a seekable pipe.
            overflow: It applies only with `whole`.

        Example:
            >>> import corpuspipes as cp
            >>> documents = cp.files("abcd.txt").read_lines().stream().tokenize(lambda text: [ord(text)], eos=0)
            >>> [row["input_ids"].tolist() for row in documents.pack(4)]
            [[97, 0, 98, 0], [99, 0, 100, 0]]
        """
        stage = Pack.checked(length, pad, whole, overflow)
        if whole:
            raise CorpusError("pack(whole=True) needs every length beforehand, and this pipe cannot seek. save() it.")
        return Stream(Counted(stage, self._flow), self._then(call("pack", length, pad=pad)), self)

    @form
    def locate(self, position: int) -> list[tuple[str, int]]:
        """An error: only a seekable pipe knows where a record came from.

        Args:
            position: Which record.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("abcd.txt").read_lines().stream().locate(0)
            Traceback (most recent call last):
            corpuspipes._errors.CorpusError: This pipe cannot seek, ...
        """
        raise CorpusError("This pipe cannot seek, so it cannot locate a record. save() it, which keeps the origins.")

    if TYPE_CHECKING:

        def to_map_dataset(self) -> IterToMapConverter[T_co]: ...


class Stream(Pipe[T_co]):
    """A pipe of ours that cannot seek."""

    def __bool__(self) -> bool:
        return True  # Or Python would ask for a length that it may not have.


class SplitPart:
    _draws: Draws

    def override_seed(self, seed: Any) -> Self:
        """Give this part and the others of its `random_split` another seed, and return this part.

        Args:
            seed: The new seed.

        Example:
            >>> import corpuspipes as cp
            >>> train, valid = cp.files("abcd.txt").read_lines().random_split({"train": 3, "valid": 1}, seed=0)
            >>> sorted(train.override_seed(1) + valid)
            ['a', 'b', 'c', 'd']
        """
        self._draws.seed = seed
        return self


class _StreamPart(SplitPart, Stream[T_co]):
    pass


def as_pipe(pipe: IterDataPipe[T]) -> Pipe[T]:
    """Any datapipe as one of ours."""
    return pipe if isinstance(pipe, Pipe) else Stream(flow_of(pipe), Chain(str(pipe)))


def checked_function(name: str, function: Callable[..., T]) -> Callable[..., T]:
    if not callable(function):
        raise TypeError(f"{name} needs a function, not {function!r}")
    return function


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)  # The exception type is torch's.


def _flow_of_argument(pipe: object) -> Flow:
    if not isinstance(pipe, IterDataPipe):
        raise TypeError(f"Expected an IterDataPipe, not {type(pipe).__name__}. Wrap it in IterableWrapper.")
    return flow_of(pipe)


patch_plus(lambda left, right: as_pipe(left).concat(right))
