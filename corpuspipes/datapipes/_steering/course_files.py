"""Keeps the prepared loaders' epochs in Accelerate's checkpoints, through its hooks for saving and loading."""

import json
import weakref
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from corpuspipes._errors import StateError
from corpuspipes.datapipes._steering import refusals
from corpuspipes.datapipes._steering.courses import Course, course_of

_NAME, _VERSION = "corpuspipes_epochs.json", 1
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()


class _Entry(NamedTuple):
    epoch: int | None
    seed: int | None
    inside: bool  # Whether a stateful loader is in the middle of a pass.


def hook_into(accelerator: Any) -> None:
    if accelerator not in _hooked:
        _hooked.add(accelerator)
        weak = weakref.proxy(accelerator)  # In a cycle, its loaders' persistent workers would outlive it.
        accelerator.register_save_state_pre_hook(partial(_save, weak))
        accelerator.register_load_state_pre_hook(partial(_load, weak))


def _loaders(accelerator: Any) -> list[tuple[str, Any, Course]]:
    """Each with the number that Accelerate gives it in its own files."""
    numbered = enumerate(accelerator._dataloaders)
    return [(str(number), loader, course) for number, loader in numbered if (course := course_of(loader))]


def _entry(loader: Any, course: Course) -> _Entry:
    epoch = course.epoch
    if epoch is None:  # A stateful loader's first pass may run unseen, on the iterator that `prepare` began.
        passes = loader.iteration + (loader.gradient_state.active_dataloader is loader)
        epoch = passes - 1 if passes else None
    inside = loader.use_stateful_dataloader and epoch is not None and not loader.end_of_dataloader
    return _Entry(epoch, course.seed, bool(inside))


def _save(accelerator: Any, models: object, weights: object, folder: str) -> None:
    each_node = accelerator.project_configuration.save_on_each_node
    if accelerator.is_local_main_process if each_node else accelerator.is_main_process:
        entries = {number: _entry(loader, course)._asdict() for number, loader, course in _loaders(accelerator)}
        Path(folder, _NAME).write_text(json.dumps({"version": _VERSION, "loaders": entries}), "utf-8")


def _load(accelerator: Any, models: object, folder: str) -> None:
    entries = _read(path) if (path := Path(folder, _NAME)).exists() else {}
    for number, loader, course in _loaders(accelerator):
        entry = entries.get(number)
        if loader.use_stateful_dataloader and (entry is None or entry.inside):
            refusals.check_dispatched_state(loader)
        if entry is not None:
            course.epoch, course.seed = entry.epoch, entry.seed
            course.known = course.lagging = True
            if not course.named:  # This process may have gone further, before it went back to the checkpoint.
                loader.iteration = 0


def _read(path: Path) -> dict[str, _Entry]:
    try:
        stored = json.loads(path.read_bytes())
        entries = {number: _Entry(**fields) for number, fields in stored["loaders"].items()}
        if stored["version"] == _VERSION and all(isinstance(n, int | None) for one in entries.values() for n in one):
            return entries
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise StateError(
        f"{path} is damaged, or is from a later release. Load another checkpoint. Or delete this file, and call "
        "loader.set_epoch(epoch) before each epoch."
    )
