"""Changes and skips under the trainers that count steps themselves."""

import pytest
import torch

import corpuspipes as cp
from tests.chains import flat
from tests.trainers.ranks import on_ranks

pytestmark = [pytest.mark.needs("transformers"), pytest.mark.needs("accelerate"), pytest.mark.needs("lightning")]


def collated(records):
    return {"x": torch.tensor(records)}


def with_trainer(folder, loader, steps, resume, note):
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": (self.weight.sum() + self.bias.sum()) * note(x)}

    class OwnLoader(Trainer):
        def get_train_dataloader(self):
            return loader

    arguments = TrainingArguments(folder, max_steps=steps, save_steps=5, use_cpu=True, report_to="none")
    OwnLoader(Model(1, 1), arguments).train(resume_from_checkpoint=resume and str(folder / f"checkpoint-{resume}"))


def with_lightning(folder, loader, steps, resume, note):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            return self.weight * note(batch["x"])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=5, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_steps=steps, devices=1, accelerator="cpu", callbacks=[saver], **quiet)
    trainer.fit(Module(), loader, ckpt_path=resume and folder / f"step={resume}.ckpt")


@pytest.mark.parametrize(("train", "ranks"), [(with_trainer, 2), (with_lightning, 1)])
def test_a_trainer_takes_the_batches_that_a_loop_would(train, ranks, numbers, tmp_path):
    sources = {"a": numbers(40), "b": numbers(100, 130), "c": numbers(200, 230)}
    first, changed = cp.mix({name: sources[name] for name in "ab"}, [3, 1]), cp.mix(sources, [1, 3, 1])

    def made(pipe, allow_changes=True):
        options = {"collate_fn": collated, "allow_changes": allow_changes, "unfinished": "continue"}
        return cp.ResumableLoader(pipe, 4 // ranks, True, **options)

    def trained(loader, steps, resume=None, skips=()):
        seen = []

        def note(records):
            seen.append(records.tolist())
            loader.skip(3 * (len(seen) in skips))
            return 1.0

        train(tmp_path, loader, steps, resume, note)
        return seen

    def looped(loader, steps, skips=()):
        seen = []
        while True:
            for batch in loader:
                seen.append(batch["x"].tolist())
                loader.skip(3 * (len(seen) in skips))
                if len(seen) == steps:
                    return seen

    def run():
        plain = made(first)
        before = looped(plain, 5, [2])
        assert trained(made(first), 5, skips=[2]) == before
        state = plain.state_dict()
        assert trained(made(first), 9, 5) == looped(plain, 4)
        with pytest.raises(cp.StateError, match="'c' was added"):
            trained(made(changed, False), 9, 5)
        (plain := made(changed)).load_state_dict(state)
        later = looped(plain, 25, [4])
        assert trained(made(changed), 30, 5, [4]) == later
        assert trained(made(changed), 30, 20) == later[15:]
        return flat(before + later[:4])

    records = flat(on_ranks(ranks, run))
    assert len(set(records)) == len(records) == 36
