"""The quality of the permutation, and mixing. Every seed is fixed, so the statistics cannot flake."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests.helpers import added_memory, assert_records


def assert_uniform(counts, freedom=None):
    """Pearson's statistic lies within four standard deviations of its mean, on either side."""
    counts = np.ravel(counts)
    freedom = freedom or len(counts) - 1
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(statistic - freedom) < 4 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("count", [0, 1, 2, 4096, 4097, 4225, 10_007])
def test_it_is_a_permutation(numbers, count):
    pipe = numbers(count).shuffle(seed=1)
    order = list(pipe)
    assert sorted(order) == list(range(count))
    assert_records(pipe, order)


def test_the_orders_are_the_same_on_every_platform(numbers):
    assert list(numbers(8).shuffle(seed=7)) == [0, 6, 5, 4, 7, 3, 1, 2]
    assert list(numbers(100_000).shuffle(seed=7).take(5)) == [17162, 60179, 62731, 81929, 9987]


def test_every_order_of_a_few_records_is_as_likely(numbers):
    pipe = numbers(4)
    orders = Counter(tuple(pipe.shuffle(seed=seed)) for seed in range(1200))
    assert len(orders) == 24
    assert_uniform(list(orders.values()))


def test_over_seeds_two_neighbours_land_anywhere_independently(numbers):
    pipe = numbers(5000)
    pairs = np.array([list(pipe.shuffle(seed=seed).take(2)) for seed in range(2000)])
    assert_uniform(np.histogram2d(*pairs.T, bins=10, range=[(0, 5000)] * 2)[0])


@pytest.mark.parametrize("count", [4097, 200_000])
def test_one_order_shows_no_pattern(numbers, count):
    order, other = (np.array(list(numbers(count).shuffle(seed=seed))) for seed in (0, 1))
    side = int(np.ceil(count**0.5))  # Positions this far apart differ in one half of the Feistel input.
    for partner in (np.arange(count), np.roll(order, 1), np.roll(order, side), other):
        assert_uniform(np.histogram2d(order, partner, bins=16)[0], 15 * 15)
        assert_uniform(np.bincount(order % 16 * 16 + partner % 16), 15 * 15)


def test_sorted_labels_are_mixed_from_the_first_batch(file):
    torch.manual_seed(0)
    labels = file("0\n" * 12_500 + "1\n" * 12_500).read_lines().map(int)
    assert all(0 < batch.sum() < 64 for batch in DataLoader(labels, batch_size=64, shuffle=True) if len(batch) == 64)


def test_each_pass_differs_unless_seeded(numbers):
    pipe = numbers(50)
    shuffled = pipe.shuffle(buffer_size=2)
    assert list(shuffled) != list(shuffled)
    assert list(pipe.shuffle(seed=1)) == list(pipe.shuffle(seed=1)) != list(pipe.shuffle(seed=2))
    assert list(pipe.shuffle().set_seed(1).map(str)) == list(pipe.shuffle().set_seed(1).map(str))
    assert list(pipe.shuffle().filter(bool).take(9)) != list(pipe.shuffle().filter(bool).take(9))
    assert list(pipe.shuffle().set_shuffle(False).take(50)) == list(range(50))
    assert shuffled.to_map_dataset()[:] == shuffled.to_map_dataset()[:] != list(range(50))


def test_one_shuffle_used_twice_in_a_chain_is_one_order(numbers):
    shuffled = numbers(50).shuffle()
    assert sorted(shuffled.take(20) + shuffled.skip(20)) == list(range(50))
    assert any(a != b for a, b in shuffled.zip(numbers(50).shuffle(), strict=False))


def test_memory_does_not_grow_with_the_records(numbers):
    small = numbers(100_000).build_index()
    large = small.concat(*[small] * 99)
    large = large.concat(*[large] * 99)
    assert len(large) == 10**9
    assert added_memory(lambda: sum(large.shuffle().take(20_000))) < 20e6


@pytest.mark.parametrize("weights", [[3, 1], [0.75, 0.25], np.array([6, 2])])
def test_a_mix_ends_when_a_source_runs_out(numbers, weights):
    assert_records(cp.mix([numbers(30), numbers(100, 102)], weights), [0, 1, 2, 100, 3, 4, 5, 101, 6, 7, 8])
    assert_records(cp.mix([numbers(4), numbers(100, 130)], weights), [0, 1, 2, 100, 3])


def test_every_prefix_of_a_mix_is_in_proportion(numbers):
    weights = [5, 0, 0.3, 2, 1]
    records = np.array(list(cp.mix([numbers(1000 * i, 1000 * (i + 1)) for i in range(5)], weights)))
    for i, weight in enumerate(weights):
        own = records // 1000 == i
        assert records[own].tolist() == list(range(1000 * i, 1000 * i + own.sum()))
        assert np.abs(own.cumsum() - np.arange(1, len(own) + 1) * weight / sum(weights)).max() < 2
    assert 999 in records


def test_a_mix_without_weights_holds_everything(numbers):
    assert sorted(cp.mix([numbers(7), numbers(0), numbers(7, 108), numbers(108, 111)])) == list(range(111))


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")]])
def test_wrong_weights(numbers, weights):
    with pytest.raises(ValueError, match="2 weights"):
        cp.mix([numbers(1), numbers(2)], weights)
