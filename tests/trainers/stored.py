"""Resumes the checkpoints in stored/trainers-1. Each archive has a folder for each cell, with what followed them."""

import importlib.util
import json
import tarfile

from tests.helpers import ROOT
from tests.trainers.cells import Cell
from tests.trainers.matrix import libraries
from tests.trainers.ranks import on_ranks, world


def unpack(folder):
    """StatefulDataLoader's states differ between the versions of torchdata."""
    torchdata = "0.11" if importlib.util.find_spec("torchdata.nodes") else "0.9"
    for name in ("any", torchdata):
        with tarfile.open(ROOT / f"tests/stored/trainers-1/{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")


def resumed(folder, stored):
    columns, cell, own = libraries(), Cell(**stored["cell"]), folder / f"rank{world()[1]}"
    own.mkdir()
    column, logs = columns.COLUMNS[cell.column](cell, folder, lambda: cell.data(own)), {}
    column.steps = stored["steps"]
    column.states = {path.stem: path.read_bytes() for path in folder.glob(f"*.state{world()[1]}")}
    for name in stored["logs"][0]:
        columns.fresh_start()
        logs[name] = json.loads(json.dumps(column.train(name)))
    return logs


def records_by_epoch(logs):
    return [
        sorted((name, epoch, i) for name, log in one.items() for epoch, batch in log for i in batch) for one in logs
    ]


def differences(folder):
    """For each cell that does not go on as it did, what came and what was due."""
    libraries()
    cells = {path.parent: json.loads(path.read_text()) for path in sorted(folder.glob("*/expected.json"))}
    wrong = {}
    for ranks in (1, 2):
        group = {path: stored for path, stored in cells.items() if stored["cell"]["ranks"] == ranks}
        found = on_ranks(ranks, lambda group=group: [resumed(*each) for each in group.items()])
        for (path, stored), *logs in zip(group.items(), *found, strict=True):
            # This one shuffles after a filter, and resumes at an epoch's end. Only the records of later epochs stay.
            compared = records_by_epoch if path.name == "trainer-stream-1x0" else list
            if compared(logs) != compared(stored["logs"]):
                wrong[path.name] = logs, stored["logs"]
    return len(cells), wrong
