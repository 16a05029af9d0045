"""Mixes with names, totals and phases, against plain lists."""

import random
from collections import Counter
from functools import partial
from itertools import chain, count, cycle, islice

import numpy as np
import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests.helpers import assert_records
from tests.tokens import turns

WEIGHTS = [0, 1, 1, 2, 7, 0.3, 1 / 3, 0.1234567890123456, 1e-3, 1e30]


def random_weights(pick, count):
    weights = pick.choices(WEIGHTS[: pick.choice([5, 9, 10])], k=count)
    return weights if any(weights) else [1] * count


@pytest.mark.parametrize("seed", range(40))
def test_a_mix_equals_taking_turns_among_lists(numbers, seed):
    pick = random.Random(seed)
    lengths = pick.choices([1, 4, 30, 100], k=pick.choice([1, 2, 3, 5, 11]))
    lists = [list(range(100 * i, 100 * i + length)) for i, length in enumerate(lengths)]
    sources = {f"s{i}": numbers(1100).skip(100 * i).take(length) for i, length in enumerate(lengths)}
    phases = [(pick.choice([0, 3, 150]), random_weights(pick, len(lists))) for _ in range(pick.randint(1, 3))]

    def check(pipe, expected):
        assert_records(pipe, expected)
        taken = Counter(record // 100 for record in expected)
        assert pipe.usage() == {f"s{i}": {"records": taken[i], "passes": taken[i] / n} for i, n in enumerate(lengths)}
        assert [pipe.locate(i)[0][1] for i in range(min(len(expected), 20))] == expected[:20]

    endless = [cycle(records) for records in lists]
    expected = [next(endless[source]) for length, weights in phases for source in islice(turns(weights), length)]
    check(cp.mix(sources, phases=phases), expected)
    total, weights = phases[0]
    check(cp.mix(sources, dict(reversed([*zip(sources, weights, strict=True)])), total=total), expected[:total])
    expected = []
    for source in turns(weights):
        if not lists[source]:
            break
        expected.append(lists[source].pop(0))
    check(cp.mix(sources, weights), expected)


@pytest.mark.parametrize("weights", [range(1, 301), np.random.default_rng(0).random(300)], ids=["whole", "long"])
def test_many_sources_far_into_a_mix(numbers, weights):
    base = numbers(3000)
    mixed = cp.mix([base.skip(10 * i).take(10) for i in range(300)], weights, total=10**15)
    assert [record // 10 for record in mixed.take(3000)] == list(islice(turns(weights), 3000))
    positions, records = random.Random(0).sample(range(10**15), 500), mixed.to_map_dataset()
    assert records.__getitems__(positions) == [records[i] for i in positions]
    assert records[-2500:] == [records[i] for i in range(-2500, 0)]


def test_a_shuffled_source_has_a_new_order_in_each_pass_and_epoch(numbers):
    mixed = cp.mix([numbers(20).shuffle(), numbers(100, 400).shuffle()], [1, 1], total=120)
    loader = cp.ResumableLoader(mixed, None)
    first, second = list(loader), list(loader)
    passes = [tuple(epoch[::2][start : start + 20]) for epoch in (first, second) for start in (0, 20, 40)]
    assert len(set(passes)) == 6 and all(sorted(one) == list(range(20)) for one in passes)
    assert len(set(first[1::2])) == 60 and set(first[1::2]) != set(second[1::2])


def by_loader(kind, pipe, shuffle=True, **options):
    loader = kind(pipe, 50, shuffle, collate_fn=list, **options)
    return lambda: [record for batch in loader for record in batch]


def by_set_epoch(pipe):
    epochs = count()
    return lambda: pipe.set_epoch(next(epochs)) or list(pipe)


def by_cycle(pipe):
    records = iter(pipe.cycle())
    return lambda: list(islice(records, len(pipe)))


def by_halves(read):
    return (half for _ in count() for epoch in [read()] for half in (epoch[:109], epoch[109:])).__next__


READERS = {
    "ResumableLoader": lambda pipe: by_loader(cp.ResumableLoader, pipe),
    "DataLoader": lambda pipe: by_loader(DataLoader, pipe),
    "persistent workers": lambda pipe: by_loader(DataLoader, pipe.map(abs), num_workers=2, persistent_workers=True),
    "a stream": lambda pipe: by_loader(DataLoader, pipe.filter(lambda _: True)),
    "a moved shuffle": lambda pipe: by_loader(DataLoader, pipe.filter(lambda _: True).shuffle(), None),
    "+ and even_shards": lambda pipe: by_loader(cp.ResumableLoader, (pipe + pipe.take(0)).even_shards()),
    "a mix in a mix": lambda pipe: by_loader(cp.ResumableLoader, cp.mix([pipe])),
    "shuffle()": lambda pipe: partial(list, pipe.shuffle()),
    "blocks": lambda pipe: by_loader(cp.ResumableLoader, pipe.shuffle(by="blocks"), None),
    "set_shuffle": lambda pipe: partial(list, pipe.set_shuffle().set_seed(-3)),
    "set_epoch": lambda pipe: by_set_epoch(pipe.shuffle()),
    "cycle": lambda pipe: by_cycle(pipe.shuffle()),
    "cycle(2)": lambda pipe: by_halves(by_loader(cp.ResumableLoader, pipe.shuffle().cycle(2), None)),
    "a stream's cycle(2)": lambda pipe: by_halves(by_loader(DataLoader, pipe.filter(lambda _: True).cycle(2))),
}


@pytest.mark.parametrize("name", READERS)
def test_a_shuffled_mix_goes_on_through_its_sources(numbers, name):
    read = READERS[name](cp.mix([numbers(500), numbers(1000, 1010)], [9, 1]))
    epochs = [read() for _ in range(12)]
    assert all(len(set(epoch)) == len(epoch) == 109 and set(epoch) > set(range(1000, 1010)) for epoch in epochs)
    big = [[record for record in epoch if record < 1000] for epoch in epochs]
    assert len(set(chain(*big[:5]))) == 495 and len(set(chain(*big[:6]))) == 500
    assert sorted(Counter(Counter(chain(*big)).values()).items()) == [(2, 312), (3, 188)]
    assert len({tuple(record for record in epoch if record >= 1000) for epoch in epochs}) == 12


def test_a_source_is_seeded_by_its_name(numbers):
    def order_of_web(sources):
        records = cp.ResumableLoader(cp.mix(sources), None, shuffle=True)
        return [record for record in records if record < 100]

    web, code, wiki = numbers(100), numbers(100, 200), numbers(200, 230).shuffle()
    assert (
        order_of_web({"web": web, "code": code}) == order_of_web({"wiki": wiki, "web": web}) != order_of_web({"w": web})
    )
    state = cp.ResumableLoader(cp.mix({"web": web, "code": code}), shuffle=True).state_dict()
    with pytest.raises(cp.StateError):
        cp.ResumableLoader(cp.mix({"w": web, "code": code}), shuffle=True).load_state_dict(state)
    mixed = cp.mix([web, code])
    assert sum(a == b for a, b in mixed.shuffle().zip(mixed.shuffle(), strict=False)) < 20


def test_a_cut_of_a_shuffled_mix_is_frozen_or_of_the_named_epoch(numbers):
    shuffled = cp.mix([numbers(500), numbers(1000, 1010)], [9, 1]).shuffle()
    valid, train = shuffled.take(20), shuffled.skip(20)
    assert len({record for _ in range(5) for record in chain(valid, train)}) == 109
    shuffled.set_epoch(3)
    assert list(shuffled.skip(30)) == list(shuffled)[30:]


@pytest.mark.parametrize(
    "after",
    [
        lambda pipe: pipe,
        lambda pipe: pipe.skip(7).take(5060).map(int),
        lambda pipe: pipe + pipe.take(0),
        lambda pipe: pipe.zip(pipe).map(max),
        lambda pipe: cp.mix([pipe, pipe]),
    ],
)
def test_loaders_shuffle_within_phases(numbers, after):
    sources = {name: numbers(10_000 * i, 10_000 * i + 5000) for i, name in enumerate("abc")}
    pipe = after(cp.mix(sources, phases=[(50, {"a": 1}), (5000, {"b": 1}), (30, {"c": 1})]))
    expected = list(pipe)
    resumable = cp.ResumableLoader(pipe, 1000, shuffle=True, collate_fn=list)
    orders = [[record for batch in loader for record in batch] for loader in (resumable, resumable)]
    orders.append([record for batch in DataLoader(pipe, 1000, shuffle=True, collate_fn=list) for record in batch])
    orders.append(list(pipe.set_shuffle(True)))
    for order in orders:
        assert len(set(order)) == len(set(expected)) or len(set(order)) > 5080  # Two sources may share one mix.
        assert [record // 10_000 for record in order] == [record // 10_000 for record in expected]
    assert len({tuple(order[:30]) for order in [expected, *orders]}) == 5


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_rank_gets_each_phase_in_proportion(numbers, shuffle):
    mixed = cp.mix([numbers(10), numbers(10, 20)], phases=[(2000, [1, 1]), (2000, [3, 1])])
    for rank in range(4):
        batches = cp.ResumableLoader(mixed, 500, shuffle, rank=rank, world_size=4)
        assert [(batch < 10).float().mean().item() for batch in batches] == pytest.approx([0.5, 0.75], abs=0.06)


def test_wrong_arguments(numbers):
    sources = {"a": numbers(3), "b": numbers(0)}
    for options, problem in [
        ({"weights": {"a": 1}}, "Make them match"),
        ({"phases": [(3, {"a": 1, "c": 1})]}, "Make them match"),
        ({"phases": []}, "one or more"),
        ({"phases": [3, [1, 1]]}, "one or more"),
        ({"phases": [(3, [1, 0])], "weights": [1, 1]}, "Leave weights"),
        ({"phases": [(3, [1, 0])], "total": 4}, "Leave weights"),
        ({"total": -1}, "total"),
    ]:
        with pytest.raises(ValueError, match=problem):
            cp.mix(sources, **options)
    with pytest.raises(cp.CorpusError, match="'b' of the mix is empty"):
        len(cp.mix(sources, [1, 1], total=4))
    assert list(cp.mix(sources, total=4)) == [0, 1, 2, 0]
