"""What a release stored must open in every later one. Never rewrite tests/stored/1; add a folder beside it."""

import json
import shutil

import pytest

import corpuspipes as cp
from corpuspipes.datasets import IMDB, DBpedia, dbpedia, imdb
from tests.helpers import ROOT, files_in

STORED = ROOT / "tests/stored/1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    monkeypatch.setattr(dbpedia, "MD5", EXPECTED["md5"]["DBpedia"])
    monkeypatch.setattr(imdb, "MD5", EXPECTED["md5"]["IMDB"])
    return shutil.copytree(STORED / "root", tmp_path / "root")


@pytest.mark.parametrize("dataset", [DBpedia, IMDB])
def test_a_cache_and_its_checkpoints_open_without_being_made_again(root, dataset):
    def data_files():
        return {path: path.stat().st_ino for path in files_in(root) if path.suffix not in (".json", ".lock")}

    before = data_files()
    records = dataset(root, "test").to_map_dataset()
    assert [list(records[i]) for i in range(len(records))] == EXPECTED[dataset.__name__]
    assert data_files() == before


@pytest.mark.parametrize("copies", [1, 100], ids=["a table of positions", "a Feistel network"])
def test_a_loader_state_resumes_at_the_same_batch(root, copies):
    pipe = DBpedia(root, "test")
    loader = cp.ResumableLoader(pipe.concat(*[pipe] * (copies - 1)), 8, shuffle=True, seed=3, collate_fn=list)
    saved = EXPECTED["states"][str(copies)]
    loader.load_state_dict(saved["state"])
    assert list(map(list, next(iter(loader)))) == saved["next batch"]
