"""The long form of the fault tests: python -m tests.soak [PART PARTS]"""

import os
import sys
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

from tests import faults
from tests.guard import sitecustomize  # noqa: F401 - importing it installs the guard
from tests.server import Server

KILLS, RACES, RACES_WITH_KILLS = 200, 60, 20


def crash(server, folder, phase, seed, locks):
    with faults.locks_that_are(locks):
        faults.crash(server, folder, phase, seed)


def trials():
    """Four kinds of locks against five phases, or five kinds of race, give every pair."""
    for seed, phase, locks in zip(range(KILLS), cycle(faults.PHASES), cycle(faults.LOCKS)):
        yield partial(crash, phase=phase, seed=seed, locks=locks)
    kinds = ["processes", "processes", "processes", "threads", "workers"]
    for seed, kind, locks in zip(range(RACES), cycle(kinds), cycle(faults.LOCKS)):
        yield partial(faults.race, seed=seed, kind=kind, locks=locks)
    for seed in range(RACES_WITH_KILLS):
        yield partial(faults.race_with_kills, seed=seed)


if __name__ == "__main__":
    part, parts = map(int, sys.argv[1:] or (1, 1))
    chosen = list(trials())[part - 1 :: parts]
    with Server() as server:
        os.environ["CORPUSPIPES_MIRROR"] = server.url("")
        for trial in chosen:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    trial(server, Path(folder))
                except AssertionError as error:
                    error.add_note(f"In {trial.func.__name__} with {trial.keywords}")
                    raise
    print(f"{len(chosen)} trials lost nothing")
