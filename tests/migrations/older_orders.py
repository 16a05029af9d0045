"""Runs that foreign loaders resume inside an epoch, over chains whose order 0.3.0 changed.

`python -m tests.migrations.older_orders FOLDER` makes the checkpoints, and notes the rest of their epoch.
"""

import json
import sys
from itertools import islice, product
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, default_collate
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import Trainer, TrainingArguments

import corpuspipes as cp
from tests.trainers.cells import ids, record, wanted
from tests.trainers.columns import Echo, fresh_start

CHAINS = {
    "cut": lambda pipe: pipe.shuffle().take(24),
    "stream": lambda pipe: pipe.filter(wanted).shuffle(buffer_size=4),
    "map": lambda pipe: pipe.filter(wanted).shuffle(buffer_size=4).to_map_dataset(),
}
DONE = 3


def with_accelerate(data, folder, resuming):
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(DataLoader(data, 4))
    if resuming:
        accelerator.load_state(folder)
        return list(map(ids, accelerator.skip_first_batches(loader, DONE)))
    batches = iter(loader)
    list(islice(batches, DONE))
    accelerator.save_state(folder)
    return list(map(ids, batches))


def with_stateful(data, folder, resuming):
    loader = StatefulDataLoader(data, 4)
    if resuming:
        loader.load_state_dict(json.loads((folder / "state.json").read_text()))
        return list(map(ids, loader))
    batches = iter(loader)
    list(islice(batches, DONE))
    (folder / "state.json").write_text(json.dumps(loader.state_dict()))
    return list(map(ids, batches))


class OwnLoader(Trainer):
    def get_train_dataloader(self):
        return cp.ResumableLoader(self.train_dataset, 4)


def with_trainer(data, folder, resuming, kind=Trainer):
    options = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "per_device_train_batch_size": 4}
    options |= {"max_steps": 5, "save_steps": DONE, "save_strategy": "no" if resuming else "steps"}
    model = Echo()
    trainer = kind(model, TrainingArguments(folder, **options), default_collate, data)
    trainer.train(str(folder / f"checkpoint-{DONE}") if resuming else None)
    return [batch for _, batch in model.seen][-2:]


def with_own_loader(data, folder, resuming):
    return with_trainer(data, folder, resuming, OwnLoader)


def run_all(folder, resuming):
    (folder / "data.txt").write_text("".join(f"{i}\n" for i in range(40)))
    runs, found = list(product([with_accelerate, with_trainer, with_own_loader, with_stateful], CHAINS)), {}
    runs.remove((with_own_loader, "stream"))
    for host, name in runs:
        fresh_start()
        torch.manual_seed(resuming)
        (own := folder / f"{host.__name__}-{name}").mkdir(exist_ok=True)
        pipe = cp.files(folder / "data.txt", index_dir=folder / "index").read_lines().map(record)
        found[own.name] = host(CHAINS[name](pipe), own, resuming)
    return found


if __name__ == "__main__":
    Path(sys.argv[1], "expected.json").write_text(json.dumps(run_all(Path(sys.argv[1]), resuming=False)))
