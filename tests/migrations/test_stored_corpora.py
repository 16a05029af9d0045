"""Samples of the seekable copy, the counts and the stored footer. Never rewrite them; add a folder beside them."""

import shutil

import pytest

import corpuspipes as cp
from corpuspipes.datasets import CC100
from tests.corpora import jsonl, rows, stored
from tests.helpers import ROOT
from tests.range_server import RangeServer

SAMPLES = ROOT / "tests/stored/corpora-1"


def inodes(folder):
    return {path: path.stat().st_ino for path in stored(folder)}


def test_a_seekable_copy_opens_without_its_download(tmp_path, monkeypatch):
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    root = shutil.copytree(SAMPLES / "root", tmp_path / "root")
    before, lines = inodes(root), CC100(root, "af").to_map_dataset()
    assert [lines[i] for i in range(len(lines))] == [("af", f"{i} " + "woord " * 20) for i in range(400)]
    assert inodes(root) == before


@pytest.mark.parametrize("kind", ["counts", "footer"])
def test_counts_and_footers_spare_their_requests(torch_home, kind):
    with RangeServer() as web:
        web.files |= {"0": jsonl(rows(3)), "1": jsonl(rows(4)), "a.parquet": (SAMPLES / "a.parquet").read_bytes()}

        def length():
            files = cp.files(web.url("{0,1}" if kind == "counts" else "a.parquet"))
            return len(files.read_jsonl() if kind == "counts" else files.read_parquet())

        length()
        # Their names hold the server's port, so the sample takes the place of what was just stored.
        for path in stored(torch_home):
            shutil.copyfile(SAMPLES / f"sample.{kind}", path) if path.suffix == f".{kind}" else path.unlink()
        web.forget()
        assert length() == 7
        assert set(web.sizes) == {1}
