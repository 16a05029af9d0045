"""`ResumableLoader.sampler`, which is all that Lightning tells that a loop starts."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils.data import SequentialSampler

from corpuspipes._arguments import at_least
from corpuspipes._errors import StateError


class Fit(NamedTuple):
    """Lightning's own count, as it starts a training epoch."""

    batches_done: int
    batches_due: float
    overfitting: bool


class EpochSampler(SequentialSampler):
    """Numbers the batches of an epoch. With `overfit_batches`, Lightning would try to replace any other class."""

    data_source: Any
    fit: Callable[[], Fit | None] | None = None  # From Lightning's adapter.

    def set_epoch(self, epoch: int) -> None:
        """Start `epoch` afresh, as a DistributedSampler does, so that a sanity check or a limit leaves no trace."""
        loader, fit = self.data_source, self.fit() if self.fit else None
        cursor = loader._cursor
        cursor.taken = 0  # A trainer's loop is never a mere look.
        if fit is None:
            cursor.turn_to(at_least(0, "epoch", epoch), rewind=True)
        elif fit.overfitting:
            cursor.move(0)
        elif loader._runs_on():
            pass
        elif cursor.just_loaded and fit.batches_done < fit.batches_due:
            self._require_room(fit)
        elif not cursor.resumed or len(loader) < fit.batches_due:  # Beside a longer loader, this one goes round.
            cursor.move(epoch)
        # After a resume Lightning's numbers can run ahead. It counts an epoch that `max_steps` cut short as whole,
        # and at an epoch's end it may run one of no batch, or of one more than was due. So go by our own count.
        elif fit.batches_done <= fit.batches_due:
            cursor.move(cursor.epoch + (cursor.position > 0))

    def _require_room(self, fit: Fit) -> None:
        loader = self.data_source
        left, room = loader._batches_left(), fit.batches_due - fit.batches_done
        if fit.batches_due == len(loader) and left > room:
            raise StateError(
                f"Lightning would end this epoch after {room} more batches, and {left} are left in it. Resume with the "
                "batch_size * world_size that saved the checkpoint, or from a checkpoint at the end of an epoch."
            )
