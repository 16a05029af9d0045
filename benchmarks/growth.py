"""Work that must grow no faster than its input, at one size and at ten times that."""

import gzip
import random
import shutil
import tempfile
from collections import deque

import psutil

import corpuspipes as cp
from benchmarks import data, trillion
from benchmarks.measure import Row, in_fresh_process, medians
from tests.range_server import RangeServer
from tests.tokens import megatron

TENTH = "a tenth of that"


def _start(pipe, **options):
    loader = cp.ResumableLoader(pipe, 8, collate_fn=list, **options)
    return next(iter(loader)), loader.state_dict()


def limited_cache(folder, fraction):
    for number in range(count := max(int(1000 * fraction), 100)):
        (folder / f"{number}.gz").write_bytes(gzip.compress(random.Random(number).randbytes(20_000).hex().encode()))

    def length(files):
        options = {"index_dir": tempfile.mkdtemp(dir=folder), "cache_limit": "300kB"}
        return len(cp.files(folder / f"{{0..{files - 1}}}.gz", **options).read_lines())

    times = medians({size: lambda size=size: length(size) for size in (count, count // 10)})
    work = f"`len` of {count:,} gzip files under a small `cache_limit`, a file"
    yield Row(work, times[count] / count * 1e3, TENTH, times[count // 10] / count * 1e4, "ms", 0.8)


def megatron_files(folder, fraction):
    for number in range(count := max(int(3000 * fraction), 100)):
        megatron(folder / str(number), [[1, 2, 3] * 50] * 20)

    def opened(files):
        return cp.files(folder / f"{{0..{files - 1}}}.bin", index_dir=folder).read_tokens()

    runs = {"len": lambda: len(opened(count)), "tenth": lambda: len(opened(count // 10))}
    runs["batch"] = lambda: _start(opened(count).pack(64), shuffle=True)
    deque((run() for run in runs.values()), 0)
    times = medians(runs)
    yield Row(f"Opening {count:,} Megatron files again", times["len"], TENTH, times["tenth"], "s", 0.08)
    yield Row("The same with a packed batch and a state", times["batch"], "the bound", 1, "s", 1)


def _checked_for_a_batch(folder):
    """What is checked goes through the map, so it is counted by the pages that the process touches."""
    pipe, before = cp.load(folder, index_dir=tempfile.mkdtemp(dir=folder)).pack(2048), psutil.Process()
    read, touched = before.io_counters().read_chars, before.memory_info().shared
    _start(pipe, shuffle=True)
    return (before.io_counters().read_chars - read + before.memory_info().shared - touched) / 1e6


def copied_folder(folder, fraction):
    part, found = trillion.one_part(folder), []
    for parts in (80, 8):
        shutil.rmtree((saved := trillion.repeated(part, folder / str(parts), parts)) / ".corpuspipes")
        found.append(in_fresh_process(_checked_for_a_batch, saved))
    yield Row("Read for a first shuffled batch of a copied folder of 20 GB", found[0], TENTH, found[1], "MB", 0.8)


def computed_from_remote(folder, fraction):
    for count in (int(160_000 * fraction) + 16_000, (int(160_000 * fraction) + 16_000) // 10):
        with RangeServer() as server:
            server.files["a.jsonl"] = corpus = data.jsonl(folder / "a.jsonl", count).read_bytes()
            texts = cp.files(server.url("a.jsonl"), index_dir=folder).read_jsonl(columns="text").build_index()
            rows = texts.shuffle(by="blocks", window=2).tokenize(lambda text: list(text.encode())).pack(2048)
            server.sizes.clear()
            deque(cp.ResumableLoader(rows, 8, collate_fn=list), 0)
            work = f"Fetched for an epoch of {count:,} remote records, by blocks, tokenised and packed"
            yield Row(work, sum(server.sizes) / 1e6, "the corpus", len(corpus) / 1e6, "MB", 1 / 2.2)


def far_positions(folder, fraction):
    lines = cp.files(data.lines(folder / "lines.txt", 1000), index_dir=folder).read_lines()
    inner = cp.mix([lines, lines.skip(5)], phases=[(100, [1, 1]), (50, [0, 1])])

    def at(position):
        mixed = cp.mix([inner, lines.shuffle(by="blocks")], [1, 1], total=2 * position)
        loader = cp.ResumableLoader(mixed, 8, rank=0, world_size=2, collate_fn=list)
        loader.skip(position // 16)
        return next(iter(loader)), loader.locate(position // 16)

    times = medians({position: lambda position=position: at(position) for position in (10**9, 10**8)})
    work = "A batch and `locate` at position 10^9, with phases inside a mix"
    yield Row(work, times[10**9] * 1e3, TENTH, times[10**8] * 1e3, "ms", 0.8)


def growth(folder, fraction):
    for case in (limited_cache, megatron_files, copied_folder, computed_from_remote, far_positions):
        (own := folder / case.__name__).mkdir()
        yield from case(own, fraction)


CASES = {"growth": growth}
