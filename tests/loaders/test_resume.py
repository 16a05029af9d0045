import json
import os
import signal
import time
from itertools import islice

import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata.stateful_dataloader import StatefulDataLoader

import corpuspipes as cp
from tests.chains import flat, odd
from tests.formats.test_properties import positions
from tests.helpers import Child, on_ranks
from tests.trainers.ranks import join_group, results, start_ranks


def loader_of(pipe, batch_size=6, state=None, **options):
    loader = cp.ResumableLoader(pipe, batch_size, **{"shuffle": True, "collate_fn": list} | options)
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def ranks_of(pipe, ranks, batch_size, state=None, **options):
    return [loader_of(pipe, batch_size, state, rank=rank, world_size=ranks, **options) for rank in range(ranks)]


def global_batches(loaders, steps=None):
    return [sorted(flat(step)) for step in islice(zip(*loaders, strict=True), steps)]


def to_epoch_three(loader):
    return [(epoch, batch) for epoch in range(loader.epoch, 3) for batch in loader]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_resuming_anywhere_gives_the_unbroken_run(numbers, options):
    pipe = numbers(20)
    loader = loader_of(pipe, **options)
    states, unbroken = [loader.state_dict()], []
    for epoch in range(3):
        for batch in loader:
            unbroken.append((epoch, batch))
            states.append(loader.state_dict())
    epochs = [flat(batch for e, batch in unbroken if e == epoch) for epoch in range(3)]
    assert all(sorted(epoch) == list(range(20)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 3
    for taken, state in enumerate(states[:6]):
        assert to_epoch_three(loader_of(pipe, state=state, **options)) == unbroken[taken:]
    loader.load_state_dict(states[2])
    assert to_epoch_three(loader) == unbroken[2:]


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loop_that_broke_off_is_continued(numbers, persistent):
    loader = loader_of(numbers(20), num_workers=1, persistent_workers=persistent, unfinished="continue")
    old = iter(loader)
    assert [next(old), next(old), *iter(loader)] == list(loader_of(numbers(20)))
    with pytest.raises(RuntimeError, match="replaced"):
        next(old)


def test_another_number_of_ranks_and_workers_gives_the_same_global_batches(numbers):
    pipe = numbers(101)
    expected = global_batches(ranks_of(pipe, 1, 12))
    first = ranks_of(pipe, 2, 6, num_workers=2)
    before = global_batches(first, 4)
    assert first[0].state_dict() == first[1].state_dict()
    assert before + global_batches(ranks_of(pipe, 3, 4, first[0].state_dict(), num_workers=1)) == expected


SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 4))


@settings(max_examples=300)
@given(st.integers(1, 40), SHAPES, SHAPES, st.integers(0, 9), st.sampled_from(["share", "pad", "drop", None]))
def test_any_change_of_shape(count, old, new, steps, even):
    pipe = positions(count)
    first = ranks_of(pipe, *old, even=even)
    before = global_batches(first, min(steps, max(min(map(len, first)) - 1, 0)))
    left, (ranks, size) = count - len(flat(before)), new
    second = ranks_of(pipe, *new, first[0].state_dict(), even=even)
    if second[0].epoch == 1:
        assert even == "drop"
        assert left < ranks
        return
    batches = [list(iter(loader)) for loader in second]
    seen = flat(before) + flat(flat(batches))

    assert all(0 < len(batch) <= size for batch in flat(batches))
    assert even is None or len(set(map(len, batches))) == 1
    assert before or list(map(len, batches)) == list(map(len, second))
    assert {(loader.epoch, loader.state_dict()["position"]) for loader in second} == {(1, 0)}
    if even == "drop":
        assert len(seen) == len(set(seen)) == count - left % ranks
    else:
        padded = even == "pad" or (even == "share" and (size == 1 or left < ranks))
        assert set(seen) == set(range(count))
        assert len(seen) == count + padded * (-left % ranks)


def test_drop_last_never_resumes_into_an_empty_epoch(numbers):
    loader = loader_of(numbers(20), 4, drop_last=True)
    list(islice(loader, 4))
    resumed = loader_of(numbers(20), 6, loader.state_dict(), drop_last=True)
    assert (resumed.epoch, len(resumed), [len(batch) for batch in resumed]) == (1, 3, [6, 6, 6])


def test_nothing_is_replayed(file):
    loader = loader_of(file("{\n" * 1000 + "1\n" * 20).read_jsonl(), 10, shuffle=False)
    loader.load_state_dict(loader.state_dict() | {"position": 1000})
    assert list(loader) == [[1] * 10] * 2


def test_shuffles_inside_the_pipe_resume_too(numbers):
    def pipe():
        return cp.mix([numbers(50).shuffle(), numbers(50, 60).shuffle()], [1, 1])

    loader = loader_of(pipe(), shuffle=None, unfinished="continue")
    first_epoch = list(loader)
    broken_off(loader, 2)
    assert to_epoch_three(loader_of(pipe(), state=loader.state_dict(), shuffle=None)) == to_epoch_three(loader)
    assert sorted(flat(first_epoch)) != sorted(flat(loader))


def test_a_state_follows_the_data_and_not_its_path(file):
    text = "abc\n" * 100_000
    state = loader_of(file(text, "here").read_lines()).state_dict()
    assert loader_of(file(text, "there").read_lines(spacing=4), state=state).state_dict() == state
    edited = file(text[:20_000] + "x" + text[20_001:]).read_lines()
    with pytest.raises(cp.StateError, match="the data has 1 file that changed or vanished"):
        loader_of(edited, state=state)


def test_a_spool_is_known_by_its_plain_values():
    def state(*words):
        return loader_of(
            IterableWrapper([(word, torch.ones(2)) for word in words]).shuffle().to_map_dataset()
        ).state_dict()

    assert state(*"abcdefgh") == state(*"abcdefgh") != state(*"abcdefgx")


def test_foreign_states_are_refused_with_both_values(numbers):
    pipe = numbers(20)
    state = loader_of(pipe, seed=5).state_dict()
    for other, changes, options, message in [
        (pipe, {}, {"seed": 6}, "seed=5.*seed=6"),
        (pipe, {}, {"shuffle": False}, "shuffle=True.*shuffle=None"),
        (pipe.skip(1), {}, {}, "had 20 records and has 19"),
        (pipe.shuffle(seed=1), {}, {}, "has other stages or options"),
        (pipe, {"version": 3}, {}, "version=3.*version=2"),
        (pipe, {"position": 21}, {}, "damaged"),
    ]:
        with pytest.raises(cp.StateError, match=message):
            loader_of(other, state=state | changes, **{"seed": 5} | options)


def test_dataloaders_usual_arguments(numbers):
    assert [batch.tolist() for batch in cp.ResumableLoader(numbers(5), 3)] == [[0, 1, 2], [3, 4]]
    odds = numbers(5).filter(odd).to_map_dataset()
    assert list(cp.ResumableLoader(odds, None, num_workers=1, multiprocessing_context="spawn", timeout=99)) == [1, 3]
    with pytest.raises(TypeError, match="IterToMapConverter"):
        cp.ResumableLoader(numbers(5).filter(odd))
    for options in ({"sampler": [0]}, {"in_order": False}, {"world_size": 2}, {"rank": 1}, {"even": True}):
        with pytest.raises(ValueError, match=next(iter(options))):
            cp.ResumableLoader(numbers(5), **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_statefuldataloader_resumes_exactly_over_the_map(numbers, workers):
    def make():
        torch.manual_seed(0)
        return StatefulDataLoader(numbers(200).to_map_dataset(), 8, True, num_workers=workers, collate_fn=list)

    loader, resumed = make(), make()
    batches = iter(loader)
    before = list(islice(batches, 7))
    resumed.load_state_dict(loader.state_dict())
    rest = list(batches)
    assert list(resumed) == rest
    assert sorted(flat(before + rest)) == list(range(200))


def test_set_epoch_chooses_the_order_and_keeps_a_place_inside_it(numbers):
    loader = loader_of(numbers(20))
    epochs = [list(loader) for _ in range(3)]
    loader.set_epoch(1)
    old = iter(loader)
    assert next(old) == epochs[1][0]
    state = loader.state_dict()
    loader.set_epoch(1)
    assert next(old) == epochs[1][1]
    loader.set_epoch(2)
    with pytest.raises(RuntimeError, match="set_epoch"):
        next(old)
    assert list(loader) == epochs[2]

    resumed = loader_of(numbers(20), state=state)
    resumed.set_epoch(1)
    resumed.sampler.set_epoch(1)
    assert next(iter(resumed)) == epochs[1][1]
    resumed.sampler.set_epoch(1)
    assert list(resumed) == epochs[1]
    with pytest.raises(ValueError, match="epoch"):
        resumed.set_epoch(-1)


def test_a_state_saved_at_the_last_batch_does_not_repeat_its_epoch(numbers):
    loader = loader_of(numbers(20))
    list(loader)
    resumed = loader_of(numbers(20), state=loader.state_dict())
    for epoch, expected in enumerate([[], list(loader)]):
        resumed.set_epoch(epoch)
        assert list(resumed) == expected


def with_pid(record):
    return record, os.getpid()


@pytest.mark.parametrize("when", ["inside a loop", "between loops"])
def test_new_workers_go_on_after_a_persistent_one_died(numbers, when):
    options = {"unfinished": "continue"}  # torch may raise the death in our own loop's body.

    def run():
        loader = loader_of(numbers(60).map(with_pid), 2, num_workers=2, persistent_workers=True, **options)
        batches = iter(loader)
        seen = [next(batches), next(batches)]
        victim = seen[0][0][1]
        with pytest.raises(RuntimeError, match="DataLoader worker"):
            os.kill(victim, signal.SIGKILL)
            if when == "between loops":
                time.sleep(60)  # torch's signal handler ends this.
            for batch in batches:
                seen.append(batch)
            time.sleep(60)
        position = loader.state_dict()["position"]
        rest = flat(loader)
        assert victim not in {pid for _, pid in rest}
        assert position == 2 * len(seen)
        return [record for record, _ in flat(seen) + rest]

    assert Child(run).result() == flat(loader_of(numbers(60), 2))


def test_ranks_come_from_a_group_or_a_mesh_and_may_come_late(numbers):
    pipe = numbers(21)

    def run():
        early, early_zero = loader_of(pipe, 2), loader_of(pipe, 2, rank=0)
        assert len(early) == 11
        join_group()
        rank = dist.get_rank()
        mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        first_two = dist.new_group([0, 1])
        with pytest.raises(ValueError, match="one dimension"):
            loader_of(pipe, process_group=mesh)
        with pytest.raises(ValueError, match="Leave out rank"):
            loader_of(pipe, process_group=mesh["dp"], rank=0)
        with pytest.raises(TypeError, match="ProcessGroup or a DeviceMesh"):
            loader_of(pipe, process_group="dp")
        if rank:
            for make in (lambda: loader_of(pipe, rank=rank // 2), lambda: list(early_zero)):
                with pytest.raises(ValueError, match="needs a world_size"):
                    make()
        if rank > 1:
            with pytest.raises(ValueError, match="not in the process_group"):
                loader_of(pipe, process_group=first_two)
        groups = [mesh["dp"], mesh.get_group("dp")]
        found = [list(early), *(list(loader_of(pipe, 2, process_group=group)) for group in groups)]
        dist.barrier()
        return found

    of_four, of_two = ([list(loader) for loader in ranks_of(pipe, ranks, 2)] for ranks in (4, 2))
    assert results(start_ranks(4, run)) == [[of_four[rank], *[of_two[rank // 2]] * 2] for rank in range(4)]


def test_ranks_with_other_data_are_told(numbers):
    longer = numbers(21)

    def run():
        try:
            return bool(list(loader_of(cp.datapipes.IterToMapConverter(range(20 + dist.get_rank())))))
        except cp.FileChanged:
            return False

    assert sorted(on_ranks(2, run)) == [False, True]
    assert sorted(flat(flat(on_ranks(2, lambda: list(loader_of(longer)))))) == list(range(21))


def test_a_state_from_a_spool_of_what_now_seeks(numbers):
    state = {"version": 1, "records": 12, "data": "224d6f92fbb82246", "seed": 0, "shuffle": None}
    mapped = numbers(20).shuffle().header(12).to_map_dataset()
    loader = loader_of(mapped, 4, state | {"epoch": 0, "position": 4}, shuffle=False)
    assert list(loader) == [[9, 13, 15, 8], [17, 2, 3, 0]]
    assert loader.state_dict() == loader_of(mapped, 4, shuffle=False).state_dict() | {"epoch": 1}


def broken_off(loader, count):
    return list(islice(loader, count))


def test_one_first_look_is_rewound_for_each_loader_and_state(numbers):
    whole, loader = list(loader_of(numbers(20))), loader_of(numbers(20))
    assert broken_off(loader, 1) == whole[:1] and broken_off(loader, 2) == whole[:2]
    loader.load_state_dict(loader.state_dict())
    assert broken_off(loader, 1) == broken_off(loader, 1) == whole[2:3]
    with pytest.raises(cp.CorpusError, match=r'after 1 batches, inside epoch 0.*unfinished="continue"'):
        list(loader)


def test_an_unfinished_loop_needs_a_word_on_what_follows(numbers):
    whole = list(loader_of(numbers(20)))
    for unfinished, following in [("continue", whole[2:]), ("restart", whole), (None, None)]:
        loader = loader_of(numbers(20), unfinished=unfinished)
        broken_off(loader, 2)
        if following is None:
            with pytest.raises(cp.CorpusError, match="unfinished="):
                list(loader)
            loader.set_epoch(0)
        assert list(loader) == (following or whole[2:])


def test_a_loaders_arguments_cannot_be_changed(numbers):
    with pytest.raises(AttributeError, match="batch_size cannot change"):
        loader_of(numbers(20)).batch_size = 3


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_state_comes_whole_through_torchs_distributed_checkpoint(numbers, tmp_path):
    import torch.distributed.checkpoint as checkpoint

    def make(workers):
        return loader_of(numbers(500).shuffle(by="blocks"), 10, shuffle=None, num_workers=workers)

    first, second = make(2), make(0)
    begun = broken_off(first, 7)
    checkpoint.save({"data": first}, checkpoint_id=tmp_path / "state")
    checkpoint.load({"data": second}, checkpoint_id=tmp_path / "state")
    assert sorted(flat(begun + list(second))) == list(range(500))
    assert list(first.state_dict()) == ["version", "records", "data", "seed", "shuffle", "epoch", "position"]
