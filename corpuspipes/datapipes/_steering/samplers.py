"""Keeps a map's order right when a trainer resumes. Of all a loader's doings, a map sees only two.

A sampler asks for its length, and the loader walks its graph as it starts.
"""

from collections import deque
from typing import Any

import torch
from torch.utils.data import DistributedSampler, RandomSampler, get_worker_info

from corpuspipes._hashing import derive_seed
from corpuspipes.datapipes._steering import refusals, trainers

_SEEN = "_corpuspipes_seen"


def on_start() -> None:
    if (loader := trainers.starting_loader()) is None:
        return
    refusals.check_lightning_resume(loader)
    _finish_restored_epoch(loader)
    if get_worker_info() is None:  # A worker has a seed of its own, and only rank 0 might hear of its error.
        _check_skipping(loader)


def _check_skipping(loader: Any) -> None:
    sampler: Any = loader.batch_sampler
    skips = False
    while sampler is not None and not isinstance(sampler, RandomSampler):
        skips = skips or bool(getattr(sampler, "skip_batches", 0))
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    # torch seeds itself with 64 random bits. The generator that Accelerate adds repeats only if the script is seeded.
    if skips and type(sampler) is RandomSampler and (sampler.generator is None or torch.initial_seed() >= 2**32):
        refusals.refuse_random_sampler("Accelerate")
    if skips:
        refusals.check_dispatched_skip(trainers.accelerates(loader))


def _finish_restored_epoch(loader: Any) -> None:
    """With no workers, torchdata 0.9's StatefulDataLoader runs an empty epoch after a state from an epoch's end."""
    finished = getattr(loader._iterator, "_finished", False)
    if finished and not loader.num_workers and getattr(loader.batch_sampler, "next_yielded", None) is not None:
        deque(loader.batch_sampler, maxlen=0)


def on_length() -> None:
    sampler, method = trainers.asking_sampler()
    if method == "__iter__" and (prepared := trainers.accelerates(None)) is not None:
        _check_skipping(prepared.base_dataloader)
    if type(sampler) is DistributedSampler and method == "__init__":
        # Lightning tells the sampler that it makes the epoch only after the workers have been given their first keys.
        if (loop := trainers.fit_loop()) is not None:
            sampler.set_epoch(trainers.epoch_of(loop))
    elif type(sampler) is RandomSampler and method == "__iter__":
        _start(sampler)


def _start(sampler: Any) -> None:
    node, resuming = trainers.resetting_node()
    if resuming and sampler.generator is None and vars(node).get("sampler") is sampler:
        refusals.refuse_random_sampler("torchdata.nodes")
    loop, prepared = trainers.fit_loop(), trainers.accelerates(None)
    if loop is not None and sampler in [getattr(loader, "sampler", None) for loader in trainers.loaders_of(loop)]:
        # Lightning does not store the global generator, so a resumed run would go back to the first epoch's order.
        if sampler.generator is None or _SEEN in vars(sampler):
            seed = derive_seed(torch.initial_seed(), trainers.epoch_of(loop))
            sampler.generator, vars(sampler)[_SEEN] = torch.Generator().manual_seed(seed), True
    elif prepared is not None and sampler.generator is not None and _SEEN not in vars(sampler):
        # Nor does Accelerate store the generator that it adds. Take that past the epochs before this one.
        vars(sampler)[_SEEN] = True
        if sampler.generator is vars(prepared).get("synchronized_generator") and prepared.generator is None:
            twin = RandomSampler(range(len(sampler.data_source)), sampler.replacement, len(sampler), sampler.generator)
            for _ in range(prepared.iteration):
                deque(twin, maxlen=0)
