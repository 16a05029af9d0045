"""An epoch hands out the records that it has, and no others."""

import random
from itertools import chain, islice

import pytest
import torch.distributed as dist
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests.chains import flat
from tests.helpers import on_ranks
from tests.tokens import numbered, stored

DOCUMENTS = numbered(random.Random(0).choices(range(1, 12), k=60))


def varying_rows(folder):
    """Which documents are joined, and so how well they fit, differs by epoch."""
    joined = stored(folder / "a", DOCUMENTS).shuffle().bucket_by_length(2, pool_size=2).map(flat)
    return joined.pack(24, whole=True)


def tokens_in(rows):
    return [int(token) for row in rows for token in row["input_ids"][row["attention_mask"] == 1]]


def test_each_epoch_has_its_own_number_of_rows(tmp_path):
    loader, lengths = cp.ResumableLoader(varying_rows(tmp_path), 1, collate_fn=tokens_in), set()
    for _ in range(30):
        lengths.add(length := len(loader))
        first = list(islice(loader, length - 1))
        loader.load_state_dict(loader.state_dict())
        assert sorted(chain(*first, *loader)) == flat(DOCUMENTS)
    assert len(lengths) > 1
    with pytest.raises(cp.CorpusError, match="another has"):
        list(varying_rows(tmp_path).cycle(30))
    with pytest.raises(cp.CorpusError, match="cannot be mixed"):
        list(cp.mix([varying_rows(tmp_path)], total=900))


def test_a_worker_that_counts_other_rows_than_its_loader_raises(numbers):
    rows = numbers(200).map(lambda number: [number] * random.randint(1, 50)).pack(8, whole=True)
    with pytest.raises(cp.CorpusError, match=r"was counted with|another length"):
        list(cp.ResumableLoader(rows, 4, collate_fn=list, num_workers=1))


def test_padding_after_a_resume_in_lanes_repeats_no_held_out_record(numbers):
    whole = numbers(200).shuffle(by="blocks", seed=0)
    train, options = whole.skip(97), {"even": "pad", "collate_fn": list}
    for steps in range(1, 12):
        first = cp.ResumableLoader(train, 3, rank=0, world_size=2, **options)
        list(islice(first, steps))
        for rank in range(5):
            loader = cp.ResumableLoader(train, 2, rank=rank, world_size=5, **options)
            loader.load_state_dict(first.state_dict())
            assert set(flat(loader)) <= set(train)


def test_ranks_with_seeds_of_their_own_raise(numbers):
    def read():
        seed, pipe = dist.get_rank(), numbers(20).shuffle()
        assert len(flat(cp.ResumableLoader(numbers(20), 5, seed=seed, collate_fn=list))) == 10
        pipe.set_epoch(seed)
        refused = []
        for loader in (cp.ResumableLoader(numbers(20), 5, shuffle=True, seed=seed), DataLoader(pipe)):
            try:
                list(iter(loader))
            except cp.CorpusError as error:
                refused.append((type(loader).__name__, "another seed" in str(error)))
        return refused

    numbers(20).build_index()
    assert sorted(flat(on_ranks(2, read))) == [("DataLoader", True), ("ResumableLoader", True)]


def test_rows_of_a_shuffled_mix_promise_no_length_and_are_cut_anew(tmp_path):
    documents = stored(tmp_path / "a", DOCUMENTS)
    rows = cp.mix([documents], total=20).shuffle().pack(8)
    for counted in (rows, DataLoader(rows), cp.mix([documents], total=20).shuffle().bucket_by_length(max_tokens=20)):
        with pytest.raises(TypeError, match="no one length"):
            len(counted)
    loader = cp.ResumableLoader(rows, 2, collate_fn=tokens_in)
    assert sorted(chain(*loader, *loader, *loader)) == flat(DOCUMENTS)
    loader = cp.ResumableLoader(cp.mix([documents.shuffle().pack(16)], total=19), None)
    assert len({tuple(row["input_ids"].tolist()) for _ in range(6) for row in loader}) > 100
