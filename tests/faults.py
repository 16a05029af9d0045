"""Crashes and races, each decided by a seed. test_faults.py runs a few of them, and soak.py many."""

import errno
import os
import random
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest.mock import patch

import portalocker
from torch.utils.data import DataLoader

import corpuspipes as cp
from corpuspipes._storage.scratch import scratch
from corpuspipes.datasets import IMDB, DBpedia, dbpedia, imdb
from tests.helpers import Child, files_in, md5, tar_of

PACKAGE = str(Path(cp.__file__).parent)
# The function that must be running for a kill to land in each phase.
PHASES = {
    "download": ("download.py", "_download"),
    "unpacking": ("files.py", "_make"),
    "conversion": ("_families.py", "__call__"),
    "indexing": ("locator.py", "_at"),
    "spooling": ("spool.py", "write"),
}
LOCKS = ["working", "idle", "ENOSYS", "ENOLCK"]


@contextmanager
def locks_that_are(kind):
    """Replace `flock`, for children too: by one that excludes nobody, or by one that fails with that errno."""

    def flock(descriptor, operation):
        if kind != "idle":
            raise OSError(getattr(errno, kind), "no locks here")

    with nullcontext() if kind == "working" else patch.object(portalocker.portalocker, "LOCKER", flock):
        yield


@cache
def corpus():
    """The mirror's files, and the records in them."""
    pick = random.Random(0)
    rows = [(i % 14 + 1, pick.randbytes(600).hex()) for i in range(2500)]
    reviews = [(1 + i // 20, f"review {i}") for i in range(40)]
    stories = {f"aclImdb/test/{('neg', 'pos')[label - 1]}/{text}": text for label, text in reviews}
    files = {
        "DBpedia/dbpedia_csv.tar.gz": tar_of({"dbpedia_csv/test.csv": "".join(f"{n},{text}\n" for n, text in rows)}),
        "IMDB/aclImdb_v1.tar.gz": tar_of(stories),
    }
    return files, rows + reviews


def pipe_in(folder):
    """Call this only in a child: it changes the modules' hashes and the temporary folder."""
    dbpedia.MD5, imdb.MD5 = map(md5, corpus()[0].values())
    (folder / "tmp").mkdir(exist_ok=True, parents=True)
    tempfile.tempdir = str(folder / "tmp")
    scratch.__init__()  # As in a process of its own, and not a fork.
    return DBpedia(folder / "root", "test") + IMDB(folder / "root", "test")


def read_everything(folder):
    pipe = pipe_in(folder)
    spooled = pipe.skip(2480).filter(bool).to_map_dataset()
    return pipe.take(2480).to_map_dataset()[:] + spooled[:] == list(pipe) == corpus()[1]


def traced(folder, phase, stop_at, signal_number):
    """Read everything, and take the signal at the `stop_at`-th line of ours that runs inside the phase."""
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event != "call":
            lines += 1
            if lines == stop_at:
                signal.raise_signal(signal_number)
            return trace
        while frame and (os.path.basename(frame.f_code.co_filename), frame.f_code.co_name) != PHASES[phase]:
            frame = frame.f_back
        return trace if frame else None

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace)
    try:
        read_everything(folder)
    except KeyboardInterrupt:
        return None
    return lines


def litter(folder):
    return [path.name for path in files_in(folder / "root") if ".part" in path.name]


def crash(server, folder, phase, seed, signal_number=signal.SIGKILL):
    """Interrupt a cold run in the phase. The next run must give every record, and leave nothing behind."""
    server.files.update(corpus()[0])
    lines = Child(traced, folder / "count", phase, 0, None).result()
    # The number of reads from a socket varies, so a late point may be missed. Then an earlier one is taken.
    for attempt in range(10):
        run, stop_at = folder / str(attempt), 1 + random.Random(seed).randrange(lines) // 2**attempt
        if Child(traced, run, phase, stop_at, signal_number).result() is None:
            break
    else:
        raise AssertionError(f"no kill landed in {phase}")

    kept = [
        path for path in (run / "root").glob("datasets/DBpedia/corpuspipes/*.tar.gz.*.part") if ".json" not in path.name
    ]
    have = sum(path.stat().st_size for path in kept)
    abandoned = list((run / "tmp").iterdir())
    assert abandoned or phase != "spooling" or signal_number != signal.SIGKILL
    server.requests.clear()
    assert Child(read_everything, run).result()
    if have:
        sent = sum(request.sent for request in server.requests if request.name.startswith("DBpedia"))
        assert have + sent == len(server.files["DBpedia/dbpedia_csv.tar.gz"])
    assert not litter(run)
    assert not any(folder.exists() for folder in abandoned)  # The killed run's scratch folder is swept.


def race(server, folder, seed, kind="processes", locks="working"):
    """Eight readers start on one cold root. Each must get every record and, if locks work, share one download."""
    with locks_that_are(locks):
        _race(server, folder, seed, kind)
    assert locks != "working" or sorted(request.name for request in server.requests) == sorted(corpus()[0])
    assert not litter(folder)
    server.requests.clear()
    assert Child(read_everything, folder).result()  # What they left is right, and needs no download.
    assert not server.requests


def race_with_kills(server, folder, seed):
    """With no lock to keep them apart, four readers go on while four others are killed."""
    server.files.update(corpus()[0])
    pick = random.Random(seed)
    with locks_that_are("idle"):
        doomed = [(pick.choice(list(PHASES)), pick.randrange(1, 300)) for _ in range(4)]
        children = [Child(traced, folder, phase, line, signal.SIGKILL) for phase, line in doomed]
        children += [Child(read_everything, folder) for _ in range(4)]
        assert [child.result() for child in children][4:] == [True] * 4
        assert Child(read_everything, folder).result()


def _race(server, folder, seed, kind):
    server.files.update(corpus()[0])
    server.requests.clear()
    pick = random.Random(seed)
    delays = [pick.random() * pick.choice([0, 0.02, 0.3]) for _ in range(8)]

    def read(delay, pipe):
        time.sleep(delay)
        return (pipe.to_map_dataset()[:] if delays.index(delay) % 2 else list(iter(pipe))) == corpus()[1]

    def threads():
        pipes = [pipe_in(folder) for _ in range(4)] * 2  # Some threads share a pipe.
        with ThreadPoolExecutor(8) as pool:
            return all(pool.map(read, delays, pipes))

    def workers():
        return list(iter(DataLoader(pipe_in(folder), None, num_workers=8, collate_fn=tuple))) == corpus()[1]

    if kind == "processes":
        children = [Child(lambda delay: read(delay, pipe_in(folder)), delay) for delay in delays]
    else:
        children = [Child({"threads": threads, "workers": workers}[kind])]
    assert all([child.result() for child in children])  # noqa: C419 - every child must be waited for
