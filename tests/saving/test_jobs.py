"""Saving and indexing with workers, ranks and executors, some of which are killed."""

import logging
import os
import random
import re
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import forkserver, get_context

import portalocker
import psutil
import pytest

import corpuspipes as cp
from corpuspipes._cli import main
from tests.helpers import Child, on_ranks

COUNT = 600
EXPECTED = [number for number in range(COUNT) if number % 3]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "saved"


@pytest.fixture
def padded(file):
    """Long lines, so that a few records make several jobs."""
    stage = file("".join(f"{number:300}\n" for number in range(COUNT)))
    return lambda: stage.read_lines().map(int)


@pytest.fixture(params=["locks", "no locks"])
def locks(request, monkeypatch):
    if request.param == "no locks":
        monkeypatch.setattr(portalocker, "lock", lambda *_: None)
    return request.param == "locks"


def keep(number):
    return number % 3 > 0


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(steps):
    """So many renames, links and deletions."""
    left = iter(range(steps))

    def mortal(function):
        def step(path, *args, **options):
            if (options or os.path.exists(path)) and next(left, None) is None:
                die()
            return function(path, *args, **options)

        return step

    os.replace, os.link, os.unlink = map(mortal, (os.replace, os.link, os.unlink))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def records_of(folder):
    """All its bytes, apart from the hashes and names of functions, which differ between one and a wrapper of it."""
    found = contents(folder)
    found["manifest.json"] = re.sub(rb'"filter\(.*\)"', b"", found["manifest.json"])
    return found | {"recipe.json": found["recipe.json"].partition(b'"code"')[0]}


def test_the_folder_does_not_depend_on_who_does_the_work(padded, out):
    pipe = padded().filter(keep)
    assert list(pipe.save(out / "alone", version="1")) == EXPECTED
    assert len(contents(out / "alone")) > 6
    padded().filter(lambda number: keep(number)).save(out / "workers", version="1", workers=3)
    with ThreadPoolExecutor(3) as threads:
        pipe.save(out / "threads", version="1", executor=threads)
    with ProcessPoolExecutor(2, get_context("fork")) as processes:
        pipe.save(out / "processes", version="1", executor=processes)
    for name in ("workers", "threads", "processes"):
        assert records_of(out / name) == records_of(out / "alone")


def test_a_killed_run_goes_on_from_its_finished_parts(padded, out, locks):
    def save(function):
        return padded().filter(function).save(out, version="1", check=False)

    assert Child(save, lambda number: die() if number == 450 else keep(number)).result() is None
    with pytest.raises(cp.CorpusError, match="only partly saved"):
        cp.load(out)
    with pytest.raises(cp.CorpusError, match="change version="):
        padded().filter(lambda number: True).save(out, version="1")
    seen = []
    assert list(save(lambda number: seen.append(number) or keep(number))) == EXPECTED
    assert 300 < seen[0] <= 450 and list(dict.fromkeys(seen)) == list(range(seen[0], COUNT))
    assert not list(out.rglob("*.part"))


@pytest.mark.parametrize("overwriting", [False, True])
def test_a_kill_at_any_step_leaves_a_whole_folder_or_none(overwriting, file, out):
    numbers = file("".join(f"{number:300}\n" for number in range(12))).read_lines().map(int)
    pipe, old = numbers.filter(keep), numbers.filter(lambda number: not keep(number))
    expected, stale = list(iter(pipe)), list(iter(old))

    def save_until(folder, steps):
        die_after(steps)
        return len(pipe.save(folder, version="1", overwrite=True))

    for steps in range(100):
        folder = out / str(steps)
        if overwriting:
            old.save(folder, version="1")
        if Child(save_until, folder, steps).result():
            break
        if (folder / "manifest.json").exists():
            assert list(cp.load(folder)) in (expected, stale)
        assert list(pipe.save(folder, version="1", overwrite=True)) == expected
        assert len(list(folder.glob("*.arrow"))) == 2
    assert 8 < steps < 99


def test_ranks_share_the_work(padded, out, locks, tmp_path):
    barrier = get_context("fork").Barrier(3)

    def rank():
        seen = []

        def noting(number):
            if not seen:
                barrier.wait(60)  # Each rank now has a job in hand.
            seen.append(number)
            return keep(number)

        return list(padded().filter(noting).save(out, version="1", check=False)), seen

    results = [child.result() for child in [Child(rank) for _ in range(3)]]
    assert [records for records, _ in results] == [EXPECTED] * 3
    assert not locks or sorted(number for _, seen in results for number in set(seen)) == list(range(COUNT))
    padded().filter(keep).save(tmp_path / "alone", version="1")
    assert records_of(out) == records_of(tmp_path / "alone")


def test_racing_ranks_read_the_same_records_of_a_random_function(padded, out, locks):
    barrier = get_context("fork").Barrier(3)

    def rank(version):
        barrier.wait(60)
        pipe = padded().map(lambda number: (number, random.SystemRandom().random()))
        return list(pipe.save(out, version=version, check=False, overwrite=True))

    for version in "123":
        results = [child.result() for child in [Child(rank, version) for _ in range(3)]]
        assert results == [list(cp.load(out))] * 3
        assert [number for number, _ in results[0]] == list(range(COUNT))


def test_two_ranks_save_everything_and_then_each_loads_its_share(padded, out):
    def rank():
        saved = padded().filter(keep).save(out, version="1")
        return [number for batch in cp.ResumableLoader(saved, 50, shuffle=True, collate_fn=list) for number in batch]

    first, second = on_ranks(2, rank)
    assert len(first) == len(second) and sorted(first + second) == EXPECTED


def test_a_dead_worker_is_an_error_that_keeps_finished_work(padded, out):
    with pytest.raises(cp.CorpusError, match="worker process died"):
        padded().filter(lambda number: die() if number == 590 else keep(number)).save(out, version="1", workers=2)
    assert list(out.glob("*.arrow"))
    assert list(padded().filter(keep).save(out, version="1", workers=2, check=False)) == EXPECTED


def test_workers_end_with_a_killed_parent(padded, out, tmp_path):
    def hang(number):
        (tmp_path / f"{os.getpid()}.pid").touch()
        time.sleep(100)

    parent = Child(lambda: padded().map(hang).save(out, version="1", workers=2))
    wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
    workers = [psutil.Process(int(path.stem)) for path in tmp_path.glob("*.pid")]
    parent.process.kill()

    def has_ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, workers)))


def test_an_executor_that_cannot_reach_the_folder_is_an_error(padded, out):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, job):
            return super().submit(lambda: True)

    with Elsewhere() as executor, pytest.raises(cp.CorpusError, match="must see that folder"):
        padded().save(out, executor=executor)


def test_progress_shows_on_a_terminal(padded, out, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True, raising=False)
    padded().map(lambda number: time.sleep(1.1) if number == 0 else number).save(out, version="1")
    assert "Saving: 100%" in capsys.readouterr().err


@pytest.fixture
def shards(file, tmp_path):
    for number in range(5):
        file(f"{number}\n" * (number + 1), f"shards/{number}.txt")
    return str(tmp_path / "shards/*.txt")


def checkpoints(folder):
    return {path.name: path.stat().st_ino for path in folder.rglob("*.checkpoints")}


def test_a_job_array_indexes_each_file_once(shards, tmp_path, capsys):
    cache, counts = tmp_path / "cache", []
    for shard in ("0/2", "1/2"):
        main(["index", shards, "--index-dir", str(cache), "--shard", shard])
        counts.append((int(capsys.readouterr().out), len(checkpoints(cache))))
    assert counts == [(9, 3), (6, 5)]
    before = checkpoints(cache)
    assert len(cp.files(shards, index_dir=cache).read_lines()) == 15
    assert checkpoints(cache) == before
    main(["index", shards, "--shard", "7/8"])
    assert capsys.readouterr().out == "0\n"
    for shard in ("2/2", "1", "a/b"):
        with pytest.raises(SystemExit):
            main(["index", shards, "--shard", shard])
        assert "from 0" in capsys.readouterr().err


@pytest.mark.needs("distributed")
def test_a_dask_cluster_indexes_cleans_and_saves_with_a_worker_killed(padded, shards, out, tmp_path):
    def run():
        import dask
        from distributed import Client, LocalCluster

        driver, killed = os.getpid(), tmp_path / "killed"

        def keep_or_die(number):
            assert os.getpid() != driver
            if number == 250 and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return number % 3 > 0

        # One process imports torch, and the workers are forked from it.
        forkserver._forkserver.__init__()  # One that an earlier test started is not this process's child.
        forkserver.set_forkserver_preload(["corpuspipes", "distributed"])
        forkserver.ensure_running()
        dask.config.set(
            {"distributed.worker.multiprocessing-method": "forkserver", "temporary-directory": str(tmp_path)}
        )
        place = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
        scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with (
            LocalCluster(
                2, 1, processes=True, silence_logs=logging.CRITICAL, scheduler_kwargs=scheduler, **place
            ) as cluster,
            Client(cluster) as client,
        ):
            executor = client.get_executor(pure=False)
            lines = cp.files(shards, index_dir=tmp_path / "cache").read_lines()
            with pytest.MonkeyPatch.context() as patch:
                patch.delattr("corpuspipes._leaves.text.checkpoints.write")  # Only the workers can index.
                assert len(lines.build_index(executor=executor)) == 15
                saved = padded().filter(keep_or_die).save(out, version="1", executor=executor)
            was_killed = killed.exists()
            killed.unlink()
            options = {"version": "1", "executor": executor, "check": False}
            clean = (padded() + padded()).filter(keep_or_die).unique(str, near=0.75, **options)
            clean = clean.decontaminate(["4"], str, **options).save(tmp_path / "clean", **options)
            assert list(clean) == [number for number in EXPECTED if number != 4] and killed.exists()
            return list(saved), was_killed

    assert Child(run).result() == (EXPECTED, True)
    padded().filter(keep).save(tmp_path / "alone", version="1")
    assert records_of(out) == records_of(tmp_path / "alone")
