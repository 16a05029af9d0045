"""The shuffle by blocks, its lanes, and stream()."""

import gzip
import json
import random
from collections import Counter
from itertools import groupby, islice

import numpy as np
import pytest
from torch.utils.data import DataLoader
from torch.utils.data.graph_settings import apply_sharding

import corpuspipes as cp
from corpuspipes._leaves.text.leaf import TextFile
from tests.chains import flat, odd
from tests.helpers import ROOT, assert_records, files_in, on_ranks

FILES, LINES = 12, 150
ALL = list(range(FILES * LINES))
BLOCK = 10  # Records in a block, with the block size below.


@pytest.fixture
def shards(file, tmp_path, monkeypatch):
    """Sorted numbers in files of 15 blocks each."""
    monkeypatch.setattr("corpuspipes._leaves.base.BLOCK_BYTES", BLOCK * 5)

    def write(suffix="", **options):
        for i in range(FILES):
            text = "".join(f"{n:04}\n" for n in ALL[i * LINES : (i + 1) * LINES]).encode()
            if not (tmp_path / f"shards/{i:02}.txt{suffix}").exists():
                file(gzip.compress(text) if suffix else text, f"shards/{i:02}.txt{suffix}")
        return cp.files(tmp_path / f"shards/*.txt{suffix}", **options).read_lines().map(int)

    return write


@pytest.fixture
def reads(monkeypatch):
    """The number of records in each read from a file."""
    sizes, read = [], TextFile.read
    monkeypatch.setattr(TextFile, "read", lambda self, positions: sizes.append(len(positions)) or read(self, positions))
    return sizes


@pytest.mark.parametrize("window", [1, 7, 32, 1000])
def test_it_is_a_seekable_permutation(shards, window):
    for source, items in ((shards(), ALL), (shards().skip(1234).take(301) + shards().take(0), ALL[1234:1535])):
        pipe = source.shuffle(by="blocks", window=window, seed=1)
        order = list(pipe)
        assert sorted(order) == items != order
        assert_records(pipe.take(400), order[:400])
        assert [place for ((_, place),) in map(pipe.locate, (0, 77))] == [order[i] % LINES for i in (0, 77)]
    assert list(shards().take(0).shuffle(by="blocks")) == []


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_each_window_draws_on_the_whole_corpus(shards, suffix):
    order = np.array(list(shards(suffix).shuffle(by="blocks", window=6, seed=0)))
    for window in order.reshape(-1, 6 * BLOCK):
        assert np.bincount(window // 300).tolist() == [BLOCK] * 6
        assert len(set(window[:BLOCK] // 300)) > 2


def test_compressed_shards_are_gone_through_a_few_at_a_time(shards):
    order = np.array(list(shards(".gz").shuffle(by="blocks", window=4, seed=0))) // LINES
    spans = [np.flatnonzero(order == i)[[0, -1]] for i in range(FILES)]
    assert max(sum(first <= at <= last for first, last in spans) for at in range(len(order))) == 4


def test_the_order_does_not_depend_on_the_cache(shards, tmp_path):
    def order(**options):
        return list(iter(shards(".gz", **options).shuffle(by="blocks", window=4, seed=5)))

    cold = order()
    assert (
        cold
        == order()
        == order(keep="compressed", index_dir=tmp_path / "a")
        == order(keep="plain", index_dir=tmp_path / "b")
    )


def test_the_order_is_new_each_epoch(shards):
    pipe = shards().shuffle(by="blocks", window=4)
    loader = cp.ResumableLoader(pipe, 100, collate_fn=list)
    assert list(pipe) != list(pipe)
    assert list(loader) != list(loader)
    assert list(iter(DataLoader(pipe, None, shuffle=False))) == ALL


def test_functions_run_only_for_what_is_taken_and_records_are_never_shared(file):
    calls = []
    lists = file("[]\n" * 50).read_jsonl().map(lambda record: calls.append(1) or record).shuffle(by="blocks", seed=0)
    mapped = lists.to_map_dataset()
    for _ in range(2):
        batch = mapped[3:6]
        assert batch == [[], [], []]
        batch[0].append("changed")
    assert len(calls) == 6


@pytest.mark.parametrize("mixed", [False, True])
def test_lanes_read_each_block_about_once(shards, reads, mixed):
    pipe = shards().shuffle(by="blocks", window=4)
    pipe = cp.mix([pipe, shards().shuffle(by="blocks", window=4)], [1, 1]) if mixed else pipe
    ways = {
        "DataLoader": lambda shard: iter(apply_sharding(pipe.map(abs), 4, shard)),
        "ResumableLoader": lambda rank: flat(cp.ResumableLoader(pipe, 8, rank=rank, world_size=4, collate_fn=list)),
    }
    for way, read in ways.items():
        reads.clear()
        assert sorted(flat(map(list, map(read, range(4))))) == sorted(ALL * (1 + mixed)), way
        assert sum(reads) <= 1.15 * len(pipe), way


def test_workers_have_lanes_too(shards):
    pipe = shards().shuffle(by="blocks", window=4, seed=0)
    order = list(pipe)
    for loader in (DataLoader, cp.ResumableLoader):
        batches = list(iter(loader(pipe, 9, num_workers=2, collate_fn=list)))
        assert flat(batches[::2]) + flat(batches[1::2]) == order


def test_lanes_keep_phases_in_order(shards):
    first, second = shards().shuffle(by="blocks", window=4), shards().map(int.__invert__).shuffle(by="blocks", window=4)
    pipe = cp.mix([first, second], phases=[(301, [1, 0]), (200, [0, 1])])
    found = [list(iter(apply_sharding(pipe.map(int), 3, shard))) for shard in range(3)]
    assert [[key for key, _ in groupby(number < 0 for number in share)] for share in found] == [[False, True]] * 3
    assert len(set(flat(found))) == 501


def loaders(pipe, ranks, batch_size, workers, state=None, **options):
    made = [
        cp.ResumableLoader(pipe, batch_size, rank=rank, world_size=ranks, collate_fn=list, **options)
        for rank in range(ranks)
    ]
    for loader in made:
        loader._workers.count = workers  # Deals the lanes of that many workers, and starts none.
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
    return made


@pytest.mark.parametrize("seed", range(60))
def test_any_history_of_layouts_gives_each_record_once(numbers, seed):
    pick = random.Random(seed)
    count = pick.randint(40, 300)
    pipe = numbers(300).take(count).shuffle(by="blocks")
    if seed % 2:
        pipe = cp.mix([pipe], phases=[(count // 3, [1]), (count - count // 3, [1])])
    seen, state = [], None
    for last in (False, False, False, True):
        ranks = loaders(pipe, pick.randint(1, 3), pick.randint(1, 4), pick.randint(1, 3), state, even=None)
        left = (count - len(seen)) // (len(ranks) * ranks[0].batch_size)
        steps = None if last else pick.randint(0, max(left - 1, 0))
        seen += flat(flat(list(islice(loader, steps)) for loader in ranks))
        state = ranks[0].state_dict()
        assert all(loader.state_dict() == state for loader in ranks)
    assert sorted(seen) == list(range(count))
    assert (state["epoch"], state["position"]) == (1, 0)


def test_resuming_gives_the_unbroken_run_and_reads_one_window_first(shards, reads):
    def loader(workers):
        return cp.ResumableLoader(shards(".gz").shuffle(by="blocks", window=4), 7, num_workers=workers, collate_fn=list)

    broken, resumed, alone = loader(2), loader(2), loader(0)
    batches = iter(broken)
    before = list(islice(batches, 100))
    for one in (resumed, alone):
        one.load_state_dict(broken.state_dict())
    assert list(resumed) == list(batches)
    reads.clear()
    first = next(iter(alone))
    assert sum(reads) == 4 * BLOCK
    rest = list(alone)
    assert rest[0] == first and sorted(flat([*before, *rest])) == ALL


def test_a_stored_state_with_lanes_resumes_at_the_same_batches(shards):
    stored = json.loads((ROOT / "tests/stored/lanes-1.json").read_text())
    ranks = loaders(shards(".gz").shuffle(by="blocks", window=4), 2, 5, 2, stored["state"])
    assert [list(islice(loader, 2)) for loader in ranks] == stored["next batches"]


def test_a_damaged_list_of_lanes_is_refused(shards):
    (loader,) = loaders(shards().shuffle(by="blocks"), 1, 5, 2)
    next(iter(loader))
    state = loader.state_dict()
    for lanes in ([[0, 0, 1, 1, False]], [[9, 1, 1, 1, False]], [[0, 1]], "x"):
        with pytest.raises(cp.StateError, match="damaged"):
            loader.load_state_dict(state | {"version": 1, "data": state["data"].split()[0], "lanes": lanes})


@pytest.mark.parametrize("options", [{"by": "files"}, {"window": 3}, {"by": "blocks", "window": 0}])
def test_wrong_arguments(numbers, options):
    with pytest.raises(ValueError, match=r"by|window"):
        numbers(3).shuffle(**options)


def test_a_stream_needs_no_index_and_no_copy(shards, torch_home):
    stream = (shards(".gz").skip(5) + shards()).stream().filter(odd)
    assert list(stream) == ALL[5::2] + ALL[1::2]
    assert sorted(iter(DataLoader(stream, None, shuffle=True, num_workers=2))) == sorted(ALL[5::2] + ALL[1::2])
    with pytest.raises(TypeError, match="no length"):
        len(shards().stream())
    with pytest.raises(TypeError, match="straight after the reader"):
        shards().shuffle(seed=1).stream()
    assert not files_in(torch_home)


@pytest.mark.parametrize("count", [1, 5, 12, 13, 31])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_stream_is_sharded_by_files_however_few_they_are(shards, count, shuffle):
    found = [
        list(iter(apply_sharding(shards().stream().set_shuffle(shuffle).set_seed(3), count, i))) for i in range(count)
    ]
    assert sorted(flat(found)) == ALL
    assert all(found)
    if count <= FILES:
        assert {size for share in found for size in Counter(n // LINES for n in share).values()} == {LINES}
        assert (found[0] == flat(ALL[i * LINES : (i + 1) * LINES] for i in range(0, FILES, count))) != shuffle


def test_shuffle_after_a_stream_reorders_files_and_records(shards):
    firsts = [list(islice(shards().stream().shuffle(buffer_size=9, seed=seed), 20)) for seed in range(5)]
    assert len({first[0] // LINES for first in firsts}) > 1
    assert all(first != sorted(first) for first in firsts)


def test_on_two_ranks(shards):
    pipes = shards(".gz").stream(), shards(".gz").take(0).stream(), shards(".gz").shuffle(by="blocks", window=4)

    def read():
        found = [flat(iter(DataLoader(pipe, 50, num_workers=2, collate_fn=list))) for pipe in pipes]
        return [*found, flat(cp.ResumableLoader(pipes[2], 7, num_workers=2, collate_fn=list))]

    assert [sorted(flat(ranks)) for ranks in zip(*on_ranks(2, read), strict=True)] == [ALL, [], ALL, ALL]


def test_a_state_resumes_on_the_same_shards_unpacked(shards):
    packed, plain = (
        cp.ResumableLoader(shards(end).shuffle(by="blocks", window=4), 50, collate_fn=list) for end in (".gz", "")
    )
    first = flat(islice(packed, 9))
    plain.load_state_dict(packed.state_dict())
    assert sorted(first + flat(plain)) == ALL
