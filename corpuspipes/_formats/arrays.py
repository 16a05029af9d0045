"""The searches through a block that all formats share, at numpy's speed."""

import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.int64]

LF, CR, QUOTE = b'\n\r"'


class _Masks(threading.local):
    """Each thread's own. A new mask for each block would have its pages faulted in again, which doubles the time."""

    kept = np.empty(0, bool)

    def of_size(self, size: int) -> NDArray[np.bool_]:
        if size > _LARGEST_KEPT_MASK:
            return np.empty(size, bool)
        if size > len(self.kept):
            self.kept = np.empty(_LARGEST_KEPT_MASK, bool)
        return self.kept[:size]


_LARGEST_KEPT_MASK = 2 << 20
_SAMPLE = 1 << 14
_masks = _Masks()


def places_of(byte: int, data: bytes) -> Offsets:
    """Searches eight bytes at a time first, because numpy is slow to find the few set values of a long mask.

    pyarrow's kernels are slower, and packed bits take twice as long on short lines.
    """
    mask = _masks.of_size(len(data) + -len(data) % 8)
    mask[len(data) :] = False
    np.equal(np.frombuffer(data, np.uint8), byte, out=mask[: len(data)])
    if np.count_nonzero(mask[:_SAMPLE]) > _SAMPLE // 100:  # They are not few.
        return mask.nonzero()[0]
    words = mask.view(np.uint64)
    (hits,) = (words != 0).nonzero()
    (places,) = words.take(hits).view(bool).nonzero()
    hits <<= 3
    found: Offsets = hits.take(places >> 3)
    places &= 7
    found += places
    return found


def lines_ending_at(breaks: Offsets) -> tuple[int, Offsets]:
    """The end of the last line and the start of each, given the place of each line's last byte."""
    bounds = np.zeros(len(breaks) + 1, np.int64)
    np.add(breaks, 1, out=bounds[1:])
    return int(bounds[-1]), bounds[:-1]


@cache
def byte_set(members: bytes) -> NDArray[np.bool_]:
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


def blank_lines(data: bytes, starts: Offsets, breaks: Offsets, filler: bytes) -> NDArray[np.bool_]:
    """Which lines hold only bytes of `filler`."""
    array, is_filler = np.frombuffer(data, np.uint8), byte_set(filler)
    blank: NDArray[np.bool_] = is_filler.take(array.take(starts))
    (maybe,) = blank.nonzero()
    if len(maybe):
        # The first and last bytes settle nearly every line, so Python looks at few.
        starts, breaks = starts[maybe], breaks[maybe]
        blank[maybe] = both = is_filler[array[np.maximum(breaks - 1, starts)]]
        (doubtful,) = (both & (breaks - starts > 2)).nonzero()
        spans = zip(starts[doubtful].tolist(), breaks[doubtful].tolist(), strict=True)
        blank[maybe[doubtful]] = [not data[start:end].strip(filler) for start, end in spans]
    return blank


def outside(quotes: Offsets, places: Offsets) -> Offsets:
    """The places that no pair of quotes holds."""
    return places[np.searchsorted(quotes, places) & 1 == 0] if len(quotes) else places


def without_escapes(data: bytes, escape: bytes, special: bytes) -> bytes:
    """`data` with two NULs for each escape of a `special` byte, so that a search finds only those that count."""
    if escape not in data:
        return data
    escapes = places_of(escape[0], data)
    escapes = escapes[escapes < len(data) - 1]
    # In a run of escapes, every second one is itself escaped.
    run_starts = np.maximum.accumulate(np.where(np.diff(escapes, prepend=-2) == 1, 0, escapes))
    escapes = escapes[(escapes - run_starts) & 1 == 0]
    escapes = escapes[byte_set(special)[np.frombuffer(data, np.uint8)[escapes + 1]]]
    if not len(escapes):
        return data
    array = np.frombuffer(data, np.uint8).copy()
    array[escapes] = array[escapes + 1] = 0
    return array.tobytes()


def runs_of_lines(starts: Offsets, gaps: Offsets, ignored: Sequence[int] = ()) -> Offsets:
    """The start of the run before each of the blank lines `gaps`, if it has a line that is not `ignored`."""
    firsts = np.concatenate(([0], gaps[:-1] + 1))
    counted = gaps - firsts - np.diff(np.searchsorted(ignored, gaps), prepend=0)
    return starts[firsts[counted > 0]]
