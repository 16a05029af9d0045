"""The records are right, or there is a clear error, and the next run recovers unaided."""

import os
import pickle
import platform
import resource
import shutil
import signal
import tempfile
import threading
import time
import warnings
from pathlib import Path

import portalocker
import pytest

import corpuspipes as cp
from corpuspipes.datapipes import IterToMapConverter
from corpuspipes.datasets import IMDB, DBpedia
from tests import faults
from tests.helpers import Child, added_memory, files_in, python, tar_of
from tests.made_up import serve

ARCHIVE = "DBpedia/dbpedia_csv.tar.gz"


@pytest.mark.parametrize(("seed", "number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (2, signal.SIGINT)])
@pytest.mark.parametrize("phase", faults.PHASES)
def test_a_crash(mirror, tmp_path, phase, seed, number):
    faults.crash(mirror, tmp_path, phase, seed, number)


@pytest.mark.parametrize("kind", ["processes", "threads", "workers"])
def test_a_race(mirror, tmp_path, kind):
    faults.race(mirror, tmp_path, 0, kind)


def test_a_killed_download_is_continued(mirror, tmp_path):
    mirror.files.update(faults.corpus()[0])
    mirror.scripts[ARCHIVE] = [lambda request: (request.serve(cut_at=5000), time.sleep(30))]
    child = Child(faults.read_everything, tmp_path)
    while [path.stat().st_size for path in tmp_path.rglob("*.part")] != [5000] and child.process.is_alive():
        time.sleep(0.01)
    child.process.kill()
    assert Child(faults.read_everything, tmp_path).result()
    assert mirror.requests[1].sent == len(mirror.files[ARCHIVE]) - 5000


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_at_a_downloads_rename(mirror, tmp_path, when):
    def killed():
        def replace(source, target, real=os.replace):
            if when == "after" or not str(target).endswith(".tar.gz"):
                real(source, target)
            if str(target).endswith(".tar.gz"):
                signal.raise_signal(signal.SIGKILL)

        os.replace = replace
        return faults.read_everything(tmp_path)

    mirror.files.update(faults.corpus()[0])
    assert Child(killed).result() is None
    assert Child(faults.read_everything, tmp_path).result()
    assert [request.name for request in mirror.requests] == list(mirror.files)
    assert not faults.litter(tmp_path)


def with_room_for(size, function, *arguments):
    """A limit on file size makes writes fail part-way, as a full disk does."""

    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        with pytest.raises(cp.CacheError, match=r"No room to write .*Free some space"):
            function(*arguments)
        return True

    return Child(limited).result()


@pytest.mark.parametrize("room", [10, 100_000, 2_500_000], ids=["at once", "in the download", "in unpacking"])
def test_a_full_disk(mirror, tmp_path, room):
    mirror.files.update(faults.corpus()[0])
    assert with_room_for(room, faults.read_everything, tmp_path)
    assert Child(faults.read_everything, tmp_path).result()
    assert not faults.litter(tmp_path)


def test_a_full_disk_while_indexing_or_spooling(numbers, tmp_path):
    for pipe in (numbers(9000), IterToMapConverter(range(9000))):
        assert with_room_for(1000, len, pipe)
        assert not list(tmp_path.rglob("*.part"))
        assert len(pipe) == 9000


def test_data_is_synced_before_its_rename(mirror, monkeypatch):
    serve("DBpedia", mirror, monkeypatch)
    synced, renamed, fsync, replace = {}, [], os.fsync, os.replace

    def noting_fsync(descriptor):
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    def checking_replace(source, target):
        renamed.append(synced.pop(os.stat(source).st_ino, None) == os.stat(source).st_size)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", noting_fsync)
    monkeypatch.setattr(os, "replace", checking_replace)
    len(DBpedia(split="test"))
    assert renamed == [True] * 5  # The archive, the table, their receipts and the checkpoints.


def test_no_lock_is_held_between_records(mirror, monkeypatch, torch_home):
    serve("IMDB", mirror, monkeypatch)
    reading = iter(IMDB(split="test", offset=1))
    next(reading)
    locks = list(torch_home.rglob("*.lock"))
    assert len(locks) == 3
    for path in locks:
        with open(path, "ab") as file:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)


def test_a_waiting_process_says_why_and_meanwhile_indexes_other_files(file, tmp_path, torch_home, caplog):
    len(file("1\n", "a.txt").read_lines())
    (lock,), (checkpoints,) = torch_home.rglob("*.lock"), torch_home.rglob("*.checkpoints")
    checkpoints.unlink()
    file("2\n", "b.txt")
    pipe = cp.files(tmp_path / "*.txt").read_lines()
    with open(lock, "ab") as held:
        portalocker.lock(held, portalocker.LOCK_EX)
        waiting = threading.Thread(target=pipe.build_index, args=(1,))
        waiting.start()
        while not caplog.text and waiting.is_alive():
            time.sleep(0.05)
        assert f"waiting for another process or thread to finish {checkpoints}" in caplog.text
        assert ["b.txt" in path.name for path in torch_home.rglob("*.checkpoints")] == [True]
    waiting.join()
    assert len(pipe) == 2


@pytest.mark.parametrize("indexed", [True, False])
def test_a_read_only_warm_cache_without_its_archive(mirror, monkeypatch, indexed):
    expected = serve("DBpedia", mirror, monkeypatch)["test"]
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users.
        root = Path(name)
        pipe = DBpedia(root, "test")
        assert list(pipe if indexed else iter(pipe)) == expected
        (root / "datasets" / ARCHIVE).unlink()
        for path in [root, *root.rglob("*")]:
            path.chmod(0o555 if path.is_dir() else 0o444)

        def read():
            if os.geteuid() == 0:
                os.setuid(65534)
            faults.scratch.__init__()
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                records = DBpedia(root, "test").to_map_dataset()[:]
            shutil.rmtree(faults.scratch.folder(), ignore_errors=True)
            with pytest.raises(cp.CacheError, match="writable root"):
                len(DBpedia(root, "train"))
            return records, ["read-only" in str(warning.message) for warning in caught]

        assert Child(read).result() == (expected, [] if indexed else [True])
    assert len(mirror.requests) == 1


def test_a_copied_cache_stays_warm(mirror, monkeypatch, tmp_path):
    expected = serve("DBpedia", mirror, monkeypatch)["test"]
    len(DBpedia(tmp_path / "old", "test"))
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "old")
    made = {path: path.stat().st_mtime_ns for path in files_in(tmp_path) if path.suffix != ".json"}
    assert DBpedia(tmp_path / "new", "test").to_map_dataset()[:] == expected
    assert {path: path.stat().st_mtime_ns for path in made} == made
    assert len(mirror.requests) == 1


@pytest.mark.parametrize("target", ["*test.csv", "*test.csv.json", "*.checkpoints", "*.gz.json"])
@pytest.mark.parametrize("damage", ["cut", "edited", "a pickle"])
def test_a_damaged_cache_is_mended_and_never_unpickled(mirror, monkeypatch, torch_home, tmp_path, target, damage):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    records = serve("DBpedia", mirror, monkeypatch)
    len(DBpedia(split="test"))
    (path,) = torch_home.rglob(target)
    data = path.read_bytes()
    path.write_bytes({"cut": data[:-9], "edited": data.replace(b"1", b"2")}.get(damage, pickle.dumps(Trap())))
    assert [pipe.to_map_dataset()[:] for pipe in DBpedia()] == list(records.values())
    assert len(mirror.requests) == 1
    assert not (tmp_path / "unpickled").exists()


def test_a_spool_in_a_folder_that_others_can_write_is_not_read():
    def read():
        faults.scratch.__init__()
        mapped = IterToMapConverter(range(3))
        pickled = pickle.dumps(mapped) if len(mapped) else None
        faults.scratch.folder().chmod(0o777)
        try:
            with pytest.raises(cp.CacheError, match="not private"):
                pickle.loads(pickled)[0]
        finally:
            shutil.rmtree(faults.scratch.folder())
        return True

    assert Child(read).result()


@pytest.mark.parametrize("archive_deleted", [False, True])
def test_what_verify_false_cached_is_not_trusted_later(mirror, monkeypatch, torch_home, archive_deleted):
    mirror.files[ARCHIVE] = tar_of({"dbpedia_csv/test.csv": "1,forged\n"})
    assert list(DBpedia(split="test", verify=False)) == [(1, "forged")]
    if archive_deleted:
        (torch_home / "text/datasets" / ARCHIVE).unlink()
    with pytest.raises(cp.CorruptDownload):
        list(DBpedia(split="test"))
    expected = serve("DBpedia", mirror, monkeypatch)["test"]
    assert list(DBpedia(split="test")) == list(DBpedia(split="test", verify=False)) == expected


def test_an_archive_replaced_by_hand_is_unpacked_again(torch_home, monkeypatch):
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    path = torch_home / "text/datasets" / ARCHIVE
    path.parent.mkdir(parents=True)
    for text in ("one", "two"):
        path.write_bytes(tar_of({"dbpedia_csv/test.csv": f"1,{text}\n"}))
        assert list(DBpedia(split="test", verify=False)) == [(1, text)]


READS = {
    "in order": lambda pipe, mapped, started: list(started),
    "one": lambda pipe, mapped, started: mapped[-1],
    "shuffled": lambda pipe, mapped, started: list(pipe.shuffle(seed=0)),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("change", ["truncated", "overwritten", "appended", "replaced", "deleted"])
def test_a_file_that_changes_while_open(file, tmp_path, change, read):
    path, lines = tmp_path / "data.txt", [f"line {i}" for i in range(30_000)]
    pipe = file("\n".join(lines)).read_lines()
    os.utime(path, (0, 0))  # So that the change shows on a file system with a coarse clock.
    mapped, started = pipe.to_map_dataset(), iter(pipe)
    next(started)
    before = {"in order": lines[1:], "one": mapped[-1], "shuffled": list(pipe.shuffle(seed=0))}[read]
    if change in ("replaced", "deleted"):
        path.unlink()
        if change == "replaced":
            file("new\n")
        assert READS[read](pipe, mapped, started) == before
        return
    with open(path, {"truncated": "w", "overwritten": "r+", "appended": "a"}[change]) as output:
        output.write("x" * (200_000 if change == "overwritten" else 1))
    with pytest.raises(cp.FileChanged, match=r"data\.txt"):
        READS[read](pipe, mapped, started)


@pytest.mark.parametrize(
    ("method", "start", "advice"),
    [
        ("read_lines", b"a\n", "newline="),
        ("read_jsonl", b"1\n", "newline="),
        ("read_csv", b'a\n"b\nc\n', "quoting=False"),
        ("read_conll", b"a\n\n" + b"b\n" * 600, "blank lines"),
    ],
    ids=["lines", "jsonl", "csv", "conll"],
)
def test_a_record_of_four_gigabytes_is_refused_in_bounded_memory_and_time(big_folder, method, start, advice):
    with open(big_folder / "endless", "wb") as output:
        output.write(start)
        output.truncate(2**32)

    def read():
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        for use in (len, lambda pipe: list(iter(pipe))):
            with pytest.raises(cp.ParseError, match=f"endless, line [23]: .*{advice}.*max_record_bytes="):
                use(getattr(cp.files(big_folder / "endless"), method)())

    assert added_memory(read) < 300e6


def test_the_record_limit_is_settable_and_exact(file):
    files = file("a\n" + "x" * 99_999 + "\nb\n")
    assert len(list(files.read_lines(max_record_bytes=100_000))) == 3
    with pytest.raises(cp.ParseError, match="line 2: this record is longer than 99,999 bytes"):
        list(iter(files.read_lines(max_record_bytes=99_999)))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="counts on glibc's allocator")
def test_a_fresh_process_reuses_its_blocks_memory(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(f'"a","{"b" * 200}"\n' * 300_000)
    script = """
import resource, sys
from corpuspipes import files
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
assert len(files(sys.argv[1]).read_csv()) == 300_000
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    new_pages = int(python("-c", script, path).stdout)
    assert new_pages * resource.getpagesize() < path.stat().st_size / 3
