"""The forms that come from torchdata 0.9, with its arguments and results. They work without it."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from corpuspipes._arguments import asserted, at_least, checked_function
from corpuspipes.datapipes import _stages as stages
from corpuspipes.datapipes._batches import RowsToColumns
from corpuspipes.datapipes._chaining import Chaining
from corpuspipes.datapipes._chains import Chain, call
from corpuspipes.datapipes._flows import Counted, Declared, Looped, Piped, Remembered, Shuffled
from corpuspipes.datapipes._splitting import Draws
from corpuspipes.datapipes._steering.foreign import Port
from corpuspipes.datapipes._steering.insides import form

if TYPE_CHECKING:
    from corpuspipes.datapipes._pipe import Pipe, Stream

T_co = TypeVar("T_co", covariant=True)


class TorchdataForms(Chaining[T_co]):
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
        asserted(batch_size > 0, f"batch_size must be at least 1, not {batch_size}")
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
        return self._stream(Counted(stage, self._flow), self._then(call("header", limit)).cut("take"))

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
        return self._stream(Counted(stage, self._flow), self._then("enumerate()"))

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
        return self._stream(Looped(self._flow, times), self._then(call("cycle", count)))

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

    @abstractmethod
    def _part(self, draws: Draws, number: int, chain: Chain) -> "Pipe[T_co]":
        """One part of a `random_split`."""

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
        return self._stream(flow, Chain(self._then("in_memory_cache()").text))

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
        asserted(length >= 0, f"length must be at least 0, not {length}")
        return self._stream(Declared(self._flow, length), self._then(call("set_length", length)))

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
        asserted(min(batch_size, batch_num, bucket_num) > 0, "batch_size, batch_num and bucket_num must be at least 1")
        flow, bucket = self._flow, batch_size * batch_num
        permute = stages.pool_shuffled if use_in_batch_shuffle else stages.buffer_shuffled
        if bucket_num > 1 or sort_key is None:
            flow = Shuffled(partial(permute, size=bucket * bucket_num), flow)
        if sort_key is not None:
            flow = Piped(stages.MapBatches(sort_key, bucket, None, one_to_one=False), flow)
        flow = Piped(stages.Batch(batch_size, drop_last), flow)
        if sort_key is not None:
            flow = Shuffled(partial(permute, size=bucket_num if use_in_batch_shuffle else bucket), flow)
        return self._stream(flow, self._then(call("bucketbatch", batch_size)))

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
