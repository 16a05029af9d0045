"""Finds the first of each cluster of like records, with only a bounded share of their hashes in memory.

A record's hash is a row of numbers, which is cut into bands. A record is compared with the first that has a band
like one of its own, and two that agree in enough numbers are linked. Jobs sort each run of records by band, then pair
records within each range of bands, and then check each run's pairs.
"""

import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corpuspipes._index.base import Array
from corpuspipes._index.shuffling import scramble
from corpuspipes._selecting.rule import Hashes, Keeps, Work, in_pieces
from corpuspipes._storage.rows import Rows

Pairs = NDArray[np.int64]  # Two columns, sorted by the first: a band and a row, or a row and an earlier one.

_PAIR = ("<i8", 2)
_BANDS_IN_A_JOB = 1 << 20
_ROWS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Likeness:
    bands: int
    width: int  # The numbers in a band.
    least: int  # How many of all their numbers two records must agree in.


def firsts_of_clusters(hashes: Hashes, likeness: Likeness, work: Work) -> Keeps:
    size = _BANDS_IN_A_JOB // likeness.bands
    runs = [range(start, min(start + size, len(hashes))) for start in range(0, len(hashes), size)]
    ranges = pairwise((number << 63) // max(len(runs), 1) for number in range(len(runs) + 1))
    sorts = work.arrays("Sorting", [partial(_sorted, hashes, likeness, run) for run in runs])
    pairs = work.arrays("Pairing", [partial(_paired, sorts, *bounds) for bounds in ranges])
    checks = [partial(_checked, hashes, likeness, run, own, pairs) for run, own in zip(runs, sorts, strict=True)]
    links = work.arrays("Comparing", checks)
    with tempfile.TemporaryFile(dir=work.result.parent) as file:
        forest = _Forest(np.asarray(np.memmap(file, np.int64, "w+", shape=len(hashes) + 1)))
    for path in links:
        for some in in_pieces(Rows.at(path, _PAIR, int)):
            forest.join(*some.T)
    return lambda start, some: forest.are_roots(start, start + len(some))


def _sorted(hashes: Hashes, likeness: Likeness, run: range) -> tuple[Pairs, int]:
    """Each band with its first row, and after so many of those the pairs inside the run."""
    bands = np.empty((len(run), likeness.bands), np.uint64)
    bands[:] = scramble(np.arange(likeness.bands, dtype=np.uint64), 0)
    for start in range(0, len(run), _ROWS_AT_ONCE):
        some = bands[start : start + _ROWS_AT_ONCE]
        numbers = hashes.at(run.start + start + np.arange(len(some)))[:, : likeness.bands * likeness.width]
        for column in numbers.reshape(len(some), likeness.bands, likeness.width).transpose(2, 0, 1):
            some[:] = scramble(some ^ column, 0)
    bands >>= 1
    firsts, pairs = _by_band(bands.view(np.int64).ravel(), np.arange(run.start, run.stop).repeat(likeness.bands))
    return np.concatenate([firsts, pairs]), len(firsts)


def _paired(sorts: Sequence[Path], start: int, stop: int) -> tuple[Pairs, int]:
    files = (Rows.at(path, _PAIR, int) for path in sorts)
    found = np.concatenate([_between(file.mapped()[: file.notes], start, stop) for file in files])
    return _by_band(*found.T)[1], 0


def _checked(hashes: Hashes, likeness: Likeness, run: range, own: Path, others: Sequence[Path]) -> tuple[Pairs, int]:
    inside = Rows.at(own, _PAIR, int)
    across = (_between(Rows.at(path, _PAIR, int).mapped(), run.start, run.stop) for path in others)
    pairs = _distinct(*np.concatenate([inside.read(inside.notes, inside.count), *across]).T)
    alike = np.empty(len(pairs), bool)
    for start in range(0, len(pairs), _ROWS_AT_ONCE):
        laters, earliers = map(hashes.at, pairs[start : start + _ROWS_AT_ONCE].T)
        alike[start : start + _ROWS_AT_ONCE] = (laters == earliers).sum(1) >= likeness.least
    return pairs[alike], 0


def _by_band(bands: Array, rows: Array) -> tuple[Pairs, Pairs]:
    order = bands.argsort()
    bands, rows = bands[order], rows[order]
    starts = np.flatnonzero(np.diff(bands, prepend=-1))
    firsts = np.minimum.reduceat(rows, starts) if len(rows) else rows
    earliers = firsts.repeat(np.diff(starts, append=len(rows)))
    is_later = rows != earliers
    return np.column_stack([bands[starts], firsts]), _distinct(rows[is_later], earliers[is_later])


def _distinct(laters: Array, earliers: Array) -> Pairs:
    pairs = np.column_stack([laters, earliers])[np.lexsort((earliers, laters))]
    return np.asarray(pairs[np.diff(pairs, axis=0, prepend=-1).any(1)])


def _between(pairs: Pairs, start: int, stop: int) -> Pairs:
    first, last = (bisect_left(pairs[:, 0], bound, key=int) for bound in (start, stop))
    return pairs[first:last].copy()


class _Forest:
    """Each row has how far before it an earlier one of its cluster lies. The first of a cluster has 0."""

    def __init__(self, steps: NDArray[Any]) -> None:
        self._steps = steps

    def are_roots(self, start: int, stop: int) -> NDArray[np.bool_]:
        return np.asarray(self._steps[start:stop] == 0)

    def join(self, ones: Array, others: Array) -> None:
        while len(ones):
            roots = np.sort([self._roots(ones), self._roots(others)], axis=0)
            others, ones = roots[:, roots[0] != roots[1]]
            np.maximum.at(self._steps, ones, ones - others)

    def _roots(self, rows: Array) -> Array:
        while (steps := self._steps[rows]).any():
            steps += self._steps[rows - steps]
            self._steps[rows[steps > 0]] = steps[steps > 0]  # This halves each path, so no chain stays long.
            rows = rows - steps
        return rows
