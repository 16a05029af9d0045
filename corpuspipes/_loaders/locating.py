"""Where the records of one of a loader's batches came from."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from corpuspipes._errors import StateError
from corpuspipes._index.base import Index
from corpuspipes._index.dealing import Dealer, dealt
from corpuspipes._index.lanes import Layout, in_lanes
from corpuspipes._loaders.workers import as_run


def origins_in_step(
    open: Callable[[int | None], Index[object]], dealer: Dealer, layouts: Sequence[Layout], number: int
) -> list[list[tuple[str, int]]]:
    """Steps are counted as they were taken, each with the ranks and the batch size of its time.

    `open` gives the epoch's order as it was when a position was read, or as it is now.
    """
    length, before, used = len(open(None)), 0, 1
    for layout, later in pairwise(layouts):
        then = replace(_dealer_of(layout, dealer), rank=0)
        steps = -((layout.start - later.start) // (layout.batch * layout.ranks))
        if then.step(layout.start, length, steps - 1).stop != later.start:
            raise StateError(
                "This epoch began with another batch size, which its state does not tell, so its steps cannot be "
                "counted. Ask a new loader that has the ranks and the batch size of that time."
            )
        if number < before + steps:
            break
        before, used = before + steps, used + 1
    layout = layouts[used - 1]
    dealer = _dealer_of(layout, dealer)
    if dealer.rank >= dealer.ranks:
        raise StateError(f"Step {number} was taken by {dealer.ranks} ranks, and this is rank {dealer.rank}. Ask those.")
    if not 0 <= number < (steps := before + dealer.count(layout.start, length)):
        raise IndexError(
            f"An epoch has {steps:,} steps, counted from 0, and no step {number}. Set epoch= for the rest."
        )
    share = dealer.step(layout.start, length, number - before), dealer.ranks, dealer.rank
    index = in_lanes(open(share[0].stop - 1), layouts[:used])
    positions = np.array(
        [place for piece in dealt(index, *(as_run(*share) if layout.runs else share)) for place in piece]
    )
    return index.locate(positions % length).lists(len(positions))


def _dealer_of(layout: Layout, now: Dealer) -> Dealer:
    even = "pad" if layout.runs and now.even == "share" else now.even
    return replace(now, batch_size=layout.batch, ranks=layout.ranks, even=even)
