"""Lightning's fit loop. `estimated_stepping_batches` starts its loaders too early for a checkpoint to restore them."""

from typing import Any

from corpuspipes._loaders.adapters.dataloader import feed_of
from corpuspipes._loaders.resumable import ResumableLoader
from corpuspipes._patching import relying_on, wrap


def install(module: Any) -> None:
    @wrap(module._FitLoop, "on_load_checkpoint")
    def on_load_checkpoint(original: Any, loop: Any, state_dict: Any) -> None:
        original(loop, state_dict)
        with relying_on("lightning"):
            started = loop._combined_loader.flattened if loop._combined_loader is not None else ()
            if any(isinstance(loader, ResumableLoader) or feed_of(loader) is not None for loader in started):
                loop._combined_loader = None  # So that it starts them again.
