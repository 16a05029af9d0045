"""A cache of bounded size, and the commands that show and free it."""

import gzip
import multiprocessing
import os
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from corpuspipes._bytes import handles
from corpuspipes._cli import main
from corpuspipes._storage import archives, writers
from corpuspipes._storage.atomic import writing
from corpuspipes.datapipes import Downloader
from corpuspipes.datasets import DBpedia
from tests import faults
from tests.helpers import ROOT, Child, assert_records, files_in, tar_of
from tests.made_up import serve
from tests.storage.test_listing import made

SHARDS = [[random.Random(f"{shard} {i}").randbytes(100).hex() for i in range(200)] for shard in range(8)]
LINES = [line for shard in SHARDS for line in shard]
LIMIT = 130_000  # Three plain shards, or five compressed ones.


@pytest.fixture
def index(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def shards(file, tmp_path, index):
    for number, lines in enumerate(SHARDS):
        file(gzip.compress("\n".join(lines).encode(), 1), f"data/{number}.txt.gz")
    return lambda pattern="*", **options: cp.files(tmp_path / "data" / pattern, index_dir=index, **options).read_lines()


def size_of(folder):
    return sum(path.stat().st_size for path in files_in(folder))


def copies(folder):
    return sorted(path.name[17:] for path in files_in(folder) if path.suffix in (".txt", ".zst"))


def run(*arguments):
    assert main([*map(str, arguments)]) == 0


@pytest.mark.parametrize("keep", [None, "plain"])
def test_the_cache_stays_within_its_limit(shards, index, keep):
    pipe = shards(cache_limit=LIMIT, keep=keep)
    assert_records(pipe, LINES)
    assert sorted(pipe.shuffle(seed=0)) == sorted(LINES)
    assert LIMIT / 2 < size_of(index) <= LIMIT
    assert {Path(name).suffix for name in copies(index)} == {".txt" if keep else ".zst"}
    assert len(list(index.rglob("*.checkpoints"))) == len(SHARDS)


def test_threads_that_fill_the_cache_together_leave_it_within_its_limit(shards, tmp_path):
    def fill():
        sys.setswitchinterval(1e-5)
        for attempt in range(60):
            index = tmp_path / str(attempt)
            cp.files(tmp_path / "data/*", index_dir=index, cache_limit=LIMIT).read_lines().build_index(8)
            assert size_of(index) <= LIMIT
        return True

    assert Child(fill).result()


def test_the_copy_that_was_opened_longest_ago_goes_first(shards, index):
    for age, number in enumerate((0, 1, 2)):
        len(shards(f"{number}*", cache_limit=LIMIT, keep="plain"))
        os.utime(next(index.rglob(f"*-{number}.txt.json")), (age, age))
    for number in (0, 3):
        assert shards(f"{number}*", cache_limit=LIMIT, keep="plain").to_map_dataset()[0] == SHARDS[number][0]
    assert copies(index) == ["0.txt", "2.txt", "3.txt"]


def test_a_limit_applies_to_what_was_cached_without_one(shards, index):
    len(shards())
    assert size_of(index) > 2 * LIMIT
    assert shards(cache_limit=LIMIT).to_map_dataset()[5] == LINES[5]
    assert size_of(index) <= LIMIT


def test_indexes_alone_are_held_to_the_limit(file, tmp_path, index):
    for number in range(8):
        file(f"{number}\n" * 10_000, f"{number}.txt")
    pipe = cp.files(tmp_path / "*.txt", index_dir=index, cache_limit="100kB").read_lines()
    assert pipe.to_map_dataset()[::10_000] == list("01234567")
    assert size_of(index) <= 110_000  # The small notes on each file are not evicted.


@pytest.mark.parametrize(
    ("limit", "size"), [("200GB", 200 * 10**9), ("1.5 MiB", 3 << 19), ("7k", 7000), (2e9, 2 * 10**9), (0, 0)]
)
def test_sizes(limit, size):
    assert cp.files("a", cache_limit=limit).caching.limit == size


@pytest.mark.parametrize("limit", [-1, "lots", "5 GB each", "1,5GB", True, float("nan")])
def test_what_is_no_size(limit):
    with pytest.raises(ValueError, match="cache_limit must be"):
        cp.files("a", cache_limit=limit)


@pytest.mark.parametrize(("keep", "locks"), [(None, "idle"), ("plain", "working")])
def test_readers_go_on_while_others_evict_and_prune(shards, index, keep, locks):
    done = multiprocessing.get_context("fork").Event()
    index.mkdir()

    def read(seed):
        pick = random.Random(seed)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("corpuspipes._bytes.handles._MOST", 4)  # So that files are opened again and again.
            mapped = shards(cache_limit=1 if seed else LIMIT, keep=keep).to_map_dataset()
            return all(mapped[i] == LINES[i] for i in pick.sample(range(len(LINES)), 25))

    def prune():
        while not done.wait(0.05):
            run("prune", "--index-dir", index)

    with faults.locks_that_are(locks):
        pruning, readers = Child(prune), [Child(read, seed) for seed in range(3)]
        try:
            assert [child.result() for child in readers] == [True] * 3
        finally:
            done.set()
            pruning.result()


def test_workers_shuffle_and_resume_through_a_small_cache(shards):
    def loader(**options):
        return cp.ResumableLoader(shards(**options), 100, shuffle=True, seed=1, num_workers=2, collate_fn=list)

    first = loader(cache_limit=50_000)
    batches = [batch for _, batch in zip(range(5), first, strict=False)]
    second = loader(cache_limit=50_000)
    second.load_state_dict(first.state_dict())
    assert batches + list(second) == list(loader())
    assert list(iter(DataLoader(shards(cache_limit=1), None, num_workers=2))) == LINES


def test_a_copy_that_comes_back_with_other_bytes_is_an_error(shards, file, index):
    mapped = shards("0*", keep="plain").to_map_dataset()
    assert mapped[0] == LINES[0]
    run("prune", "--index-dir", index)
    handles.drop()
    file(gzip.compress("\n".join(SHARDS[1]).encode()), "data/0.txt.gz")
    with pytest.raises(cp.FileChanged):
        mapped[1]


def test_evicted_copies_are_not_held_open(shards, index, monkeypatch):
    monkeypatch.setattr("corpuspipes._bytes.local._EVICTED_BYTES", 0)
    monkeypatch.setattr("corpuspipes._bytes.local._SECONDS_BETWEEN_LOOKS", 0)
    mapped = shards(cache_limit=LIMIT, keep="plain").to_map_dataset()
    assert [mapped[i] for i in range(0, len(LINES), 200)] == LINES[::200]
    targets = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            targets.add(os.readlink(link))
    assert len([name for name in targets if name.startswith(str(index)) and name.endswith("(deleted)")]) <= 1


def test_a_limit_that_is_too_small_is_reported_once(shards, monkeypatch, caplog):
    monkeypatch.setattr("corpuspipes._bytes.handles._MOST", 2)
    mapped = shards("[01]*", cache_limit=30_000).to_map_dataset()
    assert [mapped[i] for i in (0, 200) * 12] == [LINES[0], LINES[200]] * 12
    assert caplog.text.count("cache_limit=") == 1


def test_remote_shards_under_a_limit(server, index):
    server.files.update({f"{i}.gz": gzip.compress("\n".join(lines).encode(), 1) for i, lines in enumerate(SHARDS)})
    assert_records(cp.files(server.url("{0..7}.gz"), index_dir=index, cache_limit=LIMIT).read_lines(), LINES)
    assert size_of(index) <= LIMIT


def test_an_archives_members_come_in_batches_that_fit(file, tmp_path, index, monkeypatch):
    file(tar_of({f"{i}.txt": "\n".join(lines) for i, lines in enumerate(SHARDS)}), "a.tgz")
    passes, walk = [], archives._walk
    monkeypatch.setattr(archives, "_walk", lambda *arguments: passes.append(1) or walk(*arguments))
    pipe = cp.files(tmp_path / "a.tgz", index_dir=index, cache_limit=250_000).unpack("*.txt").read_lines()
    assert list(iter(pipe)) == LINES
    assert len(passes) == 3
    assert size_of(index) <= 250_000


def test_the_command_line_takes_a_limit_and_an_order(file, tmp_path, index, capsys):
    for number in (10, 9):
        file(gzip.compress(b"%d" % number), f"{number}.gz")
    run("head", tmp_path / "*.gz", "--natural-sort")
    run("index", tmp_path / "*.gz", "--cache-limit", "1GB", "--index-dir", index)
    assert capsys.readouterr().out.split() == ['"9"', '"10"', "2"]
    assert copies(index) == ["10.zst", "9.zst"]


def test_a_stored_index_folder_serves_its_data_anywhere(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/stored/cache-1", tmp_path / "here", copy_function=shutil.copyfile)
    before = made(folder)
    for files in (
        cp.files(folder / "birds.txt", index_dir=folder / "index"),
        cp.files(folder / "birds.tgz", index_dir=folder / "index").unpack("*.txt"),
    ):
        assert_records(files.read_lines(), ["red kite", "grey heron", "barn owl"])
    # A list of members of version 1 may lack those of a second tar, and so is made anew.
    assert {path: facts for path, facts in made(folder).items() if path in before} == before
    new = {path.name.partition("-")[2] for path in made(folder).keys() - before.keys() if path.suffix != ".counts"}
    assert new <= {"members", "members.json"}
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    for owner, place in (("b", r"index/\w{16}/x.txt$"), ("a", "index/x.txt$")):
        with pytest.raises(cp.DownloadError, match=place):
            list(Downloader(f"http://127.0.0.1/{owner}/x.txt").cache(folder / "index"))


def plant(index):
    """Files that a user might keep in the folder, some much like ours."""
    copy, checkpoints = next(index.rglob("*-0.txt")), next(index.rglob("*.checkpoints"))
    planted = {
        index / "notes.txt": b"mine",
        copy.with_name("notes.txt"): b"mine",
        copy.with_name("0123456789abcdef-mine.txt"): b"mine",
        copy.with_name("0123456789abcdef-mine.checkpoints"): b"mine",
        copy.with_name("0123456789abcdef-mine.part"): b"mine",
        copy.with_name(copy.name + ".bak"): copy.read_bytes(),
        copy.with_name(checkpoints.name + ".bak"): checkpoints.read_bytes(),
        copy: copy.read_bytes().upper(),
    }
    for path, data in planted.items():
        path.write_bytes(data)
    os.utime(copy, (0, 0))
    return planted


@pytest.mark.parametrize("how", ["prune", "evict"])
def test_a_users_files_are_never_touched(shards, index, how):
    len(shards())
    planted = plant(index)
    if how == "prune":
        run("prune", "--index-dir", index, "--downloads")
        assert {path for path in files_in(index) if "-0.txt." not in path.name} <= planted.keys()
    else:
        shards("1*", cache_limit=0).to_map_dataset()[0]
        assert copies(index) == ["", "", "0.txt", "1.txt", "mine.txt"]
    assert {path: path.read_bytes() for path in planted} == planted


@pytest.mark.filterwarnings("ignore:.*left out")
def test_prune_knows_all_that_readers_store(file, server, tmp_path, index):
    server.files["a.txt"] = b"1\n"
    file("1\n{\n", "a.jsonl")
    file(tar_of({"a.json": "1", "b.lock": "2", "c.part": "3"}), "a.tgz")
    assert len(cp.files([tmp_path / "a.jsonl", server.url("a.txt")], index_dir=index).read_jsonl(on_error="skip")) == 2
    assert len(cp.files(tmp_path / "a.tgz", index_dir=index).unpack("*").read_lines(encoding="latin-1")) == 3
    run("prune", "--index-dir", index)
    assert files_in(index) == []


def test_cache_shows_what_prune_frees(shards, index, capsys):
    def shown():
        capsys.readouterr()
        run("cache", "--index-dir", index, "--bytes")
        titles, *_, totals = map(str.split, capsys.readouterr().out.splitlines())
        return dict(zip(titles, map(int, totals[:-1]), strict=False))

    len(shards())
    dead = index / "corpuspipes" / f"0123456789abcdef-a.{Child(writers.new_writer).result()}.part"
    dead.write_bytes(bytes(1000))
    sizes, before = shown(), files_in(index)
    assert (sizes["total"], sizes["temporary"], sizes["downloads"]) == (size_of(index), 1000, 0)
    run("prune", "--index-dir", index, "--dry-run")
    assert str(dead) in capsys.readouterr().out
    assert files_in(index) == before
    run("prune", "--index-dir", index, "--to", "130kB")
    assert (shown()["indexes"], len(copies(index)), dead.exists()) == (sizes["indexes"], 2, False)
    with writing(dead.with_name("0123456789abcdef-b")) as output:
        run("prune", "--index-dir", index)
        assert files_in(index) == [Path(output.name)]
    assert shown()["total"] == 0
    assert_records(shards(), LINES)
    assert main(["cache", "--index-dir", str(index / "absent")]) == 1


@pytest.mark.parametrize("archive", ["downloaded", "put there by hand", "deleted"])
def test_prune_keeps_what_only_a_server_could_give_again(mirror, monkeypatch, torch_home, archive):
    expected = serve("DBpedia", mirror, monkeypatch)["test"]
    path = torch_home / "text/datasets/DBpedia/dbpedia_csv.tar.gz"
    if archive == "put there by hand":
        path.parent.mkdir(parents=True)
        path.write_bytes(mirror.files["DBpedia/dbpedia_csv.tar.gz"])
    len(DBpedia(split="test"))
    if archive == "deleted":
        path.unlink()
    mirror.requests.clear()
    run("prune")
    assert len(list(torch_home.rglob("*test.csv"))) == (archive == "deleted")
    assert (DBpedia(split="test").to_map_dataset()[:], mirror.requests) == (expected, [])
    run("prune", "--downloads")
    assert (path.exists(), list(torch_home.rglob("*test.csv"))) == (archive == "put there by hand", [])
    assert DBpedia(split="test").to_map_dataset()[:] == expected


@pytest.mark.parametrize("below", ["", "deeper"])
def test_an_index_dir_that_is_a_file_is_named(tmp_path, below):
    (tmp_path / "a.txt").write_text("red kite\n")
    with pytest.raises(cp.CacheError, match=r"a\.txt.*a file is in its way"):
        len(cp.files(tmp_path / "a.txt", index_dir=tmp_path / "a.txt" / below).read_lines())
