"""Where the records of one of a loader's batches came from."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from corpuspipes._index.dealing import Dealer, dealt
from corpuspipes._index.lanes import Layout, in_lanes
from corpuspipes._loaders.order import Order
from corpuspipes._loaders.workers import Task


class Begun(NamedTuple):
    """How a loop over an epoch began. A resumed one may cut the epoch into steps at other places."""

    position: int
    lanes: tuple[Layout, ...]


def origins_in_step(
    order: Order, dealer: Dealer, epoch: int, begun: Begun, number: int, runs: bool
) -> list[list[tuple[str, int]]]:
    """Steps are numbered as trainers do it: the last of an epoch has the same number, wherever the loop began."""
    length, steps = len(order), dealer.count(0, len(order))
    if not 0 <= number < steps:
        raise IndexError(
            f"An epoch has {steps:,} steps, counted from 0, and no step {number}. Set epoch= for the rest."
        )
    done = steps - dealer.count(begun.position, length)
    start, skipped = (begun.position, number - done) if number >= done else (0, number)
    step = next(islice(dealer.steps(start, length), skipped, None))
    lanes = tuple(layout for layout in begun.lanes if layout.start <= step.start)
    task = Task(epoch, step, dealer.ranks, dealer.rank, lanes, 0)
    task = task.as_run() if runs else task
    index = in_lanes(order.open(epoch), lanes)
    positions = np.array([position for piece in dealt(index, task.step, task.ranks, task.rank) for position in piece])
    return index.locate(positions % length).lists(len(positions))
