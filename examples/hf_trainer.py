"""Train a tiny byte-level GPT with transformers.Trainer. Kill it and run it again: it seeks to where it stood.

python examples/hf_trainer.py corpus.txt --output run
torchrun --nproc-per-node=2 examples/hf_trainer.py corpus.txt --output run
"""

import argparse
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

import corpuspipes as cp

LENGTH = 32


def encode(line):
    ids = torch.tensor(list(line.encode()[:LENGTH].ljust(LENGTH)))
    return {"input_ids": ids, "labels": ids}


def last_checkpoint(output):
    """Trainer writes its state last, so a checkpoint without one was cut short."""
    whole = [state.parent for state in output.glob("checkpoint-*/trainer_state.json") if state.stat().st_size]
    return max(map(str, whole), key=lambda folder: int(folder.rpartition("-")[2]), default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", help="a file or a glob, with one record a line")
    parser.add_argument("--output", type=Path, default=Path("run"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=100)
    options = parser.parse_args()

    arguments = TrainingArguments(
        str(options.output),
        num_train_epochs=options.epochs,
        per_device_train_batch_size=8,
        learning_rate=3e-3,
        save_steps=options.save_every,
        use_cpu=not torch.cuda.is_available(),
        ddp_find_unused_parameters=False,
        report_to="none",
    )
    set_seed(0)
    config = GPT2Config(vocab_size=256, n_positions=LENGTH, n_embd=16, n_layer=1, n_head=2)
    config.bos_token_id = config.eos_token_id = None
    lines = cp.files(options.text).read_lines().map(encode)
    trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=lines.shuffle())
    trainer.train(resume_from_checkpoint=last_checkpoint(options.output))
    if trainer.is_world_process_zero():
        torch.save(trainer.model.state_dict(), options.output / "model.pt")


if __name__ == "__main__":
    main()
