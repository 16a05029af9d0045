"""Train a next-byte model with Lightning. Kill it and run it again: it seeks to where it stood.

python examples/lightning_training.py corpus.txt --output run --devices 2
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import corpuspipes as cp

LENGTH = 32


def encode(line):
    return torch.tensor(list(line.encode()[:LENGTH].ljust(LENGTH)))


class NextByte(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Embedding(256, 16), torch.nn.Linear(16, 256))

    def loss(self, ids):
        return torch.nn.functional.cross_entropy(self.layers(ids[:, :-1]).transpose(1, 2), ids[:, 1:])

    def training_step(self, ids):
        return self.loss(ids)

    def validation_step(self, ids):
        self.log("validation loss", self.loss(ids), prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", help="a file or a glob, with one record a line")
    parser.add_argument("--output", type=Path, default=Path("run"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument("--devices", type=int, default=1)
    options = parser.parse_args()

    lightning.seed_everything(0)
    lines = cp.files(options.text).read_lines().map(encode).shuffle(seed=0)
    held_out = len(lines) // 10
    # The loaders learn their ranks when Lightning has started them, and Lightning stores the first one's position.
    train = cp.ResumableLoader(lines.skip(held_out), batch_size=8, shuffle=True)
    valid = cp.ResumableLoader(lines.take(held_out), batch_size=8)

    saver = ModelCheckpoint(
        options.output, "last", every_n_train_steps=options.save_every, enable_version_counter=False
    )
    trainer = lightning.Trainer(devices=options.devices, max_epochs=options.epochs, callbacks=[saver], logger=False)
    model, checkpoint = NextByte(), options.output / "last.ckpt"
    trainer.fit(model, train, valid, ckpt_path=checkpoint if checkpoint.exists() else None)
    if trainer.is_global_zero:
        options.output.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), options.output / "model.pt")


if __name__ == "__main__":
    main()
