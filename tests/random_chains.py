"""Random chains of every kind of stage, each beside the plain list that it must equal.

test_chains.py reads a few of them under each loader, and `python -m tests.random_chains 3000` many.
"""

import importlib.util
import random
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, pairwise, zip_longest
from operator import itemgetter
from pathlib import Path

import torch
import torch.utils.data.datapipes.iter as stock
from torch.utils.data import DataLoader, IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from tests.helpers import on_ranks

HAS_09 = importlib.util.find_spec("torchdata.datapipes") is not None


def folded(values):
    """One number for several, which any mispairing changes."""
    return hash(tuple(-1 if value is None else value for value in values)) % 1_000_003


def indivisible(by, number):
    return number % by != 0


def twice(number):
    return [number, number + 500][: number % 3]


def each_plus_one(numbers):
    return [number + 1 for number in numbers]


def size(number):
    return number % 7


def parity(number):
    return number % 2


def doubled(number):
    return number, -number


def lists(items, count):
    return [items[i : i + count] for i in range(0, len(items), count)]


class Mine(IterDataPipe):
    """A user's own stage, which treats each record alone."""

    per_record = True

    def __init__(self, *sources):
        self.sources = sources

    def __iter__(self):
        for source in self.sources:
            yield from source


class Pairwise(IterDataPipe):
    """One that does not, and does not say so."""

    def __init__(self, source):
        self.source = source

    def __iter__(self):
        yield from map(folded, pairwise(self.source))


def zipped(first, second):
    return first.zip(second, strict=False) if is_ours(first) else first.zip(second)


def split(pipe, items, n):
    weights = {"a": n, "b": 3}
    numbers = IterableWrapper(range(len(items))).to_map_dataset().to_iter_datapipe()
    chosen = numbers.random_split(weights, n, target="b")  # test_forms.py holds this to torchdata's draws.
    return pipe.random_split(weights, n, len(items), "b"), [items[i] for i in chosen]


def seeded(pipe, items, n):
    """After a map over columns it draws from a buffer, as it does on a stream."""
    shuffled, places = pipe.shuffle(seed=n), positions(len(items))
    places = places if isinstance(shuffled, cp.Records) else places.map_batches(list, 1)
    return shuffled, [items[i] for i in places.shuffle(seed=n)]


def rejoined(pipe, items, n):
    return pipe.shuffle().take(n) + pipe.shuffle().skip(n), items


def two_branches(first, second):
    return first.concat(second.map(int.__invert__))


def turns(*sides):
    return list(chain.from_iterable(zip(*sides, strict=False)))


# Each takes a pipe, its list and a small number, and those of two sides take another pipe and list too.
ANY_ORDER = {
    "map": lambda p, x, n: (p.map(int.__invert__), [~i for i in x]),
    "filter": lambda p, x, n: (p.filter(partial(indivisible, n + 1)), [i for i in x if i % (n + 1)]),
    "batch, unbatch": lambda p, x, n: (p.batch(n).unbatch(), x),
    "columns": lambda p, x, n: (p.map(doubled).map(abs, input_col=1).map(sum), [i + abs(i) for i in x]),
    "user's": lambda p, x, n: (Mine(p), x),
    "torch's Filter": lambda p, x, n: (stock.Filter(p, partial(indivisible, 3)), [i for i in x if i % 3]),
    "torch's Batcher": lambda p, x, n: (stock.UnBatcher(stock.Batcher(p, n)), x),
    "IterableWrapper": lambda p, x, n: (IterableWrapper(p, deepcopy=False), x),
    "sharding_filter": lambda p, x, n: (p.sharding_filter(), x),
    "fork": lambda p, x, n: (two_branches(*p.fork(2, -1)), x + [~i for i in x]),
    "demux": lambda p, x, n: (
        two_branches(*p.demux(2, parity, buffer_size=-1)),
        sorted(x, key=parity)[: len(x) - sum(map(parity, x))] + [~i for i in x if i % 2],
    ),
    "map and back": lambda p, x, n: (p.to_map_dataset().to_iter_datapipe(), x),
}
ANY_ORDER_NEW = {
    "flatmap": lambda p, x, n: (p.flatmap(twice), [j for i in x for j in twice(i)]),
    "map_batches": lambda p, x, n: (p.map_batches(each_plus_one, n), each_plus_one(x)),
    "cycle": lambda p, x, n: (p.cycle(n % 3), x * (n % 3)),
    "in_memory_cache": lambda p, x, n: (p.in_memory_cache(), x),
    "set_length": lambda p, x, n: (p.set_length(len(x)), x),
}
REORDERING = {
    "shuffle": lambda p, x, n: (p.shuffle(), x),
    "torch's Shuffler": lambda p, x, n: (stock.Shuffler(p, buffer_size=n), x),
    "bucket_by_length": lambda p, x, n: (p.bucket_by_length(n, length=size, pool_size=8).unbatch(), x),
}
REORDERING_NEW = {
    "bucketbatch": lambda p, x, n: (p.bucketbatch(n, batch_num=2, bucket_num=2, sort_key=sorted).unbatch(), x),
    "max_token_bucketize": lambda p, x, n: (p.max_token_bucketize(9, size, buffer_size=n).unbatch(), x),
}
COUNTING = {
    "skip": lambda p, x, n: (p.skip(n), x[n:]),
    "take": lambda p, x, n: (p.take(5 * n), x[: 5 * n]),
    "batch, skip": lambda p, x, n: (p.batch(n).skip(1).map(folded), list(map(folded, lists(x, n)[1:]))),
    "a user's pairs": lambda p, x, n: (Pairwise(p), list(map(folded, pairwise(x)))),
    "groupby": lambda p, x, n: (p.groupby(size).map(folded), [folded(group) for group in by_size(x)]),
    "demux, mux": lambda p, x, n: (
        stock.Multiplexer(*p.demux(2, parity, buffer_size=-1)),
        turns([i for i in x if not i % 2], [i for i in x if i % 2]),
    ),
}
COUNTING_NEW = {
    "header": lambda p, x, n: (p.header(4 * n), x[: 4 * n]),
    "enumerate": lambda p, x, n: (p.enumerate(n).map(folded), list(map(folded, enumerate(x, n)))),
    "random_split": split,
}
ONLY_OURS = {
    "one to one": lambda p, x, n: (p.map_batches(each_plus_one, n, one_to_one=True), each_plus_one(x)),
}
ONLY_09 = {
    "add_index": lambda p, x, n: (
        p.map(partial(dict.fromkeys, "a")).add_index().map(dict.values).map(folded),
        [folded((i, k)) for k, i in enumerate(x)],
    ),
    "repeat": lambda p, x, n: (p.repeat(2), turns(x, x)),
    "prefetch": lambda p, x, n: (p.prefetch(n), x),
    "unzip": lambda p, x, n: (stock.Zipper(*p.map(doubled).unzip(2)).map(folded), [folded(doubled(i)) for i in x]),
}
SEEKING = {
    "select": lambda p, x, n: (p.select(range(len(x))[::-n]), x[::-n]),
    "shard": lambda p, x, n: (p.shard(2, 1), x[-(-len(x) // 2) :]),
    "seeded shuffle": seeded,
    "unique": lambda p, x, n: (p.filter(bool).unique(str, version=n), list(dict.fromkeys(filter(None, x)))),
    "mix": lambda p, x, n: (cp.mix([p, p.map(abs).to_map_dataset()], [1, 1]), turns(x, list(map(abs, x)))),
}
JOINING = {
    "+": lambda p, x, q, y: (p + q, x + y),
    "+ on the right": lambda p, x, q, y: (q + p, y + x),
    "torch's Concater": lambda p, x, q, y: (stock.Concater(q, p), y + x),
}
PAIRING = {
    "zip": lambda p, x, q, y: (
        zipped(p, q.filter(partial(indivisible, 10**9))).map(folded),
        list(map(folded, zip(x, filter(None, y), strict=False))),
    ),
    "zip of batches": lambda p, x, q, y: (
        zipped(p.batch(2).map(folded), q.batch(3).map(folded)).map(folded),
        list(map(folded, zip(map(folded, lists(x, 2)), map(folded, lists(y, 3)), strict=False))),
    ),
    "torch's Zipper": lambda p, x, q, y: (stock.Zipper(q, p).map(folded), list(map(folded, zip(y, x, strict=False)))),
    "mux": lambda p, x, q, y: (p.mux(q), turns(x, y)),
}
if HAS_09:
    PAIRING["zip_longest"] = lambda p, x, q, y: (p.zip_longest(q).map(folded), list(map(folded, zip_longest(x, y))))


def by_size(items):
    """The groups in the order of their first members."""
    first = list(dict.fromkeys(map(size, items)))
    return [list(group) for _, group in groupby(sorted(items, key=lambda i: first.index(size(i))), size)]


def positions(count):
    return cp.datapipes.IterToMapConverter(range(count)).to_iter_datapipe()


def is_ours(pipe):
    return hasattr(type(pipe), "set_shuffle") and hasattr(type(pipe), "header")


def source(pick, numbers, foreign):
    start, stop = sorted(pick.choices(range(61), k=2)) if pick.random() < 0.3 else (0, pick.randrange(20, 61))
    items = list(range(start, stop))
    if foreign and pick.random() < 0.5:
        pipe = IterableWrapper(items)
        return (pipe.sharding_filter() if pick.random() < 0.3 else pipe), items
    return numbers.take(stop).skip(start), items


def random_chain(pick, numbers, depth, side=False):
    """A pipe, its records, the steps that made it, and whether the list has their order."""
    (pipe, items), steps, ordered = source(pick, numbers, side), [], True
    for _ in range(pick.randint(0 if side else 1, depth)):
        new_forms = HAS_09 or is_ours(pipe)
        choices = ANY_ORDER | JOINING | REORDERING | (ANY_ORDER_NEW | REORDERING_NEW if new_forms else {})
        if is_ours(pipe):
            choices |= {"a shuffle, cut and joined": rejoined}
        if ordered:
            choices |= COUNTING | PAIRING | (COUNTING_NEW if new_forms else {}) | (ONLY_09 if HAS_09 else {})
            choices |= ONLY_OURS if is_ours(pipe) else {}
            choices |= SEEKING if isinstance(pipe, cp.Records) else {}
        name = pick.choice([name for name in choices for _ in range(1 if name in REORDERING | REORDERING_NEW else 3)])
        if name in JOINING or name in PAIRING:
            other, its_items, its_steps, its_order = random_chain(pick, numbers, depth // 3, side=True)
            if (name in PAIRING and not its_order) or (side and not is_ours(pipe)):
                continue
            pipe, items = choices[name](pipe, items, other, its_items)
            steps, ordered = [*steps, (name, its_steps)], ordered and its_order
        elif items or name not in ("random_split", "mix"):
            pipe, items = choices[name](pipe, items, pick.randint(1, 5))
            steps.append(name)
            ordered = ordered and name not in REORDERING | REORDERING_NEW and choices[name] is not rejoined
    return pipe, items, steps, ordered


def tagged(tag, number):
    worker = get_worker_info()
    return tag, worker.id if worker else 0, number


def assert_whole(chains, found, how):
    got = [Counter() for _ in chains]
    for tag, _, number in found:
        got[tag][number] += 1
    for (_, items, steps, _), counted in zip(chains, got, strict=True):
        assert counted == Counter(items), (how, steps)


def with_dataloader(chains, everything, workers, shuffle):
    """This rank's records. Each chain's own loader must also know its number of batches, or say that it does not."""
    found = list(iter(DataLoader(everything, 64, shuffle, num_workers=workers, collate_fn=list)))
    found = list(chain.from_iterable(found))
    shares = Counter(map(itemgetter(0, 1), found))
    for tag, (pipe, _, steps, _) in enumerate(chains):
        if "header" not in str(steps) and "set_length" not in str(steps):  # torchdata's own header guesses.
            with suppress(TypeError):
                batches = sum(-(-shares[tag, worker] // 4) for worker in range(workers or 1))
                assert len(DataLoader(pipe, 4, num_workers=workers)) == batches, (workers, steps)
    return found


def with_dataloader2(everything, workers, shuffle):
    from torchdata.dataloader2 import DataLoader2, InProcessReadingService, MultiProcessingReadingService
    from torchdata.dataloader2.adapter import Shuffle

    service = MultiProcessingReadingService(workers, None, 0, 0) if workers else InProcessReadingService()
    with DataLoader2(everything.batch(64), Shuffle(shuffle), service) as loader:
        return list(chain.from_iterable(loader))


def check(folder, seed, count, depth=6):
    """Read `count` chains in every way. They share each loader, since starting workers is what takes the time."""
    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    Path(folder, "numbers").write_text("".join(f"{i}\n" for i in range(61)))
    pick, numbers = random.Random(seed), cp.files(Path(folder, "numbers"), index_dir=folder).read_lines().map(int)
    chains = [random_chain(pick, numbers, depth) for _ in range(count)]
    parts = [pipe.map(partial(tagged, tag)) for tag, (pipe, *_) in enumerate(chains)]
    # As a user's stage over them, the loader meets each chain as it is. Joined to a pipe of ours, it meets ours.
    both = {"a foreign root": Mine(*parts), "our root": positions(0).concat(*parts)}

    def plainly():
        for pipe, items, steps, ordered in chains:
            records = list(iter(pipe))
            assert (records if ordered else sorted(records)) == (items if ordered else sorted(items)), steps

    plainly()
    layouts = [(workers, shuffle) for workers in range(4) for shuffle in (None, True, False)]
    for root, everything in both.items():
        for workers, shuffle in [(0, True), (2, None), (3, True), pick.choice(layouts)]:
            assert_whole(chains, with_dataloader(chains, everything, workers, shuffle), (root, workers, shuffle))
        if HAS_09:
            layout = pick.choice([0, 2, 3]), pick.random() < 0.7
            assert_whole(chains, with_dataloader2(everything, *layout), (root, "DataLoader2", layout))

    ways = [(root, workers, pick.random() < 0.6) for root in both for workers in (0, 2)]
    ranks = on_ranks(2, lambda: [with_dataloader(chains, both[root], *layout) for root, *layout in ways])
    for way, *found in zip(ways, *ranks, strict=True):
        assert_whole(chains, chain(*found), ("2 ranks", way))

    seekable = positions(0).concat(
        *(p if isinstance(p, cp.Records) else p.to_map_dataset().to_iter_datapipe() for p in parts)
    )
    shuffle, options = pick.choice([None, True, False]), {"world_size": 2, "even": None, "collate_fn": list}
    loaders = [cp.ResumableLoader(seekable, 64, shuffle, rank=rank, num_workers=2 * rank, **options) for rank in (0, 1)]
    assert_whole(chains, chain.from_iterable(chain(*loaders)), "ResumableLoader")


if __name__ == "__main__":
    total, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    for seed, done in enumerate(range(0, total, 100), first):
        with tempfile.TemporaryDirectory() as folder:
            check(folder, seed, min(total - done, 100))
    print(f"{total} chains gave their lists' records under every loader")
