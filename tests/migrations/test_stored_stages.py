"""States, orders and saved folders over every stage, as the code of version 1 made them. Never rewrite them."""

import json
import re
import shutil
import tarfile
from functools import partial

import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from tests.helpers import ROOT
from tests.migrations.chains import (
    CHAINS,
    CUT_OR_MOVED,
    FOREIGN,
    REORDERED,
    fingerprint,
    half_saved,
    made,
    orders,
    resumable,
    two_epochs,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(left out 1 of 15|which loses)")
SAMPLES = ROOT / "tests/stored/stages-1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
IN_WORKERS = ["take", "filter, take", "concat", "filter, concat", "stream, shuffle", "bucket_by_length", "mix"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    with tarfile.open(SAMPLES / "folders.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    shutil.copytree(ROOT / "tests/stored/1/root", folder / "root")
    return folder


def contents(folder):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", CHAINS)
def test_a_state_gives_the_rest_of_its_epoch_and_the_next(name, folder):
    for stored in EXPECTED["states"][name]:
        loader = resumable(made(CHAINS, name, folder), stored["shuffle"], was_stream=name.startswith("columns"))
        loader.load_state_dict(stored["state"])
        again = resumable(made(CHAINS, name, folder), stored["shuffle"], was_stream=name.startswith("columns"))
        again.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        rest, following = two_epochs(loader)
        assert two_epochs(again) == [rest, following]
        assert rest == stored["epochs"][0]
        if name in CUT_OR_MOVED + REORDERED:
            fresh = resumable(made(CHAINS, name, folder), stored["shuffle"], was_stream=name.startswith("columns"))
            fresh.set_epoch(stored["state"]["epoch"] + 1)
            assert following == fingerprint(fresh)
        else:
            assert following == stored["epochs"][1]


@pytest.mark.parametrize("name", [name for name in CHAINS if name not in CUT_OR_MOVED])
def test_an_order_is_as_it_was(name, folder):
    for workers in (0, 2) if name in IN_WORKERS else (0,):
        assert orders(partial(made, CHAINS, name, folder), workers) == EXPECTED["orders"][name][str(workers)]
    if name not in REORDERED:
        assert fingerprint(made(CHAINS, name, folder).to_map_dataset()) == EXPECTED["orders"][name]["map"]


@pytest.mark.parametrize("name", [name for name in CUT_OR_MOVED if name in CHAINS])
def test_no_order_is_excused_without_need(name, folder):
    assert orders(partial(made, CHAINS, name, folder), 0) != EXPECTED["orders"][name]["0"] or name in REORDERED


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", [name for name in FOREIGN if name not in CUT_OR_MOVED])
def test_the_order_of_a_foreign_graph_is_as_it_was(name, workers, folder):
    assert orders(partial(made, FOREIGN, name, folder), workers) == EXPECTED["foreign"][name][str(workers)]


@pytest.mark.parametrize("name", CHAINS)
def test_a_folder_loads_and_is_not_saved_again(name, folder):
    saved = folder / "saved" / name
    before = contents(saved)
    assert fingerprint(cp.load(saved)) == EXPECTED["saved"][name]
    assert fingerprint(made(CHAINS, name, folder).save(saved, version="1")) == EXPECTED["saved"][name]
    with pytest.raises(cp.CorpusError, match="other sources or options"):
        made(CHAINS, name, folder).take(5).save(saved, version="1", check=False)
    assert contents(saved) == before


@pytest.mark.parametrize("name", CHAINS)
def test_a_new_recipe_has_only_public_names(name, folder):
    made(CHAINS, name, folder).save(folder / "new" / name, version="1")
    steps = json.loads((folder / "new" / name / "recipe.json").read_text())["steps"]
    called = {word for step in steps if step[0] == "#" for word in re.findall(r"(\w+)\(", step)}
    plain = {"array", "range", "datapipe"}
    homes = [cp, cp.datasets, cp.datapipes, cp.Records, cp.files("a"), IterableWrapper([])]
    assert called and {word for word in called if not any(hasattr(home, word) for home in homes)} <= plain


def test_a_half_saved_folder_is_finished_and_keeps_its_parts(folder):
    parts = {name: found for name, found in contents(folder / "half").items() if name.endswith(".arrow")}
    with pytest.raises(cp.CorpusError, match="only partly saved"):
        cp.load(folder / "half")
    assert list(half_saved(folder).save(folder / "half", version="1")) == list(iter(half_saved(folder)))
    assert 1 < len(parts) < len(list((folder / "half").glob("*.arrow")))
    assert parts.items() <= contents(folder / "half").items()
