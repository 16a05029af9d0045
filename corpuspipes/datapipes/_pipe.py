"""`Pipe`, with torch's forms and our own. Here each gives a stream, and `Records` overrides those that can seek."""

import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from torch.utils.data import DataChunk, IterableDataset, IterDataPipe
from torch.utils.data.datapipes.iter import Mapper

from corpuspipes._arguments import asserted, at_least, checked_function
from corpuspipes._errors import CorpusError
from corpuspipes._index.packing import Overflow, Row
from corpuspipes.datapipes import _stages as stages
from corpuspipes.datapipes._batches import LengthBucketer
from corpuspipes.datapipes._chains import Chain, call
from corpuspipes.datapipes._flows import Chained, Counted, Flow, Shuffled
from corpuspipes.datapipes._packing import Pack
from corpuspipes.datapipes._preparing import Preparing
from corpuspipes.datapipes._splitting import Draws, Split
from corpuspipes.datapipes._steering.foreign import flow_of
from corpuspipes.datapipes._steering.insides import form
from corpuspipes.datapipes._steering.patches import patch_plus
from corpuspipes.datapipes._torchdata_forms import SplitPart, TorchdataForms

if TYPE_CHECKING:
    from corpuspipes.datapipes._converter import IterToMapConverter

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Pipe(TorchdataForms[T_co], Preparing[T_co]):
    """A pipe of ours. Under any loader it gives the records that it gives when it is read plainly."""

    def _stream(self, flow: Flow, chain: Chain, *others: Any) -> "Stream[Any]":
        return Stream(flow, chain, self, *others)

    def _part(self, draws: Draws, number: int, chain: Chain) -> "Pipe[T_co]":
        part: _StreamPart[T_co] = _StreamPart(Counted(Split(draws, number), self._flow), chain, self)
        part._draws = draws
        return part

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
        asserted(batch_size > 0, f"batch_size must be at least 1, not {batch_size}")
        return self._piped(stages.Batch(batch_size, drop_last, wrapper_class), call("batch", batch_size))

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


class _StreamPart(SplitPart, Stream[T_co]):
    pass


def as_pipe(pipe: IterDataPipe[T]) -> Pipe[T]:
    """Any datapipe as one of ours."""
    return pipe if isinstance(pipe, Pipe) else Stream(flow_of(pipe), Chain(str(pipe)))


def _flow_of_argument(pipe: object) -> Flow:
    if not isinstance(pipe, IterDataPipe):
        raise TypeError(f"Expected an IterDataPipe, not {type(pipe).__name__}. Wrap it in IterableWrapper.")
    return flow_of(pipe)


patch_plus(lambda left, right: as_pipe(left).concat(right))
