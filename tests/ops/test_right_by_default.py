"""Chains that look right, and so must be right or raise."""

import gzip
import itertools
import random
import warnings
from functools import cache, partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from tests.chains import flat, odd
from tests.helpers import on_ranks

SHUFFLED = {
    "records": lambda pipe: pipe.shuffle(),
    "blocks": lambda pipe: pipe.shuffle(by="blocks", window=2),
    "then a map": lambda pipe: pipe.shuffle().map(abs),
    "set_shuffle": lambda pipe: pipe.map(abs).set_shuffle(),
    "moved": lambda pipe: pipe.filter(is_number).shuffle(),
    "a buffer": lambda pipe: pipe.flatmap(alone).shuffle(buffer_size=50),
    "torch's": lambda pipe: IterableWrapper(list(pipe)).shuffle(),
}


def is_number(record):
    return isinstance(record, int)


def alone(record):
    return [record]


def read(pipe, shuffle=None, workers=0):
    return flat(DataLoader(pipe, 16, shuffle, num_workers=workers, collate_fn=list))


@pytest.mark.parametrize("name", SHUFFLED)
def test_a_cut_keeps_its_records_and_renews_their_order(numbers, name):
    valid, train = (cut(SHUFFLED[name](numbers(300))) for cut in (lambda p: p.take(60), lambda p: p.skip(60)))
    held = sorted(valid)
    assert held != list(range(60)) and sorted([*held, *train]) == list(range(300))
    orders = [list(valid), list(valid), read(valid), read(valid, True), read(valid, None, 2), read(valid, False)]
    assert [sorted(order) for order in orders] == [held] * 6 and len(set(map(tuple, orders))) == 6
    assert read(valid, False) == orders[-1]
    assert sorted(valid.to_map_dataset()) == held
    valid.set_epoch(5)
    assert sorted(valid) == held == sorted(flat(on_ranks(2, lambda: read(valid, True, 2))))


def test_every_cut_is_of_one_order(numbers):
    shuffled = numbers(100).shuffle()
    order = shuffled.to_map_dataset()[:]
    assert [sorted(shuffled.shard(4, i)) for i in range(4)] == [sorted(order[25 * i : 25 * i + 25]) for i in range(4)]
    assert sorted(shuffled.header(9)) == sorted(order[:9])
    assert sorted(shuffled.select([3, 50, -1])) == sorted([order[3], order[50], order[-1]])
    assert shuffled.take(60).skip(10).take(5).to_map_dataset()[:] == order[10:15]
    assert sorted(itertools.chain(*shuffled.random_split({"a": 1, "b": 3}, 0))) == list(range(100))
    loader = cp.ResumableLoader(shuffled.take(20), 8, seed=3, collate_fn=list)
    first, second = flat(loader), flat(loader)
    assert sorted(first) == sorted(second) == sorted(order[:20]) and first != second


@pytest.mark.parametrize("name", ["records", "then a map", "moved", "a buffer"])
def test_after_set_epoch_a_cut_is_of_that_epoch(numbers, name):
    shuffled = SHUFFLED[name](numbers(100))
    shuffled.set_epoch(3)
    rest = shuffled.skip(40)
    assert list(rest) == read(rest) == list(shuffled)[40:]
    rest.set_epoch(4)
    assert sorted(rest) == sorted(list(shuffled)[40:])


def test_a_saved_cut_has_the_same_records(numbers, tmp_path):
    for number, name in enumerate(["records", "moved", "a buffer"]):
        valid = SHUFFLED[name](numbers(300)).take(60)
        assert sorted(valid.save(tmp_path / str(number), version="1")) == sorted(valid)


def test_a_chain_that_reuses_its_cuts_opens_each_once(numbers):
    pipe = numbers(30).shuffle()
    for _ in range(12):
        pipe = pipe.take(10) + pipe.skip(10)
    assert sorted(pipe) == list(range(30))


@pytest.mark.parametrize("cut", [lambda p: p.skip(5000), lambda p: p.random_split({"a": 9, "b": 1}, 0, target="a")])
def test_what_is_cut_from_blocks_is_read_by_blocks(file, server, cut):
    server.files["a.txt"] = "".join(f"{i:099}\n" for i in range(60_000)).encode()
    part = cut(cp.files(server.url("a.txt")).read_lines().map(int).shuffle(by="blocks", window=2))
    length = len(part)
    server.requests.clear()
    first, second = list(part), list(part)
    assert sorted(first) == sorted(second) and len(set(first)) == length and first != second
    assert len(server.requests) < 40


def test_sides_that_are_shuffled_apart_are_refused(numbers):
    a, b = numbers(50), numbers(50, 100)
    apart = [(a.shuffle(), b.shuffle()), (a.shuffle(), b), (a, b.filter(is_number).shuffle())]
    for left, right in [*apart, (a, IterableWrapper(range(50)).shuffle())]:
        with pytest.raises(cp.CorpusError, match=r"a.zip\(b\).shuffle\(\).*strict=False"):
            left.zip(right)
        assert len(list(left.zip(right, strict=False))) == 50


@pytest.mark.parametrize("name", ["records", "moved", "a buffer"])
def test_sides_that_are_shuffled_alike_stay_paired(numbers, name):
    s = SHUFFLED[name](numbers(50))
    alike = [s.zip(s.map(abs)), s.take(30).zip(s.map(abs).take(30))]
    for pipe in [*alike, numbers(50).shuffle(seed=1).zip(numbers(50).map(abs).shuffle(seed=1))]:
        pairs = read(pipe, True, 2)
        assert len(pairs) in (30, 50) and all(left == right for left, right in pairs)


@pytest.mark.parametrize("side", [lambda p: p.filter(is_number), lambda p: p.enumerate(), lambda p: p.batch(1)])
def test_sides_of_unequal_length_are_refused(numbers, side):
    for short, long in itertools.permutations([side(numbers(5)), numbers(6)]):
        with pytest.raises(cp.ParseError, match="strict=False"):
            list(iter(short.zip(long)))
        assert len(list(iter(short.zip(long, strict=False)))) == 5


def test_an_endless_side_is_exempt(numbers):
    for endless in (numbers(2).shuffle().cycle(), IterableWrapper(itertools.count(), deepcopy=False)):
        assert [first for first, _ in numbers(5).zip(endless)] == list(range(5))
    assert [second for _, second in numbers(2).cycle().zip(numbers(5))] == list(range(5))


def test_a_shuffle_after_a_filter_is_global(numbers, tmp_path):
    pipe = numbers(100_000).filter(odd).map(abs).shuffle()
    saved = pipe.save(tmp_path / "saved", version="1")
    for records in (list(pipe), read(pipe, None, 2), pipe.to_map_dataset()[:], list(saved)):
        assert sorted(records) == list(range(1, 100_000, 2)) and max(records[:100]) > 60_000
    assert saved.locate(7)[0][1] == saved.to_map_dataset()[7]
    assert read(pipe, False) == list(range(1, 100_000, 2))


def test_a_shuffle_keeps_its_buffer_where_seeking_is_slow_or_a_seed_is_given(numbers, file, torch_home):
    packed = file(gzip.compress("".join(f"{i}\n" for i in range(1000)).encode()), "a.gz").read_lines().map(int)
    for pipe in (packed.filter(odd).shuffle(buffer_size=10), numbers(1000).filter(odd).shuffle(seed=1, buffer_size=10)):
        assert max(list(pipe)[:20]) < 70
    assert not list(torch_home.rglob("*.checkpoints"))


class Numbering(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        yield from enumerate(self.source)


class Doubling(Numbering):
    per_record = True

    def __iter__(self):
        yield from (2 * number for number in self.source)


class ByWorker(Numbering):
    def __iter__(self):
        info = get_worker_info()
        yield from itertools.islice(self.source.map(abs), info.id if info else 0, None, info.num_workers if info else 1)


class ByRank(Numbering):
    def __iter__(self):
        yield from itertools.islice(self.source.map(abs), dist.get_rank(), None, dist.get_world_size())


class Deriving(Doubling):
    def __iter__(self):
        yield from self.source.map(abs).shuffle()
        yield from self.source.skip(38)


def test_a_users_stage_sees_the_whole_stream_and_the_loader_says_so_once(numbers):
    loader = DataLoader(Numbering(numbers(40)), 4, True, num_workers=2, collate_fn=list)
    with pytest.warns(UserWarning, match=r"Numbering.*per_record = True") as caught:
        assert sorted(flat(loader)) == sorted(flat(loader)) == [(i, i) for i in range(40)]
    assert sum("per_record" in str(each.message) for each in caught) == 1
    assert sorted(flat(on_ranks(2, lambda: flat(loader)))) == [(i, i) for i in range(40)]


def test_a_users_stage_that_says_per_record_gets_its_shard(numbers):
    with warnings.catch_warnings(action="error"):
        records = read(Doubling(numbers(50_000)), True)
    assert sorted(records) == list(range(0, 100_000, 2)) and max(records[:100]) > 60_000


@pytest.mark.filterwarnings("ignore:.*per_record")
def test_a_users_stage_that_divides_or_derives_is_right_or_refused(numbers):
    assert sorted(read(ByWorker(numbers(40)), None, 2)) == list(range(40))
    assert sorted(read(Deriving(numbers(40)), None, 2)) == sorted([*range(40), 38, 39])
    with pytest.raises(cp.CorpusError, match="ByRank asks for its rank"):
        read(ByRank(numbers(40)), None, 2)


class Holding(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        yield from self.make()


def test_a_hidden_pipe_is_refused_wherever_it_would_repeat(numbers):
    pipe, table = numbers(20), numbers(3)

    def refuses(workers):
        with pytest.raises(cp.CorpusError, match=r"Holding hides .*apply_sharding\(1, 0\)"):
            read(Holding(lambda: pipe.map(abs)), None, workers)
        return list(table) == [0, 1, 2]

    def divided():
        part = pipe.map(lambda number: number + 0 * sum(table))
        part.apply_sharding(2, get_worker_info().id)
        return part

    assert refuses(2) and all(on_ranks(2, lambda: refuses(0) and refuses(1)))
    assert read(Holding(lambda: pipe)) == sorted(read(Holding(divided), None, 2)) == list(range(20))
    with pytest.raises(cp.CorpusError, match="Holding hides"):
        read(Holding(lambda: (number for make in (divided, lambda: pipe) for number in make())), None, 2)
    looks_up = [pipe, IterableWrapper(range(20)).sharding_filter()]
    assert [sorted(read(p.map(lambda i: i + sum(table)), None, 2)) for p in looks_up] == [list(range(3, 23))] * 2


def unseen():
    seen = set()
    return lambda number: not (number % 10 in seen or seen.add(number % 10))


def test_a_filter_that_remembers_is_refused_where_it_sees_only_a_part(numbers, tmp_path):
    def pipe():
        return numbers(50_000).filter(unseen())

    wrong = [{}, {"check": False, "workers": 2}]
    for attempt in [lambda: read(pipe(), None, 2), *(partial(pipe().save, tmp_path / "a", "1", **o) for o in wrong)]:
        with pytest.raises(cp.CorpusError, match="remembers earlier records"):
            attempt()
    assert list(pipe()) == read(pipe()) == list(pipe().save(tmp_path / "b", "1", check=False)) == list(range(10))
    with pytest.raises(cp.CorpusError, match="remembers earlier records"):
        pipe().save(tmp_path / "b", "1", overwrite=True)
    assert list(cp.load(tmp_path / "b")) == sorted(read(pipe().take(99), None, 2)) == list(range(10))
    assert sorted(read(numbers(40).filter(cache(odd)), None, 2)) == list(range(1, 40, 2))


def test_a_filter_that_remembers_is_refused_when_its_save_is_resumed(numbers, tmp_path):
    def save(failing):
        return numbers(50_000).map(lambda n: n // (n != failing)).filter(unseen()).save(tmp_path, "1", check=False)

    with pytest.raises(cp.CorpusError, match="ZeroDivisionError"):
        save(40_000)
    with pytest.raises(cp.CorpusError, match="remembers earlier records"):
        save(None)


def draws(number):
    return number, random.random(), np.random.rand(), torch.rand(()).item()


def coin(number):
    return sum(draws(number)[1:]) < 1.5


def test_a_random_filter_gives_all_readers_one_stream_to_count_off(numbers):
    pipe = numbers(400).filter(coin).enumerate().skip(3)
    for records in (read(pipe, None, 2), flat(on_ranks(2, lambda: (random.seed(), read(pipe))[1]))):
        places, kept = zip(*sorted(records), strict=True)
        assert places == tuple(range(3, 3 + len(places))) and list(kept) == sorted(set(kept)) and len(kept) > 100
    assert 100 < len(read(numbers(400).filter(coin), None, 2)) < 300


def test_workers_and_jobs_never_draw_the_same_numbers(numbers, tmp_path):
    def loader():
        return cp.ResumableLoader(numbers(64).map(draws), 4, True, num_workers=2, collate_fn=list)

    first, second = loader(), loader()
    batches = iter(first)
    begun = list(itertools.islice(batches, 5))
    second.load_state_dict(first.state_dict())
    rest = list(batches)
    assert list(second) == rest
    before = random.getstate()
    saved = numbers(20_000).map(draws).save(tmp_path / "saved", "1", workers=2)
    assert random.getstate() == before
    for records in ([row for batch in begun + rest + list(first) for row in batch], list(saved)):
        assert all(len(set(column)) > 0.99 * len(records) for column in list(zip(*records, strict=True))[1:])


def test_an_empty_source_of_a_mix_is_refused(numbers):
    with pytest.raises(cp.CorpusError, match=r"Source 1 .* is empty"):
        len(cp.mix([numbers(99), numbers(0)], [9, 1]))
    assert len(cp.mix([numbers(99), numbers(0)], [9, 0])) == len(cp.mix([numbers(99), numbers(0)])) == 99


def test_columns_that_would_not_line_up_are_refused(numbers):
    for rows, names in [([{"a": 1, "b": 2}, {"a": 3}], None), ([{"a": 1}, {"b": 2}], None), ([[1, 2], [3]], "ab")]:
        for ordered in (rows, rows[::-1]) if names is None else (rows,):
            with pytest.raises(cp.CorpusError, match="would not line up"):
                list(numbers(2).map(ordered.__getitem__).batch(2).rows2columnar(names))
    with pytest.raises(cp.CorpusError, match="would not line up"):
        list(numbers(1).map(lambda _: [[1]]).rows2columnar("ab"))


def test_a_record_over_the_budget_is_dropped_only_by_max_len(numbers):
    texts = numbers(1, 8).map("x".__mul__)
    with pytest.raises(cp.CorpusError, match=r"6 tokens.*max_len=5"):
        list(texts.max_token_bucketize(5))
    assert len(flat(texts.max_token_bucketize(5, max_len=5))) == 5


def test_the_header_of_a_stream_has_no_length(numbers):
    with pytest.raises(TypeError, match="not known"):
        len(numbers(9).filter(odd).header(7))


def test_bucketing_measures_tokens_and_not_fields(numbers):
    rows = numbers(1, 60).map(lambda n: {"input_ids": [0] * n, "label": 1})
    for batches in (rows.bucket_by_length(max_tokens=64), rows.max_token_bucketize(64)):
        assert max(sum(len(row["input_ids"]) for row in batch) for batch in batches) <= 64
    for record in ({"text": "a"}, (1, "a"), ("de", "en")):
        with pytest.raises(cp.CorpusError, match="length=lambda"):
            list(numbers(2).map(lambda _, record=record: record).bucket_by_length(2))


@pytest.mark.parametrize("one_to_one", [False, True])
def test_map_batches_refuses_columns(numbers, one_to_one):
    with pytest.raises(cp.CorpusError, match="got a dict"):
        list(numbers(2).map_batches(lambda batch: {"a": batch, "b": batch}, 2, one_to_one=one_to_one))
