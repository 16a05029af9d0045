"""Selections with other stages, in caches that go stale, and by jobs that are shared or killed."""

import os
import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from corpuspipes._cli import main
from corpuspipes._selecting import clusters
from tests.helpers import Child, added_memory, assert_records, files_in, on_ranks
from tests.range_server import RangeServer
from tests.saving.test_jobs import die_after
from tests.selecting.texts import crawl, firsts, pipe_of, read, write
from tests.tokens import numbered, plain, stored, windows

ID = itemgetter("id")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "crawl"


@pytest.fixture
def records(folder):
    names = ["1.jsonl", "2.jsonl.gz", "3.jsonl", "4.jsonl.gz"]
    return [record for n, name in enumerate(names) for record in write(folder, name, crawl(n, 60 * (n != 2), 90))]


def is_even(record):
    return int(record["url"][4:]) % 2 == 0


def shouted(record):
    assert is_even(record)
    return record | {"text": record["text"].upper()}


def cleaned(docs, tests, **options):
    distinct = docs.filter(is_even).map(shouted).unique("text", version="1", **options)
    return distinct.unique("text", near=0.8, **options).decontaminate(tests, "text", **options)


def expected(records, tests):
    return firsts(shouted(record) for record in records if is_even(record) and record["text"] not in tests)


def stored_files(torch_home, *suffixes):
    return [path for path in files_in(torch_home) if path.suffix in suffixes]


def test_after_filter_and_map_it_seeks_shuffles_and_locates(folder, records):
    tests = [record["text"] for record in records[:9]]
    clean, kept = cleaned(read(folder), tests), expected(records, tests)
    assert isinstance(clean, cp.Records)
    assert_records(clean, kept)
    for shuffled in (
        clean.shuffle(),
        clean.shuffle(by="blocks", window=2),
        pickle.loads(pickle.dumps(clean)).shuffle(),
    ):
        assert list(shuffled) != kept and sorted(shuffled, key=ID) == sorted(kept, key=ID)
    ((file, number),) = clean.locate(-1)
    assert file.endswith("4.jsonl.gz") and kept[-1]["id"] == f"3-{number}"
    assert ".filter(is_even).map(shouted).unique(text='text')" in repr(clean)


def test_any_source_that_seeks(folder, records, tmp_path):
    docs = read(folder)
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet", row_group_size=20)
    sources = [
        cp.files(tmp_path / "a.parquet").read_parquet(),
        docs.save(tmp_path / "saved"),
        docs.skip(5).shuffle(seed=1),
        docs.shuffle(seed=1, by="blocks"),
        docs.take(70).filter(is_even) + docs.map(dict) + docs.take(0),
        cp.mix([docs.take(90), docs.skip(90)], [1, 1]),
        cp.datapipes.IterToMapConverter(records).to_iter_datapipe(),
        docs.take(0),
    ]
    for source in sources:
        assert_records(source.unique("text", version="1"), firsts(source))


def test_it_freezes_a_shuffle_before_it(folder, records):
    clean = read(folder).shuffle().unique("text")
    one, other = list(clean), list(clean)
    assert one != other and sorted(one, key=ID) == sorted(other, key=ID) != sorted(firsts(records), key=ID)
    assert Counter(map(itemgetter("text"), one)) == Counter({record["text"] for record in records})


def test_stored_tokens_are_chosen_and_packed(tmp_path):
    documents = numbered([3, 9, 1, 7, 4])
    clean = stored(tmp_path / "tokens", documents * 2).unique(str)
    assert list(map(plain, clean.pack(5))) == windows(documents, 5)[0]
    assert sorted(chain(*clean.bucket_by_length(2)), key=len) == sorted(documents, key=len)


def test_on_two_ranks_with_workers_and_a_resume(folder, records):
    def train():
        clean = cleaned(read(folder), ["none"], workers=2)
        options = {"shuffle": True, "even": None, "collate_fn": list}
        loader = cp.ResumableLoader(clean, 4, num_workers=2, **options)
        begun = [batch for _, batch in zip(range(3), loader, strict=False)]
        resumed = cp.ResumableLoader(cleaned(read(folder), ["none"]), 5, **options)
        resumed.load_state_dict(loader.state_dict())
        return list(chain(*begun, *resumed)), list(DataLoader(clean, None, shuffle=True, num_workers=2))

    for shares in zip(*on_ranks(2, train), strict=True):
        assert sorted(chain(*shares), key=ID) == sorted(expected(records, []), key=ID)


def test_cleaning_and_saving_copy_no_compressed_file(folder, records, tmp_path, torch_home):
    train, valid = cleaned(read(folder), ["none"]).random_split({"a": 9, "b": 1}, 0, by="url")
    saved = [part.save(tmp_path / str(n), version="1", workers=2) for n, part in enumerate([train, valid])]
    assert sorted(chain(*saved), key=ID) == sorted(expected(records, []), key=ID)
    assert [list(part) for part in saved] == [list(iter(train)), list(iter(valid))]
    assert not [path for path in files_in(torch_home) if path.name.endswith((".jsonl", ".zst"))]
    assert saved[0].locate(7) == train.locate(7)


def test_remote_files_of_one_name_size_and_tag_are_told_apart():
    with RangeServer() as server:
        server.files.update({"a/x.txt": b"1\n2\n", "b/x.txt": b"3\n2\n"})
        server.etag = lambda data: '"alike"'
        assert_records(cp.files(server.url("{a,b}/x.txt")).read_lines().unique(check=False), ["1", "2", "3"])


def test_only_new_files_are_hashed(folder, records, tmp_path):
    seen = []

    def text(record):
        seen.append(record["id"])
        return record["text"]

    def unique(pipe, **options):
        seen.clear()
        return list(pipe.unique(text, version="1", check=False, **options))

    read(folder).save(tmp_path / "saved")
    unique(cp.load(tmp_path / "saved"))
    unique(read(folder), near=0.75)
    assert unique(read(folder), near=0.9) == firsts(records) and not seen
    new = write(folder, "0.jsonl", crawl(9))
    assert unique(read(folder), near=0.75) == firsts(new + records) and seen == list(map(ID, new))
    grown = read(folder).save(tmp_path / "saved", append=True)
    assert unique(grown) == firsts(records + new) and seen == list(map(ID, new))


def test_an_append_is_refused_if_it_changes_what_was_kept(folder, records, tmp_path):
    def save():
        return list(read(folder).unique("text").save(tmp_path / "saved", append=True, check=False))

    save()
    later = write(folder, "5.jsonl", crawl(5, 60, 200))
    assert save() == firsts(records + later)
    assert cp.load(tmp_path / "saved").report()["stages"][-1] == {
        "stage": "unique(text='text')",
        "took": 240,
        "gave": len(save()),
    }
    write(folder, "0.jsonl", records[-9:])
    with pytest.raises(cp.CorpusError, match=r"what unique\(\) or its like keeps"):
        save()


def test_a_run_cannot_take_new_files_under_a_selection(folder, records):
    def loader():
        return cp.ResumableLoader(read(folder).unique("text"), 4, allow_changes=True)

    state = loader().state_dict()
    write(folder, "5.jsonl", crawl(5))
    with pytest.raises(cp.StateError, match="Resume with the data as it was"):
        loader().load_state_dict(state)


def test_it_is_never_stale(folder, records, tmp_path):
    def unique(least, version="1"):
        return list(read(folder).filter(lambda record: record["text"] > least).unique("text", version=version))

    assert unique("m") != unique("") == firsts(records)
    (setting := tmp_path / "setting").write_text("")

    def by_setting(version):
        return list(read(folder).unique(lambda record: record["text"][len(setting.read_text()) :], version=version))

    by_setting("1")
    setting.write_text("x" * 1000)
    with pytest.raises(cp.CorpusError, match=r"other records than it did when unique\(\) hashed.*version="):
        by_setting("1")
    assert by_setting("2") == records[:1]
    write(folder, "1.jsonl", records[59::-1])
    assert unique("") == firsts(records[59::-1] + records[60:])


def test_a_selection_keeps_its_files(folder, records):
    clean = read(folder).unique("text")
    copy = pickle.dumps(clean)
    write(folder, "0.jsonl", crawl(9))
    assert list(DataLoader(clean, None, num_workers=1)) == firsts(records)
    with pytest.raises(cp.FileChanged):
        list(pickle.loads(copy))
    write(folder, "1.jsonl", records[59::-1])
    with pytest.raises(cp.FileChanged):
        list(clean)


def test_any_workers_give_one_result_even_of_a_random_filter(folder, records, tmp_path):
    def sample(number, **options):
        docs = read(folder, index_dir=tmp_path / str(number)).filter(lambda _: random.random() < 0.5)
        return list(docs.unique("text", version="1", **options))

    assert sample(1) == sample(2, workers=3) == sample(1)
    with ThreadPoolExecutor(2) as pool:
        assert list(cleaned(read(folder), ["none"], executor=pool)) == expected(records, [])


def test_killed_at_any_step_it_goes_on(folder, records, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "_BANDS_IN_A_JOB", 200)
    len(read(folder).unique("text"))

    def unique(cache, steps=None):
        if steps is not None:
            die_after(steps)
        return list(read(folder, index_dir=cache).unique("text"))

    for steps in count(0, 2):
        result = Child(unique, cache := tmp_path / str(steps), steps).result()
        assert unique(cache) == firsts(records)
        if result is not None:
            break
    assert steps > 12 and not [path for path in files_in(cache) if ".work" in path.name]


def test_damaged_or_pruned_files_are_made_again(folder, records, torch_home, capsys):
    tests = [records[0]["text"]]
    clean = cleaned(read(folder), tests)
    for place in (3, 70, -20, -1):
        for path in stored_files(torch_home, ".mask", ".hashes", ".patterns"):
            data = bytearray(path.read_bytes())
            data[place] ^= 0x41
            path.unlink()
            path.write_bytes(data)
        assert list(cleaned(read(folder), tests)) == expected(records, tests)
    assert main(["prune"]) == 0 and not stored_files(torch_home, ".mask", ".hashes", ".patterns")
    assert list(clean) == expected(records, tests) and len(list(clean.matches())) == 1


def test_a_cache_limit_evicts_no_selection_and_private_files_stay_private(folder, records, torch_home):
    os.chmod(folder / "2.jsonl.gz", 0o600)
    assert_records(read(folder, cache_limit=1000).unique("text", near=0.75), firsts(records))
    modes = Counter(path.stat().st_mode & 0o077 == 0 for path in stored_files(torch_home, ".mask", ".hashes"))
    assert modes == {True: 2, False: 3}


def test_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "_BANDS_IN_A_JOB", 1 << 13)

    def peak(size):
        docs = pipe_of(tmp_path / str(size), np.random.default_rng(0).integers(size, size=size).astype(str).tolist())
        return added_memory(docs.unique)

    assert peak(50_000) < peak(20_000) + 240_000  # Their hashes alone would take twice that.
