"""Keeps a map's order right when a trainer resumes. Of all a loader's doings, a map sees only two.

A sampler asks for its length, and the loader walks its graph as it starts.
"""

from collections import deque
from typing import Any

import torch
from torch.utils.data import DistributedSampler, RandomSampler

from corpuspipes._hashing import derive_seed
from corpuspipes.datapipes._steering import courses, refusals, trainers
from corpuspipes.datapipes._steering.courses import Course

_OURS = "_corpuspipes_generator"


def on_start() -> None:
    if (loader := trainers.starting_loader()) is not None:
        refusals.check_lightning_resume(loader)
        _finish_restored_epoch(loader)
        courses.begin(hears_set_epoch=False)  # Accelerate tells a sampler that has `set_epoch`, and not the dataset.


def _finish_restored_epoch(loader: Any) -> None:
    """With no workers, torchdata 0.9's StatefulDataLoader runs an empty epoch after a state from an epoch's end."""
    finished = getattr(loader._iterator, "_finished", False)
    if finished and not loader.num_workers and getattr(loader.batch_sampler, "next_yielded", None) is not None:
        deque(loader.batch_sampler, maxlen=0)


def on_length() -> None:
    sampler, method = trainers.asking_sampler()
    if type(sampler) is DistributedSampler and method == "__init__":
        # Lightning tells the sampler that it makes the epoch only after the workers have been given their first keys.
        if (loop := trainers.fit_loop()) is not None:
            sampler.set_epoch(trainers.epoch_of(loop))
    elif isinstance(sampler, RandomSampler) and method == "__iter__":
        prepared = trainers.accelerates(None)
        if prepared is not None and (course := courses.course_of(prepared)) is not None:
            _start_under_accelerate(sampler, prepared, course)
        elif type(sampler) is RandomSampler:
            _start(sampler)


def _seed(sampler: Any, seed: int) -> None:
    sampler.generator, vars(sampler)[_OURS] = torch.Generator().manual_seed(seed), True


def _start(sampler: Any) -> None:
    node, resuming = trainers.resetting_node()
    if resuming and sampler.generator is None and vars(node).get("sampler") is sampler:
        refusals.refuse_random_sampler("torchdata.nodes")
    loop = trainers.fit_loop()
    trains = loop is not None and sampler in [getattr(one, "sampler", None) for one in trainers.loaders_of(loop)]
    # Lightning does not store the global generator, so a resumed run would go back to the first epoch's order.
    if trains and (sampler.generator is None or _OURS in vars(sampler)):
        _seed(sampler, derive_seed(torch.initial_seed(), trainers.epoch_of(loop)))


def _start_under_accelerate(sampler: Any, prepared: Any, course: Course) -> None:
    """The first epoch keeps the sampler's own seed. The later ones follow from that, so a checkpoint needs no more."""
    courses.begin(hears_set_epoch=False)  # With persistent workers, this is the first sign of a later pass.
    epoch = course.epoch or 0
    if type(sampler).__name__ == "SeedableRandomSampler":
        course.seed = sampler.initial_seed = sampler.initial_seed if course.seed is None else course.seed
        sampler.set_epoch(epoch)
        sampler.generator.manual_seed(course.seed + epoch)
    elif type(sampler) is RandomSampler and not _has_users_generator(sampler, prepared):
        if course.seed is None:
            course.seed = _first_seed(sampler)
        _seed(sampler, derive_seed(course.seed, epoch) if epoch else course.seed)


def _has_users_generator(sampler: Any, prepared: Any) -> bool:
    """On several ranks, Accelerate gives a sampler that has no generator one of its own."""
    if sampler.generator is None or _OURS in vars(sampler):
        return False
    return sampler.generator is not vars(prepared).get("synchronized_generator") or prepared.generator is not None


def _first_seed(sampler: Any) -> int:
    if trainers.hf_trainer("_inner_training_loop") is not None:  # Its checkpoints do not hold ours.
        return trainers.hf_seed()
    if sampler.generator is not None:
        return int(sampler.generator.initial_seed())
    return int(torch.empty((), dtype=torch.int64).random_())
