"""The walks up the call stack, and what they show of DataLoaders. `trainers.py` reads them for trainers.

A DataLoader keeps its settings in the graph, and tells a pipe nothing of who set them or who is reading. The stack
is the only place to learn that. Where it shows no loader, a pipe behaves as torch's own do.
"""

import inspect
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, IterDataPipe

from corpuspipes._errors import CorpusError
from corpuspipes.datapipes._steering import insides

LOADER_MODULES = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")
_OUR_CALLS = ("corpuspipes.", "torch.utils.data.datapipes.")
_LENGTH_CALLS = ("__len__", "get_length_by_instance", "<genexpr>", "<listcomp>")


def callers() -> Iterator[tuple[str, FrameType]]:
    """With their modules, nearest first. A forked worker also sees the calls that its parent was in."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame.f_globals.get("__name__", ""), frame


def find_frame(modules: tuple[str, ...], *functions: str) -> FrameType | None:
    """The nearest call of one of these functions in one of these modules."""
    return next((frame for name, frame in callers() if name in modules and frame.f_code.co_name in functions), None)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    # A forked process has its parent's frames above its own.
    while (frame := frame and frame.f_back) and frame.f_code.co_name != "_bootstrap":
        yield frame


def _in_loaders(*names: str) -> Iterator[Any]:
    frames = (frame for frame in _frames() if frame.f_globals.get("__name__") in LOADER_MODULES)
    return (frame.f_locals.get(name) for frame in frames for name in names)


def users_level() -> int:
    """The `stacklevel` at which a warning of the caller's points at the user's code."""
    inside = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith(_OUR_CALLS), _frames())
    return sum(1 for _ in inside) - 1


def calling_loader() -> DataLoader[Any] | None:
    """The DataLoader that is being made or measured, or is starting an epoch."""
    return next((value for value in _in_loaders("loader", "self") if isinstance(value, DataLoader)), None)


def calling_iterator() -> Any:
    """The DataLoader's iterator that is starting or reading, or None."""
    return next((value for value in _in_loaders("self") if isinstance(value, insides.LoaderIterator)), None)


def in_worker_loop() -> bool:
    """Whether this is a DataLoader's worker. It seeds its pipe before `get_worker_info` knows."""
    return any(frame.f_code.co_name == "_worker_loop" for frame in _frames())


class Asker(NamedTuple):
    """How the DataLoader that wants a length will divide the records."""

    workers: int
    batch_size: int
    drop_last: bool


def asking_loader() -> Asker | None:
    """Describe the DataLoader at the end of this chain of `__len__` calls. It only divides by its batch size.

    Raises if no answer of ours would make its length exact. The loader turns that into a TypeError.
    """
    batchings: list[tuple[int, bool]] = []
    joins = inexact = False
    frames = dropwhile(lambda frame: frame.f_code.co_name != "__len__", _frames())
    for frame in takewhile(lambda frame: frame.f_code.co_name in _LENGTH_CALLS, islice(frames, 1, None)):
        if frame.f_code.co_name != "__len__":
            continue
        caller = frame.f_locals.get("self")
        if not isinstance(caller, IterDataPipe | DataLoader):
            return None
        if (size := getattr(caller, "batch_size", None)) and size != 1:  # A stage that batches, or the DataLoader.
            inexact = inexact or joins or bool(batchings)
            batchings.append((size, getattr(caller, "drop_last", False)))
        joins = joins or insides.stock_name(caller) in ("Concater", "Repeater")
        if isinstance(caller, DataLoader):
            if (inexact and caller.num_workers > 1) or (joins and insides.world()[0] > 1):
                raise CorpusError("The number of batches is not known after these stages. Use their functional forms.")
            return Asker(max(caller.num_workers, 1), *(batchings[0] if batchings else (1, False)))
    return None
