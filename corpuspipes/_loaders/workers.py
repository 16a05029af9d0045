"""Reads batches, in worker processes if there are any."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset, get_worker_info

from corpuspipes._errors import CorpusError
from corpuspipes._index.lanes import Layout, in_lanes
from corpuspipes._index.tables import tabled
from corpuspipes._loaders.ahead import ReadAhead
from corpuspipes._loaders.order import Order
from corpuspipes._ops.generators import seed_all
from corpuspipes._ops.mapping import MapOneToOne
from corpuspipes.datapipes._collate import collate_packed
from corpuspipes.datapipes._torch_private import stop_persistent_workers


class Task(NamedTuple):
    """One batch: what `dealt` gives a rank of these positions."""

    epoch: int
    length: int  # Of that epoch.
    lanes: tuple[Layout, ...]
    stride: int  # From this step to the same worker's next.
    step: range
    ranks: int
    rank: int


def as_run(step: range, ranks: int, rank: int) -> tuple[range, int, int]:
    """The same share as adjacent positions, so that the ranks' batches, joined, are in order."""
    size = len(step) // ranks
    return step[rank * size : (rank + 1) * size], 1, 0


class Batches(Dataset[Any]):
    """What a worker holds: it reads a whole batch for each task."""

    def __init__(self, order: Order, batched: bool, takes_tables: bool) -> None:
        self._order, self._batched, self._takes_tables = order, batched, takes_tables
        self._opened: tuple[object, ReadAhead] | None = None

    def __getitem__(self, task: Task) -> Any:
        if get_worker_info():  # Or a resumed worker would draw its epoch's first numbers again.
            seed_all(self._order.seed, task.epoch, task.rank, task.step.start)
        if self._opened is None or self._opened[0] != (task.epoch, task.lanes):
            index = in_lanes(self._order.open(task.epoch), task.lanes)
            index = tabled(index) if self._takes_tables else index
            if len(index) != task.length:
                raise _miscounted(f"Epoch {task.epoch}", len(index), task.length)
            # A function of many records at once would be given those of later batches.
            batched = any(isinstance(node.op, MapOneToOne) for node in self._order.tree.walk())
            self._opened = (task.epoch, task.lanes), ReadAhead(index, 1 if batched else index.chunk)
        records = self._opened[1].batch(task.step, task.ranks, task.rank, task.stride)
        if len(records) != (due := len(task.step[task.rank :: task.ranks])):
            raise _miscounted(f"The batch at position {task.step.start:,}", len(records), due)
        return records if self._batched else records[0]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": None}


def _miscounted(what: str, found: int, due: int) -> CorpusError:
    return CorpusError(
        f"{what} has {found:,} records as it is read, and was counted with {due:,}. If a function before pack() "
        "draws random numbers, save() its results first."
    )


class _Sampler:
    def __init__(self) -> None:
        self.tasks: Callable[[], Iterable[Task]] = tuple

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sampler, ()


class Workers:
    """A DataLoader that is given its tasks anew for each pass, and that outlives its workers."""

    def __init__(
        self, order: Order, batched: bool, collate_fn: Callable[[Any], Any], options: Mapping[str, Any]
    ) -> None:
        self.order, self._sampler, self._arguments = order, _Sampler(), (batched, collate_fn, options)
        batches = Batches(order, batched, batched and collate_fn is collate_packed)
        self._loader = DataLoader(batches, None, None, self._sampler, collate_fn=collate_fn, **options)
        self.count = max(self._loader.num_workers, 1)

    def over(self, order: Order) -> "Workers":
        twin = Workers(order, *self._arguments)
        twin.count = self.count
        return twin

    def read(self, tasks: Callable[[], Iterable[Task]]) -> Iterator[Any]:
        """The batch of each task. `tasks` is a function, because a DataLoader starts its sampler more than once."""
        self._sampler.tasks = tasks
        if not self._loader.num_workers and not self._loader.pin_memory:
            # A DataLoader would only add its profiler's marks, which cost as much as reading a small batch.
            iter(self._loader)  # This draws a seed from torch, on which a program's later random numbers depend.
            batches, collate = self._loader.dataset, self._loader.collate_fn
            yield from (collate(batches[task]) for task in tasks())
            return
        stop_persistent_workers(self._loader, only_if_one_died=True)
        try:
            yield from self._loader
        except Exception:
            stop_persistent_workers(self._loader, only_if_one_died=False)  # One may be dying, or stuck.
            raise
