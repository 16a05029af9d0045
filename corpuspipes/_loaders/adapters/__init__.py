"""One adapter for each foreign loader or trainer. Each acts only on a dataset that holds our pipes."""

from corpuspipes._loaders.patching import when_imported

_MODULES = {
    "torch.utils.data": "dataloader",
    "torchdata.stateful_dataloader": "stateful",
    "torchdata.dataloader2": "dataloader2",
    "torchdata.nodes": "nodes",
    "accelerate.accelerator": "accelerate",
    "transformers.trainer": "transformers",
    "lightning.pytorch.strategies.strategy": "lightning",
    "pytorch_lightning.strategies.strategy": "lightning",
    "lightning.pytorch.loops.fit_loop": "lightning_loop",
    "pytorch_lightning.loops.fit_loop": "lightning_loop",
}

when_imported({module: f"{__name__}.{adapter}" for module, adapter in _MODULES.items()})
