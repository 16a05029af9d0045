"""Speed inside a loader, for long records, and of the import."""

import compileall
import random
import shutil
import subprocess
import sys

from torch.utils.data import DataLoader

import corpuspipes as cp
from benchmarks import data, peers
from benchmarks.measure import Reader, Row, in_turns, race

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


_IMPORT = "import time, torch; start = time.perf_counter(); import corpuspipes; print(time.perf_counter() - start)"


def importing(folder, fraction):
    """Both packages are compiled first, as installing them does."""
    shutil.copytree(data.ROOT / "corpuspipes", folder / "ours" / "corpuspipes")
    data.first_release(folder)
    compileall.compile_dir(folder, quiet=1)

    def timer(place):  # The working folder comes first on the path.
        return lambda: [float(subprocess.check_output([sys.executable, "-c", _IMPORT], cwd=place))]

    (ours,), (theirs,) = in_turns(timer(folder / "ours"), timer(folder))
    return [Row("What the import adds to torch's", ours * 1e3, "0.1.0", theirs * 1e3, "ms", 3)]


CASES = {"in_loader": in_loader, "long_records": long_records, "importing": importing}
