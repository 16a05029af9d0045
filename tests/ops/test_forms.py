"""The forms that torchtext's users chain. Where torchdata 0.9 is installed, it says what is right."""

import json
import warnings
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataChunk, DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from tests.chains import flat, odd
from tests.helpers import ROOT, assert_records
from tests.migrations.maps import maps

ALL = list(range(53))


def row(number):
    return [number % 3, number % 4], number


def size(number):
    return number * 7 % 11


CALLS = {
    "header": lambda p: p.header(),
    "header, none": lambda p: p.header(None),
    "header, negative": lambda p: p.header(-1),
    "header, past the end": lambda p: p.header(limit=99),
    "enumerate": lambda p: p.enumerate(starting_index=-3),
    "cycle": lambda p: p.cycle(count=3),
    "cycle, never": lambda p: p.cycle(0),
    "cycle, for ever": lambda p: p.cycle().header(200),
    "header, zip": lambda p: p.header(5).zip(IterableWrapper(ALL[:5])),
    "flatmap": lambda p: p.flatmap(fn=range),
    "flatmap, no function": lambda p: p.map(row).flatmap(),
    "flatmap, a column": lambda p: p.map(row).flatmap(input_col=0),
    "flatmap, columns": lambda p: p.map(row).flatmap(input_col=[1, 0]),
    "map_batches": lambda p: p.map_batches(fn=lambda batch: batch[::-2], batch_size=5),
    "map_batches, a column": lambda p: p.map(row).map_batches(reversed, 4, input_col=1),
    "map_batches, columns": lambda p: p.map(row).map_batches(list, 4, input_col=(1, 0)),
    "in_memory_cache": lambda p: p.in_memory_cache(size=1),
    "set_length": lambda p: p.set_length(length=7),
    "max_token_bucketize": lambda p: p.max_token_bucketize(max_token_count=20, len_fn=size),
    "with padding": lambda p: p.max_token_bucketize(20, size, 2, 9, buffer_size=6, include_padding=True),
    "filter, a column": lambda p: p.map(row).filter(filter_fn=odd, input_col=1),
    "batch": lambda p: p.batch(batch_size=5, drop_last=True),
    **{
        f"random_split {weights}, {target}": lambda p, w=weights, t=target: p.random_split(w, 5, 53, target=t)
        for weights in ({"a": 0.8, "b": 0.2}, {"a": 40, "b": 13}, {"a": 1, "z": 0, "b": 1, "c": 1})
        for target in "ab"
    },
}


def length_of(pipe):
    try:
        return len(pipe)
    except (TypeError, ValueError):
        return None


@pytest.mark.torchdata09
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CALLS)
def test_torchdata_gives_the_same(numbers, name):
    for ours, theirs in (
        (numbers(53), IterableWrapper(ALL)),
        (numbers(53).flatmap(lambda i: [i]), IterableWrapper(ALL).flatmap(lambda i: [i])),
    ):
        ours, theirs = CALLS[name](ours), CALLS[name](theirs)
        assert type(ours).__module__.startswith("corpuspipes")
        for _ in range(2):
            found, expected = list(iter(ours)), list(iter(theirs))
            assert (found, list(map(type, found))) == (expected, list(map(type, expected)))
        is_guess = "random_split" in name or "Header" in type(theirs).__name__ or name == "header, zip"
        if not is_guess or isinstance(ours, cp.Records):
            assert length_of(theirs) in (None, length_of(ours))


@pytest.mark.torchdata09
@pytest.mark.parametrize(
    "options", [{}, {"sort_key": sorted}, {"sort_key": sorted, "bucket_num": 2, "drop_last": True}]
)
@pytest.mark.parametrize("in_batch", [True, False])
def test_bucketbatch_is_torchdatas(numbers, options, in_batch):
    def batches(pipe, shuffle):
        torch.manual_seed(0)
        pipe = pipe.map(lambda i: i * 17 % 53).bucketbatch(4, batch_num=3, use_in_batch_shuffle=in_batch, **options)
        return list(iter(DataLoader(pipe, None, shuffle, collate_fn=list)))

    assert batches(numbers(53), False) == batches(IterableWrapper(ALL), False)
    assert sorted(map(len, batches(numbers(53), None))) == sorted(map(len, batches(IterableWrapper(ALL), None)))
    assert (batches(numbers(53), None) == batches(numbers(53), False)) == (
        batches(IterableWrapper(ALL), None) == batches(IterableWrapper(ALL), False)
    )


def test_what_seeks(numbers):
    pipe = numbers(53)
    for seekable, expected in [
        (pipe.header(7), ALL[:7]),
        (pipe.skip(3).enumerate(1), list(enumerate(ALL[3:], 1))),
        (pipe.cycle(2), ALL * 2),
        (pipe.map_batches(lambda batch: [-i for i in batch], 4, one_to_one=True), [-i for i in ALL]),
        (pipe.select([5, -1, 5]), [5, 52, 5]),
        (pipe.select(range(50, 0, -4)), ALL[50:0:-4]),
        (pipe.select(torch.tensor([2, 1])), [2, 1]),
        (pipe.select(i for i in ()), []),
        *((pipe.shard(5, number), part.tolist()) for number, part in enumerate(np.array_split(ALL, 5))),
        (pipe.header(3).zip(pipe, strict=False), [(0, 0), (1, 1), (2, 2)]),
        (cp.mix([pipe.filter(odd).to_map_dataset(), pipe.take(1)], [1, 1]), [1, 0, 3]),
    ]:
        assert isinstance(seekable, cp.Records)
        assert_records(seekable, expected)


def test_a_split_stays_a_split_under_a_shuffling_loader(numbers):
    for pipe in (numbers(200), numbers(200).flatmap(lambda i: [i])):
        train, valid = pipe.random_split({"train": 0.8, "valid": 0.2}, seed=0, total_length=200)
        found = [list(iter(DataLoader(part, None, shuffle=True))) for part in (train, valid)]
        assert [sorted(part) for part in found] == [list(iter(train)), list(iter(valid))] != found
        assert (sorted(flat(found)), len(found[1])) == (list(range(200)), 40)
        train.override_seed(1)
        assert sorted([*iter(train), *iter(valid)]) == list(range(200))
        assert list(iter(valid)) != sorted(found[1])


def test_a_shuffle_that_is_cycled_has_a_new_order_in_each_pass(numbers):
    for pipe in (
        numbers(53).shuffle().cycle(2),
        numbers(53).shuffle().cycle(),
        numbers(53).flatmap(lambda i: [i]).shuffle().cycle(2),
    ):
        found = list(islice(pipe, 106))
        assert sorted(found[:53]) == sorted(found[53:]) == ALL
        assert found[:53] != found[53:]


@pytest.mark.parametrize(("size", "again"), [(None, 0), (80 / 2**20, 43)])
def test_a_cache_spares_the_second_pass(numbers, size, again):
    calls = []
    cached = numbers(53).map(lambda i: calls.append(i) or i).in_memory_cache(size)
    assert sorted(iter(DataLoader(cached, None, shuffle=True))) == list(iter(cached)) == ALL
    assert len(calls) == 53 + again


def test_the_map_of_a_stream_keeps_a_seeded_order(numbers):
    for by in ("records", "blocks"):
        stream = numbers(53).header(40).shuffle(seed=1, by=by).filter(odd)
        assert stream.to_map_dataset()[:] == list(iter(stream))


def test_batches_are_torchs_chunks(numbers):
    assert type(next(iter(numbers(3).batch(2)))) is DataChunk


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: p.select([53]), IndexError, "53"),
        (lambda p: p.select([True]), ValueError, "a mask of 1 values for 53"),
        (lambda p: p.select([0.5]), TypeError, "integers"),
        (lambda p: p.shard(2, 2), ValueError, "below count"),
        (lambda p: p.cycle(-1), ValueError, "count"),
        (lambda p: p.filter(print), ValueError, "True or False"),
        (lambda p: p.map_batches(lambda batch: batch[1:], 4, one_to_one=True), ValueError, "3 results for 4"),
        (lambda p: p.filter(odd).random_split({"a": 1}, 0), TypeError, "total_length="),
        (lambda p: p.random_split({"a": 1}, 0, 52)[0], ValueError, "more records"),
        (lambda p: p.filter(odd).random_split({"a": 1}, 0, 5)[0], ValueError, "more records"),
        (lambda p: p.random_split({"a": 1}, 0, target="b"), KeyError, "target"),
        (lambda p: p.max_token_bucketize(5, max_len=6), ValueError, "max_len"),
        (lambda p: p.flatmap(lambda i: [next(iter(()))]), RuntimeError, "StopIteration"),
    ],
)
def test_mistakes(numbers, call, error, message):
    with pytest.raises(error, match=message):
        list(iter(call(numbers(53))))


def test_stored_states_of_maps_resume_at_the_same_batch(numbers):
    stored = json.loads((ROOT / "tests/stored/maps-1.json").read_text())
    with warnings.catch_warnings(action="ignore"):
        made = maps(numbers(200))
    assert made.keys() == stored.keys()
    for name, pipe in made.items():
        loader = cp.ResumableLoader(pipe.to_map_dataset(), 4, stored[name]["shuffle"], seed=2, collate_fn=list)
        loader.load_state_dict(stored[name]["state"])
        assert json.loads(json.dumps(next(iter(loader)))) == stored[name]["next batch"], name
