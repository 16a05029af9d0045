"""The global random generators that users' functions draw from: Python's, numpy's and, if it is imported, torch's."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import Any

import numpy as np

from corpuspipes._hashing import derive_seed

_MOST_AT_ONCE = 64


def _torchs() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def seed_all(*parts: int | str) -> None:
    seed = derive_seed(*parts)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if (generator := _torchs()) is not None:
        generator.manual_seed(seed >> 32)  # It uses 32 bits, and would repeat numpy's numbers with the same ones.


@contextmanager
def rewinding() -> Iterator[None]:
    """Whatever is drawn inside leaves no trace."""
    generator = _torchs()
    states = random.getstate(), np.random.get_state(), generator and generator.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if generator is not None:
            generator.set_state(states[2])


def alike_everywhere(records: Iterator[Any], seed: int) -> Iterator[Any]:
    """For records that several readers each make in full and count off. Their functions must draw the same numbers."""
    if threading.current_thread() is not threading.main_thread():  # As under `prefetch`. The generators are shared.
        yield from records
        return
    for number in count():
        size, taken = min(number + 1, _MOST_AT_ONCE), list[Any]()
        try:
            with rewinding():
                seed_all(seed, "alike", number)
                taken.extend(islice(records, size))
        except Exception:
            yield from taken
            raise
        yield from taken
        if len(taken) < size:
            return
