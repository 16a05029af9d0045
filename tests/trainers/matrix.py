"""Runs cells. `python -m tests.trainers.matrix [ROW or COLUMN ...]` runs all, or those of these rows and columns."""

import importlib.util
import os
import sys
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path

from tests.guard import sitecustomize  # noqa: F401 - importing it installs the guard
from tests.trainers.cells import COLUMNS, MATRIX, ROWS, SEEDABLE, STATEFUL
from tests.trainers.ranks import OFFLINE, on_ranks


def libraries():
    """Import them once, before the ranks are forked."""
    os.environ.update({name: value for name, value in OFFLINE.items() if name.startswith("HF_")})
    return importlib.import_module("tests.trainers.columns")


def available(cells):
    """torchdata.nodes came after 0.9."""
    return [cell for cell in cells if cell.column != "nodes" or importlib.util.find_spec("torchdata.nodes")]


def faults(cells, folder):
    """What is wrong in each cell that is not right."""
    run_cell, wrong = libraries().run_cell, {}

    def run(group):
        return [run_cell(cell, folder / str(cells.index(cell))) for cell in group]

    # Ranks that outlast a fixed time count as hung, so each set of them takes only the cells of one row.
    for ranks, row in dict.fromkeys((cell.ranks, cell.row) for cell in cells):
        group = [cell for cell in cells if (cell.ranks, cell.row) == (ranks, row)]
        for cell, *found in zip(group, *on_ranks(ranks, run, group), strict=True):
            try:
                cell.check(found)
            except (AssertionError, KeyError):
                wrong[cell] = traceback.format_exc(-1)
    return wrong


def every_cell():
    persistent = [replace(cell, persistent=True) for cell in MATRIX if cell.workers and cell.shuffled]
    cells = MATRIX + [cell for cell in persistent if cell.column != "nodes"]
    shuffled = [cell for cell in cells if cell.column in ("dispatch", "shard") and cell.shuffled]
    cells += [replace(cell, options=(STATEFUL,)) for cell in shuffled if cell.row != "loader"]
    for options in ((SEEDABLE,), (SEEDABLE, STATEFUL)):
        cells += [replace(cell, options=options) for cell in shuffled if cell.row == "map"]
    return cells


if __name__ == "__main__":
    rows, columns = ([name for name in names if name in sys.argv] or names for names in (ROWS, COLUMNS))
    chosen = available(cell for cell in every_cell() if cell.row in rows and cell.column in columns)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCH_HOME"] = scratch
        failed = faults(chosen, Path(scratch))
    for cell, fault in failed.items():
        print(cell, fault, sep="\n")
    print(f"{len(chosen) - len(failed)} of {len(chosen)} cells are right, or refuse with their recipe")
    sys.exit(bool(failed))
