"""Runs that have changed, beside ones that have not."""

import logging
from collections import deque
from itertools import islice

import corpuspipes as cp
from benchmarks.measure import Row, medians

BATCH, STEPS = 64, 2000


def changes(folder, fraction):
    """Four sources list the same files over and over, so that they have a billion records in all."""
    logging.getLogger("corpuspipes").setLevel(logging.ERROR)
    path, lines = folder / "lines.txt", int(10_000_000 * fraction)
    path.write_bytes(b"a line\n" * lines)

    def loader(change, state=None):
        sources = {name: cp.files([path] * 25, index_dir=folder).read_lines() for name in "abcd"}
        mixed = cp.mix(sources, [100 + change, 30, 7.5, 11], total=100 * lines)
        made = cp.ResumableLoader(mixed, BATCH, shuffle=True, collate_fn=len, allow_changes=True)
        if state:
            made.load_state_dict(state)
        return made

    def state_after(steps, change, state=None):
        (moved := loader(change, state)).skip(steps)
        return moved.state_dict()

    leg = 100 * lines // BATCH // 110
    steady, changed = state_after(100 * leg, 0), None
    for change in range(100):
        changed = state_after(leg, change, changed)
    resumes = {
        "unchanged": lambda: next(iter(loader(0, steady))),
        "with new weights": lambda: next(iter(loader(1, steady))),
        "unchanged after 99 changes": lambda: next(iter(loader(99, changed))),
        "with the 100th change": lambda: next(iter(loader(100, changed))),
    }
    seconds = medians(resumes)
    for ours, theirs in [(1, 0), (3, 2), (3, 0)]:
        (work, time), (peer, other) = (list(seconds.items())[number] for number in (ours, theirs))
        yield Row(f"Resuming at a billion records, {work}", time * 1e3, peer, other * 1e3, "ms", 0.5)
    batches = {"changed": iter(loader(100, changed)), "unchanged": iter(loader(0, steady))}
    seconds = medians({name: lambda each=each: deque(islice(each, STEPS), 0) for name, each in batches.items()})
    ours, theirs = (value / (STEPS * BATCH) * 1e9 for value in seconds.values())
    yield Row("A record after 100 changes", ours, "unchanged", theirs, "ns", 1)


CASES = {"changes": changes}
