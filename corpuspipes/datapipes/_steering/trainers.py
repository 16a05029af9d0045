"""What Accelerate, transformers and Lightning are doing further up the call stack. None of them is imported."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data import DataLoader

_FIT_LOOP = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_TRAINER = ("transformers.trainer",)


def _callers() -> Iterator[tuple[str, FrameType]]:
    """With their modules, nearest first. A forked worker also sees the calls that its parent was in."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame.f_globals.get("__name__", ""), frame


def find_frame(modules: tuple[str, ...], *functions: str) -> FrameType | None:
    """The nearest call of one of these functions in one of these modules."""
    return next((frame for name, frame in _callers() if name in modules and frame.f_code.co_name in functions), None)


def asking_accelerator() -> Any:
    """The `Accelerator` whose own code is looking at us, or None."""
    outside = ((name, frame) for name, frame in _callers() if not name.startswith("corpuspipes."))
    name, frame = next(outside, ("", None))
    return frame.f_locals.get("self") if frame and name == "accelerate.accelerator" else None


def skipping_batches() -> bool:
    """Whether Accelerate's `skip_first_batches` is taking a loader apart."""
    return find_frame(("accelerate.data_loader",), "skip_first_batches") is not None


def hf_trainer(*methods: str) -> Any:
    """The `transformers.Trainer` that is running one of these methods, or None."""
    frame = find_frame(_TRAINER, *methods)
    return frame and frame.f_locals.get("self")


class Fit(NamedTuple):
    """Lightning's own count, as it starts a training epoch."""

    batches_done: int
    batches_due: float
    overfitting: bool


def starting_fit_epoch() -> Fit | None:
    frame = find_frame(_FIT_LOOP, "on_advance_start")
    if frame is None:
        return None
    loop = frame.f_locals["self"]
    return Fit(loop.epoch_loop.batch_progress.current.processed, loop.max_batches, loop.trainer.overfit_batches > 0)


def stop_persistent_workers(loader: DataLoader[Any], *, only_if_one_died: bool) -> None:
    """Make the loader start new ones. It has no call for that, and would wait for a dead worker in every epoch."""
    iterator: Any = loader._iterator
    if iterator is not None and not (only_if_one_died and all(worker.is_alive() for worker in iterator._workers)):
        loader._iterator = None
        iterator._shutdown_workers()
