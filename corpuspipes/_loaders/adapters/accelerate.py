"""Accelerate. `prepare` takes a `ResumableLoader` as it is, and a prepared DataLoader's feed is told of each epoch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from torch.utils.data import DataLoader

from corpuspipes._loaders.adapters import accelerate_epochs
from corpuspipes._loaders.feed import Feed
from corpuspipes._loaders.hosts import Host, Progress
from corpuspipes._loaders.resumable import ResumableLoader
from corpuspipes._patching import relying_on, wrap
from corpuspipes.datapipes._collate import after_dealing, before_dealing, collate_packed


class AcceleratedHost(Host):
    def __init__(self, device: Any = None, even_batches: bool = True) -> None:
        self._device, self._even_batches = device, even_batches

    def gathers(self, state_had_runs: bool | None) -> bool:
        # A run that began with other batches on each rank goes on with those.
        return self._even_batches and state_had_runs is not False

    @contextmanager
    def reporting(self) -> Iterator[Progress]:
        progress = Progress()
        with relying_on("accelerate"):
            shared = import_module("accelerate.state").GradientState()
            shared._add_dataloader(progress)
        try:
            yield progress
        finally:
            if shared.initialized:
                shared._remove_dataloader(progress)

    def placed(self, batch: Any) -> Any:
        return batch if self._device is None else import_module("accelerate.utils").send_to_device(batch, self._device)

    def rows_in(self, batch: Any) -> int:
        with suppress(TypeError, IndexError):  # It holds no tensor with rows.
            return int(import_module("accelerate.utils").find_batch_size(batch))
        return 1


class _StandIn(DataLoader[Any]):
    """`prepare` passes over all but DataLoaders. Ours is none, or Lightning would rebuild it with its own sampler."""

    def __init__(self, loader: ResumableLoader[Any]) -> None:
        super().__init__([], loader.batch_size)  # type: ignore[arg-type]
        self.loader = loader


def _adopt(accelerator: Any, loader: ResumableLoader[Any], device_placement: bool | None) -> None:
    """Accelerate's own wrapper would shard the loader's share again."""
    with relying_on("accelerate"):
        layout = accelerator.parallelism_config
        if layout is not None and layout.non_data_parallel_size > 1 and not loader._ranks.chosen:
            raise ValueError(
                "Some of this Accelerator's ranks share one model, and must get the same batches. "
                "Give ResumableLoader the data-parallel ranks as process_group=."
            )
        places = accelerator.device_placement if device_placement is None else device_placement
        loader._host = AcceleratedHost(accelerator.device if places else None, accelerator.even_batches)
        vars(loader)["use_stateful_dataloader"] = True  # So that `save_state` and `load_state` include it.
        if loader not in accelerator._dataloaders:
            accelerator._dataloaders.append(loader)


class _Rest:
    """What `skip_first_batches` gives for a `ResumableLoader`, which seeks and goes on counting."""

    def __init__(self, loader: ResumableLoader[Any], skipped: int) -> None:
        self._loader, self._skipped = loader, skipped
        self.dataset, self.set_epoch = loader.dataset, loader.set_epoch

    def __len__(self) -> int:
        return max(len(self._loader) - self._skipped, 0)

    def __iter__(self) -> Iterator[Any]:
        loader, cursor = self._loader, self._loader._cursor
        if loader._runs_on():
            yield from loader
            return
        if (
            self._skipped
            and loader._order.is_shuffled
            and not (cursor.resumed or cursor.named or cursor.history.entries)
        ):
            raise accelerate_epochs.unknown_epoch()
        if not len(self):  # A state from the end of that epoch stands at the start of the next already.
            cursor.move(cursor.epoch + (not cursor.just_loaded or cursor.position > 0))
            return
        if not (cursor.just_loaded and cursor.position):  # A loaded state has skipped them already.
            loader._seek(self._skipped)
        yield from loader


def _collate_after_dealing(dispatcher: Any) -> None:
    """It would cut short where the documents of `collate_packed` lie. So that is worked out from each rank's rows."""

    @wrap(dispatcher, "__init__")
    def init(original: Any, prepared: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
        collate = kwargs.get("collate_fn")
        is_ours = isinstance(dataset, Feed) or getattr(collate, "data_collator", collate) is collate_packed
        if collate is not None and is_ours:
            kwargs["collate_fn"] = partial(before_dealing, collate)
        original(prepared, dataset, *args, **kwargs)

    @wrap(dispatcher, "__iter__")
    def iterate(original: Any, prepared: Any) -> Iterator[Any]:
        return (after_dealing(batch) for batch in original(prepared))


def install(module: Any) -> None:
    loaders = import_module("accelerate.data_loader")
    accelerate_epochs.install(loaders)
    _collate_after_dealing(loaders.DataLoaderDispatcher)

    @wrap(module.Accelerator, "prepare")
    def prepare(original: Any, accelerator: Any, *args: Any, **kwargs: Any) -> Any:
        args = tuple(_StandIn(each) if isinstance(each, ResumableLoader) else each for each in args)
        return original(accelerator, *args, **kwargs)

    @wrap(module.Accelerator, "prepare_data_loader")
    def prepare_data_loader(original: Any, accelerator: Any, data_loader: Any, *args: Any, **kwargs: Any) -> Any:
        loader = data_loader.loader if isinstance(data_loader, _StandIn) else data_loader
        if isinstance(loader, ResumableLoader):
            _adopt(accelerator, loader, args[0] if args else kwargs.get("device_placement"))
            return loader
        prepared = original(accelerator, loader, *args, **kwargs)
        accelerate_epochs.keep_in_checkpoints(accelerator, prepared)
        return prepared

    plain = loaders.skip_first_batches

    @wrap(loaders, "skip_first_batches")
    def skip_first_batches(original: Any, dataloader: Any, num_batches: int = 0) -> Any:
        is_ours = isinstance(dataloader, ResumableLoader)
        return _Rest(dataloader, num_batches) if is_ours else original(dataloader, num_batches)

    # Trainer imports it by name, and so may the program.
    for namespace in [vars(each) for each in list(sys.modules.values()) if isinstance(each, type(sys))]:
        if namespace.get("skip_first_batches") is plain:
            namespace["skip_first_batches"] = skip_first_batches
