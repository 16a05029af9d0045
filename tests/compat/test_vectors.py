import gzip
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import corpuspipes as cp
from tests.compat.torchtext_cases import RECORDED, vector_text
from tests.helpers import ROOT, Child, files_in, tar_of, zip_of

pytest_plugins = ["tests.compat.torchtext_fixture"]

CLEAN = "red 0.5 -1.0 2e-3\nkite 1 0.25 -0.0\nowl 3.5 4.5 .5\n"
ROWS = torch.tensor([[0.5, -1, 2e-3], [1, 0.25, 0], [3.5, 4.5, 0.5]]).tolist()


@pytest.fixture
def load(torchtext):
    def load(content, name="v.txt", **options):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return torchtext.vocab.Vectors(name, **options)

    return load


def stored(folder=".vector_cache"):
    return {path: path.stat().st_ino for path in Path(folder).rglob("*.safetensors")}


SAVED_AS = {
    "clean": CLEAN,
    "a header": "3 3\n" + CLEAN,
    "BOM, header and CRLF": "\ufeff3 3\r\n" + CLEAN.replace("\n", "\r\n"),
    "BOM": "\ufeff" + CLEAN,
    "a space at the end": CLEAN.replace("\n", " \n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(" ", "\t"),
    "a tab after the token": CLEAN.replace("d ", "d\t").replace("e ", "e\t").replace("l ", "l\t"),
    "two spaces": CLEAN.replace(" ", "  "),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_they_come(load, content, caplog):
    vectors = load(content)
    assert (vectors.itos, vectors.vectors.tolist(), vectors.dim) == (["red", "kite", "owl"], ROWS, 3)
    assert not caplog.records


@pytest.mark.parametrize("header", ["", "12 2\n"])
def test_odd_tokens(load, header):
    tokens = ["route 66", ". . .", "at a@b.org", "1\xa01/2", "\xa0", "\x85", "\u2028", " ", '"', "7", "0.5", "to nan"]
    vectors = load(header + "".join(f"{token} {row}.5 1\n" for row, token in enumerate(tokens)))
    assert vectors.itos == tokens
    assert vectors.get_vecs_by_tokens(tuple(tokens)).tolist() == [[row + 0.5, 1] for row in range(12)]


def test_vectors_of_one_number(load):
    assert load("7 2\na 3\n").stoi == {"7": 0, "a": 1}
    assert load("2 1\nb 2\na 3\n").stoi == {"b": 0, "a": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "cut 0.5 0.5", "line 4, has 2 numbers"),
        (CLEAN + "long 0.5 0.5 0.5 0.5\n", "line 4, has more numbers"),
        (CLEAN + "long 1 2 3 4\n", "line 4, has more numbers"),
        (CLEAN + "new york 0.5 0.5\n" + CLEAN, "line 4, lacks a number"),
        (CLEAN + "gap 0.5  0.5\n", "line 4, lacks a number"),
        ("3 2\n" + CLEAN, "line 2, has more numbers"),
        ("Birds\n" + CLEAN, "line 1, has 0 numbers"),
        (CLEAN.replace(".", ","), "line 2, does not end in numbers"),
        (CLEAN.replace("\n", "\r"), "line 1, runs on past a CR"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"1 2\nred \xcd\xcc\x8c\x3f\xcd\xcc\x8c\xbf\n", "line 2.*UTF-8"),
        ("\n", "holds no vector"),
        ("0 3\n", "holds no vector"),
    ],
)
def test_a_broken_file_names_its_line_and_stores_nothing(load, content, message):
    with pytest.raises(cp.ParseError, match=rf"v\.txt.*{message}"):
        load(content)
    assert not stored()


def test_what_is_missing_is_reported(load, caplog):
    assert load(b"3 1\na 0.5\n\xc3 1.5\nb 2.5\n").vectors.tolist() == [[0.5], [2.5]]
    assert "1 tokens of v.txt that are not UTF-8, the first at line 3" in caplog.text
    with pytest.raises(cp.ParseError, match="announces 9 vectors and holds 1"):
        load(b"9 1\na 0.5\n")


def test_several_blocks_round_as_python_does(load):
    numbers = np.random.default_rng(0).normal(size=(30, 400)).round(9).tolist()
    lines = [" ".join(map(repr, row)) for row in numbers] * 100
    content = "".join(f"w{i} {line}\n" for i, line in enumerate(lines))
    vectors = load(content)
    assert vectors.itos == [f"w{i}" for i in range(3000)]
    assert torch.equal(vectors.vectors, torch.tensor(numbers).repeat(100, 1))


def test_the_second_load_maps_what_the_first_stored(load, torchtext):
    first = load(CLEAN)
    before = stored()
    embedding = torch.nn.Embedding.from_pretrained(first.vectors, freeze=False)
    embedding.weight.data += 1
    second = torchtext.vocab.Vectors("v.txt")
    assert second.vectors.tolist() == ROWS
    assert stored() == before
    (path,) = before
    assert str(path.absolute()) in Path("/proc/self/maps").read_text()
    data = path.read_bytes()
    size = int.from_bytes(data[:8], "little")
    assert json.loads(data[8 : 8 + size])["__metadata__"]["version"] == "1"
    assert data[8 + size :] == np.array([ROWS[0], [1, 0.25, -0.0], ROWS[2]], "<f4").tobytes() + b"red\nkite\nowl\n"
    assert pickle.loads(pickle.dumps(second))["owl"].tolist() == ROWS[2]


def test_nothing_stale_is_given(load):
    assert len(load(CLEAN, max_vectors=1)) == 1
    assert len(load(CLEAN)) == 3
    assert load(CLEAN.replace("owl", "emu")).itos[2] == "emu"
    Path("other").mkdir()
    assert load(CLEAN, "other/v.txt").itos[2] == "owl"


def test_a_damaged_copy_is_made_again(load, torchtext):
    load(CLEAN)
    (path,) = stored()
    os.truncate(path, 520)
    assert torchtext.vocab.Vectors("v.txt").vectors.tolist() == ROWS


PACKED = {
    "v.txt": CLEAN.encode(),
    "v.txt.gz": gzip.compress(CLEAN.encode()),
    "all.zip": zip_of({"other.txt": "a 1\n", "v.txt": CLEAN}),
    "all.tar.gz": tar_of({"deep/v.txt": CLEAN}),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_download_is_fetched_and_parsed_once(torchtext, server, name):
    server.files[name] = PACKED[name]

    def rows():
        return torchtext.vocab.Vectors("v.txt", "cache", server.url(name)).vectors.tolist()

    assert [child.result() for child in [Child(rows), Child(rows)]] == [ROWS, ROWS]
    before = stored("cache")
    assert rows() == ROWS
    Path("cache", name).unlink()
    assert rows() == ROWS
    assert (len(server.requests), len(before), stored("cache")) == (1, 1, before)


def test_the_published_vectors_by_their_names(torchtext, mirror):
    mirror.files["cache/glove.twitter.27B.zip"] = zip_of({"glove.twitter.27B.25d.txt": vector_text(["a", "b"], 25)})
    mirror.files["cache/wiki.de.vec"] = b"3 3\n" + CLEAN.encode()
    with pytest.raises(RuntimeError, match="Choose from"):
        torchtext.vocab.GloVe("twitter.27B", 300, cache="cache")
    assert not mirror.requests
    assert torchtext.vocab.GloVe("twitter.27B", "25", cache="cache").vectors.shape == (2, 25)
    assert torchtext.vocab.FastText("de", cache="cache").vectors.tolist() == ROWS


def test_an_archive_on_the_disk(load, torchtext):
    with pytest.raises(ValueError, match="url="):
        load(PACKED["all.zip"], "all.zip")
    assert torchtext.vocab.Vectors("v.txt", url="all.zip").vectors.tolist() == ROWS


def test_torchtexts_cache_serves_where_the_text_is_gone(torchtext):
    expected = torchtext.vocab.Vectors("plain.vec")
    os.remove("plain.vec")
    shutil.copy(RECORDED / "plain.vec.pt", ".vector_cache")
    found = torchtext.vocab.Vectors("plain.vec")
    assert (found.stoi, found.vectors.tolist()) == (expected.stoi, expected.vectors.tolist())


def test_stored_vectors_of_version_1_open(torchtext, monkeypatch):
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    shutil.copytree(ROOT / "tests/stored/vectors-1", "cache")
    before = [path for path in files_in("cache") if path.suffix != ".lock"]
    vectors = torchtext.vocab.FastText("xx", cache="cache")
    assert (vectors.itos, vectors.vectors.tolist()) == (["red", "kite", "owl"], ROWS)
    assert [path for path in files_in("cache") if path.suffix != ".lock"] == before
