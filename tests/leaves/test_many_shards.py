"""Braces, and the counts that are stored for a corpus as a whole."""

import gzip
import os
import pickle
import random

import pytest

import corpuspipes as cp
from corpuspipes._leaves import shards
from corpuspipes._ops.shard import Epoch
from tests.corpora import assert_seeks, encode, jsonl, read, rows, stored

ROWS = rows(240)


@pytest.fixture
def corpus(tmp_path):
    def write(suffix="jsonl"):
        for i in range(12):
            (tmp_path / f"{i:02}.{suffix}").write_bytes(encode(ROWS[20 * i : 20 * (i + 1)], suffix))
        return lambda **options: read(cp.files(tmp_path / f"*.{suffix}", **options), suffix)

    return write


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are opened."""
    names, real = set(), os.open

    def watched(path, *arguments, **options):
        names.add(os.path.basename(path))
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", watched)
    return names


def counts_in(folder):
    (path,) = (path for path in stored(folder) if path.suffix == ".counts")
    return path


def test_braces(file, tmp_path):
    for name in ("08", "09", "10", "9", "x{1..2}", "x1"):
        file(name, f"{name}.txt")
    for pattern, names in {
        "{08..10}": ["08", "09", "10"],
        "{10..9}": ["10", "9"],
        "{1,0}*": ["10", "08", "09"],
        "{0..0}{9,8}": ["09", "08"],
        "x{1..2}": ["x{1..2}"],
        "x{1..2}*": ["x{1..2}"],
    }.items():
        assert list(cp.files(tmp_path / f"{pattern}.txt").read_lines()) == names
    with pytest.raises(FileNotFoundError, match=r"11\.txt"):
        list(cp.files(tmp_path / "{08..11}.txt"))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_warm_corpus_opens_only_what_is_read(corpus, opened, suffix):
    pipe = corpus(suffix)
    cold = cp.ResumableLoader(pipe(), 4).state_dict()
    opened.clear()
    warm = pipe()
    assert len(warm) == 240 and cp.ResumableLoader(warm, 4).state_dict() == cold
    leaves = warm._tree.open(Epoch(None)).parts
    assert [(leaf.block_starts().tolist(), leaf.is_slow_to_seek) for leaf in leaves] == [
        ([0], suffix == "parquet")
    ] * 12
    assert not [name for name in opened if name.endswith(suffix)]
    assert warm.to_map_dataset()[45] == ROWS[45]
    assert [name for name in opened if name.endswith(suffix)] == [f"02.{suffix}"]
    assert f"07.{suffix}".encode() not in pickle.dumps(warm)


def test_blocks_depend_on_the_content_alone(tmp_path):
    text = jsonl(rows(3000, width=1000))
    for name, data in {"a.jsonl": text, "b.jsonl.gz": encode(rows(3000, width=1000), "gz")}.items():
        (tmp_path / name).write_bytes(data)
    for keep in ("compressed", "plain", "plain"):
        leaves = cp.files(tmp_path / "*.jsonl*", keep=keep).read_jsonl()._tree.open(Epoch(None)).parts
        assert [leaf.block_starts().tolist() for leaf in leaves] == [[0, 1000, 2000]] * 2
        assert [leaf.is_slow_to_seek for leaf in leaves] == [False, True]


@pytest.mark.parametrize("suffix", ["jsonl", "gz"])
def test_a_file_replaced_by_one_of_the_same_size_and_time_is_counted_again(corpus, tmp_path, suffix):
    pipe, path = corpus(suffix), tmp_path / f"03.{suffix}"
    pack = (lambda text: gzip.compress(text, 0)) if suffix == "gz" else bytes
    path.write_bytes(pack(b"1\n2\n"))
    assert len(pipe()) == 222
    status = path.stat()
    (tmp_path / "new").write_bytes(pack(b"123\n"))
    os.utime(tmp_path / "new", ns=(status.st_atime_ns, status.st_mtime_ns))
    (tmp_path / "new").replace(path)
    assert_seeks(pipe(), [*ROWS[:60], 123, *ROWS[80:]])


def test_other_options_have_counts_of_their_own(corpus, tmp_path):
    assert len(corpus()()) == 240
    assert len(cp.files(tmp_path / "*.jsonl").read_jsonl(skip_lines=1)) == 228


def test_a_file_that_changes_after_it_was_counted_is_refused(corpus, tmp_path):
    pipe = corpus()
    len(pipe())
    mapped = pipe().to_map_dataset()
    assert len(mapped) == 240
    (tmp_path / "03.jsonl").write_bytes(jsonl(ROWS))
    with pytest.raises(cp.FileChanged, match=r"03\.jsonl"):
        mapped[70]


def test_damaged_counts_are_made_again(corpus, torch_home):
    pipe, generator = corpus(), random.Random(0)
    len(pipe())
    path = counts_in(torch_home)
    good = path.read_bytes()
    for data in [b"", good[:-9], good.replace(b",20,", b",21,", 1), good.replace(b'counts":1', b'counts":2')] + [
        good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in generator.sample(range(len(good)), 10)
    ]:
        path.write_bytes(data)
        assert len(pipe()) == 240
        assert path.read_bytes() == good


@pytest.mark.parametrize("suffix", ["jsonl", "gz", "parquet"])
def test_more_files_than_stay_open(corpus, monkeypatch, suffix):
    monkeypatch.setattr(shards, "_OPEN_LEAVES", 2)
    pipe = corpus(suffix)(keep="compressed")
    assert_seeks(pipe, ROWS)
    assert sorted(pipe.shuffle(seed=1), key=lambda row: row["id"]) == ROWS


def test_a_file_that_is_no_longer_open_is_still_checked(corpus, monkeypatch, tmp_path, torch_home):
    monkeypatch.setattr(shards, "_OPEN_LEAVES", 2)
    mapped = corpus()().to_map_dataset()
    for _ in range(2):
        assert [mapped[i] for i in range(0, 240, 7)] == ROWS[::7]
    for path in torch_home.rglob("*.checkpoints"):
        path.unlink()
    assert mapped[1] == ROWS[1]
    (tmp_path / "03.jsonl").write_bytes(jsonl(ROWS[60:80]).replace(b"a", b"b"))
    with pytest.raises(cp.FileChanged, match=r"03\.jsonl"):
        mapped[70]


def test_build_index_stores_checkpoints_although_the_counts_are_known(corpus, torch_home):
    pipe = corpus()
    len(pipe())
    for path in torch_home.rglob("*.checkpoints"):
        path.unlink()
    pipe().build_index()
    assert len(list(torch_home.rglob("*.checkpoints"))) == 12
