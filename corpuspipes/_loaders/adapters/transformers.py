"""`transformers.Trainer`. Accelerate's adapter does the work, and this one says that a Trainer is running."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from corpuspipes._loaders.adapters.accelerate import AcceleratedHost
from corpuspipes._loaders.hosts import STATE, Host, Running, running
from corpuspipes._loaders.resumable import ResumableLoader
from corpuspipes._patching import wrap


class _Evaluation(AcceleratedHost):
    """It gathers the predictions of any loader, prepared or not, and moves the batches itself."""

    def gathers(self, state_had_runs: bool | None) -> bool:
        return True


@contextmanager
def _running(trainer: Any, training: Any, evaluating: Host | None) -> Iterator[None]:
    seed = trainer.args.seed if trainer.args.data_seed is None else trainer.args.data_seed
    token = running.set(Running(seed, training, evaluating))
    try:
        yield
    finally:
        running.reset(token)


def install(module: Any) -> None:
    @wrap(module.Trainer, "train")
    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        with _running(trainer, trainer, None):
            return original(trainer, *args, **kwargs)

    @wrap(module.TrainerState, "save_to_json")
    def save_to_json(original: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        if (run := running.get()) and isinstance(loader := run.loader(), ResumableLoader):
            state = copy.copy(state)
            state.stateful_callbacks = {**state.stateful_callbacks, STATE: loader.state_dict()}
        return original(state, *args, **kwargs)

    @wrap(module.Trainer, "evaluation_loop")
    def evaluation_loop(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        with _running(trainer, None, _Evaluation()):
            return original(trainer, *args, **kwargs)
