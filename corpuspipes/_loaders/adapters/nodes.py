"""torchdata.nodes, which neither shards a pipe nor stores an order. Where that would go wrong, this refuses."""

from typing import Any

from torch.utils.data import RandomSampler

from corpuspipes._errors import CorpusError, StateError
from corpuspipes._patching import wrap
from corpuspipes.datapipes._base import BasePipe
from corpuspipes.datapipes._graphs import OurMap
from corpuspipes.datapipes._torch_private import world

_RECIPE = "Wrap ResumableLoader(pipe, None, shuffle=...) in nodes.IterableWrapper: it shards and resumes."


def install(module: Any) -> None:
    @wrap(module.IterableWrapper, "reset")
    def reset_iterable(original: Any, node: Any, initial_state: Any = None) -> None:
        if isinstance(pipe := node.iterable, BasePipe):
            if pipe._shard() is None and world()[0] > 1:
                raise CorpusError(
                    f"torchdata.nodes would give every rank every record. {_RECIPE} "
                    "If this pipe is already this rank's own, call pipe.apply_sharding(1, 0)."
                )
            if initial_state is not None and pipe._is_random() and pipe._settings.epoch is None:
                raise StateError(
                    f"torchdata.nodes resumes by replaying, and this pipe would be shuffled anew. {_RECIPE} "
                    "Or call pipe.set_epoch(epoch) before each epoch."
                )
        original(node, initial_state)

    @wrap(module.SamplerWrapper, "reset")
    def reset_sampler(original: Any, node: Any, initial_state: Any = None) -> None:
        sampler = node.sampler
        draws_anew = type(sampler) is RandomSampler and sampler.generator is None
        if initial_state is not None and draws_anew and isinstance(sampler.data_source, OurMap):
            raise StateError(
                "torchdata.nodes resumes by skipping, and this RandomSampler would draw another order, so records "
                f"would be repeated and lost. {_RECIPE}"
            )
        original(node, initial_state)
