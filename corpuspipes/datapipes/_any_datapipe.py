"""`skip`, `take`, `+` and `rows2columnar` on any datapipe, ours or not."""

from collections.abc import Iterator
from typing import Any, TypeVar

from torch.utils.data import IterableDataset, IterDataPipe

from corpuspipes._arguments import at_least
from corpuspipes._ops.cutting import Skip, Take, Window
from corpuspipes._ops.freezing import unfrozen
from corpuspipes.datapipes import _graphs as graphs
from corpuspipes.datapipes._forms import on_any_datapipe
from corpuspipes.datapipes._pipe import Pipe, as_pipe
from corpuspipes.datapipes._torch_private import Unwrapped
from corpuspipes.datapipes._torchdata09 import adopt_torchdata

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _PlainWindow(Unwrapped[T_co], IterDataPipe[T_co]):
    """Over a foreign pipe that no loader shards or shuffles, so that a `sharding_filter` may still follow."""

    def __init__(self, source: IterDataPipe[T_co], window: Window) -> None:
        self.source_datapipe, self.window = source, window

    def _iterate(self) -> Iterator[T_co]:
        return self.window.stream(iter(self.source_datapipe))

    def __len__(self) -> int:
        return self.window.length(len(self.source_datapipe))


class _Skippers(type(IterDataPipe)):  # type: ignore[misc]
    def __instancecheck__(cls, pipe: object) -> bool:
        """`skip` on a pipe of ours gives another such pipe, which counts as one."""
        is_ours = cls is OffsetSkipper and isinstance(pipe, Pipe) and isinstance(unfrozen(pipe._tree.op), Skip)
        return is_ours or super().__instancecheck__(pipe)


@on_any_datapipe("skip")
class OffsetSkipper(_PlainWindow[T_co], metaclass=_Skippers):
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

    def __new__(cls, source_datapipe: Any = None, offset: int = 0) -> Any:
        is_steered = graphs.is_steered(source_datapipe)
        return Pipe.skip(as_pipe(source_datapipe), offset) if is_steered else object.__new__(cls)

    def __init__(self, source_datapipe: IterDataPipe[T_co], offset: int) -> None:
        super().__init__(source_datapipe, Skip(at_least(0, "offset", offset)))


@on_any_datapipe("take")
def _take(source: IterDataPipe[T], count: int) -> IterDataPipe[T]:
    """Keep the first `count` records, in all and not in each worker."""
    if graphs.is_steered(source):
        return Pipe.take(as_pipe(source), count)
    return _PlainWindow(source, Take(at_least(0, "count", count)))


def _add(left: IterDataPipe[Any], right: Any) -> Any:
    """torch's + gives a ChainDataset, inside which no loader shards. A graph that holds our pipes gets `concat`."""
    if isinstance(right, IterDataPipe) and (graphs.holds_ours(left) or graphs.holds_ours(right)):
        return as_pipe(left).concat(right)
    return IterableDataset.__add__(left, right)


IterDataPipe.__add__ = _add  # type: ignore[method-assign,assignment]
if not adopt_torchdata():  # torchtext's tutorials use it, and only torchdata 0.9 has it.
    on_any_datapipe("rows2columnar")(lambda pipe, column_names=None: Pipe.rows2columnar(as_pipe(pipe), column_names))
