"""`save(append=True)`."""

import os
import pickle
import shutil

import pytest

import corpuspipes as cp
from corpuspipes._leaves.saved.sites import Disk
from tests.faults import locks_that_are
from tests.helpers import Child, on_ranks
from tests.saving.test_jobs import contents, die, die_after, keep, locks, out  # noqa: F401 - two are fixtures

# ruff: noqa: F811


@pytest.fixture
def shards(file, tmp_path):
    def add(*numbers):
        for number in numbers:
            file("".join(f"{number * 6 + line:300}\n" for line in range(6)), f"shards/{number}.txt")
        return cp.files(tmp_path / "shards/*.txt").read_lines().map(int)

    return add


def kept(*numbers):
    return [record for number in numbers for record in range(number * 6, number * 6 + 6) if keep(record)]


def parts(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("*.arrow")}


def test_only_new_files_are_read_and_old_records_stay(shards, out):
    seen = []

    def save(*numbers, **options):
        return shards(*numbers).filter(lambda n: seen.append(n) or keep(n)).save(out, "1", check=False, **options)

    old = save(2, 4, append=True)
    copy, reading, before = pickle.dumps(old), iter(old), parts(out)
    assert next(reading) == 13
    with pytest.raises(cp.CorpusError, match=r"lacks 2 of this chain's files. append=True adds them"):
        save(3, 1)
    seen.clear()
    assert list(longer := save(append=True)) == kept(2, 4, 1, 3) and set(seen) == {*range(6, 12), *range(18, 24)}
    assert before.items() < parts(out).items() and longer.locate(8)[0][0].endswith("1.txt")
    assert [13, *reading] == list(old) == list(pickle.loads(copy)) == kept(2, 4)

    assert list(save(0, append=True, workers=2)) == kept(2, 4, 1, 3, 0)
    whole = contents(out)
    assert list(save()) == list(save(append=True)) == list(save(overwrite=True)) == kept(2, 4, 1, 3, 0)
    assert contents(out) == whole


def test_what_cannot_be_appended(shards, file, out, tmp_path):
    shards(1, 2).filter(keep).save(out / "a", version="1")
    shards().skip(1).save(out / "counted")
    before = contents(out / "a")
    with pytest.raises(cp.CorpusError, match="counts, pairs, groups or shuffles"):
        shards(0).skip(1).save(out / "counted", append=True)
    with pytest.raises(ValueError, match="not both"):
        shards().save(out / "a", append=True, overwrite=True)
    for pipe, version in [(shards().filter(keep), "2"), (shards().filter(lambda n: n > 9), "1"), (shards(), "1")]:
        with pytest.raises(cp.CorpusError, match="left as it is"):
            pipe.save(out / "a", version, append=True)
    file("7\n", "shards/1.txt")
    with pytest.raises(cp.CorpusError, match=r"Then: file 1\.txt"):
        shards().filter(keep).save(out / "a", version="1", append=True)
    shards(1)
    (tmp_path / "shards/2.txt").unlink()
    with pytest.raises(cp.CorpusError, match=r"Then: file 2\.txt"):
        shards().filter(keep).save(out / "a", version="1", append=True)
    assert contents(out / "a") == before


def test_a_kill_at_any_step_leaves_the_old_records_or_all(shards, out):
    shards(2).filter(keep).save(out / "old", version="1")
    pipe = shards(1, 3).filter(keep)

    def append_until(folder, steps):
        die_after(steps)
        return len(pipe.save(folder, version="1", append=True))

    for steps in range(100):
        before = parts(folder := shutil.copytree(out / "old", out / str(steps)))
        if Child(append_until, folder, steps).result():
            break
        assert list(cp.load(folder)) in (kept(2), kept(2, 1, 3))
        assert list(pipe.save(folder, version="1", append=True)) == kept(2, 1, 3)
        assert before.items() < parts(folder).items() and len(parts(folder)) == 3
    assert 8 < steps < 99


def test_more_files_come_after_a_killed_append(shards, out):
    def save(function, *numbers):
        return shards(*numbers).filter(function).save(out, version="1", check=False, append=True)

    save(lambda n: keep(n), 2)
    assert Child(save, lambda n: die() if n == 20 else keep(n), 1, 3).result() is None
    assert list(save(lambda n: keep(n), 0)) == kept(2, 0, 1, 3) and len(parts(out)) == 4


def test_ranks_append_together(shards, out, locks):
    shards(5).filter(keep).save(out, version="1")
    for numbers, expected in [((1, 2, 3), kept(5, 1, 2, 3)), ((0, 4), kept(5, 1, 2, 3, 0, 4))]:
        pipe = shards(*numbers).filter(keep)
        assert on_ranks(3, lambda pipe=pipe: list(pipe.save(out, version="1", append=True))) == [expected] * 3


@pytest.mark.parametrize("how", ["append", "overwrite"])
@pytest.mark.parametrize("late", ["to begin", "to finish"])
def test_a_save_that_is_overtaken_where_locks_exclude_nobody(how, late, shards, out, monkeypatch):
    """Whoever begins too late finds the work done, and does not fail those whose files the winner has cleared up."""
    shards(5).map(lambda n: (n, 0)).save(out, version="1")
    shards(1)
    write, waiting, overtaken = Disk.write, {}, []

    def save():
        return list(shards().map(lambda n: (n, os.getpid())).save(out, version="1", check=False, **{how: True}))

    def overtake(site, name, *rest, **options):
        if "next-" in name:
            waiting[name] = rest
        if not overtaken and ("next-" if late == "to begin" else "work-") in name:
            overtaken.append(None)
            overtaken[0] = Child(save).result()
            if late == "to finish":  # A third process began too late, just as the winner deleted this job's file.
                for recipe, content in waiting.items():
                    write(site, recipe, *content)
                raise FileNotFoundError(name)
        write(site, name, *rest, **options)

    monkeypatch.setattr(Disk, "write", overtake)
    with locks_that_are("idle"):
        assert [save()] == overtaken == [list(cp.load(out))] and len(overtaken[0]) == 12
    assert not list(out.glob(".corpuspipes/next-*.json"))


def test_a_new_file_that_is_like_an_old_one(file, out, tmp_path):
    def save(*days):
        for day in days:
            file(f"{day}\n", f"days/{day}/1.txt"), file("again\n", f"days/{day}/2.txt")
        return list(cp.files(tmp_path / "days/*/*.txt").read_lines().save(out, append=True))

    save("b")
    assert save("a") == ["b", "again", "a", "again"]
    assert save("c", "0") == save() == ["b", "again", "a", "again", "0", "again", "c", "again"]
