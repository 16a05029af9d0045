"""Locks only save work: on a file system whose locks exclude nobody, or that has none, the records are still right."""

import atexit
import json
import multiprocessing
import os
import pickle
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import corpuspipes as cp
from corpuspipes._hashing import digest
from corpuspipes._storage import writers
from corpuspipes._storage.atomic import writing
from corpuspipes.datapipes import Downloader, IterToMapConverter, Source
from tests import faults
from tests.helpers import Child, md5

DATA = b"".join(b"%d\n" % i for i in range(30_000))
ELSEWHERE = "00000000-77-00000000"  # A writer on another machine.


@pytest.fixture(autouse=True)
def no_locks():
    with faults.locks_that_are("idle"):
        yield


@pytest.fixture
def download(server, tmp_path):
    """With no hash, so that nothing but our own care keeps the bytes right."""
    server.files["a.txt"] = DATA
    files = Downloader(Source("a.txt", {server.url("a.txt"): None})).cache(tmp_path)
    return lambda: Path(*files).read_bytes() == DATA


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(("kind", "locks"), [("processes", "idle"), ("workers", "ENOSYS"), ("threads", "ENOLCK")])
def test_a_race(mirror, tmp_path, kind, locks):
    faults.race(mirror, tmp_path, 0, kind, locks)


@pytest.mark.parametrize("phase", faults.PHASES)
def test_a_crash(mirror, tmp_path, phase):
    faults.crash(mirror, tmp_path, phase, 3)


def test_a_race_with_kills(mirror, tmp_path):
    faults.race_with_kills(mirror, tmp_path, 0)


def test_two_writers_never_share_a_file(tmp_path):
    with writing(tmp_path / "a") as slow:
        slow.write(b"slow")
        with writing(tmp_path / "a") as quick:
            quick.write(b"quick")
        assert (tmp_path / "a").read_bytes() == b"quick"
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slow"]


def test_a_download_that_is_overtaken_uses_the_winners_file(download, server, tmp_path):
    overtaken = multiprocessing.get_context("fork").Event()
    server.scripts["a.txt"] = [
        lambda request: (request.serve(cut_at=5000), overtaken.wait(60), request.wfile.write(DATA[5000:]))
    ]
    slow = Child(download)
    until(lambda: [path.stat().st_size for path in tmp_path.rglob("*.part")] == [5000])
    assert download()
    overtaken.set()
    assert slow.result()
    assert [request.headers["Range"] for request in server.requests] == [None, "bytes=5000-"]
    assert not list(tmp_path.rglob("*.part*"))


@pytest.mark.parametrize(
    ("writer", "age", "continued"),
    [(f".{ELSEWHERE}.download", 100, True), (f".{ELSEWHERE}.download", 0, False)],
    ids=["idle on another machine", "being written on another machine"],
)
def test_anothers_partial_download_is_continued_out_of_its_reach(download, server, tmp_path, writer, age, continued):
    (tmp_path / "corpuspipes").mkdir()
    stem = f"{digest((('download', 'a.txt'),))}-a.txt.{digest(server.url('a.txt'))}"
    partial = tmp_path / "corpuspipes" / f"{stem}{writer}.part"
    note = {"version": 1, "validator": f'"{md5(DATA)}"', "size": len(DATA), "codings": [], "received": 0}
    Path(f"{partial}.json").write_text(json.dumps(note))
    partial.write_bytes(DATA[:5000])
    os.utime(partial, (time.time() - age,) * 2)
    with open(partial, "ab", buffering=0) as waking:
        assert download()
        waking.write(DATA[5000:6000])
    assert download()
    assert [request.sent for request in server.requests] == [len(DATA) - 5000 * continued]
    assert not list(tmp_path.rglob("*.part*"))


def test_only_abandoned_temporary_files_are_cleared(tmp_path):
    names = {
        "dead": f"b.{Child(writers.new_writer).result()}.part",
        "long idle": f"c.{ELSEWHERE}.part",
        "alive": f"d.{writers.new_writer()}.part",
        "elsewhere": f"e.{ELSEWHERE}.part",
        "a user's": "f.part",
    }
    for what, name in names.items():
        (tmp_path / name).write_text(what)
        if what != "elsewhere":
            os.utime(tmp_path / name, (0, 0))
    with writing(tmp_path / "a") as file:
        file.write(b"new")
    assert {path.read_text() for path in tmp_path.iterdir()} == {"new", "alive", "elsewhere", "a user's"}


@pytest.mark.parametrize("locks", faults.LOCKS[1:3])
def test_a_living_process_keeps_its_scratch_folder(tmp_path, locks):
    def start():
        tempfile.tempdir = str(tmp_path)
        faults.scratch.__init__()
        return pickle.dumps(IterToMapConverter(iter("abc"))), faults.scratch.folder()

    def killed():
        start()
        signal.raise_signal(signal.SIGKILL)

    def untidy():
        started = start()
        atexit._clear()  # Only some versions of Python run these in a forked child.
        return started

    def living():
        pickled, folder = start()
        Child(killed).result()
        _, last = Child(untidy).result()
        assert set(tmp_path.iterdir()) == {folder, last}
        return pickle.loads(pickled)[2]

    with faults.locks_that_are(locks):
        assert Child(living).result() == "c"


def test_threads_do_not_share_out_an_iterator_that_is_spooled():
    mapped = IterToMapConverter(time.sleep(0.001) or i for i in range(100))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: len(mapped), range(4))) == [100] * 4


def test_urls_of_one_name_that_start_together_keep_their_own_bytes(server, tmp_path):
    server.files.update({f"{i}/x.txt": b"%d" % i for i in range(4)})
    children = [Child(list, Downloader(server.url(name)).cache(tmp_path)) for name in server.files]
    paths = [Path(*child.result()) for child in children]
    assert [path.read_bytes() for path in paths] == list(server.files.values())
    assert list(cp.files(tmp_path / "x.txt").read_lines()) in [[str(i)] for i in range(4)]
