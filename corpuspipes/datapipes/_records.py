"""The seekable pipe's operations. Each one only makes a new plan."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, Self, TypeVar, overload

from torch.utils.data import IterableDataset, IterDataPipe, functional_datapipe
from torch.utils.data.datapipes.iter import Concater, Mapper, Shuffler, Zipper

from corpuspipes._arguments import at_least
from corpuspipes._index.mixing import mixed
from corpuspipes._index.plans import Reshuffled, View
from corpuspipes._index.shuffling import Permuted
from corpuspipes._index.views import Concat, Mapped, Slice, Zip
from corpuspipes.datapipes._converter import IterToMapConverter
from corpuspipes.datapipes._seekable import Evening, Seekable
from corpuspipes.datapipes._steering import insides
from corpuspipes.datapipes._streams import Sharded, holds_seekable, shards_itself, window

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Records(Seekable[T_co]):
    """A seekable IterDataPipe: what every dataset and every `read_*` stage gives.

    It has a length and shards itself under any loader. Its methods keep it seekable, and a chain of them equals
    the same operations on a list. torch's other stages, such as `filter` and `batch`, chain after it.
    """

    def skip(self, offset: int) -> "Records[T_co]":
        """Drop the first `offset` records, without reading them."""
        return _SeekingSkipper(self, offset)

    def take(self, count: int) -> "Records[T_co]":
        """Keep the first `count` records."""
        return Records(View(Slice, self._plan, start=0, stop=at_least(0, "count", count)), self)

    @overload
    def map(self, fn: Callable[[T_co], T]) -> "Records[T]": ...
    @overload
    def map(self, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> IterDataPipe[Any]: ...
    def map(self, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> IterDataPipe[Any]:
        """Apply `fn` to each record as it is read. With columns this is torch's `map`, which cannot seek."""
        if input_col is not None or output_col is not None:
            return Mapper(self, fn, input_col, output_col)
        if not callable(fn):
            raise TypeError(f"map needs a function, not {fn!r}")
        return Records(View(Mapped, self._plan, function=fn), self)

    def shuffle(self, *, seed: int | None = None, buffer_size: int = 0, unbatch_level: int = 0) -> "Records[T_co]":
        """Permute all the records: anew each epoch or, with a `seed`, into one fixed order. No buffer is needed."""
        if unbatch_level:
            return Shuffler(self, buffer_size=buffer_size or 10_000, unbatch_level=unbatch_level)  # type: ignore[return-value]
        plan = Reshuffled(self._plan) if seed is None else View(Permuted, self._plan, seed=operator.index(seed))
        return Records(plan, self)

    @overload
    def concat(self, *datapipes: "Records[T]") -> "Records[T_co | T]": ...
    @overload
    def concat(self, *datapipes: IterDataPipe[Any]) -> IterDataPipe[Any]: ...
    def concat(self, *datapipes: Any) -> IterDataPipe[Any]:
        """These records and then the others', as `+` gives. Seekable if all of them are."""
        if all(isinstance(pipe, Records) for pipe in datapipes):
            # A long run of + stays flat, because torch walks a graph by recursion.
            parts = (*(self._parts if isinstance(self, _Joined) and self._plan is self._joined else [self]), *datapipes)
            return _Joined(parts)
        return Concater(self, *_sharded_alike(datapipes))

    @overload
    def __add__(self, other: "Records[T]") -> "Records[T_co | T]": ...
    @overload
    def __add__(self, other: Any) -> Any: ...
    def __add__(self, other: Any) -> Any:
        return self.concat(other)

    @overload
    def zip(self, *datapipes: "Records[Any]") -> "Records[tuple[Any, ...]]": ...
    @overload
    def zip(self, *datapipes: IterDataPipe[Any]) -> IterDataPipe[tuple[Any, ...]]: ...
    def zip(self, *datapipes: Any) -> IterDataPipe[Any]:
        """Tuples of the records at each position. Seekable if all the pipes are; their lengths must then be equal."""
        if all(isinstance(pipe, Records) for pipe in datapipes):
            return zipped(self, *datapipes, strict=True)
        return window(Zipper(self, *datapipes), 0, None)  # Shuffle and shard the pairs, never the sides.

    def even_shards(self, how: Evening = "drop") -> "Records[T_co]":
        """Give every shard as many records, by dropping the last few or by repeating the first few."""
        if how not in ("drop", "pad"):
            raise ValueError(f"how must be 'drop' or 'pad', not {how!r}")
        pipe = Records(self._plan, self)
        pipe._even = how
        return pipe

    def sharding_filter(self, sharding_group_filter: object = None) -> Self:
        """Return this pipe, which shards itself already."""
        return self

    def to_map_dataset(self) -> IterToMapConverter[T_co]:
        """Random access to these records."""
        return IterToMapConverter(self)

    def build_index(self, workers: int | None = None) -> Self:
        """Fetch the files and store their checkpoints now, `workers` files at a time, and return this pipe."""
        for plan in self._plan.every_plan():
            plan.build_checkpoints(None if workers is None else at_least(1, "workers", workers))
        return self


class _Joined(Records[Any]):
    def __init__(self, parts: Sequence[Records[Any]]) -> None:
        self._joined = View(Concat, *(part._plan for part in parts))
        super().__init__(self._joined, *parts)

    @property
    def _parts(self) -> tuple[Any, ...]:
        return self._as_stage()._node.stages  # type: ignore[no-any-return]


def _add(left: IterDataPipe[Any], right: Any) -> Any:
    """torch's + gives a ChainDataset, inside which no loader shards. Any pipe over ours gets `concat` in its place."""
    if isinstance(right, IterDataPipe) and (holds_seekable(left) or holds_seekable(right)):
        return Concater(*_sharded_alike([left, right]))
    return IterableDataset.__add__(left, right)


def _sharded_alike(pipes: Sequence[Any]) -> list[IterDataPipe[Any]]:
    """Beside a pipe that shards itself, one that does not would be repeated in every worker."""
    for pipe in pipes:
        if not isinstance(pipe, IterDataPipe):
            raise TypeError(f"Expected an IterDataPipe, not {type(pipe).__name__}. Wrap it in IterableWrapper.")
    return [pipe if shards_itself(pipe) else Sharded(pipe) for pipe in pipes]


def zipped(*sides: Records[Any], strict: bool) -> Records[Any]:
    return Records(View(Zip, *(side._plan for side in sides), strict=strict), *sides)


def mix(pipes: Sequence[Records[T]], weights: Sequence[float] | None = None) -> Records[T]:
    """Interleave seekable pipes evenly, in proportion to `weights`.

    No record repeats: the mix ends at the first turn of a pipe that has run out. Without weights, each pipe
    counts by its length, so that every record appears.
    """
    pipes = list(pipes)
    if not pipes or not all(isinstance(pipe, Records) for pipe in pipes):
        raise TypeError("mix needs a list of one or more seekable pipes. Apply filter and batch after it.")
    shares = None
    if weights is not None:
        if len(weights) != len(pipes) or not all(0 <= weight < math.inf for weight in weights) or not any(weights):
            raise ValueError(f"mix needs {len(pipes)} weights, none negative and not all zero, and got {weights!r}")
        shares = [Fraction(str(float(weight))) for weight in weights]  # Through str, so that 0.1 is one tenth.
    return Records(View(mixed, *(pipe._plan for pipe in pipes), weights=shares), *pipes)


@functional_datapipe("skip")
class OffsetSkipper(insides.Unwrapped[T_co], IterDataPipe[T_co]):
    """Drops the first `offset` records of a pipe (functional name: `skip`).

    A seekable pipe seeks past them and stays seekable. Any other pipe is counted and discarded. Either way
    `offset` records are dropped in all, however many workers read the result.
    """

    def __new__(cls, source_datapipe: object = None, offset: int = 0) -> Self:
        return object.__new__(_SeekingSkipper if isinstance(source_datapipe, Records) else cls)  # type: ignore[return-value]

    def __init__(self, source_datapipe: IterDataPipe[T_co], offset: int) -> None:
        self._window = window(source_datapipe, at_least(0, "offset", offset), None)

    def _iterate(self) -> Iterator[T_co]:
        return iter(self._window)

    def __len__(self) -> int:
        return len(self._window)


class _SeekingSkipper(Records[T_co], OffsetSkipper[T_co]):
    def __init__(self, source_datapipe: Records[T_co], offset: int) -> None:
        plan = View(Slice, source_datapipe._plan, start=at_least(0, "offset", offset), stop=None)
        Records.__init__(self, plan, source_datapipe)


def _take(source: IterDataPipe[T], count: int) -> IterDataPipe[T]:
    """Keep the first `count` records, in all and not in each worker."""
    return window(source, 0, at_least(0, "count", count))


IterDataPipe.register_function("take", _take)
IterDataPipe.__add__ = _add  # type: ignore[method-assign,assignment]
