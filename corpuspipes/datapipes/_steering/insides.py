"""Every use of a private or undocumented name in torch and torchdata, each with its reason."""

import importlib
import importlib.util
import inspect
import multiprocessing
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice, takewhile
from types import FrameType, MethodType
from typing import Any, Generic, NamedTuple, TypeVar

import torch.distributed
import torch.utils.data.datapipes.iter as stock
from torch.utils.data import DataLoader, IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_LOADER_MODULES = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")


class Unwrapped(Generic[T_co]):
    """torch wraps each `__iter__` that a datapipe class defines, at 2 µs a record, but not an inherited one."""

    def _iterate(self) -> Iterator[T_co]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[T_co]:
        return self._iterate()


def world() -> tuple[int, int]:
    """The number of ranks, and this process's rank."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size(), torch.distributed.get_rank()
    return 1, 0


def shard_of(node: stock.ShardingFilter) -> tuple[int, int] | None:
    """The number of shards and this one's number, if any were applied. The filter has no getter."""
    return (node.num_of_instances, node.instance_id) if node.groups else None


def without_dataloaders_shard(node: stock.ShardingFilter) -> stock.ShardingFilter:
    """A DataLoader with no workers leaves its shard on the filter, and DataLoader2 then refuses to add its own."""
    left_over = node.groups == {SHARDING_PRIORITIES.DEFAULT: world()}
    return stock.ShardingFilter(node.source_datapipe) if left_over else node


def unshard(node: stock.ShardingFilter) -> None:
    """Make it pass every record. The filter has no way to forget its groups."""
    node.groups.clear()
    node.apply_sharding(1, 0)


# A DataLoader keeps its settings in the graph, and tells a pipe nothing of who set them or who is reading.
# The call stack is the only place to learn that. Where it shows no loader, a pipe behaves as torch's own do.


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _loader_frames() -> Iterator[FrameType]:
    return (frame for frame in _frames() if frame.f_globals.get("__name__") in _LOADER_MODULES)


def calling_loader() -> DataLoader[Any] | None:
    """The DataLoader that is being made, or is starting an epoch, further up the stack."""
    values = (frame.f_locals.get(name) for frame in _loader_frames() for name in ("loader", "self"))
    return next((value for value in values if isinstance(value, DataLoader)), None)


def in_dataloader() -> bool:
    """Whether a DataLoader may be the reader. Another thread may be prefetching for one."""
    if get_worker_info() is not None or threading.current_thread() is not threading.main_thread():
        return True
    return any(_loader_frames())


def remember_loaders_shuffle(shuffle: bool) -> bool:
    """Keep the setting on the calling DataLoader, which does not keep it itself. False if there is none."""
    loader = calling_loader()
    if loader is not None:
        vars(loader)["_corpuspipes_shuffle"] = shuffle
    return loader is not None


def loaders_shuffle(loader: DataLoader[Any], latest: bool | None) -> bool | None:
    """Frameworks remake a loader from its wrapped `dataset`, and count on the `latest` setting to stay."""
    remade = type(getattr(loader.dataset, "_datapipe", None)) is type(loader.dataset)
    return vars(loader).get("_corpuspipes_shuffle", latest if remade else None)


class ShardsItsSource:
    """Marks a pipe that asks for the whole length of its source, on behalf of no loader."""


class Asker(NamedTuple):
    """How the DataLoader that wants a length will divide the records."""

    workers: int
    batch_size: int
    drop_last: bool


def asking_loader() -> Asker | None:
    """Describe the DataLoader at the end of this chain of `__len__` calls. It only divides by its batch size."""
    batching: tuple[int, bool] | None = None
    frames = dropwhile(lambda frame: frame.f_code.co_name != "__len__", _frames())
    for frame in takewhile(lambda frame: frame.f_code.co_name == "__len__", islice(frames, 1, None)):
        caller = frame.f_locals.get("self")
        if isinstance(caller, ShardsItsSource) or not isinstance(caller, IterDataPipe | DataLoader):
            return None
        if size := getattr(caller, "batch_size", None):  # A stage that batches, or the DataLoader.
            batching = batching or (size, getattr(caller, "drop_last", False))
        elif isinstance(caller, stock.Concater | stock.Multiplexer | DataLoader):
            batching = batching or (1, False)  # No batches, or batches over several pipes, which one cannot round.
        if batching and isinstance(caller, DataLoader):
            return Asker(max(caller.num_workers, 1), *batching)
    return None


def load_torchdata_pipes() -> None:
    """Register the functional forms of torchdata 0.9, as importing torchtext did. Later versions have none."""
    if importlib.util.find_spec("torchdata.datapipes") is None:
        return
    if not hasattr(stock, "RoutedDecoder"):  # torch 2.16 has dropped it, and torchdata 0.9 imports the name.
        vars(stock)["RoutedDecoder"] = type("RoutedDecoder", (IterDataPipe,), {})
        # A spawned worker may unpickle torchdata's names before ours. It unpickles its parent's settings
        # before either, so a name of ours among those makes it import this package first.
        vars(multiprocessing.current_process())["_config"]["corpuspipes"] = load_torchdata_pipes
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It announces its own deprecation.
        importlib.import_module("torchdata.datapipes.iter")
        _mend_uneven_workers(importlib.import_module("torchdata.dataloader2.communication"))


def _mend_uneven_workers(communication: Any) -> None:
    """DataLoader2 loses track of whose turn it is, and fails, when one worker ends well before another.

    Any `filter` or token budget causes that. This replaces the loop that collects the workers' items.
    """
    messages = communication.messages

    class Collector(IterDataPipe[Any]):  # A datapipe, so that torch wraps this `__iter__` as it did the original.
        def __iter__(self: Any) -> Iterator[Any]:
            turns = deque(zip((pipe.protocol for pipe in self.datapipes), self.res_buffers, strict=True))
            while turns and not self._terminated:
                for place, (worker, held) in enumerate(turns):
                    allowed = place == 0 or self._limit is None or self._request_cnt < self._limit
                    if allowed and not held and not worker.waiting_for_response():
                        worker.request_next()
                        self._request_cnt += 1
                worker, held = turns[0]
                try:
                    response = held.popleft() if held else worker.get_response_next(block=True, timeout=0.01)
                except communication.protocol.EmptyQueue:
                    continue
                turns.popleft()
                if isinstance(response, messages.WorkerExceptionResponse):
                    response.exc.reraise()
                if isinstance(response, messages.InvalidStateResponse):
                    raise communication.iter.InvalidStateResetRequired
                if isinstance(response, messages.TerminateResponse):
                    raise communication.iter.TerminateRequired
                if not isinstance(response, messages.StopIterationResponse):
                    turns.append((worker, held))
                    yield response.value

    communication.iter._IterateQueueDataPipes.__iter__ = Collector.__iter__


def bound_form(name: str, ours: Callable[..., T], pipe: object) -> Callable[..., T]:
    """`ours` as a method of `pipe`, unless the program has registered a form of its own under that name."""
    registered = IterDataPipe.functions.get(name)
    maker = getattr(getattr(registered, "__wrapped__", registered), "__module__", "") or ""
    libraries = maker.partition(".")[0] in ("corpuspipes", "torch", "torchdata")
    function = ours if libraries or registered is None else registered
    return function if pipe is None else MethodType(function, pipe)


def has_functional_form(name: str) -> bool:
    """Registering a name twice raises, and the registry has no public query."""
    return name in IterDataPipe.functions
