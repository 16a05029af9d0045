"""Memory and reading that must not grow with the corpus, or with a position in it."""

import gzip
import json
import os
import pickle
import random
import shutil
from collections import Counter
from itertools import chain, islice

import numpy as np
import psutil
import pytest

import corpuspipes as cp
from corpuspipes._hashing import digest
from corpuspipes._index import bucketing, fences, fitting, lengths, shuffling
from corpuspipes._leaves.saved import writer
from corpuspipes._storage import cache
from tests.helpers import ROOT, Child, added_memory, capped, files_in, on_ranks
from tests.range_server import RangeServer
from tests.tokens import megatron, numbered, plain, stored

DOCUMENTS = numbered(random.Random(0).choices(range(25), k=700))
WAYS = {
    "whole": lambda docs: docs.pack(16, whole=True),
    "whole, shuffled": lambda docs: docs.shuffle().pack(16, whole=True),
    "seeded": lambda docs: docs.shuffle(seed=1).skip(3).pack(16),
    "blocks": lambda docs: docs.shuffle(by="blocks").pack(16),
    "pools": lambda docs: docs.bucket_by_length(max_tokens=60, pool_size=64),
    "pools, shuffled": lambda docs: docs.shuffle().bucket_by_length(4, pool_size=64),
    "one pool": lambda docs: docs.shuffle().bucket_by_length(5, max_tokens=60),
    "phases": lambda docs: cp.mix([docs, docs.skip(9)], phases=[(300, [1, 2]), (200, [1, 0])]).pack(16, whole=True),
}
STORED_WAYS = {name: WAYS[name] for name in ("whole", "pools", "one pool")} | {"spans": lambda d: d.shuffle().pack(16)}


def as_if_many(monkeypatch, chunk=100):
    monkeypatch.setattr(lengths, "MANY", 200)
    monkeypatch.setattr(shuffling, "SPAN", 32)
    monkeypatch.setattr("corpuspipes._index.runs.SPAN", 32)
    for module in (fitting, bucketing):
        monkeypatch.setattr(module, "SORTED_AT_ONCE", chunk)
    monkeypatch.setattr(lengths.Measurer.chunks, "__defaults__", (chunk,))


@pytest.fixture
def saved(tmp_path):
    stored(tmp_path / "tokens", DOCUMENTS).save(tmp_path / "saved")
    return lambda: cp.load(tmp_path / "saved")


def epoch(pipe, number=0, **options):
    loader = cp.ResumableLoader(pipe, 4, collate_fn=list, even=None, **options)
    loader.set_epoch(number)
    return [plain(record) if isinstance(record, dict) else record for record in chain(*loader)]


def layouts(torch_home):
    return {path: path.stat().st_ino for path in files_in(torch_home) if path.suffix == ".npy"}


@pytest.mark.parametrize("way", WAYS)
def test_what_is_stored_and_mapped_gives_the_same_order(saved, way, monkeypatch, torch_home):
    expected = epoch(WAYS[way](saved()))
    assert not layouts(torch_home)
    as_if_many(monkeypatch)
    assert epoch(WAYS[way](saved())) == expected
    made = layouts(torch_home)
    assert epoch(pickle.loads(pickle.dumps(WAYS[way](saved()))), num_workers=1) == expected
    assert made and layouts(torch_home) == made
    for path in made:
        os.truncate(path, 130)
    assert epoch(WAYS[way](saved())) == expected


def test_only_the_last_few_epochs_layouts_stay(saved, monkeypatch, torch_home):
    as_if_many(monkeypatch)
    rows = WAYS["whole, shuffled"](saved())
    assert len({str(epoch(rows, number)) for number in range(9)}) == 9
    assert len(layouts(torch_home)) <= 6


def test_a_shuffle_before_pack_takes_no_pass_in_later_epochs(saved, monkeypatch, torch_home):
    as_if_many(monkeypatch)
    rows = saved().shuffle().pack(16)
    orders = [epoch(rows)]
    made = layouts(torch_home)
    orders += [epoch(rows, 1), epoch(rows, seed=5)]
    assert layouts(torch_home) == made and len(set(map(str, orders))) == 3
    firsts = {document[0]: number for number, document in enumerate(DOCUMENTS) if document}
    for order in orders:
        tokens = [token for row in order for token in row["input_ids"] if token]
        numbers = [firsts[token] for token in tokens if token in firsts]
        assert tokens == [token for number in numbers for token in DOCUMENTS[number]] and len(numbers) == len(firsts)
        assert np.ptp(numbers[:16]) > 400
    located = cp.ResumableLoader(rows, 1).locate(40, 0)[0]
    assert set(orders[0][40]["input_ids"]) <= {token for _, number in located for token in DOCUMENTS[number]}
    assert epoch(rows, shuffle=False) == epoch(saved().pack(16))


def test_two_ranks_share_spans_in_a_mix_and_resume(saved, monkeypatch):
    as_if_many(monkeypatch)

    def read():
        def loader(**options):
            held_out = saved().shuffle().skip(50)
            mixed = cp.mix([held_out.pack(16), saved().shuffle().take(50).pack(16, whole=True)])
            return cp.ResumableLoader(mixed, 3, even=None, collate_fn=list, **options)

        first, second = loader(num_workers=2), loader()
        begun = list(islice(first, 5))
        second.load_state_dict(first.state_dict())
        return [token for row in chain(*begun, *second) for token in row["input_ids"].tolist() if token]

    assert sorted(chain(*on_ranks(2, read))) == list(chain(*DOCUMENTS))


def test_memory_does_not_grow_with_the_documents(tmp_path, monkeypatch):
    as_if_many(monkeypatch, 10_000)
    monkeypatch.setattr(shuffling, "SPAN", 2048)
    monkeypatch.setattr("corpuspipes._index.runs.SPAN", 2048)
    np.where(np.random.default_rng(0).random(4_000_000) < 0.15, 0, 7).astype("uint8").tofile(tmp_path / "a.bin")
    docs = cp.files(tmp_path / "a.bin").read_tokens(dtype="uint8", eos=0, strict=False).build_index()
    ways = [
        WAYS["whole"],
        WAYS["one pool"],
        lambda d: d.shuffle().pack(16),
        lambda d: d.bucket_by_length(max_tokens=900),
    ]
    for way in ways:
        assert added_memory(lambda way=way: next(iter(cp.ResumableLoader(way(docs), collate_fn=list)))) < 4 * len(docs)


def test_functions_of_one_source_are_measured_apart(numbers):
    sides = [numbers(1, 9).map(lambda n, times=times: [n] * times).shuffle() for times in (1, 3)]
    tokens = [token for row in epoch((sides[0] + sides[1]).pack(5)) for token in row["input_ids"] if token]
    assert Counter(tokens) == dict.fromkeys(range(1, 9), 4)


@pytest.mark.parametrize("workers", [0, 2])
def test_tokens_that_are_computed_from_remote_blocks_are_fetched_twice(workers):
    data = "".join(json.dumps(f"{number:4000}") + "\n" for number in range(1, 2001)).encode()
    with RangeServer() as server:
        server.files["a.jsonl"] = data
        texts = cp.files(server.url("a.jsonl")).read_jsonl().build_index()
        rows = texts.shuffle(by="blocks", window=1).tokenize(lambda text: [int(text)] * 7).pack(50)
        server.sizes.clear()
        tokens = Counter(token for row in epoch(rows, num_workers=workers) for token in row["input_ids"])
        assert tokens == dict.fromkeys(range(1, 2001), 7) and sum(server.sizes) < 2.2 * len(data)


def test_blocks_of_tokens_are_sized_in_bytes(tmp_path):
    np.tile(np.append(np.ones(49_999, "uint16"), np.uint16(0)), 200).tofile(tmp_path / "long.bin")
    docs = cp.files(tmp_path / "long.bin").read_tokens(dtype="uint16", eos=0)
    for pipe, most in ((docs, 11), (docs.pack(50_000), 11)):
        order = [number for number, _ in pipe.enumerate().shuffle(by="blocks", window=1, seed=0).take(5)]
        assert max(order) - min(order) < most


def test_many_token_files_are_not_opened_for_a_first_batch(tmp_path, monkeypatch):
    for number in range(40):
        megatron(tmp_path / f"{number:02}", DOCUMENTS[:30])

    def start():
        loader = cp.ResumableLoader(cp.files(tmp_path / "*.bin").read_tokens().pack(16), 2, collate_fn=list)
        return list(map(plain, next(iter(loader)))), loader.state_dict()

    cold, opened = start(), set()
    monkeypatch.setattr(os, "open", lambda path, *args, real=os.open: opened.add(str(path)) or real(path, *args))
    assert start() == cold
    assert {path for path in opened if path.endswith(".bin") and "corpuspipes/" not in path} == {f"{tmp_path}/00.bin"}


def test_a_copied_folder_is_checked_as_far_as_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_BYTES", 1 << 16)
    texts = [f"{number:06}" * 1000 for number in range(2000)]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    cp.files(tmp_path / "a.txt").read_lines().filter(bool).skip(0).save(tmp_path / "saved")
    copy = shutil.copytree(tmp_path / "saved", tmp_path / "copy", ignore=shutil.ignore_patterns(".corpuspipes"))
    (part,) = copy.glob("*.arrow")

    def read_first():
        before = psutil.Process().io_counters().read_chars
        assert cp.load(copy).to_map_dataset()[900] == texts[900]
        return psutil.Process().io_counters().read_chars - before

    read_first()
    assert Child(read_first).result() < 1 << 20 < part.stat().st_size / 10
    assert cp.load(copy).locate(5) == [(str(tmp_path / "a.txt"), 5)]
    sound = part.read_bytes()
    for old, new, is_read in ((b"001900001900", b"001900001901", True), (b'"str"', b'"int"', False)):
        part.write_bytes(sound.replace(old, new))
        assert not is_read or cp.load(copy).to_map_dataset()[900] == texts[900]
        with pytest.raises(cp.FileChanged, match="damaged"):
            cp.load(copy).to_map_dataset()[1900]


def test_a_full_cache_is_not_listed_for_each_file(tmp_path, monkeypatch):
    for number in range(150):
        (tmp_path / f"{number}.gz").write_bytes(gzip.compress(random.Random(number).randbytes(20_000).hex().encode()))
    listed, real = [], cache.held_in
    monkeypatch.setattr(cache, "held_in", lambda folder: listed.append(len(held := real(folder))) or held)
    assert len(cp.files(tmp_path / "*.gz", index_dir=tmp_path, cache_limit=250_000).read_lines().build_index(1)) == 150
    assert sum(listed) < 100 * 150 and sum(item.size for item in real(tmp_path)) < 250_000 * 1.05


def test_phases_inside_a_mix_cost_the_same_anywhere(numbers, monkeypatch):
    def loader(total):
        inner = cp.mix([numbers(100), numbers(100, 200)], phases=[(30, [1, 1]), (20, [0, 1])])
        mixed = cp.mix([inner, numbers(200, 300).shuffle(by="blocks")], [2, 1], total=total)
        return cp.ResumableLoader(mixed.enumerate().skip(7), 8, shuffle=True, rank=1, world_size=2, collate_fn=list)

    def far_on():
        with capped(seconds=5):
            (far := loader(10**12)).skip(10**9)
            return far.locate(10**9), next(iter(far))

    origins, batch = Child(far_on).result()
    assert [number for ((_, number),) in origins] == [number % 100 for _, number in batch]
    assert all(abs(position - 16 * 10**9) < 100 for position, _ in batch)
    listed = list(loader(1500))
    monkeypatch.setattr(fences, "_MOST_LISTED", 0)
    assert list(loader(1500)) == listed


def test_stored_layouts_open_and_spans_keep_their_order(tmp_path, monkeypatch):
    """Never rewrite tests/stored/layouts-1."""
    as_if_many(monkeypatch)
    folder = shutil.copytree(ROOT / "tests/stored/layouts-1", tmp_path / "layouts")
    expected, before = json.loads((folder / "expected.json").read_text()), layouts(folder)
    saved = cp.load(folder / "saved", index_dir=folder / "cache")
    assert {name: digest(epoch(way(saved))) for name, way in STORED_WAYS.items()} == expected
    assert layouts(folder) == before
