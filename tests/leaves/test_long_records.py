"""Records of 64 KiB and more, whose lengths are stored beside the checkpoints."""

import random
import shutil
from pathlib import Path

import pytest

import corpuspipes as cp
from corpuspipes._bytes.local import LocalBytes
from corpuspipes._storage import cache

SAMPLE = Path(__file__).parent.parent / "stored/lengths-1/lines.lengths"
SIZES = [9, 65_534, 65_535, 65_536, 200_000, *[9] * 30, 70_000, 9, *[80_000] * 14]
LINES = [str(i).ljust(size - 1, "x") for i, size in enumerate(SIZES)]


def write(folder, lines=LINES):
    (folder / "lines.txt").write_text("\n".join(lines))


def opened(folder):
    return cp.files(folder / "lines.txt", index_dir=folder).read_lines().build_index()


@pytest.fixture
def stored(tmp_path):
    write(tmp_path)
    opened(tmp_path)
    (path,) = tmp_path.rglob("*.lengths")
    return path


def check(folder, lines=LINES):
    records, order = opened(folder).to_map_dataset(), random.Random(0).sample(range(len(lines)), len(lines))
    assert records.__getitems__(order) == [records[i] for i in order] == [lines[i] for i in order]


def test_a_record_costs_a_read_of_only_its_bytes(tmp_path, stored, monkeypatch):
    records, read, sizes = opened(tmp_path).to_map_dataset(), LocalBytes.read, []
    len(records)
    monkeypatch.setattr(
        LocalBytes, "read", lambda self, start, end: sizes.append(end - start) or read(self, start, end)
    )
    assert [records[i] for i in range(len(LINES))] == LINES
    assert sizes == [*SIZES[:-1], SIZES[-1] - 1]


def test_the_stored_sample_is_used_as_it_is(tmp_path, stored):
    assert stored.read_bytes() == SAMPLE.read_bytes()
    shutil.copyfile(SAMPLE, stored)
    before = stored.stat().st_ino
    check(tmp_path)
    assert stored.stat().st_ino == before


def test_checkpoints_without_lengths_gain_them_and_stay_as_they_are(tmp_path, stored):
    sound, before = stored.read_bytes(), stored.with_suffix(".checkpoints").stat().st_ino
    stored.unlink()
    check(tmp_path)
    assert (stored.read_bytes(), stored.with_suffix(".checkpoints").stat().st_ino) == (sound, before)


@pytest.mark.parametrize("place", [0, 20, 60, -1, -12, -20, -100])
@pytest.mark.parametrize("cut", [False, True])
def test_damaged_lengths_are_made_again(tmp_path, stored, place, cut):
    damaged = bytearray(sound := stored.read_bytes())
    damaged[place] ^= 1
    stored.write_bytes(damaged[:place] if cut else damaged)
    check(tmp_path)
    assert stored.read_bytes() == sound


@pytest.mark.parametrize("with_lengths", [False, True])
def test_damaged_checkpoints_of_long_records_are_made_again(tmp_path, stored, with_lengths):
    path = stored.with_suffix(".checkpoints")
    sound = path.read_bytes()
    for place in range(-25, -185, -13):
        damaged = bytearray(sound)
        damaged[place] ^= 4
        path.write_bytes(damaged)
        if not with_lengths:
            stored.unlink()
        check(tmp_path)
        assert path.read_bytes() == sound


def test_the_lengths_of_an_earlier_text_are_not_used(tmp_path, stored):
    lines, stale = [*LINES[:3], LINES[4], LINES[3], *LINES[5:]], stored.read_bytes()  # Every group adds up as before.
    write(tmp_path, lines)
    opened(tmp_path)
    for path in tmp_path.rglob("*.lengths"):
        path.write_bytes(stale)
    check(tmp_path, lines)


def test_pruning_knows_them_and_short_records_need_none(tmp_path, stored):
    assert stored in [item.path for item in cache.held_in(tmp_path) if item.kind is cache.Kind.INDEX]
    assert all(map(cache.delete, cache.held_in(tmp_path)))
    write(tmp_path, LINES[:2])
    check(tmp_path, LINES[:2])
    assert not list(tmp_path.rglob("*.lengths"))
