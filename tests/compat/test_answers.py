"""After `install()`, torchtext's names give what torchtext 0.18 gave, and the docstrings' examples run."""

import doctest
import importlib
import json
import pkgutil
from pathlib import Path

import pytest

from corpuspipes import compat
from tests.compat.torchtext_cases import FILES, GROUPS, RECORDED

pytest_plugins = ["tests.compat.torchtext_fixture"]


@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=[pytest.mark.needs(name)] * (name == "tokenizers")) for name in GROUPS]
)
def test_the_answers_are_torchtexts(torchtext, group):
    rows = map(json.loads, (RECORDED / "answers.jsonl").read_text().splitlines())
    recorded = {name: value for title, name, value in rows if title == group}
    ours = dict(GROUPS[group]())
    assert list(ours) == list(recorded)
    for name, value in ours.items():
        assert value == recorded[name], name


@pytest.mark.needs("sentencepiece")
@pytest.mark.needs("tokenizers")
def test_the_examples_in_docstrings(birds_model, mirror):
    mirror.files[".data/birds.zip"] = FILES["birds.zip"]
    Path("birds.vec").write_text("kite 0.5 -1\nowl 2.5 0\n")
    names = [found.name for found in pkgutil.iter_modules(compat.__path__, "corpuspipes.compat.")]
    names.remove("corpuspipes.compat._torchdata")  # It registers forms, so its examples run in a process of their own.
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 40
