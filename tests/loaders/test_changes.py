"""A run whose weights, sources or files change. tests/random_changes.py tries whole histories of that."""

import json
import logging
import pickle
from collections import Counter
from itertools import islice

import pytest
import torch
import torch.distributed.checkpoint as checkpoint

import corpuspipes as cp
from tests.chains import flat
from tests.helpers import on_ranks
from tests.loaders.test_resume import global_batches, loader_of, ranks_of
from tests.tokens import numbered, stored

FIRST = {"web": 0, "code": 1000, "wiki": 2000}


@pytest.fixture
def mixed(numbers):
    def make(weights=None, names=None, **options):
        sources = {name: numbers(FIRST[name], FIRST[name] + 100) for name in names or weights}
        return cp.mix(sources, weights, **options)

    return make


@pytest.fixture
def shards(file, tmp_path):
    """Writes the files of these numbers, of 20 records each, and lists all that are there."""

    def add(*numbers):
        for number in numbers:
            file("".join(f"{number * 20 + line}\n" for line in range(20)), f"shards/{number:04}.txt")
        return cp.files(tmp_path / "shards/*.txt").read_lines().map(int)

    return add


def after(pipe, steps, state=None, **options):
    loader = loader_of(pipe, 4, state, allow_changes=True, **options)
    return flat(islice(loader, steps)), loader.state_dict()


def counted(records):
    return Counter({value: name for name, value in FIRST.items()}[record // 1000 * 1000] for record in records)


def test_new_weights_and_a_new_source_on_two_real_ranks(mixed, caplog):
    seen, state = after(mixed({"web": 3, "code": 1}, total=200), 10)
    changed = mixed({"wiki": 1, "code": 2, "web": 1}, total=200)
    shares = on_ranks(2, lambda: after(changed, None, state, num_workers=2)[0])
    assert counted(flat(shares)) == {"wiki": 40, "code": 80, "web": 40}
    assert len({*seen, *flat(shares)}) == 200
    with caplog.at_level(logging.WARNING, "corpuspipes"):
        after(changed, 0, state)
    assert "position 40 on: 'wiki' was added; the sources are listed in another order" in caplog.text


def test_a_source_that_is_put_back_goes_on(mixed):
    first, state = after(mixed({"web": 1, "code": 1}, total=240), 20)
    between, state = after(mixed({"web": 1}, total=240), 10, state)
    loader = loader_of(mixed({"web": 1}, total=240), 4, state)
    assert loader.usage() == {"web": {"records": 80, "passes": 0.8}, "code": {"records": 40, "passes": 0.4}}
    with pytest.raises(cp.StateError, match="'code' has been removed"):
        loader.locate(0)
    last, _ = after(mixed({"code": 1, "web": 1}, total=240), None, state)
    assert sorted(record for record in first + between + last if record >= 1000) == list(range(1000, 1100))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("later", "same_until"),
    [
        ([(61, [3, 1]), (40, [1, 5])], 61),
        ([(61, [3, 1]), (70, [1, 1])], 101),
        ([(61, [3, 1]), (40, [1, 1]), (9, [0, 1])], 101),
        ([(50, [3, 1]), (40, [1, 1])], 50),
    ],
)
def test_what_lies_ahead_changes_no_batch_before_it(mixed, later, same_until, workers):
    planned = mixed(names=["web", "code"], phases=[(61, [3, 1]), (40, [1, 1])])
    unbroken, (seen, state) = after(planned, None)[0], after(planned, 3)
    edited = mixed(names=["web", "code"], phases=later)
    more, state = after(edited, 2, state)
    whole = seen + more + after(edited, None, state, num_workers=workers)[0]
    assert whole[:same_until] == unbroken[:same_until]
    assert len(set(whole)) == len(whole) == sum(length for length, _ in later)


def test_an_edit_ahead_can_be_edited_again_or_taken_back(mixed):
    def planned(weights):
        return mixed(names=["web", "code"], phases=[(60, [3, 1]), (40, weights)])

    seen, state = after(planned([1, 1]), 2)
    for weights in ([1, 3], [1, 9], [1, 1]):
        more, state = after(planned(weights), 2, state)
        seen += more
    assert seen + after(planned([1, 1]), None, state)[0] == after(planned([1, 1]), None)[0]


def test_a_total_that_has_been_passed_ends_the_epoch(mixed):
    seen, state = after(mixed({"web": 1}, total=80), 10)
    rest, state = after(mixed({"web": 1}, total=20), None, state)
    assert len({*seen, *rest}) == 60 and state["epoch"] == 2


@pytest.mark.parametrize("order", ["plain", "records", "blocks"])
def test_a_pipe_that_is_no_mix_grows(shards, order):
    def loaders(pipe, count, state=None):
        pipe = pipe.shuffle(by="blocks", window=2) if order == "blocks" else pipe
        return ranks_of(pipe, count, 2, state, shuffle=order == "records" or None, allow_changes=True)

    first = loaders(shards(1, 3, 5), 3)
    seen = flat(global_batches(first, 4))
    later = loaders(shards(0, 4), 2, first[0].state_dict())
    whole = sorted(shards())
    assert sorted(seen + flat(global_batches(later))) == whole == sorted(flat(global_batches(later)))


def test_padding_after_a_change(shards):
    seen, state = after(shards(0), 4)
    rest = flat(global_batches(ranks_of(shards(1), 7, 2, state, even="pad", allow_changes=True)))
    assert len(rest) == 28 and set(rest) == set(range(40)) - set(seen)


@pytest.mark.parametrize("whole", [False, True])
def test_packed_rows_lose_no_token_where_a_folder_was_appended_to(shards, tmp_path, whole):
    def rows(*numbers):
        documents = shards(*numbers).map(lambda n: [3 * n + 1, 3 * n + 2, 3 * n + 3])
        return documents.save(tmp_path / "saved", version="1", append=True).pack(7, whole=whole)

    seen, state = after(rows(1), 1)
    seen += after(rows(0, 2), None, state)[0]
    assert sorted(token for row in seen for token in row["input_ids"].tolist() if token) == list(range(1, 181))


def test_a_state_says_what_changed(mixed, shards):
    def grown(*numbers, **options):
        return cp.mix({"web": shards(*numbers)}, total=50, **options)

    two = {"web": 1, "code": 1}
    for then, now, words in [
        (mixed(two, total=50), {"weights": two | {"code": 3}, "total": 50}, "the weight of 'code' was 1 and is 3"),
        (mixed(two, total=50), {"weights": two, "total": 5000}, "the total was 50 and is 5,000"),
        (mixed(two), {"weights": {"web": 1}}, "'code' was removed, or has the weight 0"),
        (mixed(two), {"weights": two | {"wiki": 0.5}}, "'wiki' was added"),
        (mixed(two, total=9), {"names": two, "phases": [(9, two), (9, two)]}, "number of phases was 1 and is 2"),
    ]:
        with pytest.raises(cp.StateError, match=f"{words}.*allow_changes=True"):
            loader_of(mixed(**now), state=after(then, 1)[1])
    state = after(grown(1), 1)[1]
    with pytest.raises(cp.StateError, match=r"'web' has 2 more files.*allow_changes=True"):
        loader_of(grown(0, 2), state=state)


def test_what_no_run_can_go_on_from(shards, file, tmp_path):
    def refused(pipe, state, words, **options):
        for allow_changes in (False, True):
            with pytest.raises(cp.StateError, match=words) as error:
                loader_of(pipe, state=state, allow_changes=allow_changes, **options)
            assert "allow_changes" not in str(error.value)

    state, held_out = after(cp.mix({"web": shards(1, 2)}), 1)[1], after(shards().shuffle().skip(5), 1)[1]
    refused(cp.mix({"web": shards()}), state, "seed=0.*seed=1", seed=1)
    refused(shards(), state, "it was a mix, and is none")
    refused(cp.mix({"web": shards().skip(1)}), state, "'web' had 40 records and has 39")
    refused(shards(3).shuffle().skip(5), held_out, r"1 more file, and skip\(\) would now choose or pair other records")
    file("7\n", "shards/0001.txt")
    refused(cp.mix({"web": shards()}), state, "'web' has 1 file that changed or vanished")
    (tmp_path / "shards/0002.txt").unlink()
    refused(cp.mix({"web": shards()}), state, "'web' has 2 files that changed or vanished")


def test_a_source_under_another_name_is_refused(numbers, shards):
    web, code = shards(0), numbers(500, 520)
    state = after(cp.mix([web, code]), 2)[1]
    for sources, words in [
        ({"web": web, "code": code, "wiki": numbers(9)}, "'web' is what source 0 was"),
        ([code, web], "source 1 is what source 0 was"),
        ([code], "source 0 is what source 1 was.*the key 1"),
        ({"web": shards(1), 1: code}, "'web' is what source 0 was"),
    ]:
        with pytest.raises(cp.StateError, match=words):
            after(cp.mix(sources), 1, state)
    assert len(after(cp.mix({1: code, "part": web.take(8)}), None, state)[0]) == 16 + 8


def test_a_mix_that_is_not_last_says_so(mixed):
    state = after(mixed({"web": 1, "code": 1}, total=50).shuffle(seed=1), 1)[1]
    with pytest.raises(cp.StateError, match="It holds a mix, which can change only"):
        after(mixed({"web": 1, "code": 2}, total=50).shuffle(seed=1), 1, state)


def test_a_source_of_a_later_phase_goes_or_grows_unnoticed(numbers, shards):
    def planned(late, weights):
        sources = {"web": numbers(500, 600), "code": numbers(700, 800), **late}
        return cp.mix(sources, phases=[(80, {"web": 2, "code": 1}), (40, weights)])

    pipe = planned({"late": shards(0)}, {"late": 1})
    unbroken, (seen, state) = after(pipe, 20)[0], after(pipe, 1)
    for edited, last in [(planned({}, {"code": 1}), 40), (planned({"late": shards(1)}, {"late": 1}), 40)]:
        whole = seen + after(edited, None, state)[0]
        assert whole[:80] == unbroken and len(set(whole)) == 80 + last


def test_a_shuffle_that_is_switched_off_may_come_and_go(numbers):
    plain, shuffled = {"a": numbers(40)}, {"b": numbers(100, 140).shuffle()}
    seen, state = [], None
    for sources in (plain, plain | shuffled, plain):
        more, state = after(cp.mix(sources, total=80), 2, state, shuffle=False)
        seen += more
    assert [record for record in seen if record < 100] == list(range(20))


def test_usage_counts_passes_by_the_size_of_their_time(shards, numbers):
    def loader(state, *new):
        return loader_of(
            cp.mix({("a",): shards(*new), "b": numbers(5)}, [1, 0], total=400), 4, state, allow_changes=True
        )

    (first := loader(None, 0)).skip(15)
    (grown := loader(first.state_dict(), 1, 2, 3)).skip(10)
    assert grown.usage() == {("a",): {"records": 100, "passes": 3.5}, "b": {"records": 0, "passes": 0}}


def test_ranks_with_a_step_less_skip_alike(numbers):
    places = []
    for loader in ranks_of(numbers(13), 3, 2, even=None):
        for step, _ in enumerate(loader):
            loader.skip(2 * (step == 1))
        places.append([loader.state_dict()[key] for key in ("epoch", "position")])
    assert places == [[1, 6]] * 3


def test_a_refused_state_leaves_the_loader_where_it_was(mixed):
    loader = loader_of(mixed({"web": 1}), 4, after(mixed({"web": 1}), 3)[1])
    with pytest.raises(cp.StateError):
        loader.load_state_dict(after(mixed({"code": 1}), 1)[1])
    assert flat(loader) == after(mixed({"web": 1}), None)[0][12:]


def test_going_back_to_before_a_change(mixed):
    state = after(mixed({"web": 1, "code": 1}, total=80), 5)[1]
    loader = loader_of(mixed({"web": 1, "wiki": 3}, total=80), 4, state, allow_changes=True)
    assert len(flat(loader)) == 60
    loader.set_epoch(0)
    records = flat(pickle.loads(pickle.dumps(loader)))
    assert counted(set(records)) == {"web": 20, "wiki": 60} and flat(loader) == records


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_as_sources_come_and_go(mixed, tmp_path):
    seen = []
    for number, weights in enumerate([{"web": 1, "code": 1}, {"wiki": 1}, {"code": 1, "web": 2, "wiki": 1}]):
        loader = loader_of(mixed(weights, total=200), 4, allow_changes=True)
        if number:
            checkpoint.load({"loader": loader}, checkpoint_id=tmp_path / str(number - 1))
        seen += flat(islice(loader, 10))
        checkpoint.save({"loader": loader}, checkpoint_id=tmp_path / str(number))
    assert counted(set(seen)) == {"web": 40, "code": 30, "wiki": 50} and len(loader.state_dict()) == 7


def test_a_state_grows_with_files_and_changes_alone(mixed, shards):
    def size(state):
        return len(json.dumps(state))

    few, many = (size(after(shards(*range(count)), 1)[1]) for count in (1, 201))
    assert few < 400 and many - few <= 16 * 200
    sizes, state = [], None
    for change in range(1, 22):
        state = after(mixed({"web": change, "code": 0.37, "wiki": 100 - change}, total=10**12), 2, state)[1]
        sizes.append(size(state))
    assert sizes[-1] - sizes[0] <= 200 * 20


def test_a_damaged_past_is_refused(mixed):
    state = after(mixed({"web": 1}), 1)[1]
    for data in (state["data"][:-8], state["data"].replace("plans=", "plans=AAAA")):
        with pytest.raises(cp.StateError, match="damaged"):
            loader_of(mixed({"web": 1}), state=state | {"data": data})


def test_skipping_reads_nothing(numbers):
    read = []
    unbroken, loader = loader_of(numbers(20), 2), loader_of(numbers(20).map(lambda n: read.append(n) or n), 2)
    batches = list(unbroken) + list(unbroken)
    loader.skip(13)
    assert (read, loader.epoch, loader.usage()) == ([], 1, {0: {"records": 26, "passes": 1.3}})
    assert list(loader_of(numbers(20), 2, loader.state_dict())) == list(loader) == batches[13:]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("order", ["records", "blocks"])
def test_skipping_inside_a_loop_on_two_ranks(numbers, order, workers):
    pipe = numbers(40).shuffle(by=order)

    def run():
        unbroken, loader = (loader_of(pipe, 2, shuffle=None, num_workers=workers) for _ in "ab")
        batches, seen = list(unbroken), []
        for batch in loader:
            seen.append(batch)
            loader.skip({2: 3, 5: 4}.get(len(seen), 0))
        assert seen == batches[:2] + batches[5:8] and list(loader) == list(unbroken)[2:]
        return [number for ((_, number),) in loader.locate(6, epoch=0)] == batches[6]

    assert on_ranks(2, run) == [True, True]


def test_a_tag_names_each_records_source(numbers):
    rows = numbers(2).map(lambda n: {"n": n})
    assert list(cp.mix([rows, rows], tag="from")) == [{"n": n, "from": s} for n in range(2) for s in range(2)]
    for pipe, tag in [(numbers(2), "source"), (rows, "n")]:
        with pytest.raises(cp.CorpusError, match=f"tag='{tag}' needs dicts"):
            list(cp.mix([pipe], tag=tag))
    with pytest.raises(ValueError, match="'source' as 'sources', and these records have both"):
        cp.collate_padded(0)([{"input_ids": [1], "source": "a", "sources": "b"}])
    state = after(cp.mix({"a": rows}, total=12), 1)[1]
    assert {row["source"] for row in after(cp.mix({"a": rows}, total=12, tag="source"), 2, state)[0]} == {"a"}


@pytest.mark.needs("transformers")
@pytest.mark.needs("accelerate")
@pytest.mark.parametrize("own_loader", [False, True])
def test_a_tagged_batch_reaches_a_model_under_trainer(tmp_path, own_loader):
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    from tests.trainers.ranks import on_ranks

    sources = {name: stored(tmp_path / name, numbered([4] * 8, first)).pack(8) for name, first in [("a", 1), ("é", 40)]}
    rows = cp.mix(sources, tag="source")

    def train():
        seen = []

        class Watching(Trainer):
            def get_train_dataloader(self):
                ours = cp.ResumableLoader(rows, 2, collate_fn=cp.collate_packed)
                return ours if own_loader else super().get_train_dataloader()

            def compute_loss(self, model, batch, **options):
                seen.extend(zip(batch["sources"], (batch["input_ids"][:, 0] < 40).tolist(), strict=True))
                return super().compute_loss(model, batch, **options)

        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        model = LlamaForCausalLM(LlamaConfig(vocab_size=80, **sizes))
        options = {"use_cpu": True, "report_to": "none", "save_strategy": "no", "remove_unused_columns": False}
        arguments = TrainingArguments(tmp_path, per_device_train_batch_size=2, max_steps=2, **options)
        Watching(model, arguments, cp.collate_packed, rows).train()
        padded = cp.collate_padded(0)([{"input_ids": [1, 2], "labels": [1, 2], "source": "a", "target": 7}])
        for batch in (cp.collate_packed(list(rows)), padded):
            assert torch.isfinite(model(**{key: value.to("cpu") for key, value in batch.items()}).loss)
        return seen

    assert Counter(flat(on_ranks(2, train))) == {("a", True): 4, ("é", False): 4}
