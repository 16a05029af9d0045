"""Speed inside a loader, for long records, and of the import."""

import random
import subprocess
import sys

from torch.utils.data import DataLoader

import corpuspipes as cp
from benchmarks import data, peers
from benchmarks.measure import Reader, Row, medians, race

OURS, NEMO = "corpuspipes", "NeMo's method in a DataLoader"


def in_loader(folder, fraction):
    path = data.lines(folder / "lines.txt", int(300_000 * fraction))
    lines, nemo = cp.files(path, index_dir=folder).read_lines().build_index(), peers.NemoMethod(path)
    ways = {
        "ResumableLoader, shuffled, batches of 32": (cp.ResumableLoader, lines, 32),
        "The map under DataLoader, batches of 256": (DataLoader, lines.to_map_dataset(), 256),
    }
    for work, (loader, dataset, size) in ways.items():
        ours, theirs = loader(dataset, size, shuffle=True), DataLoader(nemo, size, shuffle=True)
        yield from race(
            work, {OURS: Reader(ours.__iter__, list), NEMO: Reader(theirs.__iter__, list, 4)}, ordered=False
        )


def long_records(folder, fraction):
    count = max(int(1000 * fraction), 20)
    positions = random.Random(0).choices(range(count), k=2000)

    def reader(size, target=None):
        (folder / str(size)).write_text("".join(f"{i:<{size - 1}}\n" for i in range(count)))
        records = cp.files(folder / str(size), index_dir=folder).read_lines().to_map_dataset()
        return Reader(lambda: map(records.__getitem__, positions), str.split, target)

    return race("One random record of 100 KB", {OURS: reader(100_000), "one of 60 KB": reader(60_000, 1 / 2)})


def starting(folder, fraction):
    """Whole processes."""

    def timer(*arguments):
        return lambda: subprocess.run(
            [sys.executable, *arguments], cwd=data.ROOT, check=True, stdout=subprocess.DEVNULL
        )

    runs = {"torch": timer("-c", "import torch"), "ours": timer("-c", "import corpuspipes as cp; cp.ResumableLoader")}
    runs |= {command: timer("-m", "corpuspipes", command) for command in ("--version", "list", "cache")}
    times = medians(runs)
    yield Row("Importing corpuspipes with torch", times.pop("ours"), "torch alone", times.pop("torch"), "s")
    yield from (
        Row(f"`corpuspipes {command}`", seconds, "the bound", 0.5, "s", 1) for command, seconds in times.items()
    )


CASES = {"in_loader": in_loader, "long_records": long_records, "starting": starting}
