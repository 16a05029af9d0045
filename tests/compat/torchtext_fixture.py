"""`install()`, for the length of one test."""

import sys
from pathlib import Path

import pytest

from corpuspipes import compat
from tests.compat import torchtext_cases


def _take_out():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "torchtext"}


@pytest.fixture
def torchtext(tmp_path, monkeypatch):
    """The test runs in a folder of made-up files."""
    real = _take_out()  # Another test may have loaded it as a peer.
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.chdir(tmp_path)
    torchtext_cases.write_files()
    compat.install()
    yield sys.modules["torchtext"]
    _take_out()
    sys.modules.update(real)


@pytest.fixture
def birds_model(torchtext):
    Path("birds.txt").write_text("the red kite\na grey heron\nthe barn owl\n" * 20)
    torchtext.data.functional.generate_sp_model("birds.txt", 26, "bpe", "birds")
    return "birds.model"
