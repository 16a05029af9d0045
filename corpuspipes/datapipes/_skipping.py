"""`skip` and `take` on any datapipe."""

from collections.abc import Iterator
from typing import Self, TypeVar

from torch.utils.data import IterDataPipe, functional_datapipe

from corpuspipes._arguments import at_least
from corpuspipes._index.plans import View
from corpuspipes._index.views import Slice
from corpuspipes.datapipes._chains import call
from corpuspipes.datapipes._flows import Counted, Flow
from corpuspipes.datapipes._pipe import Pipe, Stream, as_pipe
from corpuspipes.datapipes._records import Records
from corpuspipes.datapipes._stages import Window
from corpuspipes.datapipes._steering import graphs
from corpuspipes.datapipes._steering.insides import Unwrapped

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@functional_datapipe("skip")
class OffsetSkipper(Unwrapped[T_co], IterDataPipe[T_co]):
    """Drops the first `offset` records of a pipe (functional name: `skip`).

    A seekable pipe seeks past them and stays seekable. Any other pipe is counted and discarded. Either way
    `offset` records are dropped in all, however many workers read the result.

    Args:
        source_datapipe: Any pipe.
        offset: How many records to drop.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.datapipes.OffsetSkipper(cp.files("abcd.txt").read_lines(), 3))
        ['d']
    """

    def __new__(cls, source_datapipe: object = None, offset: int = 0) -> Self:
        if isinstance(source_datapipe, Records):
            return object.__new__(_SeekingSkipper)  # type: ignore[return-value]
        return object.__new__(_CountingSkipper if graphs.is_sharded(source_datapipe) else cls)  # type: ignore[return-value]

    def __init__(self, source_datapipe: IterDataPipe[T_co], offset: int) -> None:
        self._window = _PlainWindow(source_datapipe, Window(at_least(0, "offset", offset)))

    def _iterate(self) -> Iterator[T_co]:
        return iter(self._window)

    def __len__(self) -> int:
        return len(self._window)


class _SeekingSkipper(Records[T_co], OffsetSkipper[T_co]):
    def __init__(self, source_datapipe: Records[T_co], offset: int) -> None:
        plan = View(Slice, source_datapipe._plan, start=at_least(0, "offset", offset), stop=None)
        vars(self).update(vars(source_datapipe._seeking(plan, _CountingSkipper.of(source_datapipe, offset))))


class _CountingSkipper(Stream[T_co], OffsetSkipper[T_co]):
    def __init__(self, source_datapipe: IterDataPipe[T_co], offset: int) -> None:
        vars(self).update(vars(self.of(as_pipe(source_datapipe), offset)))

    @staticmethod
    def of(source: Pipe[T], offset: int) -> Stream[T]:
        flow: Flow = Counted(Window(at_least(0, "offset", offset)), source._flow)
        return Stream(flow, source._then(call("skip", offset)).cut("skip"), source)


class _PlainWindow(Unwrapped[T], IterDataPipe[T]):
    """Over a foreign pipe that no loader shards, so that a `sharding_filter` may still follow."""

    def __init__(self, source: IterDataPipe[T], window: Window) -> None:
        self.source, self.window = source, window

    def _iterate(self) -> Iterator[T]:
        return self.window(iter(self.source))

    def __len__(self) -> int:
        return self.window.length(len(self.source))


def _take(source: IterDataPipe[T], count: int) -> IterDataPipe[T]:
    """Keep the first `count` records, in all and not in each worker."""
    if graphs.is_sharded(source):
        return as_pipe(source).take(count)
    return _PlainWindow(source, Window(0, at_least(0, "count", count)))


IterDataPipe.register_function("take", _take)
