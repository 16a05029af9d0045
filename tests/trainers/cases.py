"""What users do beside the matrix. Each case runs in a forked rank, and takes a folder that all ranks share."""

import json
import warnings
from itertools import islice
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, IterDataPipe
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import Trainer, TrainingArguments

import corpuspipes as cp
from tests.chains import flat
from tests.helpers import ROOT
from tests.loaders.test_counts import varying_rows
from tests.tokens import numbered, stored
from tests.trainers.cells import Cell, ids
from tests.trainers.columns import Echo, LitEcho, WithTrainer, fresh_start, lit_trainer
from tests.trainers.ranks import world

STORED = ROOT / "tests/stored/accelerate-1"


def numbers(folder, count=12, row="pipe"):
    own = folder / f"{row}-{count}-{world()[1]}"
    own.mkdir(parents=True, exist_ok=True)
    return Cell(row, "", 1, 0, False, count).data(own)


def fit(folder, *loaders, resume=None, **options):
    fresh_start()
    model, trainer = LitEcho(), lit_trainer(folder, **options)
    trainer.fit(model, *loaders, ckpt_path=resume)
    return [batch for _, batch in model.seen], model.loops, trainer


def epochs_of(loader, count):
    return [[ids(batch) for batch in loader] for _ in range(count)]


def lightning_limits_and_overfits(folder):
    pipe = numbers(folder)
    epochs = epochs_of(cp.ResumableLoader(pipe, 3, True), 3)
    loaders = cp.ResumableLoader(pipe, 3, True), cp.ResumableLoader(pipe, 3)
    seen, loops, _ = fit(folder, *loaders, max_epochs=3, limit_train_batches=2, limit_val_batches=3)
    assert seen == [batch for epoch in epochs for batch in epoch[:2]]
    assert loops[1:] == [list(range(9))] * 3
    assert fit(folder, loaders[0], max_epochs=2, overfit_batches=2)[0] == epochs[0][:2] * 2


def lightning_resumes_from_every_kind_of_checkpoint(folder):
    pipe = numbers(folder)

    def loaders(validating):
        return [cp.ResumableLoader(pipe, 3, True), *[cp.ResumableLoader(pipe, 6)] * validating]

    kinds = [{"every_n_train_steps": 2}, {"save_on_train_epoch_end": True}, {"save_on_train_epoch_end": False}]
    runs = [(True, {"max_epochs": 3}), (True, {"max_steps": 12}), (False, {"max_steps": 12})]
    runs += [(False, {"max_epochs": 3, "limit_train_batches": 2}), (True, {"max_epochs": 3, "val_check_interval": 2})]
    for number, (validating, options) in enumerate(runs):
        savers = [
            ModelCheckpoint(folder / f"{number}/{place}", "{step}", save_top_k=-1, **kind)
            for place, kind in enumerate(kinds[: 2 + validating])
        ]
        for place, saver in enumerate(savers):  # Lightning tells savers apart by their class and a few settings.
            saver.__class__ = type(f"Saver{place}", (ModelCheckpoint,), {})
        unbroken, *_ = fit(folder, *loaders(validating), callbacks=savers, **options)
        paths = sorted(folder.glob(f"{number}/*/step=[24].ckpt"))
        assert len(paths) >= 3
        for path in paths:
            resumed, *_ = fit(folder, *loaders(validating), resume=path, **options)
            assert resumed == unbroken[int(path.stem[-1]) :], (options, path, resumed, unbroken)


def lightning_goes_on_after_max_steps(folder):
    pipe = numbers(folder)
    unbroken, *_ = fit(folder, cp.ResumableLoader(pipe, 3, True), max_steps=12)
    fit(folder, cp.ResumableLoader(pipe, 3, True), max_steps=6)[2].save_checkpoint(folder / "six")
    assert fit(folder, cp.ResumableLoader(pipe, 3, True), resume=folder / "six", max_steps=12)[0] == unbroken[6:]


def lightning_resumes_other_loaders_or_refuses(folder):
    pipe = numbers(folder)
    for kind in (cp.ResumableLoader, DataLoader, StatefulDataLoader):
        saver = ModelCheckpoint(folder / kind.__name__, "{step}", save_top_k=-1, every_n_train_steps=2)
        unbroken, *_ = fit(folder, kind(pipe, 3, True), callbacks=[saver], max_epochs=3)
        step = 4 if kind is DataLoader else 6
        resume = folder / kind.__name__ / f"step={step}.ckpt"
        assert fit(folder, kind(pipe, 3, True), resume=resume, max_epochs=3)[0] == unbroken[step:], kind
    with pytest.raises(cp.StateError, match="batch_size \\* world_size"):
        fit(folder, cp.ResumableLoader(pipe, 5, True), resume=folder / "ResumableLoader/step=2.ckpt", max_epochs=3)


def lightning_refuses_uneven_ranks(folder):
    pipe = numbers(folder, 13)
    with pytest.raises(cp.CorpusError, match="even_shards"):
        fit(folder, DataLoader(pipe, 3), max_epochs=1)
    assert len(fit(folder, DataLoader(pipe.even_shards(), 3), max_epochs=1)[0]) == 2


def accelerate_skips_by_seeking(folder):
    read = []
    pipe = numbers(folder, 5000).map(lambda record: read.append(int(record["x"])) or record)
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(cp.ResumableLoader(pipe, 10))
    rest = accelerator.skip_first_batches(loader, 498)
    assert (len(rest), [ids(batch)[0] for batch in rest], min(read), loader.epoch) == (2, [4980, 4990], 4980, 1)
    assert (list(accelerator.skip_first_batches(loader, 500)), loader.epoch) == ([], 2)
    assert loader.dataset is pipe and not isinstance(loader, DataLoader)


def accelerate_restores_a_prepared_loader_and_syncs_at_its_end(folder):
    def started():
        fresh_start()
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
        return accelerator, accelerator.prepare(cp.ResumableLoader(numbers(folder, 23), 3, True, unfinished="continue"))

    accelerator, loader = started()
    syncs = []
    for _ in loader:
        with accelerator.accumulate():
            syncs.append(accelerator.sync_gradients)
    assert syncs == [False, False, True, True]
    list(islice(loader, 2))
    accelerator.save_state(folder / "state")
    due = epochs_of(loader, 2)
    accelerator, loader = started()
    accelerator.load_state(folder / "state")
    assert epochs_of(loader, 2) == due


def accelerate_keeps_each_ranks_batches_for_an_older_state(folder):
    pipe = numbers(folder, 23)
    plain, accelerated = (
        cp.ResumableLoader(pipe, 3, True, unfinished="continue"),
        Accelerator(cpu=True).prepare(cp.ResumableLoader(pipe, 3, True)),
    )
    list(islice(plain, 2))
    accelerated.load_state_dict(plain.state_dict())
    assert epochs_of(accelerated, 2) == epochs_of(plain, 2)


def prepared(data, seed=0, workers=0, **options):
    """A shuffled DataLoader, in a script that has just started."""
    fresh_start()
    torch.seed() if seed is None else torch.manual_seed(seed)
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
    return accelerator, accelerator.prepare(DataLoader(data, 3, True, num_workers=workers))


def accelerate_refuses_skipping_in_an_unknown_epoch(folder):
    kinds = [("pipe", {}), ("map", {"use_seedable_sampler": True})]
    kinds += [("map", {})] * (world()[0] > 1)  # There Accelerate adds a generator, which repeats in a seeded script.
    for row, options in kinds:
        data = numbers(folder, row=row)
        epochs = epochs_of(prepared(data, **options)[1], 2)
        accelerator, loader = prepared(data, **options)
        with pytest.raises(cp.StateError, match=r"load_state or loader.set_epoch"):
            list(accelerator.skip_first_batches(loader, 1))
        loader.set_epoch(0)
        assert epochs_of(accelerator.skip_first_batches(loader, 1), 1) == [epochs[0][1:]]
        assert epochs_of(loader, 1) == epochs[1:]
    loader = accelerator.prepare(cp.ResumableLoader(numbers(folder), 3, True))
    with pytest.raises(cp.StateError, match=r"load_state or loader.set_epoch"):
        list(accelerator.skip_first_batches(loader, 1))


def accelerate_skips_quietly_when_the_order_is_known(folder):
    data = numbers(folder, row="map")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Batches are being skipped")
        accelerator, loader = prepared(data, use_seedable_sampler=True)
        first = ids(next(iter(loader)))
        accelerator.save_state(folder / "state")
        accelerator, loader = prepared(data, use_seedable_sampler=True)
        accelerator.load_state(folder / "state")
        assert sorted(first + flat(*epochs_of(accelerator.skip_first_batches(loader, 1), 1))) == list(range(12))
        in_order = accelerator.prepare(DataLoader(data, 3))
        assert flat(*epochs_of(accelerator.skip_first_batches(in_order, 1), 1)) == list(range(3, 12))


def accelerate_goes_on_after_a_loop_that_broke_off(folder):
    for row, dispatch in (("pipe", True), ("pipe", False), ("map", False)):
        data = numbers(folder, 24, row)
        epochs = epochs_of(prepared(data, dispatch_batches=dispatch)[1], 3)
        _, loader = prepared(data, dispatch_batches=dispatch)
        assert [ids(next(iter(loader))) for _ in range(3)] == [epoch[0] for epoch in epochs], row
        loader.set_epoch(1)
        assert epochs_of(loader, 2) == epochs[1:], row


def accelerate_resumes_an_unseeded_script_at_any_batch(folder):
    for row in ("pipe", "map"):
        data = numbers(folder, 12, row)
        (accelerator, loader), steps = prepared(data, None), []
        for _ in range(3):
            for batch in loader:
                steps.append(ids(batch))
                accelerator.save_state(folder / str(len(steps)))
        size = len(steps) // 3
        for done in (1, size, size + 1):
            accelerator, loader = prepared(data, None)
            accelerator.load_state(folder / str(done))
            rest = epochs_of(accelerator.skip_first_batches(loader, done % size), 1) + epochs_of(
                loader, 2 - done // size
            )
            assert flat(rest) == steps[done:], (row, done)
        accelerator.load_state(folder / str(size))  # Back, in a process that has gone further.
        assert flat(epochs_of(loader, 2)) == steps[size:], row


def accelerate_names_the_epoch_of_a_stateful_loader(folder):
    for row in ("pipe", "map"):
        options = {"workers": 1, "use_stateful_dataloader": True}
        epochs = epochs_of(prepared(numbers(folder, row=row), **options)[1], 2)
        _, loader = prepared(numbers(folder, row=row), **options)
        loader.set_epoch(1)
        assert epochs_of(loader, 1) == epochs[1:], row


def accelerate_opens_stored_epochs_and_refuses_damaged_ones(folder):
    def loaded(change):
        accelerator, over_pipe = prepared(numbers(folder), None)
        over_map = accelerator.prepare(DataLoader(numbers(folder, row="map"), 3, True))
        accelerator.save_state(folder / "state")
        change(folder / "state" / "corpuspipes_epochs.json")
        accelerator.load_state(folder / "state")
        return accelerator, over_pipe, over_map

    stored = (STORED / "corpuspipes_epochs.json").read_text()
    _, *loaders = loaded(lambda path: path.write_text(stored))
    assert [epochs_of(loader, 2) for loader in loaders] == json.loads((STORED / "expected.json").read_text())["epochs"]
    for text in (stored[:-9], stored.replace('"version": 1', '"version": 3'), "[]"):
        with pytest.raises(cp.StateError, match="json is damaged"):
            loaded(lambda path, text=text: path.write_text(text))
    accelerator, _, over_map = loaded(Path.unlink)
    with pytest.raises(cp.StateError, match="use_seedable_sampler"):
        list(accelerator.skip_first_batches(over_map, 1))


def accelerate_resumes_a_stored_state_in_runs(folder):
    loader = Accelerator(cpu=True).prepare(cp.ResumableLoader(numbers(folder, 23), 3, True))
    loader.load_state_dict(json.loads((STORED / "state.json").read_text()))
    assert epochs_of(loader, 1)[0] == json.loads((STORED / "expected.json").read_text())["runs"][world()[1]]


def accelerate_resumes_a_map_with_its_seedable_sampler(folder):
    def epoch_one(skipped):
        fresh_start()
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True))
        loader = accelerator.prepare(DataLoader(numbers(folder, row="map"), 3, True))
        loader.set_epoch(1)
        return epochs_of(accelerator.skip_first_batches(loader, skipped), 1)[0]

    assert epoch_one(1) == epoch_one(0)[1:]


class Odd(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        return (record for record in self.source if record["x"] % 2)


def accelerate_reads_users_stages_and_ready_batches(folder):
    def gathered(dispatch, pipe, *arguments, **options):
        fresh_start()
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
        loader = accelerator.prepare(DataLoader(pipe, *arguments, num_workers=2, **options))
        return [i for batch in loader for i in ids(accelerator.gather_for_metrics(batch))]

    pipe = numbers(folder, 23)
    assert gathered(True, Odd(pipe), 3) == list(range(1, 23, 2))
    assert gathered(True, pipe.batch(3).map(torch.utils.data.default_collate), None) == list(range(23))
    assert gathered(False, Odd(pipe), 3) == list(range(1, 23, 2))


def accelerate_gathers_a_shuffle_by_blocks(folder):
    pipe, accelerator = numbers(folder, 23).shuffle(by="blocks"), Accelerator(cpu=True)
    for kind in (cp.ResumableLoader, DataLoader):
        loader = accelerator.prepare(kind(pipe, 3, num_workers=2))
        assert sorted(i for batch in loader for i in ids(accelerator.gather_for_metrics(batch))) == list(range(23))


def trainers_seed_decides_the_order(folder):
    def order(seed):
        fresh_start()
        model = Echo()
        trainer, _ = WithTrainer(Cell("pipe", "trainer", 1, 0, True), folder, lambda: numbers(folder)).trainer(model)
        trainer.args.data_seed = seed
        trainer.train()
        return model.seen

    assert order(1) == order(1) != order(2)


def trainer_resumes_a_pipe_by_seeking(folder):
    def run(resume=None):
        fresh_start()
        model, read = Echo(), []
        pipe = numbers(folder, 20_000).map(lambda record: read.append(1) or record)
        trainer, _ = WithTrainer(Cell("pipe", "trainer", world()[0], 0, True), folder, lambda: pipe).trainer(model)
        arguments = {"num_train_epochs": 1, "save_strategy": "steps", "save_steps": 38}
        vars(trainer.args).update(arguments, per_device_train_batch_size=500 // world()[0])
        trainer._train_batch_size = trainer.args.train_batch_size
        trainer.train(resume)
        return model.seen, len(read)

    unbroken, _ = run()
    resumed, read = run(str(folder / "checkpoint-38"))
    assert resumed == unbroken[38:] and len(resumed) == 2
    assert read <= 4096


def accelerate_divides_a_hidden_pipe_itself(folder):
    class Hiding(torch.utils.data.IterableDataset):
        def __iter__(self):
            yield from numbers(folder)

    for dispatch in (True, False):
        fresh_start()
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
        loader = accelerator.prepare(DataLoader(Hiding(), 3))
        assert [i for batch in loader for i in ids(accelerator.gather_for_metrics(batch))] == list(range(12))


def lightning_resumes_after_a_schedule_has_counted_its_steps(folder):
    class Scheduled(LitEcho):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches == 8
            return super().configure_optimizers()

    def run(loader, resume=None, **options):
        fresh_start()
        lit_trainer(folder, max_epochs=2, **options).fit(model := Scheduled(), loader, ckpt_path=resume)
        return model.seen

    saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=2)
    unbroken = run(cp.ResumableLoader(numbers(folder), 3, True), callbacks=[saver])
    assert run(cp.ResumableLoader(numbers(folder), 3, True), folder / "step=6.ckpt") == unbroken[6:]
    with pytest.raises(cp.StateError, match="inside an epoch"):
        run(DataLoader(numbers(folder), 3), folder / "step=6.ckpt")


def lightning_resumes_a_stateful_loader_after_an_epochs_last_batch(folder):
    for data in (numbers(folder), numbers(folder).to_map_dataset()):
        saver = ModelCheckpoint(own := folder / type(data).__name__, "{step}", save_top_k=-1, every_n_train_steps=4)
        unbroken, *_ = fit(folder, StatefulDataLoader(data, 3), max_epochs=3, callbacks=[saver])
        assert fit(folder, StatefulDataLoader(data, 3), max_epochs=3, resume=own / "step=4.ckpt")[0] == unbroken[4:]


class Packed(LitEcho):
    """Notes each batch of `collate_packed`, which must describe its own rows."""

    def forward(self, input_ids, position_ids, labels, use_cache, num_items_in_batch=None, **bounds):
        rows = [
            {"input_ids": a, "position_ids": b} for a, b in zip(input_ids.tolist(), position_ids.tolist(), strict=True)
        ]
        expected = cp.collate_packed(rows)
        assert not use_cache and len(bounds) == 4 and torch.equal(labels, expected["labels"])
        assert all(torch.equal(value, expected[key]) for key, value in bounds.items())
        self.seen += input_ids.flatten().tolist()
        return {"loss": self.weight * labels.sum()}

    def training_step(self, batch):
        return self(**batch)


def by_trainer(folder, model, data, **options):
    arguments = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no", **options}
    arguments = TrainingArguments(folder, per_device_train_batch_size=2, **arguments)
    Trainer(model, arguments, cp.collate_packed, data).train()


def packed_batches_reach_the_model_under_every_trainer(folder):
    folder.mkdir(exist_ok=True)
    rows = stored(folder / f"rank{world()[1]}", numbered([3, 9, 1, 4, 7] * 4)).pack(8)

    def by_accelerate(loader, **options):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
        prepared = accelerator.prepare(loader(rows, 2, collate_fn=lambda some: cp.collate_packed(some), num_workers=1))
        for batch in accelerator.skip_first_batches(prepared, 0):
            model(**{key: value.to(accelerator.device) for key, value in batch.items()})

    model = Packed()
    for train in (
        lambda: by_accelerate(DataLoader),
        lambda: by_accelerate(DataLoader, split_batches=True),
        lambda: by_accelerate(DataLoader, dispatch_batches=False),
        lambda: by_accelerate(cp.ResumableLoader),
        lambda: by_trainer(folder, model, rows, num_train_epochs=1),
        lambda: by_trainer(folder, model, rows.to_map_dataset(), num_train_epochs=1),
        lambda: lit_trainer(folder, max_epochs=1).fit(model, cp.ResumableLoader(rows, 2, collate_fn=cp.collate_packed)),
    ):
        fresh_start()
        model.seen = []
        train()
        everyones = [model.seen] * world()[0]
        if world()[0] > 1:
            torch.distributed.all_gather_object(everyones, model.seen)
        assert sorted(flat(everyones)) == list(range(1, 97))


def trainers_refuse_an_epoch_of_another_length(folder):
    folder.mkdir()
    rows = varying_rows(folder)
    for train in (
        lambda: by_trainer(folder, Packed(), rows, num_train_epochs=30),
        lambda: lit_trainer(folder, max_epochs=30).fit(Packed(), DataLoader(rows, collate_fn=cp.collate_packed)),
        lambda: lit_trainer(folder, max_epochs=30).fit(
            Packed(), cp.ResumableLoader(rows, collate_fn=cp.collate_packed)
        ),
    ):
        fresh_start()
        with pytest.raises(cp.CorpusError, match="the trainer expects"):
            train()


ON_RANKS = {
    1: [
        lightning_resumes_a_stateful_loader_after_an_epochs_last_batch,
        lightning_resumes_after_a_schedule_has_counted_its_steps,
        packed_batches_reach_the_model_under_every_trainer,
        trainers_refuse_an_epoch_of_another_length,
        trainer_resumes_a_pipe_by_seeking,
        lightning_limits_and_overfits,
        lightning_resumes_from_every_kind_of_checkpoint,
        lightning_goes_on_after_max_steps,
        lightning_resumes_other_loaders_or_refuses,
        accelerate_skips_by_seeking,
        accelerate_refuses_skipping_in_an_unknown_epoch,
        accelerate_skips_quietly_when_the_order_is_known,
        accelerate_resumes_an_unseeded_script_at_any_batch,
        accelerate_names_the_epoch_of_a_stateful_loader,
        accelerate_opens_stored_epochs_and_refuses_damaged_ones,
        accelerate_resumes_a_map_with_its_seedable_sampler,
        trainers_seed_decides_the_order,
    ],
    2: [
        packed_batches_reach_the_model_under_every_trainer,
        accelerate_divides_a_hidden_pipe_itself,
        trainer_resumes_a_pipe_by_seeking,
        lightning_refuses_uneven_ranks,
        accelerate_refuses_skipping_in_an_unknown_epoch,
        accelerate_restores_a_prepared_loader_and_syncs_at_its_end,
        accelerate_keeps_each_ranks_batches_for_an_older_state,
        accelerate_reads_users_stages_and_ready_batches,
        accelerate_gathers_a_shuffle_by_blocks,
        accelerate_goes_on_after_a_loop_that_broke_off,
        accelerate_resumes_an_unseeded_script_at_any_batch,
        accelerate_resumes_a_stored_state_in_runs,
    ],
}
