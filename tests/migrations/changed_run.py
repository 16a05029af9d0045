"""A sample of a run that has changed twice. `python -m tests.migrations.changed_run FOLDER` made it."""

import json
import sys
from itertools import islice
from pathlib import Path

import corpuspipes as cp


def numbers(folder, name):
    return cp.files(folder / name, index_dir=folder / "index").read_lines().map(int)


def appended(folder):
    return numbers(folder, "saved-?.txt").save(folder / "saved", append=True)


def loader(folder, weights, state=None, ranks=2):
    sources = {"raw": numbers(folder, "raw-?.txt").shuffle(by="blocks"), "saved": appended(folder).shuffle()}
    mixed = cp.mix({name: sources[name] for name in weights}, weights, total=90)
    made = cp.ResumableLoader(mixed, 2, rank=0, world_size=ranks, collate_fn=list, allow_changes=True)
    if state:
        made.load_state_dict(state)
    return made


def resumed(folder, state):
    """Two epochs as the run last was, and two after one more change."""
    loaders = [loader(folder, weights, state) for weights in ({"saved": 1, "raw": 2}, {"saved": 3, "raw": 1})]
    return [[list(each), list(each), each.usage()] for each in loaders]


def make(folder):
    state = None
    for shard, weights, ranks in [(5, {"raw": 1, "saved": 1}, 3), (1, {"saved": 1}, 1), (3, {"saved": 1, "raw": 2}, 2)]:
        for name, first in (("raw", shard * 100), ("saved", shard * 1000)):
            (folder / f"{name}-{shard}.txt").write_text("".join(f"{first + line}\n" for line in range(20)))
        list(islice(run := loader(folder, weights, state, ranks), 4))
        state = run.state_dict()
    expected = {"state": state, "saved": list(appended(folder)), "resumed": resumed(folder, state)}
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    make(Path(sys.argv[1]))
