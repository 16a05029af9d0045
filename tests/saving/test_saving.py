"""`save` and `load`: what comes back, where it came from, and what a second call notices."""

import collections
import dataclasses
import datetime
import decimal
import gzip
import json
import os
import pickle
import random
import shutil
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from corpuspipes._leaves.saved import writer
from tests.helpers import ROOT, added_memory, assert_records, files_in
from tests.made_up import serve


@pytest.fixture
def out(tmp_path):
    return tmp_path / "saved"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def parts(folder):
    return [folder / part["file"] for part in json.loads((folder / "manifest.json").read_text())["parts"]]


def spelled(value):
    """Equal only for the same types, which 1 and 1.0 or a list and a tuple are not."""
    if isinstance(value, dict):
        return ("dict", [spelled(pair) for pair in value.items()])
    if isinstance(value, list | tuple):
        return (type(value).__name__, [spelled(item) for item in value])
    if isinstance(value, np.ndarray):
        return (value.dtype.str, value.shape, value.tobytes())
    return (type(value).__name__, sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(value))


def assert_comes_back(values, numbers, folder):
    saved = numbers(len(values)).map(values.__getitem__).save(folder, version="1")
    assert spelled(list(saved)) == spelled(values)
    assert spelled(saved.to_map_dataset()[::-1]) == spelled(values[::-1])
    assert spelled(list(saved.select(range(len(values))[::-2]))) == spelled(values[::-2])
    shutil.rmtree(folder)


KINDS = [
    st.none(),
    st.booleans(),
    st.integers(-3, 300),
    st.integers(),
    st.floats(),
    st.text(st.characters(), max_size=3),
    st.binary(max_size=3),
]
KEYS = st.sampled_from(["a", "b", "$tuple", "", 1])


def containers(inner):
    return st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner, max_size=2)


ALIKE = [
    wrap(kind | st.none())
    for kind in KINDS
    for wrap in (
        lambda each: each,
        st.lists,
        lambda each: st.fixed_dictionaries({"a": st.tuples(each, st.lists(each))}),
    )
]
RUNS = st.one_of(
    st.lists(kind, max_size=6) for kind in [*ALIKE, st.recursive(st.one_of(KINDS), containers, max_leaves=5)]
)


@settings(max_examples=80)
@given(first=RUNS, second=RUNS, batch_bytes=st.sampled_from([1, 60, 1 << 24]))
def test_any_plain_records_come_back_with_their_types(first, second, batch_bytes, numbers, out, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_BYTES", batch_bytes)
    assert_comes_back(first + second, numbers, out)


ODD = {
    "numbers that Arrow would unify": [1, 1.0, True, 2**70, -0.0, float("nan")],
    "keys that come and go": [{"a": 1}, {"a": 1, "b": None}, {"b": 2, "a": 1}, {}, ()],
    "halves of a surrogate pair": ["a", "\ud83d", "\ud83d" + "\ude00", {"\ud83d": 1}],
    "tokens that outgrow their type": [[1], [], [255], [256], None, [70_000], [-1], [2**40], [2**64]],
    "what Parquet gives": [
        (datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC), datetime.date(2020, 1, 2), datetime.time(3)),
        (datetime.timedelta(1, 2, 3), decimal.Decimal("1.10"), {1, 2}, frozenset("a")),
    ],
    "arrays": [np.array([1, 2]), np.array([], np.int64), None, np.array([-1, 2**40])],
    "arrays in fields": [{"ids": np.arange(3, dtype="u2"), "x": np.ones(2, "f2"), "on": np.array([True])}] * 3,
    "unlike arrays": [
        np.arange(2),
        np.ones(2),
        np.ones((2, 2)),
        np.float32(1.5),
        np.array(["ab"]),
        np.arange(2, dtype=">i4"),
    ],
    "deep nesting": [json.loads("[" * 80 + "]" * 80)],
}


@pytest.mark.parametrize("name", ODD)
def test_odd_records_come_back_with_their_types(name, numbers, out):
    assert_comes_back(ODD[name], numbers, out)


@dataclasses.dataclass
class Bird:
    name: str


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (Bird("kite"), "a Bird.*Map it to dicts"),
        (collections.namedtuple("Pair", "a b")(1, 2), r"a Pair.*tuple\(\)"),
        ({"counts": collections.Counter("ab")}, r"a Counter.*dict\(\)"),
        ([torch.ones(1)], r"a Tensor.*\.tolist\(\)"),
        (np.array([None]), "dtype object"),
    ],
)
def test_a_record_that_would_not_come_back_is_refused_by_name(value, reason, file, out):
    lines = file("".join(f"{i:09}{'x' * 9000}\n" for i in range(12)) + "\n" * 40, "long.txt").read_lines()
    with pytest.raises(cp.CorpusError, match=rf"record 11 of .*long\.txt: it holds.*{reason}"):
        lines.map(lambda line: value if line.startswith("000000011") else line * 10).save(out, version="1")
    with pytest.raises(cp.CorpusError, match="only partly saved"):
        cp.load(out)


def odd(number):
    return number % 2 == 1


CHAINS = {
    "nothing": lambda a, b: a.filter(lambda _: False),
    "filter and flatmap": lambda a, b: a.filter(odd).flatmap(lambda n: [n] * (n % 3)).map(str),
    "joined": lambda a, b: (a + b.map(str)) + b.filter(odd),
    "a slice of a shuffle": lambda a, b: a.shuffle(seed=1).skip(5).take(900).filter(odd),
    "counted after a filter": lambda a, b: a.filter(odd).skip(3).enumerate().header(700),
    "zipped": lambda a, b: a.take(500).zip(b).map(sum),
    "zipped streams": lambda a, b: a.filter(odd).zip(b, strict=False),
    "mixed": lambda a, b: cp.mix([a, b], [2, 1]),
    "batches": lambda a, b: a.batch(7),
    "batches to a function": lambda a, b: a.map_batches(lambda batch: [sum(batch)], 7),
    "one to one": lambda a, b: a.map_batches(lambda batch: [-n for n in batch], 7, one_to_one=True).skip(1),
    "a buffer": lambda a, b: a.filter(odd).shuffle(seed=2, buffer_size=50),
    "by blocks": lambda a, b: a.shuffle(by="blocks", seed=3),
    "streamed": lambda a, b: (a + b).stream().filter(odd),
    "cycled": lambda a, b: b.filter(odd).cycle().take(600),
    "foreign stages": lambda a, b: a.batch(3).unbatch() + IterableWrapper([1, 2]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_saved_chain_has_the_records_of_a_plain_pass(name, numbers, out):
    def chain():
        return CHAINS[name](numbers(3000), numbers(5000, 5500))

    expected = list(iter(chain()))
    assert list(chain().save(out, version="1")) == expected
    before = contents(out)
    assert list(chain().save(out, version="1")) == expected
    assert contents(out) == before


def test_a_saved_folder_seeks_shards_and_resumes(numbers, out, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_BYTES", 2000)
    saved, expected = numbers(3000).filter(odd).save(out, version="1"), list(range(1, 3000, 2))
    assert len(parts(out)) > 1
    assert_records(saved, expected)
    assert len(pickle.dumps(saved)) < 5000
    assert list(pickle.loads(pickle.dumps(saved))) == expected
    assert sorted(torch.cat(list(DataLoader(saved, 100, shuffle=True, num_workers=2))).tolist()) == expected

    loader = cp.ResumableLoader(saved, 100, shuffle=True, collate_fn=list)
    first = next(iter(loader))
    resumed = cp.ResumableLoader(
        cp.load(shutil.copytree(out, out.with_name("copy"))), 100, shuffle=True, collate_fn=list
    )
    resumed.load_state_dict(loader.state_dict())
    assert sorted(first + [number for batch in resumed for number in batch]) == expected


def test_an_unseeded_shuffle_is_saved_in_one_order(numbers, out):
    shuffled = numbers(3000).shuffle()
    pipe = numbers(9).shuffle().filter(odd) + shuffled.take(1000).filter(odd) + shuffled.skip(1000).filter(odd)
    saved = list(pipe.save(out, version="1"))
    assert sorted(saved[4:]) == list(range(1, 3000, 2)) != saved[4:]
    assert list(pipe.save(out, version="1")) == saved
    assert list(shuffled.save(out / "whole")) == list(shuffled.to_map_dataset())


def test_a_loaders_shard_does_not_narrow_what_is_saved(numbers, out):
    pipe = numbers(10)
    pipe.apply_sharding(2, 1)
    assert list(pipe.save(out)) == list(range(10))


def test_a_dataset_needs_no_version(mirror, monkeypatch, out):
    for name in ("AG_NEWS", "IMDB", "CoLA", "Multi30k"):
        serve(name, mirror, monkeypatch)
        dataset = getattr(cp.datasets, name)
        assert list(dataset(split="train").save(out / name)) == list(dataset(split="train"))
        mirror.requests.clear()
        assert len(dataset(split="train").save(out / name)) and not mirror.requests
        with pytest.raises(cp.CorpusError, match="other sources"):
            dataset(split="test").save(out / name)


class Words(cp.DatasetReader):
    def read_raw_data(self, path):
        return path.read_text().split()

    def deserialize_raw_data(self, raw):
        return {"word": raw}

    def make_instance(self, word):
        return {"word": word, "letters": len(word)}


def test_a_dataset_reader_is_saved_and_its_source_compared(tmp_path, out):
    (path := tmp_path / "words").write_text("red kite " * 200)
    saved = Words().read(path).save(out, version="1", workers=2)
    assert list(saved) == list(Words().read(path))
    with pytest.raises(cp.CorpusError, match="could not say where"):
        saved.locate(0)
    path.write_text("barn owl " * 200)
    with pytest.raises(cp.CorpusError, match="other sources"):
        Words().read(path).save(out, version="1")


@pytest.mark.parametrize("remote", [False, True])
def test_compressed_shards_are_read_once_and_never_copied(remote, file, server, tmp_path, out):
    shards = {f"{n}.txt.gz": gzip.compress("".join(f"{n} {i}\n" for i in range(3000)).encode()) for n in range(4)}
    for name, content in shards.items():
        file(content, name)
    server.files.update(shards)
    names = [server.url(name) if remote else tmp_path / name for name in shards]
    lines = cp.files(names, index_dir=tmp_path / "cache").read_lines()
    saved = lines.map(str.split).save(out, workers=2)
    assert list(saved) == [[str(n), str(i)] for n in range(4) for i in range(3000)]
    assert saved.locate(3001) == [(str(names[1]), 1)]
    assert len(lines.take(3005).save(out / "few")) == 3005
    assert sum(path.stat().st_size for path in files_in(tmp_path / "cache")) < 3000
    shutil.rmtree(out)
    server.requests.clear()
    lines.save(out)
    read = [request.name for request in server.requests if request.headers.get("Range") != "bytes=0-0"]
    assert read == list(shards) * remote


def test_one_large_compressed_file_is_cut_too(file, out):
    lines = [random.Random(i).randbytes(5000).hex() for i in range(900)]
    saved = file(gzip.compress("\n".join(lines).encode(), 1), "large.txt.gz").read_lines().save(out)
    assert len(parts(out)) > 5
    assert list(saved) == lines


def test_many_small_files_share_a_job(file, tmp_path, out):
    for number in range(100):
        file(f"{number}\n" * 50 * (number != 7), f"small/{number:03}.txt")
    saved = cp.files(tmp_path / "small/*").read_lines().save(out)
    assert len(parts(out)) < 6
    assert list(saved) == [str(number) for number in range(100) if number != 7 for _ in range(50)]
    assert saved.locate(351) == [(str(tmp_path / "small/008.txt"), 1)]


def test_each_record_is_traced_to_its_file(file, tmp_path, out, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_BYTES", 3000)
    for name in "ab":
        file("".join(f"{name} {i}\n" for i in range(1000)), f"{name}.txt")
    lines = cp.files(tmp_path / "?.txt").read_lines()
    kept = lines.filter(lambda line: not line.endswith("3")).flatmap(lambda line: [line] * 2)
    once = kept.map_batches(list, 64, one_to_one=True).map(lambda line: [line]).save(out, version="1")
    chains = [
        once.shuffle(seed=0).skip(9),
        kept.skip(5).shuffle(seed=0).batch(3),
        lines.stream().shuffle(seed=1, buffer_size=9).batch(2),
        kept.zip(lines, strict=False),
        lines.zip(lines),
    ]
    assert list(chains[2].save(out / "2", version="1")) == list(iter(chains[2]))
    for saved in [once, *(chain.save(out / str(number), version="1") for number, chain in enumerate(chains))]:
        for position, record in list(enumerate(saved))[::97]:
            places = [(str(tmp_path / f"{line[0]}.txt"), int(line[2:])) for line in record]
            assert saved.locate(position) == places


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    "chain",
    [
        lambda pipe, fail: pipe.filter(odd).map(fail),
        lambda pipe, fail: pipe.map(fail).shuffle(seed=0),
        lambda pipe, fail: pipe.map_batches(lambda batch: map(fail, batch), 64, one_to_one=True),
        lambda pipe, fail: pipe.map_batches(list, 64, one_to_one=True).map(fail),
    ],
)
def test_a_failure_names_the_file_and_record(chain, workers, numbers, out):
    with pytest.raises(cp.CorpusError, match=r"at record 2501 of .*numbers\(3000,\)\.txt\. ZeroDivisionError"):
        chain(numbers(3000), lambda number: 1 / (number - 2501)).save(out, version="1", workers=workers)


def test_a_broken_file_and_a_stray_stop_are_errors(file, numbers, out):
    with pytest.raises(cp.ParseError, match=r"bad\.jsonl, line 2"):
        file('1\n{"a\n', "bad.jsonl").read_jsonl().map(str).save(out)
    with pytest.raises(cp.CorpusError, match="record 5 of"):
        numbers(9).map(lambda number: next(iter([number] * (number != 5)))).save(out, version="1")


def test_pyarrow_opens_the_parts(file, tmp_path, out):
    rows = [{"text": "grüß", "tags": {"a": 1}}, {"text": "b", "tags": ["é"]}]
    file("\n".join(map(json.dumps, rows)), "rows.jsonl").read_jsonl().save(out)
    (part,) = parts(out)
    assert pa.ipc.open_file(part).read_all().to_pylist()[1] == {
        "record": {"text": "b", "tags": '["é"]'},
        "origins": [{"file": str(tmp_path / "rows.jsonl"), "record": 1}],
    }


def test_only_users_functions_need_a_version(numbers, out):
    with pytest.raises(cp.CorpusError, match=r"\(odd\).*version="):
        numbers(9).filter(odd).save(out)
    with pytest.raises(cp.CorpusError, match="version="):
        numbers(9).map({}.get).shuffle(seed=0).save(out)
    assert not out.exists()
    assert list(numbers(3).map(str).map(str.split).batch(2).save(out)) == [[["0"], ["1"]], [["2"]]]


def test_a_second_call_recomputes_only_a_sample(file, out):
    lines, seen = file(("x" * 999 + "\n") * 4000).read_lines(), []
    pipe = lines.map(lambda line: seen.append(line) or line)
    pipe.save(out, version="1")
    assert len(seen) == 4000
    pipe.save(out, version="1", overwrite=True)
    assert 4000 < len(seen) < 4600
    seen.clear()
    assert len(pipe.save(out, version="1", check=False)) == 4000 and not seen


CHANGES = {
    "version": (lambda rows: rows(), "2", "version=1\n.*version=2"),
    "reader's option": (lambda rows: rows(columns=1), "1", "columns=0.*\n.*columns=1"),
    "skipped lines": (lambda rows: rows(skip_lines=1), "1", "skip_lines=1"),
    "encoding": (lambda rows: rows(encoding="cp1252"), "1", "cp1252"),
    "stage": (lambda rows: rows().take(2999), "1", "count=2999"),
    "function": (lambda rows: rows().map(lambda text: text), "1", "a function"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_other_options_are_an_error_that_deletes_nothing(name, file, out):
    stage, (change, version, message) = file("a,b\n" * 3000, "rows.csv"), CHANGES[name]

    def rows(**options):
        return stage.read_csv(**{"columns": 0} | options)

    rows().save(out, version="1")
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(cp.CorpusError, match=f"(?s){message}.*overwrite=True"):
        change(rows).save(out, version=version, check=False)
    assert contents(out) == before
    assert list(change(rows).save(out, version=version, overwrite=True)) == list(change(rows)) == list(cp.load(out))
    assert sorted(out.glob("*.arrow")) == parts(out) and (out / "notes.txt").exists()


def test_sources_are_compared_by_their_bytes(tmp_path, out):
    def save(folder="in"):
        return cp.files(tmp_path / folder / "*.txt").read_lines().save(out, check=False)

    (tmp_path / "in").mkdir()
    (path := tmp_path / "in/a.txt").write_text("line\n" * 40_000)
    save()
    os.utime(path, ns=(1, 1))
    shutil.copytree(tmp_path / "in", tmp_path / "moved", copy_function=shutil.copy)
    assert len(save()) == len(save("moved")) == 40_000
    (tmp_path / "moved/b.txt").write_text("more\n")
    with pytest.raises(cp.CorpusError, match=r"Now: +file b\.txt"):
        save("moved")
    path.write_text("line\n" * 2000 + "LINE\n" + "line\n" * 37_999)
    os.utime(path, ns=(1, 1))
    with pytest.raises(cp.CorpusError, match=r"Now: +file a\.txt"):
        save()


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [(odd, lambda n: n % 2 == 0), (lambda n: False, lambda n: n == 5), (odd, lambda n: odd(n) and n < 2900)],
)
def test_an_edited_function_is_an_error_that_names_version(before, after, counted, numbers, out):
    def save(keep, **options):
        pipe = numbers(3000).filter(keep)
        return (pipe.skip(0) if counted else pipe).save(out, version="1", **options)

    old = save(before)
    with pytest.raises(cp.CorpusError, match="change version="):
        save(after)
    copy = pickle.dumps(old)
    assert list(save(after, overwrite=True)) == list(filter(after, range(3000)))
    with pytest.raises(cp.FileChanged, match="saved anew"):
        list(pickle.loads(copy))


def test_a_function_that_draws_random_numbers_needs_check_false(numbers, out):
    pipe = numbers(50).map(lambda _: random.random())
    drawn = list(pipe.save(out, version="1"))
    with pytest.raises(cp.CorpusError, match="check=False"):
        pipe.save(out, version="1")
    assert list(pipe.save(out, version="1", check=False, overwrite=True)) == drawn


def test_damage_is_noticed(numbers, out):
    numbers(3000).save(out)
    first, data = parts(out)[0], parts(out)[0].read_bytes()
    records = cp.load(out).to_map_dataset()
    assert records[0] == 0
    first.write_bytes(data[:100])
    with pytest.raises(cp.FileChanged):
        records[1]
    for again in (lambda: cp.load(out), lambda: numbers(3000).save(out)):
        with pytest.raises(cp.CorpusError, match=f"not whole: {first.name} has 100 bytes"):
            again()
    first.write_bytes(data[:5000] + bytes([data[5000] ^ 1]) + data[5001:])
    with pytest.raises(cp.FileChanged, match="damaged"):
        list(cp.load(out))
    first.unlink()
    assert list(numbers(3000).save(out, overwrite=True)) == list(range(3000))


def test_what_is_not_ours_is_left_alone(numbers, out):
    with pytest.raises(FileNotFoundError, match="manifest"):
        cp.load(out)
    out.mkdir()
    for text, message in [
        ('{"name": "app"}', "not written by save"),
        ('{"format": "corpuspipes saved", "version": 2}', "Upgrade"),
    ]:
        (out / "manifest.json").write_text(text)
        for call in (lambda: cp.load(out), lambda: numbers(3).save(out, overwrite=True)):
            with pytest.raises(cp.CorpusError, match=message):
                call()
        assert contents(out) == {"manifest.json": text.encode()}


def test_what_cannot_work_is_refused_at_once(numbers, out):
    with pytest.raises(cp.CorpusError, match="never ends"):
        numbers(3).cycle().map(str).save(out)
    with pytest.raises(ValueError, match="cannot write to"):
        numbers(3).save("https://127.0.0.1/saved")
    with pytest.raises(ValueError, match="workers must be at least 1"):
        numbers(3).save(out, workers=0)
    assert not out.exists()


def test_memory_stays_flat_in_one_long_job(numbers, out, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_BYTES", 1 << 20)
    pipe = numbers(600).filter(odd).skip(0).map(lambda number: f"{number:100000}")
    numbers(3).save(out / "imports")
    assert added_memory(lambda: pipe.save(out, version="1")) < 8e6
    assert len(cp.load(out)) == 300


STORED = ROOT / "tests/stored/saved-1"


def stored_chains(folder):
    """Never change these: they say that a later release still recognises what this one saved."""
    rows = cp.files(folder / "rows.jsonl").read_jsonl()
    lines = cp.files(folder / "lines.txt.gz").read_lines(skip_lines=1)
    return {
        "rows": rows.shuffle(seed=1).map(lambda row: (row, {"ids": np.array([len(row)], "i4")}, b"\xff", {len(row)})),
        "tokens": lines.filter(bool).tokenize(lambda text: [ord(letter) for letter in text], eos=0),
    }


@pytest.mark.parametrize("name", ["rows", "tokens"])
def test_the_first_version_opens_and_is_not_saved_again(name, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    before, chain = contents(folder / name), stored_chains(folder)[name]
    assert spelled(list(cp.load(folder / name))) == spelled(list(iter(chain)))
    assert chain.save(folder / name, version="1").locate(0)[0][0].endswith(("rows.jsonl", "lines.txt.gz"))
    assert contents(folder / name) == before


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_pipe_that_holds_a_replaced_file_open_saves_nothing_stale(shuffled, file, tmp_path, out):
    lines = file("old\n" * 9).read_lines()
    pipe = lines.shuffle(seed=0) if shuffled else lines
    assert len(pipe) == len(list(pipe)) == 9
    file("new\n" * 9, "next.txt")
    os.replace(tmp_path / "next.txt", tmp_path / "data.txt")
    with suppress(cp.FileChanged):
        pipe.save(out)
    lines = cp.files(tmp_path / "data.txt").read_lines()
    assert list((lines.shuffle(seed=0) if shuffled else lines).save(out, check=False)) == ["new"] * 9


def test_a_folder_loads_its_old_records_until_the_new_are_whole(numbers, out):
    def failing(number):
        assert list(cp.load(out).take(2)) == [0, 1]
        return 1 // (number - 19_000)

    old = numbers(20_000).save(out)
    with pytest.raises(cp.CorpusError, match="ZeroDivisionError"):
        numbers(20_000).filter(lambda number: number % 1000 == 0).map(failing).save(out, "1", overwrite=True)
    assert list(old) == list(cp.load(out)) == list(numbers(20_000).save(out)) == list(range(20_000))
    assert list(numbers(3).save(out, overwrite=True)) == list(numbers(3).save(out)) == [0, 1, 2]
    assert len(list(out.glob("*.arrow"))) == 1


def test_a_folder_is_not_saved_over_itself(numbers, out):
    saved = numbers(9).save(out)
    for chain in (saved.take(3), saved.filter(bool).to_map_dataset().to_iter_datapipe()):
        with pytest.raises(cp.CorpusError, match="cannot be saved over it"):
            chain.save(out, "1", overwrite=True)
    assert list(cp.load(out)) == list(range(9))


def test_a_manifest_that_has_lost_a_part_is_noticed(numbers, out):
    numbers(20_000).save(out)
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"parts": manifest["parts"][1:]}))
    with pytest.raises(cp.CorpusError, match="written with 20,000"):
        cp.load(out)
