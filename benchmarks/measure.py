"""Timing, checking and the rows of the table."""

import gc
import math
import multiprocessing
import re
import statistics
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

import corpuspipes as cp

FEWEST_TURNS, MOST_TURNS = 3, 7
SECONDS_FOR_REPEATS = 2  # A function that has taken so long sits out the turns after the fewest.


class Median(float):
    """The median of some turns, which it keeps through a change of unit."""

    def __new__(cls, turns):
        turns = list(turns)
        median = super().__new__(cls, statistics.median(turns))
        median.turns = turns
        return median

    def __mul__(self, factor):
        return Median(turn * factor for turn in self.turns)

    def __truediv__(self, divisor):
        return Median(turn / divisor for turn in self.turns)


@dataclass
class Row:
    """Lower figures are better, so a ratio above 1 is in our favour."""

    work: str
    ours: float
    peer: str
    theirs: float
    unit: str
    target: float | None = None

    def ratios(self):
        """One for each turn that both took, or just one for what is counted and not timed."""
        ours, theirs = (getattr(figure, "turns", [figure]) for figure in (self.ours, self.theirs))
        return [their / our if our else math.inf for our, their in zip(ours, theirs, strict=False)]

    @property
    def ratio(self):
        return statistics.median(self.ratios())


def medians(runs):
    """The median seconds of each function. They take turns, so that a noisy moment falls on all of them."""
    times = {name: [] for name in runs}
    gc.collect()
    gc.freeze()  # Or each collection would walk through every imported library.
    try:
        for turn in range(MOST_TURNS):
            for name, run in runs.items():
                if turn < FEWEST_TURNS or sum(times[name]) < SECONDS_FOR_REPEATS:
                    gc.collect()
                    start = time.perf_counter()
                    run()
                    times[name].append(time.perf_counter() - start)
    finally:
        gc.unfreeze()
    return {name: Median(seconds) for name, seconds in times.items()}


def in_turns(*functions):
    """For functions that measure themselves and return several figures: each one's medians."""
    turns = [[function() for function in functions] for _ in range(FEWEST_TURNS)]
    return [[Median(figure) for figure in zip(*results, strict=True)] for results in zip(*turns, strict=True)]


@dataclass
class Reader:
    """`read()` gives items. `records(item)` lists the records in one, and is used only by the check."""

    read: object
    records: object = lambda item: (item,)
    target: float | None = None


def race(work, readers, ordered=True):
    """Check that all give the records of the first, which is ours, and then time them. Returns ns a record."""
    expected = None
    for name, reader in readers.items():
        hashes = np.fromiter(map(hash, chain.from_iterable(map(reader.records, reader.read()))), np.int64)
        hashes = hashes if ordered else np.sort(hashes)
        expected = hashes if expected is None else expected
        if not len(hashes) or not np.array_equal(hashes, expected):
            raise AssertionError(f"{work}: {name} gives other records")
    seconds = medians({name: lambda reader=reader: deque(reader.read(), 0) for name, reader in readers.items()})
    (_, ours), *peers = ((name, value / len(expected) * 1e9) for name, value in seconds.items())
    return [Row(work, ours, name, theirs, "ns", readers[name].target) for name, theirs in peers]


def _import_everything():
    """Most names are imported at their first use, which is not to be measured."""
    for name in cp.__all__:
        getattr(cp, name)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _import_everything) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(field):
    """A figure from Linux's account of this process, such as VmHWM (the peak) or RssAnon (not mapped from files)."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def added_peak(function):
    """The megabytes by which `function` raises this process's resident memory, at the peak."""
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    function()
    return megabytes("VmHWM") - before
