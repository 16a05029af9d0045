"""Samples of the formats that have a version 2. `python -m tests.migrations.version_2 FOLDER` made them."""

import json
import sys
from itertools import islice
from pathlib import Path

from accelerate import Accelerator
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import corpuspipes as cp
from tests.ops.test_tokenize import TEXTS, rust

SHORTEST = 3


def is_long(line):
    return len(line) >= SHORTEST


def tokens(folder):
    lines = cp.files(folder / "lines.txt", index_dir=folder / "index").read_lines()
    return lines.filter(is_long).tokenize(rust()).save(folder / "saved", version="1")


def mixed(folder):
    numbers = cp.files(folder / "numbers.txt", index_dir=folder / "index").read_lines().map(int)
    return cp.mix({"a": numbers.take(70).shuffle(by="blocks"), "b": numbers.skip(70)}, {"a": 3, "b": 1}, total=40)


def flat(batches):
    return [int(number) for batch in batches for number in batch]


def resumed(folder):
    """The rest of the epoch, and the next, under each loader."""
    states = json.loads((folder / "states.json").read_text())
    ours, stateful = (
        cp.ResumableLoader(mixed(folder), 2, rank=1, world_size=2),
        StatefulDataLoader(mixed(folder), 4, True),
    )
    ours.load_state_dict(states["ours"])
    stateful.load_state_dict(states["stateful"])
    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(DataLoader(mixed(folder), 4, True))
    accelerator.load_state(folder / "accelerate")
    passes = ours, ours, stateful, stateful, accelerator.skip_first_batches(prepared, 3), prepared
    return list(map(flat, passes))


def make(folder):
    (folder / "lines.txt").write_text("".join(f"{text}\n" for text in TEXTS))
    (folder / "numbers.txt").write_text("".join(f"{number}\n" for number in range(100)))
    accelerator = Accelerator(cpu=True)
    ours, stateful = (
        cp.ResumableLoader(mixed(folder), 3, rank=0, world_size=3),
        StatefulDataLoader(mixed(folder), 4, True),
    )
    for loader in (ours, stateful, accelerator.prepare(DataLoader(mixed(folder), 4, True))):
        list(iter(loader))
        list(islice(batches := iter(loader), 3))
    accelerator.save_state(folder / "accelerate")
    (folder / "states.json").write_text(json.dumps({"ours": ours.state_dict(), "stateful": stateful.state_dict()}))
    rest, expected = flat(batches), {"tokens": list(tokens(folder)), "passes": resumed(folder)}
    assert expected["passes"][4] == rest
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    make(Path(sys.argv[1]))
