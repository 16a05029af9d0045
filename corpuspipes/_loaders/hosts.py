"""What a trainer tells a `ResumableLoader`, and what it wants of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

VARYING = "Its documents are shuffled before they are packed or bucketed. Give that shuffle a seed=, or pack first."
STATE = "corpuspipes_loader"  # Its key in a checkpoint of Trainer.
_MARK, _ORDERS = "corpuspipes", 2


class Progress:
    """What Accelerate reads of the running loader: to sync gradients at its end, and to drop its padding."""

    end_of_dataloader = False
    remainder = -1


class Host:
    """The trainer that takes a loader's batches. This one stands for none."""

    def gathers(self, state_had_runs: bool | None) -> bool:
        """Whether it may join the ranks' batches. They must then be equal in size, and in order."""
        return False

    @contextmanager
    def reporting(self) -> Iterator[Progress]:
        yield Progress()

    def placed(self, batch: Any) -> Any:
        return batch

    def rows_in(self, batch: Any) -> int:
        """Of a record that is itself a batch."""
        return 1


class Running(NamedTuple):
    """A `transformers.Trainer` at work. It makes its loaders itself, so it cannot be asked for them beforehand."""

    seed: int  # Its seed for data.
    training: Any  # The trainer, if it is inside `train`.
    evaluating: Host | None

    def mark_orders(self) -> None:
        """From now on Trainer's checkpoints name the version of their orders."""
        self.training.state.stateful_callbacks[_MARK] = _ORDERS

    def has_older_orders(self) -> bool:
        """Of a run that resumes inside an epoch."""
        return self.training is not None and _MARK not in self.training.state.stateful_callbacks

    def loader(self) -> object:
        """The one that it trains on."""
        return self.training and self.training.callback_handler.train_dataloader

    def take_state(self) -> dict[str, Any] | None:
        """That loader's, once, if the run resumes."""
        state: dict[str, Any] | None = self.training.state.stateful_callbacks.pop(STATE, None)
        return None if self.training.args.ignore_data_skip else state


running: ContextVar[Running | None] = ContextVar("running", default=None)
