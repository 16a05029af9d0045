"""Never rewrite tests/stored/2 or tests/stored/changes-2."""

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
