"""Trains, resumes, validates and predicts with each library, as its own manual says. Importing this takes seconds."""

import copy
import gc
import logging
import os
import pickle
import warnings
from functools import partial

import lightning
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.state import AcceleratorState, GradientState
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler, default_collate
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import Trainer, TrainingArguments

import corpuspipes as cp
from tests.trainers.cells import BATCH, EPOCHS, MID, ids
from tests.trainers.ranks import barrier, world


def fresh_start():
    """As at the top of a script that seeds itself."""
    barrier()
    gc.collect()  # Or a forked worker would clear away the loaders of an earlier run.
    AcceleratorState._reset_state(True)
    GradientState._reset_state()
    torch.manual_seed(0)
    if world()[0] > 1:
        os.environ["WORLD_SIZE"] = str(world()[0])  # Lightning removes it.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def run_cell(cell, folder):
    """The result of each phase or, where one is refused, the error's words."""
    own = folder / f"rank{world()[1]}"
    own.mkdir(parents=True)
    column = COLUMNS[cell.column](cell, folder, partial(cell.data, own))
    found = {}
    for name in ("unbroken", "mid", "end", "evaluation"):
        fresh_start()
        try:
            if name == "evaluation":
                found |= column.evaluate()
            else:
                found[name] = column.train(None if name == "unbroken" else name)
        except (cp.CorpusError, TypeError) as error:
            found[name] = f"{type(error).__name__}: {error}"
            if name == "unbroken":
                break
    return found


class Column:
    def __init__(self, cell, folder, data):
        self.cell, self.folder, self.data = cell, folder, data


class WithAccelerate(Column):
    def accelerator(self):
        options = dict.fromkeys(self.cell.options, True)
        config = DataLoaderConfiguration(dispatch_batches=self.cell.column == "dispatch", **options)
        return Accelerator(cpu=True, dataloader_config=config)

    def train(self, resume):
        accelerator, log = self.accelerator(), []
        loader = accelerator.prepare(self.cell.loader(self.data(), self.cell.shuffled))
        if resume:
            accelerator.load_state(self.folder / resume)
        for epoch in range(bool(resume), EPOCHS):
            skips = (resume, epoch) == ("mid", 1) and not accelerator.use_stateful_dataloader
            batches = accelerator.skip_first_batches(loader, MID) if skips else loader
            for done, batch in enumerate(batches, 1):
                log.append((epoch, ids(batch)))
                if not resume and (epoch, done) == (1, MID):
                    accelerator.save_state(self.folder / "mid")
            if not resume and epoch == 0:
                accelerator.save_state(self.folder / "end")
                torch.rand(1)  # As validation would, which a resumed run does not repeat.
        return log

    def evaluate(self):
        accelerator, data = self.accelerator(), self.data()
        loaders = accelerator.prepare(self.cell.loader(data, None), self.cell.loader(data, self.cell.shuffled))

        def gathered(loader):
            return [i for batch in loader for i in ids(accelerator.gather_for_metrics(batch))]

        return {"validation": [gathered(loaders[1]) for _ in range(2)], "prediction": gathered(loaders[0])}


class Echo(torch.nn.Module):
    """Predicts its input, and notes what it is trained on."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.epoch = torch.nn.Parameter(torch.zeros(())), [], None

    def forward(self, x, return_loss=True):
        if self.training:
            self.seen.append((self.epoch, x.tolist()))
        return {"loss": self.weight * x.sum(), "logits": x}


class Checkpoints(transformers.TrainerCallback):
    def __init__(self, model, saving):
        self.model, self.saving, self.steps = model, saving, {}

    def on_epoch_begin(self, args, state, control, **_):
        self.model.epoch = (not self.saving) if self.model.epoch is None else self.model.epoch + 1

    def on_step_end(self, args, state, control, **_):
        if self.saving and [epoch for epoch, _ in self.model.seen].count(1) == MID and self.model.epoch == 1:
            control.should_save, self.steps["mid"] = True, state.global_step

    def on_epoch_end(self, args, state, control, **_):
        control.should_training_stop |= self.model.epoch == EPOCHS - 1
        if self.saving and self.model.epoch == 0:
            control.should_save, self.steps["end"] = True, state.global_step


class WithTrainer(Column):
    def trainer(self, model, **options):
        cell, data = self.cell, self.data()
        arguments = TrainingArguments(
            self.folder,
            use_cpu=True,
            ddp_backend="gloo" if cell.ranks > 1 else None,
            report_to="none",
            ddp_find_unused_parameters=False,
            disable_tqdm=True,
            save_strategy="no",
            logging_strategy="no",
            num_train_epochs=EPOCHS,
            max_steps=1000 if cell.row == "stream" else -1,  # Its batches vary in number. The callback ends the run.
            per_device_train_batch_size=BATCH,
            per_device_eval_batch_size=BATCH,
            dataloader_num_workers=cell.workers,
            dataloader_persistent_workers=cell.persistent,
            train_sampling_strategy="random" if cell.shuffled else "sequential",
            accelerator_config={"dispatch_batches": False} if cell.column == "trainer-shard" else None,
        )

        class Seeking(Trainer):
            def get_train_dataloader(self):
                return cell.loader(data, cell.shuffled)

            def get_eval_dataloader(self, _=None):
                return cell.loader(data, cell.shuffled)

            def get_test_dataloader(self, _):
                return cell.loader(data, None)

        shuffled = data.shuffle() if cell.shuffled and cell.row in ("pipe", "stream") else data
        kind = Seeking if cell.row == "loader" else Trainer
        trainer = kind(model, arguments, default_collate, train_dataset=shuffled, eval_dataset=shuffled, **options)
        trainer.remove_callback(transformers.PrinterCallback)
        return trainer, data

    def train(self, resume):
        model = Echo()
        checkpoints = Checkpoints(model, saving=not resume)
        if resume == "end" and self.cell.row == "stream":
            model.epoch = -1  # With no length to go by, Trainer first passes over the finished epoch.
        trainer, _ = self.trainer(model, callbacks=[checkpoints])
        trainer.train(resume and str(self.folder / f"checkpoint-{self.steps[resume]}"))
        if not resume:
            self.steps = checkpoints.steps
        return model.seen

    def evaluate(self):
        loops = []
        trainer, data = self.trainer(Echo(), compute_metrics=lambda found: {})
        for _ in range(2):
            loops.append(trainer.evaluation_loop(trainer.get_eval_dataloader(), "Evaluation").predictions.tolist())
        return {"validation": loops, "prediction": trainer.predict(data).predictions.tolist()}


class LitEcho(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.loops = torch.nn.Parameter(torch.zeros(())), [], []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, ids(batch)))
        return self.weight * batch["x"].sum()

    def on_validation_start(self):
        self.loops.append([])

    def validation_step(self, batch):
        self.loops[-1] += ids(batch)

    def predict_step(self, batch):
        return ids(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def lit_trainer(folder, **options):
    ranks = world()[0]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    quiet["enable_checkpointing"] = any(isinstance(c, ModelCheckpoint) for c in options.get("callbacks", ()))
    strategy = "ddp" if ranks > 1 else "auto"
    return lightning.Trainer(
        accelerator="cpu", devices=ranks, strategy=strategy, default_root_dir=folder, **quiet, **options
    )


class LitCheckpoints(lightning.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        if (trainer.current_epoch, number + 1) == (1, MID):
            trainer.save_checkpoint(f"{trainer.default_root_dir}/mid")

    def on_train_epoch_end(self, trainer, module):
        if trainer.current_epoch == 0:
            trainer.save_checkpoint(f"{trainer.default_root_dir}/end")


class WithLightning(Column):
    def train(self, resume):
        model, data = LitEcho(), self.data()
        trainer = lit_trainer(self.folder, max_epochs=EPOCHS, callbacks=[] if resume else [LitCheckpoints()])
        loaders = [self.cell.loader(data, self.cell.shuffled) for _ in range(1 if resume else 2)]
        trainer.fit(model, *loaders, ckpt_path=resume and self.folder / resume)
        if not resume:
            self.loops = model.loops[1:]  # After the sanity check.
            assert len(self.loops) == EPOCHS
        return model.seen

    def evaluate(self):
        batches = lit_trainer(self.folder).predict(LitEcho(), self.cell.loader(self.data(), None))
        return {"validation": self.loops, "prediction": [i for batch in batches for i in batch]}


class WithState(Column):
    """A hand-written loop over a loader that has `state_dict`."""

    def sampler(self, data, shuffled):
        return DistributedSampler(data, shuffle=bool(shuffled))

    def train(self, resume):
        loader, log = self.loader(self.cell.shuffled), []
        if resume:
            loader.load_state_dict(pickle.loads(self.states[resume]))
        else:
            self.states = {}
        for epoch in range(bool(resume), EPOCHS):
            if isinstance(sampler := getattr(loader, "sampler", None), DistributedSampler):
                sampler.set_epoch(epoch)
            for done, batch in enumerate(loader, 1):
                log.append((epoch, ids(batch)))
                if not resume and (epoch, done) == (1, MID):
                    self.states["mid"] = pickle.dumps(loader.state_dict())
            if not resume and epoch == 0:
                self.states["end"] = pickle.dumps(loader.state_dict())
        return log

    def evaluate(self):
        loader = self.loader(self.cell.shuffled)
        loops = [[i for batch in batches for i in ids(batch)] for batches in (loader, loader, self.loader(None))]
        return {"validation": loops[:2], "prediction": loops[2]}


class WithStatefulDataLoader(WithState):
    def loader(self, shuffled):
        cell, data = self.cell, self.data()
        if cell.row == "loader":
            return StatefulDataLoader(cell.loader(data, shuffled), None)
        if cell.row == "map" and cell.ranks > 1:
            return cell.loader(data, None, StatefulDataLoader, sampler=self.sampler(data, shuffled))
        return cell.loader(data, shuffled, StatefulDataLoader)


class WithNodes(WithState):
    def loader(self, shuffled):
        from torchdata import nodes

        cell, data = self.cell, self.data()
        if cell.row == "loader":
            return nodes.Loader(nodes.Prefetcher(nodes.IterableWrapper(cell.loader(data, shuffled)), 2))
        if cell.row == "map":
            alone = RandomSampler(data) if shuffled else SequentialSampler(data)
            node = nodes.MapStyleWrapper(data, self.sampler(data, shuffled) if cell.ranks > 1 else alone)
        else:
            node = nodes.IterableWrapper(data.shuffle() if shuffled else data)
        if cell.workers:
            node = nodes.ParallelMapper(node, copy.copy, cell.workers)
        return nodes.Loader(nodes.Mapper(nodes.Batcher(node, BATCH, drop_last=False), default_collate))


COLUMNS = {
    "dispatch": WithAccelerate,
    "shard": WithAccelerate,
    "trainer": WithTrainer,
    "trainer-shard": WithTrainer,
    "lightning": WithLightning,
    "stateful": WithStatefulDataLoader,
    "nodes": WithNodes,
}
