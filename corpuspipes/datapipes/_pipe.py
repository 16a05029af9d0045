"""`Pipe`, with every public method once. Each one only makes a new node, and the node knows whether it seeks."""

# A method gives whichever class its node needs, so only its annotation can tell the type.
# mypy: disable-error-code="no-any-return"

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataChunk, IterableDataset, IterDataPipe

from corpuspipes._arguments import asserted, at_least, checked_function, one_of
from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Index, origins_of
from corpuspipes._index.columns import column
from corpuspipes._index.documents import count_listed_tokens
from corpuspipes._index.fitting import Overflow
from corpuspipes._index.graph import fingerprint
from corpuspipes._index.lengths import Memo
from corpuspipes._index.packing import Row
from corpuspipes._leaves.saved.sites import site_of
from corpuspipes._ops import batching, cutting, joining, mapping, ordering
from corpuspipes._ops.base import BUFFER, DropOrPad, Node, Op
from corpuspipes._ops.by_files import streamed
from corpuspipes._ops.chats import Chats
from corpuspipes._ops.fixed_order import FixedOrder
from corpuspipes._ops.freezing import cut_of, unfrozen
from corpuspipes._ops.keeping import Match, selections_in
from corpuspipes._ops.packing import Pack, measurer_of
from corpuspipes._ops.shard import Epoch, ShardSpec
from corpuspipes._ops.sources import Load, Spool
from corpuspipes._ops.tokenizing import Field, Keep, Texts, Tokenize
from corpuspipes._report.gathering import report_of
from corpuspipes._selecting.branches import CannotSelect
from corpuspipes._selecting.duplicates import Exact, Near
from corpuspipes._selecting.leaks import Leaks
from corpuspipes._selecting.rule import Chooser, Rule
from corpuspipes._selecting.selector import Selector
from corpuspipes._selecting.splits import ByKey, InPart, Stratified
from corpuspipes._storage.caching import Caching
from corpuspipes._tokenizers.base import SpecialTokens
from corpuspipes.datapipes import _graphs as graphs
from corpuspipes.datapipes._base import BasePipe
from corpuspipes.datapipes._foreign import Foreign, Port, same_everywhere, tree_of
from corpuspipes.datapipes._forms import form, is_programs, maker_of, on_any_datapipe
from corpuspipes.datapipes._maps import BaseMap
from corpuspipes.datapipes._paths import PassesFiles
from corpuspipes.datapipes._torch_private import registered_form

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# DataLoader2 and torchdata's disk cache look for these stages in the graph, so they must stay torchdata's.
_PART_OF_A_LOADER = {"fullsync", "on_disk_cache", "pin_memory", "prefetch", "sharding_round_robin_dispatch"}


class Pipe(BasePipe[T_co]):
    """A pipe of ours. Under any loader it gives the records that it gives when it is read plainly."""

    def _then(self, op: Op) -> Any:
        """What picks by position must keep the same records in every epoch."""
        return pipe_of(cut_of(self._tree, op, self._settings.named_run()) if op.picks else Node(op, self._tree), self)

    def _selected(self, rule: Rule, *options: Any) -> Any:
        return pipe_of(Selector(self._tree, self._settings.named_run(), rule, *options).selected(), self)

    def __getattr__(self, name: str) -> Any:
        """The other forms of torch and torchdata 0.9 run as they are, inside a stream of ours."""
        function = super().__getattr__(name)
        if maker_of(name) not in ("torch", "torchdata") or name in _PART_OF_A_LOADER or "dataframes" in name:
            return function
        return wraps(function)(partial(self._through, name))

    def _through(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def port(value: Any) -> Any:
            return Port(tree_of(value)) if isinstance(value, IterDataPipe) and graphs.is_steered(value) else value

        def ours(value: Any) -> Any:
            if not isinstance(value, IterDataPipe) or "DataFrame" in type(value).__name__:
                return value
            tree = tree_of(value, private=True)
            if isinstance(op := tree.op, Foreign) and not isinstance(value, graphs.Ours):
                # The arguments stay out of `repr`, since some forms take credentials.
                op.name, op.written = name, f"{name}({'...' * bool(args or kwargs)})"
            return pipe_of(tree, self, *args, *kwargs.values())

        ports = {key: port(value) for key, value in kwargs.items()}
        result = registered_form(name)(Port(self._tree), *map(port, args), **ports)
        return type(result)(map(ours, result)) if isinstance(result, list | tuple) else ours(result)

    @form
    def skip(self, offset: int) -> Self:
        """The records after the first `offset`. A seekable pipe does not read those, and a stream drops them.

        Args:
            offset: How many to drop, in all and not in each worker. Past the end is no error.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().skip(3))
            ['d']
        """
        return self._then(cutting.Skip(at_least(0, "offset", offset)))

    @form
    def take(self, count: int) -> Self:
        """The first `count` records.

        Args:
            count: How many to keep, in all and not in each worker. Past the end is no error.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().take(2))
            ['a', 'b']
        """
        return self._then(cutting.Take(at_least(0, "count", count)))

    @form
    def header(self, limit: int | None = 10) -> Self:
        """The first `limit` records. It is torchdata's name for `take`.

        Args:
            limit: How many to keep. None keeps all.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().header(2))
            ['a', 'b']
        """
        return self._then(cutting.Header(None if limit is None else max(operator.index(limit), 0)))

    @form
    def random_split(
        self,
        weights: Mapping[Any, float],
        seed: Any,
        total_length: int | None = None,
        target: Any = None,
        *,
        by: Chooser = None,
        stratify: Chooser = None,
        version: str | int | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        check: bool = True,
    ) -> Any:
        """A list of pipes that share the records out, each keeping their order.

        Args:
            weights: Each part's name and its share, such as `{"train": 0.9, "valid": 0.1}`.
            seed: Decides where each record goes.
            total_length: The number of records. A pipe with no length needs it, unless `by` or `stratify` is given.
            target: Return only the part of this name.
            by: A field, some fields or a function, whose hash places each record. A record then stays in its part
                when the corpus grows or is reordered, and records with one key stay together.
            stratify: The same for a label, of which each part gets its share.
            version: Stands for your own functions in the chain, as for `save`.
            workers: How many processes do the work. By default this one does.
            executor: Any `concurrent.futures.Executor`, to do the work in their place. It must share the cache.
            check: With False, recompute no sample of what is cached.

        Example:
            >>> import corpuspipes as cp
            >>> train, valid = cp.files("abcd.txt").read_lines().random_split({"train": 3, "valid": 1}, seed=0)
            >>> len(train), len(valid), sorted(train + valid)
            (3, 1, ['a', 'b', 'c', 'd'])
        """
        if target is not None and target not in weights:
            raise KeyError(f"target={target!r} is none of the parts, which are {list(weights)}")
        if by is not None and stratify is not None:
            raise ValueError("Give by= or stratify=, and not both. A split by key cannot also keep the labels' shares.")
        if total_length is None and by is None and stratify is None and not self._tree.seeks:
            try:
                total_length = self._tree.count()
            except TypeError as error:
                raise TypeError("random_split needs total_length= or by=, because this pipe has no length") from error
        draws, options = cutting.Draws(weights, seed, total_length), (version, workers, executor, check)

        def part(number: int) -> Any:
            if by is None and stratify is None:
                return self._then(cutting.Split(draws, number))
            if by is None:
                return self._selected(Stratified(stratify, draws, number), *options)
            (rule := ByKey(by, draws, number)).require_first_in(self._tree)
            try:
                return self._selected(rule, *options)
            except CannotSelect:
                return self._then(InPart(rule))

        return list(map(part, range(len(weights)))) if target is None else part(list(weights).index(target))

    @form
    def unique(
        self,
        text: Chooser = None,
        *,
        near: float | None = None,
        version: str | int | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        check: bool = True,
    ) -> "Records[T_co]":
        """The first record of each text. They are found now, and their positions are cached. The result seeks.

        Args:
            text: The field, the fields or the function that gives a record's text. By default the record is one.
            near: Keep the first of each cluster of texts that are at least this similar, such as 0.75. That is
                the Jaccard similarity of their word 5-grams, as MinHash estimates it.
            version: Stands for your own functions in the chain, as for `save`.
            workers: How many processes do the work. By default this one does.
            executor: Any `concurrent.futures.Executor`, to do the work in their place. It must share the cache.
            check: With False, recompute no sample of what is cached.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("corpus/*.txt").read_lines().unique())
            ['one line', 'another', 'a third']
        """
        return self._selected(Exact(text) if near is None else Near(text, near), version, workers, executor, check)

    @form
    def decontaminate(
        self,
        against: Iterable[str],
        text: Chooser = None,
        *,
        ngram: int = 13,
        version: str | int | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        check: bool = True,
    ) -> "Records[T_co]":
        """The records that share no `ngram` words in a row with a test text. They are found and cached as by `unique`.

        Args:
            against: The test texts. One with fewer words is matched whole.
            text: As for `unique`.
            ngram: How many words in a row make a match. Case and punctuation do not count.
            version: Stands for your own functions in the chain, as for `save`.
            workers: How many processes do the work. By default this one does.
            executor: Any `concurrent.futures.Executor`, to do the work in their place. It must share the cache.
            check: With False, recompute no sample of what is cached.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("corpus/*.txt").read_lines().unique().decontaminate(["One line!"]))
            ['another', 'a third']
        """
        if isinstance(against, PassesFiles):
            raise TypeError(
                "against gives the paths of files, and not their texts. Add a reader, such as read_lines()."
            )
        return self._selected(Leaks(against, text, ngram), version, workers, executor, check)

    @form
    def matches(self) -> Iterator[Match]:
        """Each record that `decontaminate` dropped: its `file` and `record` number, and the `test` and its `text`.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().decontaminate(["x", "C"]).matches())
            [Match(file='...abcd.txt', record=2, test=1, text='C')]
        """
        found = [selection.matches for selection in selections_in(self._tree) if selection.matches]
        if not found:
            raise CorpusError("matches() needs a pipe on which this process has called decontaminate().")
        return (match for matches in found for match in matches())

    @form
    def report(self, text: Field | None = None) -> dict[str, Any]:
        """What each stage took in and gave, the records' lengths and each file's share: a dict that shows as tables.

        Args:
            text: The field to measure. By default it is a record's token ids, or else all of its text.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("corpus/*.txt").read_lines().unique().save("distinct").report()["stages"][-1]
            {'stage': 'unique()', 'took': 201, 'gave': 3}
        """
        return report_of(self._tree, self._settings.seed or 0, text)

    @form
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
        if not isinstance(op := unfrozen(self._tree.op), cutting.Split):
            raise TypeError("override_seed() is for the pipes that random_split() returns, with no by= or stratify=")
        op.draws.seed = seed
        return self

    def map(self, fn: Callable[..., T], input_col: Any = None, output_col: Any = None) -> "Pipe[Any]":
        """`fn` of each record, computed as it is read.

        Args:
            fn: Takes a record, and returns the new one.
            input_col: Gives the function this column of each record, or these columns as its arguments.
            output_col: The column that gets the result. By default it replaces the input.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().map(str.upper))
            ['A', 'B', 'C', 'D']
        """
        return self._then(mapping.Map(checked_function("map", fn), input_col, output_col))

    @form
    def filter(self, filter_fn: Callable[..., Any], input_col: Any = None) -> "Pipe[T_co]":
        """A stream of the records for which `filter_fn` returns True.

        Args:
            filter_fn: Takes a record, and says whether to keep it.
            input_col: Gives the function this column of each record, or these columns as its arguments.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().filter(lambda letter: letter > "b"))
            ['c', 'd']
        """
        return self._then(mapping.Filter(checked_function("filter", filter_fn), input_col))

    @form
    def flatmap(self, fn: Callable[..., Iterable[Any]] | None = None, input_col: Any = None) -> "Pipe[Any]":
        """A stream of the items of `fn(record)`, for each record.

        Args:
            fn: Takes a record, and returns any number of results. By default they are the record's own items.
            input_col: Gives the function this column of each record, or these columns as its arguments.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().take(2).flatmap(lambda letter: [letter, letter.upper()]))
            ['a', 'A', 'b', 'B']
        """
        return self._then(mapping.FlatMap(fn if fn is None else checked_function("flatmap", fn), input_col))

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
        asserted(batch_size > 0, f"batch_size must be at least 1, not {batch_size}")
        kind = mapping.MapOneToOne if one_to_one else mapping.MapBatches
        return self._then(kind(checked_function("map_batches", fn), batch_size, input_col))

    @form
    def enumerate(self, starting_index: int = 0) -> "Pipe[tuple[int, T_co]]":
        """Each record as (number, record). A record keeps its number when a loader shuffles or shards.

        Args:
            starting_index: The first record's number.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().enumerate(1))
            [(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')]
        """
        return self._then(mapping.Enumerate(operator.index(starting_index)))

    def shuffle(
        self,
        *,
        seed: int | None = None,
        by: Literal["records", "blocks"] = "records",
        window: int | None = None,
        buffer_size: int = 0,
        unbatch_level: int = 0,
    ) -> Self:
        """The records in another order: a new one each epoch or, with a `seed`, a fixed one.

        A seekable pipe is permuted as a whole. So, with no seed, is one that has only gone through `filter`, `map` and
        `tokenize` since, unless its files are compressed, remote or Parquet. Any other stream draws from a buffer.

        Args:
            seed: Fixes the order, for every epoch and machine.
            by: "records" permutes globally. "blocks" reads runs of about 1 MB from all over the corpus and permutes
                their records, which is far cheaper for compressed, remote and Parquet files.
            window: With "blocks", how many runs are mixed and held in memory at once. By default 32.
            buffer_size: How many records a stream holds to draw from. By default 10,000.
            unbatch_level: How many levels of batches to take apart first, as in torch. The result is a stream.

        Example:
            >>> import corpuspipes as cp
            >>> lines = cp.files("corpus/*.txt").read_lines()
            >>> sorted(lines.shuffle(by="blocks")) == sorted(lines)
            True
        """
        if by not in ("records", "blocks") or (window is not None and by != "blocks"):
            raise ValueError(f'by must be "records" or "blocks", and window= needs "blocks". They are {by!r}, {window}')
        source = self.unbatch(unbatch_level) if unbatch_level else self
        if by == "blocks" and not source._tree.seeks:
            raise TypeError('shuffle(by="blocks") needs a seekable pipe. Shuffle before the stage that gives a stream.')
        seed = None if seed is None else operator.index(seed)
        window = ordering.WINDOW if window is None else at_least(1, "window", window)
        buffer_size = at_least(0, "buffer_size", max(buffer_size, 0) if self._tree.seeks else buffer_size) or BUFFER
        movable_to = ordering.movable_to(source._tree) if seed is None else None
        return source._then(ordering.Shuffle(seed, by, window, buffer_size, movable_to))

    @form
    def cycle(self, count: int | None = None) -> "Pipe[T_co]":
        """The records `count` times, or as a stream for ever. An unseeded `shuffle()` has a new order each time.

        Args:
            count: The number of passes. None never ends.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().take(2).cycle(2))
            ['a', 'b', 'a', 'b']
        """
        return self._then(joining.Cycle(None if count is None else at_least(0, "count", count)))

    def concat(self, *datapipes: IterDataPipe[Any]) -> "Pipe[Any]":
        """These records and then the others', as `+` gives. Seekable if all of them are.

        Args:
            *datapipes: The pipes that follow, in order.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines()
            >>> list(letters.skip(3).concat(letters.take(1)))
            ['d', 'a']
        """
        return pipe_of(joining.concatenated(self._tree, *map(tree_of, datapipes)), self, *datapipes)

    def __add__(self, other: Any) -> Any:
        is_pipe = self._tree.seeks or isinstance(other, IterDataPipe)
        return self.concat(other) if is_pipe else IterableDataset.__add__(self, other)

    def zip(self, *datapipes: IterDataPipe[Any], strict: bool = True) -> "Pipe[tuple[Any, ...]]":
        """Tuples of the records at each position. Seekable if all the pipes are.

        Args:
            *datapipes: The pipes that give the tuples' other items.
            strict: Sides of unequal length, or that are shuffled apart, are an error. An endless side is exempt.
                With False it ends with the shortest.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines()
            >>> list(letters.take(2).zip(letters.skip(2)))
            [('a', 'c'), ('b', 'd')]
        """
        trees = [self._tree, *map(tree_of, datapipes)]
        return pipe_of(Node(joining.Zip.checked(trees, strict), *trees), self, *datapipes)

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
    def batch(self, batch_size: int, drop_last: bool = False, wrapper_class: Any = DataChunk) -> "Pipe[list[T_co]]":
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
        asserted(batch_size > 0, f"batch_size must be at least 1, not {batch_size}")
        return self._then(batching.Batch(wrapper_class, batch_size, drop_last))

    @form
    def bucket_by_length(
        self,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        length: Callable[[Any], int] = len,
        pool_size: int = 4096,
        shuffle: bool = True,
    ) -> Any:
        """Lists of records of like length, which need little padding. Over stored tokens the result is seekable.

        Args:
            batch_size: The most records in a list.
            max_tokens: The most tokens in a list once it is padded. A longer record is a list by itself.
            length: Gives a record's length.
            pool_size: How many records are sorted together.
            shuffle: Hand over a pool's lists in random order, and not the shortest first.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().bucket_by_length(2, shuffle=False))
            [['a', 'b'], ['c', 'd']]
        """
        return self._then(batching.Bucket(batch_size, max_tokens, length, pool_size, shuffle))

    @form
    def bucketbatch(
        self,
        batch_size: int,
        drop_last: bool = False,
        batch_num: int = 100,
        bucket_num: int = 1,
        sort_key: Callable[[list[Any]], Iterable[Any]] | None = None,
        use_in_batch_shuffle: bool = True,
    ) -> "Pipe[list[T_co]]":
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
        batch = batching.Batch(DataChunk, batch_size, drop_last)
        tree = batching.bucket_batches(self._tree, batch, batch_num, bucket_num, sort_key, use_in_batch_shuffle)
        return pipe_of(tree, self)

    @form
    def max_token_bucketize(
        self,
        max_token_count: int,
        len_fn: Callable[[Any], int] = len,
        min_len: int = 0,
        max_len: int | None = None,
        buffer_size: int = 1000,
        include_padding: bool = False,
    ) -> "Pipe[list[T_co]]":
        """Batches of at most `max_token_count` tokens, as torchdata 0.9 makes them.

        Args:
            max_token_count: The most tokens in a batch.
            len_fn: Gives a record's number of tokens.
            min_len: Shorter records are left out.
            max_len: Longer records are left out. Without it, one that fits in no batch is an error.
            buffer_size: How many records are held, of which the shortest goes next.
            include_padding: Count each record as long as the longest in its batch.

        Example:
            >>> import corpuspipes as cp
            >>> [len(batch) for batch in cp.files("abcd.txt").read_lines().max_token_bucketize(3)]
            [3, 1]
        """
        op = batching.TokenBatches(DataChunk, max_token_count, len_fn, min_len, max_len, buffer_size, include_padding)
        return self._then(op)

    @form
    def rows2columnar(self, column_names: Sequence[str] | None = None) -> "Pipe[dict[str, list[Any]]]":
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
        return self._then(batching.RowsToColumns(tuple(column_names or ())))

    @form
    def in_memory_cache(self, size: int | None = None) -> "Pipe[T_co]":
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
        return self._then(ordering.MemoryCache(None if size is None else int(size * 2**20) // 8))

    @form
    def set_length(self, length: int) -> "Pipe[T_co]":
        """A stream of the same records, with `length` as the answer to `len`.

        Args:
            length: The number of records. It is not checked.

        Example:
            >>> import corpuspipes as cp
            >>> len(cp.files("abcd.txt").read_lines().filter(str.islower).set_length(4))
            4
        """
        asserted(length >= 0, f"length must be at least 0, not {length}")
        return self._then(ordering.SetLength(length))

    @form
    def tokenize(
        self,
        tokenizer: Any,
        eos: int | None = None,
        *,
        text: Field | Sequence[Field] | None = None,
        target: Field | None = None,
        word_labels: Field | None = None,
        keep: Keep = None,
        max_length: int | tuple[int | None, int | None] | None = None,
        add_special_tokens: bool = True,
        special_tokens: SpecialTokens = None,
        fast: bool = True,
    ) -> Any:
        """Each text as a list of token ids or, with `text=`, each record as a dict. A seekable pipe stays seekable.

        Args:
            tokenizer: One of `tokenizers`, `transformers`, tiktoken or SentencePiece, which is left as it is,
                or a function from a text to its ids.
            eos: An id to put at the end of each document.
            text: The field or position that becomes `input_ids`, or a pair of them.
            target: The field whose ids become the `labels`, for a model with an encoder and a decoder.
            word_labels: The field with a number for each word of `text`, which is then a list. The `labels` have it
                on the word's first piece, and -100 elsewhere.
            keep: Fields to carry over: a name, a list of names, or a dict of new names and fields. One position
                becomes "label".
            max_length: Cut longer texts to this many tokens, special ones included. A pair is for `text` and `target`.
            add_special_tokens: With False, leave out what the tokenizer itself adds, such as BERT's [CLS].
            special_tokens: What a special token becomes where a text spells it out: "text", or with "parse" that
                token. By default it is an error, wherever the tokenizer would parse it.
            fast: With False, never use fastokens in place of the tokenizer.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().tokenize(lambda text: list(text.encode()), eos=0))
            [[97, 0], [98, 0], [99, 0], [100, 0]]
        """
        options = text, target, word_labels, keep, max_length, add_special_tokens, special_tokens, fast
        return self._then(Tokenize(Texts(tokenizer, eos, *options)))

    @form
    def tokenize_chat(
        self,
        tokenizer: Any,
        messages: Field | Sequence[Field] = "messages",
        *,
        train_on: Literal["assistant", "all"] = "assistant",
        max_length: int | None = None,
        keep: Keep = None,
        special_tokens: SpecialTokens = None,
        date: str | None = None,
        fast: bool = True,
    ) -> Any:
        """Each chat as a dict: the `input_ids` of the tokenizer's chat template, and `labels` for what is learnt.

        Args:
            tokenizer: One of transformers that has a `chat_template`.
            messages: The field with the list of messages. Or those of a prompt and its completion, each a list or a
                text, and then only the completion is learnt.
            train_on: With "assistant", the labels are -100 outside its turns. With "all" they are the ids.
            max_length: Cut longer chats to this many tokens. One that has nothing left to learn is an error.
            keep: Fields to carry over, as for `tokenize`.
            special_tokens: What a special token becomes where a message spells it out, as for `tokenize`.
            date: For a template that prints today's date, the one to print, as "2026-01-31".
            fast: As for `tokenize`.

        Example:
            >>> import corpuspipes as cp
            >>> from transformers import ByT5Tokenizer
            >>> tokenizer = ByT5Tokenizer(chat_template="{% for m in messages %}{{ m.content }}</s>{% endfor %}")
            >>> pairs = cp.files("abcd.txt").read_lines().map(lambda letter: (letter, letter.upper()))
            >>> next(iter(pairs.tokenize_chat(tokenizer, messages=(0, 1))))
            {'input_ids': [100, 1, 68, 1], 'labels': [-100, -100, 68, 1]}
        """
        chats = Chats(tokenizer, messages, train_on, max_length, keep, special_tokens, date, fast)
        return self._then(Tokenize(chats))

    @form
    def pack(
        self,
        length: int,
        *,
        pad: int | None = None,
        whole: bool = False,
        overflow: Overflow = "split",
        drop_last: bool = False,
    ) -> "Pipe[Row]":
        """Rows of `length` tokens, as dicts of arrays: `input_ids`, and `position_ids` that restart at each document.

        Documents that are dicts keep their other fields, such as `labels`, which must have a number for each token.

        Args:
            length: The tokens in a row. Documents are laid end to end, and cut into consecutive rows.
            pad: The token that fills up a short row, by default 0. Each row's `attention_mask` is 0 there.
            whole: Place whole documents by best fit. It needs a seekable pipe.
            overflow: With `whole`, what becomes of a document longer than a row: "split" loses no token,
                "truncate" keeps its start, "drop" leaves it out, and "error" names it.
            drop_last: Leave out a short last row, and the masks.

        Example:
            >>> import corpuspipes as cp
            >>> documents = cp.datapipes.IterToMapConverter([[1, 2, 3], [4, 5, 6, 7]]).to_iter_datapipe()
            >>> [(row["input_ids"].tolist(), row["position_ids"].tolist()) for row in documents.pack(4, pad=0)]
            [([1, 2, 3, 4], [0, 1, 2, 0]), ([5, 6, 7, 0], [0, 1, 2, 0])]
        """
        tree = self._tree
        source = Node(tree.op.giving_arrays(), *tree.inputs) if isinstance(tree.op, Tokenize) else tree
        return pipe_of(Node(Pack.checked(source, length, pad, whole, overflow, drop_last), source), self)

    @property
    def num_tokens(self) -> int:
        """How many tokens the documents hold. Stored tokens are counted at once, and any others in a pass.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("abcd.txt").read_lines().tokenize(lambda text: list(text.encode()), eos=0).num_tokens
            8
        """
        if is_programs("num_tokens"):
            return self.__getattr__("num_tokens")
        shard = ShardSpec.of(self._settings.seed or 0)
        if self._tree.seeks:
            return measurer_of(self._tree, Memo()).total(self._tree.open(shard.epoch))
        return count_listed_tokens(self._tree.read(shard))

    @form
    def save(
        self,
        folder: str | os.PathLike[str],
        version: str | int | None = None,
        *,
        workers: int | None = None,
        executor: Executor | None = None,
        check: bool = True,
        overwrite: bool = False,
        append: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> "Records[T_co]":
        """Write the records to `folder`, unless they are there already, and return them as a seekable pipe.

        A killed run goes on from its finished parts, and processes that call it together share the work.
        A folder that was saved from other files, options or functions is an error.

        Args:
            folder: Where the Arrow parts and their manifest go.
            version: Stands for your own functions in the chain, which cannot be compared. Change it when you edit one.
            workers: How many processes do the work. By default this one does.
            executor: Any `concurrent.futures.Executor`, to do the work in their place.
            check: With False, recompute no sample of what is saved. That is for functions that draw random numbers.
            overwrite: Save anew if the folder does not match. One that matches is kept.
            append: If the chain has more files than the folder, add their records after the others.
            storage_options: For a folder in a bucket, such as s3://, the arguments of its fsspec file system.

        Example:
            >>> import corpuspipes as cp
            >>> kept = cp.files("abcd.txt").read_lines().filter(lambda letter: letter > "a").save("kept", version="1")
            >>> len(kept), kept.to_map_dataset()[0]
            (3, 'b')
        """
        from corpuspipes._saving.folder import save  # It needs Arrow, which is slow to import.

        options = version, workers, executor, check, overwrite, append
        site = site_of(folder, storage_options, Caching.of(None, None, None))
        save(self._tree, self._settings.seed or 0, site, *options)
        return Records(Node(Load(site, os.fspath(folder), self._tree.vocabulary)))

    @form
    def locate(self, position: int) -> list[tuple[str, int]]:
        """The (file, record number) of everything that went into record `position`. It reads no record.

        Args:
            position: Which record of this map, from 0.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("abcd.txt").read_lines().to_map_dataset().locate(2)
            [('...abcd.txt', 2)]
        """
        if not self._tree.seeks:
            raise CorpusError(
                "This pipe cannot seek, so it cannot locate a record. save() it, which keeps the origins."
            )
        return origins_of(self._in_one_order("Ask loader.locate(step), or to_map_dataset().locate(position)"), position)

    def _in_one_order(self, remedy: str) -> Index[Any]:
        if self._tree.varies:
            raise CorpusError(
                f"This pipe has a new order in each epoch, so a position names no one record. {remedy}, "
                "or give shuffle() a seed=."
            )
        return self._tree.open(Epoch(None))

    @form
    def to_map_dataset(self) -> "IterToMapConverter[T_co]":
        """Record `i` of this pipe, as a map-style dataset. A stream is written once to a temporary file.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("abcd.txt").read_lines().to_map_dataset()[2]
            'c'
        """
        return IterToMapConverter(self)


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

    @form
    def select(self, positions: Iterable[int] | Iterable[bool]) -> Self:
        """The records at `positions`, in that order.

        Args:
            positions: Integers, as a list, range or array. They may repeat, and negative ones count from the end.
                Or a mask, with True or False for each record.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().select([2, 0, -1]))
            ['c', 'a', 'd']
        """
        chosen: Any = positions
        if not isinstance(positions, range):
            chosen = np.asarray(positions if hasattr(positions, "__array__") else list(positions))
            if chosen.ndim == 1 and chosen.dtype.kind == "b":
                if len(chosen) != (length := self._tree.count()):
                    raise ValueError(f"select got a mask of {len(chosen):,} values for {length:,} records")
                chosen = np.flatnonzero(chosen)
            if chosen.ndim != 1 or (len(chosen) and chosen.dtype.kind not in "iu"):
                raise TypeError(f"select needs a flat list of integers, not {chosen.dtype} in the shape {chosen.shape}")
            chosen = chosen.astype(np.int64)
        return self._then(cutting.Select(chosen))

    @form
    def column(self, name: str | int) -> NDArray[Any]:
        """One field of every saved or Parquet record, as a numpy array. No other field is read.

        Args:
            name: The field, or a position in a tuple. Numbers give an array of their type, and all else one of objects.

        Example:
            >>> import corpuspipes as cp
            >>> saved = cp.files("abcd.txt").read_lines().enumerate().save("numbered")
            >>> list(saved.select(saved.column(0) > 1))
            [(2, 'c'), (3, 'd')]
        """
        return column(self._in_one_order("Call column() before shuffle()"), name)

    @form
    def to_hf_dataset(self) -> Any:
        """Saved records as a `datasets.Dataset` over the same Arrow files, for TRL and Hugging Face's other tools.

        A dict's fields are its columns. Lists of ids become the column `input_ids`, and texts the column `text`.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("abcd.txt").read_lines().save("letters").skip(1).to_hf_dataset()[0]
            {'text': 'b'}
        """
        from datasets import Dataset

        from corpuspipes._leaves.saved.table import table_of

        index = self._in_one_order("Leave the shuffling to the trainer")
        (table, rows), name = table_of(index), fingerprint(index.identity())
        dataset = Dataset(table, fingerprint=name)
        return dataset if np.array_equal(rows, np.arange(len(table))) else dataset.select(rows)

    @form
    def shard(self, count: int, number: int) -> Self:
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
        return self._then(cutting.ContiguousPart(count, number))

    @form
    def even_shards(self, how: DropOrPad = "drop") -> Self:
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
        return self._then(cutting.EvenShards(one_of("how", how, ("drop", "pad"))))

    @form
    def stream(self) -> Pipe[T_co]:
        """The same records with no index, so that reading starts at once. The result has no length and cannot seek.

        Loaders shard and shuffle it by whole files. A `shuffle()` after it also mixes records through a buffer.

        Example:
            >>> import corpuspipes as cp
            >>> next(iter(cp.files("corpus/*.txt").read_lines().stream()))
            'one line'
        """
        return pipe_of(streamed(self._tree), self)

    @form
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
        for node in self._tree.walk():
            node.op.build_index(None if workers is None else at_least(1, "workers", workers), executor)
        return self

    if TYPE_CHECKING:  # Which results seek too, for type checkers.

        @overload  # type: ignore[override]
        def map(self, fn: Callable[[T_co], T]) -> "Records[T]": ...
        @overload
        def map(self, fn: Callable[..., Any], input_col: Any, output_col: Any = None) -> "Records[Any]": ...
        def map(self, *args: Any, **kwargs: Any) -> Any: ...
        @overload  # type: ignore[override]
        def cycle(self, count: int) -> "Records[T_co]": ...
        @overload
        def cycle(self, count: None = None) -> Pipe[T_co]: ...
        def cycle(self, count: Any = None) -> Any: ...
        def enumerate(self, starting_index: int = 0) -> "Records[tuple[int, T_co]]": ...
        def pack(
            self,
            length: int,
            *,
            pad: int | None = ...,
            whole: bool = ...,
            overflow: Overflow = ...,
            drop_last: bool = ...,
        ) -> "Records[Row]": ...
        @overload
        def concat(self, *datapipes: "Records[T]") -> "Records[T_co | T]": ...
        @overload
        def concat(self, *datapipes: IterDataPipe[Any]) -> Pipe[Any]: ...
        def concat(self, *datapipes: Any) -> Any: ...
        @overload
        def __add__(self, other: "Records[T]") -> "Records[T_co | T]": ...
        @overload
        def __add__(self, other: Any) -> Any: ...
        def __add__(self, other: Any) -> Any: ...
        @overload
        def zip(self, *datapipes: "Records[Any]", strict: bool = ...) -> "Records[tuple[Any, ...]]": ...
        @overload
        def zip(self, *datapipes: IterDataPipe[Any], strict: bool = ...) -> Pipe[tuple[Any, ...]]: ...
        def zip(self, *datapipes: Any, strict: bool = True) -> Any: ...


@on_any_datapipe("to_map_dataset")
class IterToMapConverter(BaseMap[T_co]):
    """Record `i` of a pipe, as a map-style dataset (functional name: `to_map_dataset`).

    A seekable pipe is read through its checkpoints. Any other iterable is written once to a temporary file,
    at first use. Unlike torchdata's class of this name, the keys are positions.

    Args:
        source_datapipe: A pipe, or any other iterable whose records pickle.

    Example:
        >>> import corpuspipes as cp
        >>> letters = cp.files("abcd.txt").read_lines().to_map_dataset()
        >>> len(letters), letters[0], letters[-1], letters[1:3]
        (4, 'a', 'd', ['b', 'c'])
    """

    def __init__(self, source_datapipe: Iterable[T_co]) -> None:
        source: Any = source_datapipe
        if isinstance(source, Records | IterToMapConverter):
            super().__init__(source._tree)
        else:
            records = same_everywhere(source)
            text = source if isinstance(source, IterDataPipe) else type(source).__name__
            super().__init__(Node(Spool(records, str(text), records.tree if isinstance(records, FixedOrder) else None)))

    def to_iter_datapipe(self, indices: Sequence[int] | None = None) -> Records[T_co]:
        """These records, or those at `indices`, as a seekable pipe that shards itself.

        Args:
            indices: The positions to read, in that order. By default all.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.datapipes.IterToMapConverter(["red", "kite"]).to_iter_datapipe([1]))
            ['kite']
        """
        records: Records[T_co] = Records(self._fixed())
        return records if indices is None else Records.select(records, indices)


def pipe_of(tree: Node, *earlier: object) -> Any:
    return (Records if tree.seeks else Pipe)(tree, *earlier)


def as_pipe(pipe: IterDataPipe[T]) -> Pipe[T]:
    """Any datapipe as one of ours."""
    return pipe if isinstance(pipe, Pipe) else Pipe(tree_of(pipe), pipe)
