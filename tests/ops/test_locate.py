"""`locate`, on pipes and on the loader."""

from itertools import islice

import pytest

import corpuspipes as cp


def test_locate_names_each_file_and_record(file, tmp_path):
    left, right = file("a\nb\nc\n", "left.txt"), file("x\n1\n2\n3\n", "right.csv")
    pairs = left.read_lines().zip(right.read_csv(header=True)).skip(1)
    assert pairs.locate(-1) == [(str(tmp_path / "left.txt"), 2), (str(tmp_path / "right.csv"), 2)]
    with pytest.raises(IndexError):
        pairs.locate(2)
    with pytest.raises(cp.CorpusError, match=r"loader\.locate"):
        pairs.shuffle().locate(0)
    with pytest.raises(cp.CorpusError, match="save"):
        pairs.filter(bool).locate(0)
    with pytest.raises(cp.CorpusError, match="save"):
        cp.ResumableLoader(pairs.filter(bool).to_map_dataset()).locate(0)


@pytest.mark.parametrize(("shuffle", "even", "size"), [(True, "share", 4), (None, "pad", 5), (False, None, None)])
def test_a_loader_locates_the_records_of_each_batch(numbers, shuffle, even, size):
    mixed = cp.mix([numbers(9).shuffle(), numbers(40)], [1, 2], total=50)
    for rank in range(3):
        loader = cp.ResumableLoader(mixed, size, shuffle, rank=rank, world_size=3, even=even)
        for epoch in range(2):
            for step, batch in enumerate(loader):
                found = loader.locate(step, epoch=epoch)
                assert [number for ((_, number),) in found] == (batch.tolist() if size else [batch])
        with pytest.raises(IndexError):
            loader.locate(len(loader))


@pytest.mark.parametrize("options", [{}, {"by": "blocks", "window": 2}], ids=["global", "blocks"])
def test_a_resumed_loader_locates_what_it_hands_out(numbers, options):
    pipe = numbers(5000).shuffle(**options)
    first = cp.ResumableLoader(pipe, 70, rank=0, world_size=2)
    batches = list(islice(first, 5))
    assert [number for ((_, number),) in first.locate(4)] == batches[4].tolist()
    loader = cp.ResumableLoader(pipe, 90, rank=1, world_size=3, num_workers=2)
    loader.load_state_dict(first.state_dict())
    before = loader.locate(7)
    batches = list(loader)
    assert loader.locate(7) == before
    for step, batch in enumerate(batches, 5):
        assert [number for ((_, number),) in loader.locate(step)] == batch.tolist()
    other = cp.ResumableLoader(pipe, 70, rank=1, world_size=2)
    assert loader.locate(4) == other.locate(4) != first.locate(4)
    with pytest.raises(IndexError):
        loader.locate(5 + len(batches))


def test_a_step_that_a_state_does_not_tell_of_is_refused(numbers):
    first = cp.ResumableLoader(numbers(100), 7)
    next(iter(first))
    older = first.state_dict() | {"version": 1, "data": first.state_dict()["data"].split()[0]}
    whole = list(first) and first.state_dict()
    for state in (older, whole):
        loader = cp.ResumableLoader(numbers(100), 5)
        loader.load_state_dict(state)
        with pytest.raises(cp.StateError, match="Ask a new loader"):
            loader.locate(0, epoch=0)
