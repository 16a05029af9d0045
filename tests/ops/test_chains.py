"""Any chain gives its own records under any loader."""

import os
import pickle
import threading
from collections import Counter
from itertools import chain, islice

import pytest
import torch.utils.data.datapipes.iter as stock
from torch.utils.data import ChainDataset, DataLoader, IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.graph_settings import apply_sharding

import corpuspipes as cp
from corpuspipes.datasets import AG_NEWS
from tests import random_chains
from tests.chains import flat, odd
from tests.formats.test_properties import Counting
from tests.helpers import Child, on_ranks

ALL = list(range(100))


def records(pipe, **options):
    return list(iter(DataLoader(pipe, batch_size=None, **options)))


def test_random_chains(tmp_path):
    assert Child(lambda: random_chains.check(tmp_path, seed=0, count=80) or True).result()


@pytest.mark.parametrize("options", [{"shuffle": True}, {"num_workers": 2}], ids=str)
def test_pairs_stay_pairs_whichever_side_is_foreign(numbers, options):
    de, en = numbers(100), numbers(100).map(str)
    for pipe in (de.filter(int.__instancecheck__).zip(en), IterableWrapper(ALL).zip(en), stock.Zipper(de, en)):
        found = [tuple(pair) for pair in records(pipe, **options)]
        assert sorted(found) == [(i, str(i)) for i in ALL]
        assert (found != sorted(found)) == ("shuffle" in options)


def test_stages_after_a_foreign_pairing_still_run_once_a_record(numbers, tmp_path):
    def logged(pair):
        with open(tmp_path / "calls", "a") as log:
            log.write("x")
        return pair[0]

    assert records(stock.Zipper(numbers(100), numbers(100)).map(logged), num_workers=2) == ALL
    assert (tmp_path / "calls").read_text() == "x" * 100


@pytest.mark.torchdata09
def test_a_keyed_map_of_torchdatas_is_filled_whole(numbers):
    from torchdata.datapipes.map import IterToMapConverter

    for make in (IterToMapConverter, lambda pipe: pipe.to_map_datapipe()):
        assert records(make(numbers(100).enumerate()), num_workers=2, sampler=ALL) == ALL


@pytest.mark.torchdata09
def test_a_foreign_shuffle_that_is_read_twice_has_one_order_for_all_workers(numbers):
    assert sorted(records(stock.Shuffler(numbers(100)).cycle(2), num_workers=2)) == sorted(ALL * 2)


class ShardsItself(IterDataPipe):
    def __init__(self, mapped):
        self.mapped = mapped

    def __iter__(self):
        yield from self.mapped[get_worker_info().id :: 2]


def test_torchs_pipes_over_our_map_are_sharded_unless_something_else_does_it(numbers):
    mapped = numbers(100).to_map_dataset()
    for pipe in (
        mapped.shuffle(),
        mapped.map(abs).shuffle().sharding_filter(),
        IterableWrapper(mapped),
        ShardsItself(mapped),
    ):
        assert sorted(records(pipe, num_workers=2)) == ALL


@pytest.mark.torchdata09
def test_a_multiplexer_that_draws_differently_on_each_rank(numbers):
    from torchdata.datapipes.iter import SampleMultiplexer

    first, second = numbers(50), IterableWrapper(ALL[50:])
    assert sorted(flat(on_ranks(2, lambda: records(SampleMultiplexer({first: 1, second: 1}))))) == ALL


@pytest.mark.parametrize("weights", [[1, 1], [3, 1], [1, 1, 1, 1], [1, 2]])
@pytest.mark.parametrize("shards", [2, 3, 4, 8])
def test_each_shard_gets_a_mixs_sources_in_proportion(numbers, weights, shards):
    sources = [numbers(10_000 * i, 10_000 * i + 240 * weight).shuffle() for i, weight in enumerate(weights)]
    mixed = cp.mix(sources, weights)
    counted = mixed.filter(int.__instancecheck__).enumerate()
    ways = {
        "seeking": lambda shard: apply_sharding(mixed.map(abs), shards, shard),
        "counted": lambda shard: apply_sharding(counted.map(lambda pair: pair[1]), shards, shard),
        "resumable": lambda shard: flat(cp.ResumableLoader(mixed, 5, rank=shard, world_size=shards, collate_fn=list)),
    }
    for way, read in ways.items():
        found = [list(iter(read(shard))) for shard in range(shards)]
        assert sorted(flat(found)) == sorted(mixed), way
        for share in found:
            counts = Counter(number // 10_000 for number in share)
            assert all(abs(counts[i] - 240 * weight / shards) <= 6 for i, weight in enumerate(weights)), way


@pytest.mark.parametrize("kind", ["pipe", "stream", "map"])
def test_a_shard_that_appears_while_workers_start_is_seen_by_none(file, tmp_path, kind):
    for start in (50, 0):
        file("".join(f"{i}\n" for i in range(start, start + 50)), f"shards/b{start:02}")
    pipe = cp.files(tmp_path / "shards/*").read_lines().map(int)

    def arrive(worker):
        file("-1\n-2\n-3\n", f"shards/a{worker}")

    dataset = {"pipe": pipe, "stream": pipe.flatmap(lambda i: [i]), "map": pipe.to_map_dataset()}[kind]
    assert flat(iter(DataLoader(dataset, 1, num_workers=2, worker_init_fn=arrive, collate_fn=list))) == ALL


def test_a_file_that_changes_while_workers_start_is_an_error(file):
    pipe = file("1\n2\n").read_lines()
    with pytest.raises(cp.FileChanged, match=r"data\.txt"):
        records(pipe, num_workers=2, worker_init_fn=lambda _: file("0\n1\n2\n"))


def test_a_worker_that_does_not_fork_refuses_another_list_of_files(file, tmp_path):
    file("1\n", "shards/b")
    pipe = cp.files(tmp_path / "shards/*").read_lines()
    assert records(pipe, num_workers=2) == ["1"]
    pickled = pickle.dumps(pipe)
    file("0\n", "shards/a")
    with pytest.raises(cp.FileChanged):
        next(iter(pickle.loads(pickled)))


def test_ranks_that_find_different_files_say_so(file, tmp_path):
    file("1\n2\n", "0/a"), file("1\n2\n", "1/a"), file("3\n", "1/b")

    def read():
        import torch.distributed as dist

        try:
            return records(cp.files(tmp_path / f"{dist.get_rank()}/*").read_lines())
        except cp.FileChanged as error:
            return str(error)

    assert sum("same files" in found for found in on_ranks(2, read)) == 1


def failing(number):
    if number == 7:
        raise cp.ParseError("seven")
    return number


def test_an_iterator_that_has_raised_never_goes_on_with_a_gap(file, numbers):
    broken = file("".join(f"{i}\n" if i != 7 else "{\n" for i in range(30_000))).read_jsonl()
    for source in (broken, numbers(30_000).map(failing)):
        mapped = source.to_map_dataset()
        for pipe in (
            *(source, source.map(abs), source + source, source.take(99), source.skip(1), source.shuffle(seed=1)),
            *(source.filter(odd), source.batch(2), source.zip(source), source.enumerate(), source.collate(abs)),
            *(source.filter(odd).take(9), source.cycle(), mapped, cp.mix([source, source])),
            *(cp.ResumableLoader(source, 4), DataLoader(source, 4)),
        ):
            items = iter(pipe)
            with pytest.raises(cp.ParseError):
                list(iter(items.__next__, None))
            for _ in range(3):
                with pytest.raises(cp.ParseError):
                    next(items)


def test_a_loaders_shuffle_does_not_outlast_it(numbers):
    def in_a_thread(pipe):
        found = []
        thread = threading.Thread(target=lambda: found.extend(iter(pipe)))
        thread.start(), thread.join()
        return found

    pipe = numbers(100)
    taken = pipe.filter(odd).take(20)
    for source, expected in ((pipe, ALL), (taken, ALL[1:40:2])):
        running = iter(DataLoader(source, None, shuffle=True))
        assert in_a_thread(source) == expected
        assert expected != (found := list(running)) and sorted(found) == expected
        assert list(iter(source)) == in_a_thread(source) == records(source) == expected
        assert records(ChainDataset([source])) == expected
    assert records(random_chains.Mine(pipe), shuffle=True) != ALL == in_a_thread(pipe)


def test_a_loader_keeps_the_users_seed(numbers):
    pipe, twin = (numbers(100).shuffle().set_seed(3) for _ in range(2))
    records(pipe)
    assert list(pipe) == list(twin)


def test_a_length_is_exact_or_a_type_error(numbers):
    pipe = numbers(21) + IterableWrapper(range(21))
    loader = DataLoader(pipe, 4, num_workers=3)
    assert len(loader) == sum(1 for _ in loader) == 12
    loader = DataLoader(stock.Concater(numbers(21), numbers(21)), 4, num_workers=3)
    assert len(loader) == sum(1 for _ in loader) == 12
    for inexact in (numbers(21).filter(odd), numbers(21).flatmap(range)):
        assert inexact
        with pytest.raises(TypeError):
            len(DataLoader(inexact, 4, num_workers=3))
    assert len(DataLoader(numbers(21).filter(odd).set_length(10), 4, num_workers=3)) == 3


def test_an_endless_cycle_feeds_every_shard(numbers):
    assert list(islice(apply_sharding(numbers(2).cycle(), 3, 2), 3)) == [0, 0, 0]
    assert list(iter(numbers(2).filter(bool).filter(lambda _: False).cycle())) == []


def test_next_says_to_call_iter(numbers):
    for pipe in (numbers(3), numbers(3).filter(odd)):
        with pytest.raises(TypeError, match=r"next\(iter\(dataset\)\)"):
            next(pipe)


def test_repr_shows_the_chain_and_fetches_nothing(mirror, torch_home):
    pipe = AG_NEWS(split="test", offset=2).shuffle(seed=1).filter(odd).batch(4)
    assert repr(pipe) == str(pipe) == "AG_NEWS(split='test').skip(2).shuffle(seed=1).filter(odd).batch(4)"
    assert repr(pipe.collate().to_map_dataset()).endswith(".batch(4).collate().to_map_dataset()")
    assert repr(pipe.groupby(len, buffer_size=9)).endswith(".groupby(...)")
    assert "secret" not in repr(Counting().read("https://me:secret@example.org/a?token=secret"))
    assert not mirror.requests
    assert not torch_home.exists()


def test_a_thousand_pipes_are_joined(file):
    files = file("1\n")
    pipe = files.read_lines()
    for _ in range(999):
        pipe = pipe + files.read_lines()
    assert records(pipe) == ["1"] * len(pipe) == ["1"] * 1000


def test_a_chain_that_reuses_its_result_stays_small(numbers):
    pipe, items = numbers(400), list(range(400))
    for k in range(200):
        pipe, items = pipe.take(k) + pipe.skip(k + 1), items[:k] + items[k + 1 :]
    assert len(repr(pipe)) < 500
    assert (
        list(pipe)
        == records(pickle.loads(pickle.dumps(pipe)))
        == [pipe.to_map_dataset()[i] for i in range(200)]
        == items
    )
    loader = cp.ResumableLoader(pipe, 200, collate_fn=list)
    assert loader.state_dict()["data"] != cp.ResumableLoader(pipe.skip(1) + pipe.take(1)).state_dict()["data"]
    assert list(loader) == [items]


def test_plus_leaves_foreign_data_alone():
    class Untouchable:
        def __reduce__(self):
            pytest.fail("the data was pickled")

    class Watched(list):
        def __iter__(self):
            return chain(islice(super().__iter__(), 100), map(pytest.fail, ["the data was walked"]))

    data = IterableWrapper(Watched([Untouchable()] * 1000))
    assert isinstance(data + data, ChainDataset)


def test_many_files_leave_select_its_descriptors(tmp_path):
    import resource

    for i in range(700):
        (tmp_path / f"{i}.txt").write_text("a\n" * 9)

    def read():
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        before, pipe = len(os.listdir("/dev/fd")), cp.files(tmp_path / "*.txt").read_lines()
        assert sum(1 for _ in pipe.shuffle()) == 6300
        return len(os.listdir("/dev/fd")) - before

    assert Child(read).result() < 600


def test_a_programs_own_form_wins_over_a_new_method(numbers, monkeypatch):
    class Mine(IterDataPipe):
        def __init__(self, source, *arguments):
            self.source = source

        def __iter__(self):
            return (-number for number in self.source)

    assert not {"select", "shard"} & IterDataPipe.functions.keys()
    monkeypatch.setattr(IterDataPipe, "functions", dict(IterDataPipe.functions))
    IterDataPipe.register_datapipe_as_function("select", Mine)
    assert isinstance(numbers(3).select("anything"), Mine)
    assert list(numbers(3).select()) == [0, -1, -2]
