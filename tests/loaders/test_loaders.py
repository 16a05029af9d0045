"""Each record arrives once an epoch. tests/loaders/test_distributed.py does the same across ranks."""

import os

import pytest
import torch
from torch.utils.data import ChainDataset, DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.graph_settings import apply_sharding

import corpuspipes as cp
from tests.chains import Tag, all_at_once, by_tag, flat, odd, tagged_chains
from tests.helpers import Child, python
from tests.random_chains import Mine

ALL = list(range(101))


def records(pipe, **options):
    return list(iter(DataLoader(pipe, batch_size=None, **options)))


@pytest.mark.parametrize("shuffle", [None, True, False])
@pytest.mark.parametrize("workers", [0, 1, 2, 3])
def test_each_chain(numbers, workers, shuffle):
    chains = tagged_chains(numbers(101))
    side_by_side = Mine(*(pipe.map(Tag(name)) for name, (pipe, _) in chains.items()))  # They share the workers.
    found = by_tag(records(side_by_side, num_workers=workers, shuffle=shuffle))
    assert found == {name: expected for name, (_, expected) in chains.items()}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_start_method_with_persistent_workers(numbers, method):
    pipe, expected = all_at_once(numbers(101))
    loader = DataLoader(pipe, None, True, num_workers=2, multiprocessing_context=method, persistent_workers=True)
    first, second = list(iter(loader)), list(iter(loader))
    assert by_tag(first) == by_tag(second) == expected
    assert first != second


def test_workers_keep_the_global_order_and_decode_only_their_share(file):
    pipe = file("\n".join(map(str, ALL))).read_jsonl()
    torch.manual_seed(1)
    alone = records(pipe, shuffle=True)
    torch.manual_seed(1)
    assert records(pipe, shuffle=True, num_workers=3) == alone != ALL
    every_other_is_broken = file("0\n{\n" * 50).read_jsonl()
    assert list(apply_sharding(every_other_is_broken, 2, 0)) == [0] * 50


def test_a_loaders_shuffle_setting(numbers):
    pipe = numbers(101)
    fixed = list(pipe.shuffle(seed=3))
    assert records(pipe.shuffle(), shuffle=False) == ALL
    assert records(pipe.shuffle(seed=3), shuffle=False) == fixed
    assert records(pipe.skip(1), shuffle=True) != ALL[1:]
    assert list(pipe) == ALL
    assert records(pipe, shuffle=True) != ALL
    assert list(pipe.take(101)) == pipe.to_map_dataset()[:] == records(pipe, shuffle=False) == ALL


def test_a_shuffled_take_is_one_sample_for_all_workers(numbers):
    assert len(set(records(numbers(101).shuffle().take(90), num_workers=3))) == 90
    assert len(set(records(numbers(101).shuffle().filter(odd).skip(5), num_workers=3))) == 45


def test_a_pipe_read_twice_in_an_epoch(numbers):
    shuffled = numbers(101).shuffle().filter(odd)
    assert sorted(records(shuffled.concat(shuffled), num_workers=2)) == sorted(ALL[1::2] * 2)
    assert sorted(records(shuffled.skip(0).concat(shuffled), num_workers=2)) == sorted(ALL[1::2] * 2)


def test_each_loader_keeps_its_own_shuffle_setting_and_leaves_none_behind(numbers):
    pipe = numbers(101)
    shuffling, ordered, plain = (DataLoader(pipe, None, shuffle) for shuffle in (True, False, None))
    assert list(shuffling) != ALL
    assert list(DataLoader(shuffling.dataset, None)) != ALL  # As a framework remakes it.
    assert list(pipe) == list(plain) == list(ordered) == ALL
    assert list(shuffling) != ALL


@pytest.mark.parametrize(
    "paths_of",
    [
        lambda listing: listing.read_lines(),
        lambda listing: IterableWrapper(list(listing.read_lines())).shuffle().sharding_filter(),
    ],
    ids=["ours", "torch's"],
)
def test_a_pipe_of_paths_is_not_sharded_as_well(file, tmp_path, paths_of):
    for i in range(5):
        file(f"{2 * i}\n{2 * i + 1}\n", str(i))
    pipe = paths_of(file("".join(f"{tmp_path / str(i)}\n" for i in range(5)))).unpack().read_lines().map(int)
    assert sorted(records(pipe, num_workers=2, shuffle=True)) == list(range(10))


def test_a_long_run_of_plus(numbers):
    pipe = numbers(1)
    for _ in range(300):
        pipe += numbers(1)
    assert records(pipe) == [0] * 301


def test_plus_is_torchs_own_for_other_pipes():
    assert isinstance(IterableWrapper([1]) + IterableWrapper([2]), ChainDataset)


def test_a_pipe_that_the_loader_cannot_see_is_refused(numbers):
    with pytest.raises(cp.CorpusError, match="ChainDataset hides"):
        records(ChainDataset([numbers(9)]), num_workers=2)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("workers", [0, 2, 3])
def test_the_length_of_a_loader(numbers, workers, drop_last):
    pipe = numbers(102)
    for loader in (
        DataLoader(pipe, batch_size=10, num_workers=workers, drop_last=drop_last),
        DataLoader(pipe.batch(10, drop_last).map(sum), batch_size=None, num_workers=workers),
        DataLoader(pipe.bucket_by_length(10, length=abs), batch_size=None, num_workers=workers),
        DataLoader(pipe.batch(8).take(50), batch_size=None, num_workers=workers),
        DataLoader(pipe.to_map_dataset(), batch_size=10, num_workers=workers),
        DataLoader(pipe.take(100).even_shards("pad"), batch_size=None, num_workers=workers),
    ):
        assert len(loader) == sum(1 for _ in loader)
    assert len(pipe) == 102


@pytest.mark.parametrize(("how", "expected"), [("drop", ALL[:99]), ("pad", [0, *ALL])])
def test_even_shards(numbers, how, expected):
    pipe = numbers(101).even_shards(how).map(abs)
    shards = [list(apply_sharding(pipe, 3, shard)) for shard in range(3)]
    assert len(set(map(len, shards))) == 1
    assert sorted(flat(shards)) == expected
    assert list(apply_sharding(numbers(2).even_shards(how), 7, 5)) == [1] * (how == "pad")


@pytest.mark.parametrize("workers", [0, 2])
def test_the_map_is_whole_whatever_loaders_did(numbers, workers):
    pipe = apply_sharding(numbers(101), 2, 1)
    assert sorted(records(pipe.to_map_dataset(), shuffle=True, num_workers=workers)) == ALL
    assert records(pipe.filter(odd).to_map_dataset(), num_workers=workers) == ALL[1::2]


def test_a_workers_error_keeps_its_type(file):
    with pytest.raises(cp.ParseError, match="line 2"):
        records(file("1\n{\n").read_jsonl(), num_workers=2)


@pytest.mark.torchdata09
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("service", ["none", "in process", "fork", "spawn"])
def test_dataloader2(numbers, service, shuffle):
    from torchdata.dataloader2 import DataLoader2, InProcessReadingService, MultiProcessingReadingService
    from torchdata.dataloader2.adapter import Shuffle

    pipe, expected = all_at_once(numbers(101))
    assert by_tag(records(pipe)) == expected  # It has served a DataLoader first.
    services = {"none": None, "in process": InProcessReadingService()}
    service = services[service] if service in services else MultiProcessingReadingService(2, service)
    with DataLoader2(pipe, Shuffle(shuffle), service) as loader:
        first = list(loader)
        second = list(loader)
        loader.seed(1)
        assert not shuffle or list(loader) != list(loader)
    assert by_tag(first) == by_tag(second) == by_tag(records(pipe, num_workers=2)) == expected
    plain = [[numbers for name, numbers in epoch if name == "plain"] for epoch in (first, second)]
    assert (plain[0] != plain[1]) == shuffle


@pytest.mark.torchdata09
def test_dataloader2_with_workers_that_end_far_apart_still_pauses_and_reports_errors(numbers, file):
    from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService

    kept = [i for i in ALL if i % 3 == 1 or i < 5]
    with DataLoader2(numbers(101).filter(kept.__contains__), None, MultiProcessingReadingService(3)) as loader:
        items = iter(loader)
        items.limit(4)
        first = list(items)
        items.limit(None)
        items.resume()
        assert (first, list(items)) == (kept[:4], kept[4:])
    broken = DataLoader2(file("1\n{\n").read_jsonl(), None, MultiProcessingReadingService(2))
    with broken, pytest.raises(cp.ParseError, match="line 2"):
        list(broken)


@pytest.mark.torchdata09
def test_dataloader2_imports_where_torch_lacks_routeddecoder():
    script = """if True:
        import torch.utils.data.datapipes.iter as stock
        vars(stock).pop("RoutedDecoder", None)
        import corpuspipes
        from torchdata.dataloader2 import DataLoader2
        print(list(DataLoader2(stock.IterableWrapper([1]))))
    """
    assert python("-c", script).stdout == "[1]\n"


@pytest.mark.torchdata09
def test_spawned_workers_import_torchdata_where_torch_lacks_routeddecoder(tmp_path):
    # As in a notebook, the workers do not run the program's own import of corpuspipes.
    script = tmp_path / "script.py"
    script.write_text("""if True:
        import torch.utils.data.datapipes.iter as stock
        vars(stock).pop("RoutedDecoder", None)
        if __name__ == "__main__":
            import corpuspipes
            from torch.utils.data import DataLoader
            from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
            pipe = stock.IterableWrapper([1, 2]).header(1)
            print(list(DataLoader(pipe, None, num_workers=1, multiprocessing_context="spawn")))
            print(list(DataLoader2(pipe, None, MultiProcessingReadingService(1, "spawn"))))
    """)
    assert python(str(script)).stdout == "[1]\n[1]\n"


def test_bucketing_by_size_and_by_budget(file):
    words = file("\n".join("x" * (i * 37 % 50 + 1) for i in range(500))).read_lines()
    by_size = list(words.bucket_by_length(8, pool_size=100))
    assert sorted(map(len, by_size)) == [4] + [8] * 62
    assert sum(max(map(len, batch)) * len(batch) for batch in by_size) < 1.1 * sum(map(len, words))
    by_budget = list(iter(words.bucket_by_length(max_tokens=40, shuffle=False)))
    assert all(len(batch) == 1 or max(map(len, batch)) * len(batch) <= 40 for batch in by_budget)
    assert flat(by_budget) == sorted(flat(by_size)) == sorted(words)


class Logged(cp.DatasetReader):
    def __init__(self, log):
        self.log = log

    def note(self, step):
        with open(self.log, "a") as file:
            print(step, os.getpid(), file=file)

    def read_raw_data(self, path):
        self.note("read")
        yield from path.read_bytes().split(b";")

    def deserialize_raw_data(self, raw):
        self.note("deserialize")
        return {"digits": raw.decode()}

    def make_instance(self, digits):
        self.note("make")
        return int(digits)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_reader_reads_once_and_makes_instances_in_the_workers(tmp_path, method):
    (tmp_path / "data").write_text(";".join(map(str, ALL)))
    pipe = Logged(tmp_path / "log").read(tmp_path / "data")
    assert not (tmp_path / "log").exists()
    for _ in range(2):
        assert sorted(records(pipe, shuffle=True, num_workers=2, multiprocessing_context=method)) == ALL
    calls = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert [sum(step == name for step, _ in calls) for name in ("read", "deserialize", "make")] == [1, 202, 202]
    assert str(os.getpid()) not in {pid for step, pid in calls if step != "read"}

    (tmp_path / "log").unlink()
    loader = cp.ResumableLoader(pipe.skip(1), batch_size=50, collate_fn=list)
    loader.load_state_dict(loader.state_dict() | {"position": 97})
    assert (list(loader), pipe.to_map_dataset()[5]) == ([[98, 99, 100]], 5)
    assert (tmp_path / "log").read_text().count("make") == 4


def test_torchs_fake_process_group_gives_a_rank_its_share(numbers):
    pipe = numbers(8)

    def run():
        from torch.testing._internal.distributed.fake_pg import FakeStore

        torch.distributed.init_process_group("fake", rank=1, world_size=4, store=FakeStore())
        return [list(kind(pipe, batch_size=None)) for kind in (DataLoader, cp.ResumableLoader)]

    assert Child(run).result() == [[1, 5]] * 2
