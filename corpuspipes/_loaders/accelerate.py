"""What Accelerate needs of a loader, and so does `transformers.Trainer`, which is built on it."""

import importlib
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from torch.utils.data import DataLoader

from corpuspipes._loaders.base import Positioned
from corpuspipes.datapipes._steering.trainers import asking_accelerator, hf_trainer, skipping_batches


class _Prepared(NamedTuple):
    device: Any
    even_batches: bool


class Progress:
    """What Accelerate reads of the running loader: to sync gradients at its end, and to drop its padding."""

    end_of_dataloader = False
    remainder = -1


class Accelerated(Positioned):
    """Lets `accelerator.prepare` take the loader as it is, and `skip_first_batches` seek in it."""

    use_stateful_dataloader = True  # So that `save_state` and `load_state` include a prepared loader.
    _prepared: _Prepared | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `prepare` passes over all but DataLoaders. A real subclass would be rebuilt by Lightning, with its sampler.
        return type(self) if asking_accelerator() is None else DataLoader

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`prepare` asks this before it wraps a loader. Its wrapper would shard our share again."""
        if (accelerator := asking_accelerator()) is not None:
            layout = accelerator.parallelism_config
            if layout is not None and layout.non_data_parallel_size > 1 and not self._ranks.chosen:
                raise ValueError(
                    "Some of this Accelerator's ranks share one model, and must get the same batches. "
                    "Give ResumableLoader the data-parallel ranks as process_group=."
                )
            device = accelerator.device if accelerator.device_placement else None
            self._prepared = _Prepared(device, accelerator.even_batches)
        return self._prepared is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, prepared: bool) -> None:
        """`prepare` ends by setting it."""

    def _gathered(self) -> bool:
        """Whether `gather_for_metrics` may join the ranks' batches. They must then be equal in size, and in order."""
        if hf_trainer("evaluation_loop") is not None:
            return True
        # A run that began with other batches on each rank goes on with those.
        return self._prepared is not None and self._prepared.even_batches and self._cursor.runs is not False

    @contextmanager
    def _reporting(self) -> Iterator[Progress]:
        progress = Progress()
        if self._prepared is None and hf_trainer("evaluation_loop") is None:
            yield progress
            return
        shared = importlib.import_module("accelerate.state").GradientState()
        shared._add_dataloader(progress)
        try:
            yield progress
        finally:
            if shared.initialized:
                shared._remove_dataloader(progress)

    def _placed(self, batch: Any) -> Any:
        if self._prepared is None or self._prepared.device is None:
            return batch
        return importlib.import_module("accelerate.utils").send_to_device(batch, self._prepared.device)

    def _rows(self, records: int, batch: Any) -> int:
        """How many rows of the joined batches these records make. With no batch size, a record may be a batch."""
        if self.batch_size is None:
            with suppress(TypeError, IndexError):  # It holds no tensor with rows.
                return records * int(importlib.import_module("accelerate.utils").find_batch_size(batch))
        return records

    # `skip_first_batches` builds a plain DataLoader from a loader's attributes. It is given parts that make one with
    # no workers, which only passes on our batches, so that this loader seeks and goes on counting.

    @property
    def dataset(self) -> Any:
        """The pipe or map that the loader was given.

        Example:
            >>> import corpuspipes as cp
            >>> len(cp.ResumableLoader(cp.files("abcd.txt").read_lines(), 2).dataset)
            4
        """
        return _Unchanged() if skipping_batches() else self._dataset

    @dataset.setter
    def dataset(self, dataset: Any) -> None:
        self._dataset = dataset

    if not TYPE_CHECKING:  # Or no misspelt attribute would be reported.

        def __getattr__(self, name: str) -> Any:
            parts = {"batch_sampler": None}  # Lightning reads this of any loader that has a sampler.
            if skipping_batches():
                parts = {"batch_sampler": _Fetchers(self), "collate_fn": operator.call, "prefetch_factor": None}
            if name not in parts:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return parts[name]


class _Unchanged:
    def __getitems__(self, fetch: Callable[[], Any]) -> Callable[[], Any]:
        return fetch


class _Fetchers:
    """A function for each batch of an epoch. The first one that is called shows how many were skipped."""

    def __init__(self, loader: Positioned) -> None:
        self._loader = loader
        self.set_epoch = loader.set_epoch  # Trainer looks for it here.

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Callable[[], Any]]:
        loader, cursor = self._loader, self._loader._cursor
        batches: Iterator[Any] | None = None
        left = 0

        def fetch(number: int) -> Any:
            nonlocal batches, left
            if batches is None:
                if not (cursor.just_loaded and cursor.position):  # A loaded state has skipped them already.
                    loader._seek(number)
                batches, left = iter(loader), loader._batches_left()
            left -= 1
            return next(batches)

        for number in range(len(loader)):
            yield partial(fetch, number)
            if batches is not None:
                while left:
                    yield partial(fetch, number)
                next(batches, None)
                return
        # All were skipped. A state from the end of that epoch stands at the start of the next.
        cursor.move(cursor.epoch + (not cursor.just_loaded or cursor.position > 0))
