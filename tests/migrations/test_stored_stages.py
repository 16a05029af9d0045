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


@pytest.mark.parametrize("name", ["map", "shuffle", "blocks", "mix", "mix, total", "mix, phases"])
def test_a_state_can_be_changed_once_it_has_been_resumed(name, folder, tmp_path):
    """A new file joins every source. One source of a mix gives texts, and the other numbers."""
    for number, stored in enumerate(EXPECTED["states"][name]):
        own = shutil.copytree(folder / "sources", tmp_path / str(number) / "sources").parent

        def rest(state, own=own, stored=stored):
            options = {"seed": 5, "collate_fn": list, "allow_changes": True}
            loader = cp.ResumableLoader(made(CHAINS, name, own), 2, stored["shuffle"], **options)
            loader.load_state_dict(state)
            return loader.state_dict(), [record for batch in loader for record in batch]

        (migrated, unchanged), (_, epoch) = rest(stored["state"]), rest(stored["state"] | {"position": 1})
        (own / "sources/numbers-9.txt").write_text("".join(f"{new}\n" for new in range(1000, 1020)))
        with pytest.raises(cp.StateError, match="once it has been resumed as it was"):
            rest(stored["state"])
        changed = rest(migrated)[1]
        old = [record for record in changed if int(record) < 1000]
        assert len(old) < len(changed)
        if name.startswith("mix"):
            seen = {record for record in epoch[: len(epoch) - len(unchanged)] if isinstance(record, str)}
            lines = [record for record in changed if isinstance(record, str)][: 100 - len(seen)]
            assert lines and len({*seen, *lines}) == len(seen) + len(lines)
        else:
            assert sorted(old) == sorted(unchanged) and len(changed) == len(old) + 20


@pytest.mark.parametrize("name", ["map", "filter, map", "tokenize"])
def test_a_folder_is_appended_to(name, folder, tmp_path):
    shutil.copytree(folder / "sources", tmp_path / "sources")
    old = list(cp.load(saved := shutil.copytree(folder / "saved" / name, tmp_path / "saved")))
    (tmp_path / "sources/numbers-9.txt").write_text("1001\n1003\n")
    for _ in range(2):
        longer = list(made(CHAINS, name, tmp_path).save(saved, version="1", append=True))
        assert longer == list(made(CHAINS, name, tmp_path)) and longer[:-2] == old
