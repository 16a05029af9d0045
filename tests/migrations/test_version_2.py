"""Never rewrite what is in tests/stored."""

import importlib
import json
import shutil

import pytest

import corpuspipes as cp
from tests.helpers import ROOT
from tests.migrations import changed_run
from tests.trainers.ranks import on_ranks


@pytest.mark.needs("accelerate")
@pytest.mark.needs("tokenizers")
def test_a_folder_and_each_loaders_state_open(tmp_path, monkeypatch):
    samples = importlib.import_module("tests.migrations.version_2")
    folder = shutil.copytree(ROOT / "tests/stored/2", tmp_path / "2")
    expected = json.loads((folder / "expected.json").read_text())
    assert list(cp.load(folder / "saved")) == list(samples.tokens(folder)) == expected["tokens"]
    assert on_ranks(1, samples.resumed, folder) == [expected["passes"]]
    monkeypatch.setattr(samples, "SHORTEST", 2)
    with pytest.raises(cp.CorpusError, match="SHORTEST differs"):
        samples.tokens(folder)
    with pytest.raises(cp.CorpusError, match="is one token in"):
        cp.load(folder / "saved") + cp.files(folder / "lines.txt").read_lines().tokenize(samples.rust([("r", "e")]))


def test_a_changed_run_goes_on_and_its_folder_grows(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/changes-2", tmp_path / "changes")
    expected = json.loads((folder / "expected.json").read_text())
    assert list(cp.load(folder / "saved")) == expected["saved"]
    assert changed_run.resumed(folder, expected["state"]) == expected["resumed"]
    (folder / "saved-0.txt").write_text("7\n")
    assert list(changed_run.appended(folder)) == [*expected["saved"], 7]


def test_a_selection_and_its_report_open(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/stored/selections-1", tmp_path / "selections")
    expected = json.loads((folder / "expected.json").read_text())

    def selected(cache):
        docs = cp.files(folder / "docs.jsonl", index_dir=folder / cache).read_jsonl()
        clean = docs.unique("text").unique("text", near=0.75).decontaminate(expected["tests"], "text")
        return clean.random_split({"a": 3, "b": 1}, 0, target="a", by="url").random_split(
            {0: 3, 1: 1}, 0, target=0, stratify="url"
        )

    assert list(selected("new")) == expected["records"]
    monkeypatch.delattr("corpuspipes._selecting.job.store")
    assert list(selected("cache").save(folder / "saved")) == expected["records"]
    assert cp.load(folder / "saved").report()["stages"] == expected["stages"]
    for mask in (folder / "cache").rglob("*.mask"):
        mask.unlink()
    assert list(selected("cache")) == expected["records"]
