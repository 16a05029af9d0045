"""Counts the epochs of a DataLoader that Accelerate has prepared, since the order of each follows from its number.

Accelerate's own count stands still after a loop that breaks off, and after `skip_first_batches`. Nor is it saved.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.utils.data import RandomSampler

from corpuspipes.datapipes._steering import insides, refusals, trainers
from corpuspipes.datapipes._steering.steered import order_needs_epoch


@dataclass
class Course:
    """What a prepared loader shares with those that `skip_first_batches` makes of it."""

    epoch: int | None = None  # Of the last pass that began, in this run or in the one that was loaded.
    seed: int | None = None  # Of a map's random sampler.
    named: bool = False  # The script has called `set_epoch` for the next pass.
    known: bool = False  # It has ever done so, or has loaded a checkpoint.
    lagging: bool = False  # The last pass skipped, or was in another run.

    @cached_property
    def shared(self) -> torch.Tensor:
        """The epoch, for persistent workers, and the records of the last step, from the worker that reads it."""
        numbers = torch.zeros(2, dtype=torch.int64)
        numbers.share_memory_()
        return numbers


def _layers(prepared: Any) -> list[Any]:
    """What lies around the user's datapipe, from the inside: its first DataLoader's wrapper, and then Accelerate's."""
    layers, layer = [], prepared.dataset
    if trainers.is_shard(layer):
        layers, layer = [layer], layer.dataset
    while isinstance(layer, insides.Wrapper):
        layers, layer = [layer, *layers], layer._datapipe
    return layers


def course_of(prepared: Any) -> Course | None:
    """None unless the loader reads a datapipe that is built on ours."""
    layers = _layers(prepared)
    if len(layers) < 2 or not trainers.wraps_ours(layers[0]):
        return None
    course: Course = vars(layers[1]).setdefault("_corpuspipes_course", Course())
    return course


def begin(hears_set_epoch: bool) -> None:
    """Settle the epoch of the pass that is starting, unless that is done."""
    prepared = trainers.claim_pass()
    if prepared is None or (course := course_of(prepared)) is None:
        return
    _check_resume(prepared, course)
    if not hears_set_epoch:
        course.named = not course.lagging
    epoch, skips = prepared.iteration, trainers.skips(prepared)
    if course.epoch is not None and not course.named:
        epoch = max(epoch, course.epoch + (not skips))
    elif skips and not (epoch or course.known) and _is_shuffled_by_epoch(prepared):
        warnings.warn(
            "Batches are being skipped in the order of epoch 0. If this run resumes a later epoch, records will be "
            "repeated and lost. Call accelerator.load_state or loader.set_epoch(epoch) first.",
            stacklevel=2,
        )
    known = course.known
    prepared.set_epoch(epoch)  # Which comes back to us, as if the script had called it.
    course.epoch, course.named, course.known, course.lagging = epoch, False, known, skips
    if vars(prepared.base_dataloader).get("_initial_iter_for_state_dict"):
        prepared.base_dataloader.load_state_dict({})  # Drops the iterator that `prepare` began, before any epoch.
    if trainers.is_shard(shard := prepared.dataset):
        course.shared.copy_(torch.tensor([epoch, 0]))
        shard.epoch = course.shared[0]
        if not shard.drop_last:  # Accelerate goes by the padded length, and so would leave the padding in.
            prepared.remainder = course.shared[1]


def _is_shuffled_by_epoch(prepared: Any) -> bool:
    if trainers.reads_iterable(prepared):
        return order_needs_epoch(_layers(prepared)[0])
    if trainers.hf_trainer("_inner_training_loop"):  # It names every epoch, though a map may not hear that.
        return False
    sampler = trainers.samplers_of(prepared)[-1]
    return isinstance(sampler, RandomSampler) or bool(getattr(sampler, "shuffle", False))


def _check_resume(prepared: Any, course: Course) -> None:
    if trainers.has_unfinished_state(prepared):
        refusals.check_dispatched_state(prepared)
    if not trainers.skips(prepared) or trainers.reads_iterable(prepared):
        return
    sampler = trainers.samplers_of(prepared)[-1]
    unknown = course.seed is None and course.epoch is None and not trainers.hf_trainer("_inner_training_loop")
    # torch seeds itself with 64 random bits. The generator that Accelerate adds repeats only if the script is seeded.
    if unknown and type(sampler) is RandomSampler and (sampler.generator is None or torch.initial_seed() >= 2**32):
        refusals.refuse_random_sampler("Accelerate")
    refusals.check_dispatched_skip(prepared)


def counted_for(shard: Any, records: Iterable[Any]) -> Iterator[Any]:
    """Tells `gather_for_metrics` how many records of the last step are real. A stream learns that only at its end."""
    count = 0
    for record in records:
        count += 1
        yield record
    course = vars(shard).get("_corpuspipes_course")
    if course is not None and (rest := count % trainers.step_of(shard)):
        course.shared[1] = rest
