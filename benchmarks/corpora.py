"""Corpora as they are published: compressed, remote, Parquet, and in many shards."""

import gzip
import json
import multiprocessing
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import corpuspipes as cp
from benchmarks import data, peers
from benchmarks.data import ROOT
from benchmarks.measure import Reader, Row, in_turns, race
from corpuspipes._storage.compression import zstd
from tests.range_server import RangeServer

OURS, HF = "corpuspipes", "Hugging Face, streaming"
SHARDS = 4
DELAY = 0.02


def rows(folder, fraction):
    """In order, the seekable cache, and remote."""
    folder = _shards(Path(tempfile.mkdtemp(dir=folder)), int(12_000 * fraction))
    return [*_in_order(folder), *_seekable(folder), *_remote(folder)]


def _shards(folder, each):
    """Documents of about 1.2 KB."""
    sentences = data._sentences(37)
    for shard in range(SHARDS):
        pick = random.Random(shard)
        records = [
            {"id": shard * each + i, "text": ". ".join(pick.choices(sentences, k=pick.randint(2, 9)))}
            for i in range(each)
        ]
        text = "".join(json.dumps(record) + "\n" for record in records).encode()
        (folder / f"{shard}.jsonl").write_bytes(text)
        (folder / f"{shard}.jsonl.gz").write_bytes(gzip.compress(text, 6))
        (folder / f"{shard}.jsonl.zst").write_bytes(zstd.compress(text))
        pq.write_table(pa.Table.from_pylist(records), folder / f"{shard}.parquet", row_group_size=1000)
    return folder


def _pipe(place, suffix, index_dir, **options):
    files = cp.files(f"{place}/{{0..{SHARDS - 1}}}.{suffix}", index_dir=index_dir, **options)
    return files.read_parquet() if suffix == "parquet" else files.read_jsonl()


def _fields(record):
    return [(record["id"], record["text"])]


def _in_order(folder):
    for name, suffix in (("gzip", "jsonl.gz"), ("zstd", "jsonl.zst"), ("Parquet", "parquet")):
        paths = [str(folder / f"{shard}.{suffix}") for shard in range(SHARDS)]
        load = getattr(peers.hugging_face(), "from_parquet" if suffix == "parquet" else "from_json")

        def theirs(load=load, paths=paths):
            return iter(load(paths, streaming=True, cache_dir=str(folder / "theirs")))

        def ours(suffix=suffix):
            return iter(_pipe(folder, suffix, tempfile.mkdtemp(dir=folder)))

        yield from race(f"{name} in order, cold", {OURS: Reader(ours, _fields), HF: Reader(theirs, _fields, 4)})


def _seekable(folder):
    maps = {
        keep: _pipe(folder, "jsonl.gz", folder / keep, keep=keep).build_index().to_map_dataset()
        for keep in ("compressed", "plain")
    }
    copies, originals = (folder / "compressed").rglob("*.zst"), folder.glob("*.gz")
    ours, theirs = (sum(path.stat().st_size for path in paths) / 1e6 for paths in (copies, originals))
    yield Row("The seekable copy's size", ours, "the gzip", theirs, "MB", 1 / 1.15)
    positions = random.Random(0).choices(range(len(maps["plain"])), k=5000)
    readers = {
        OURS: Reader(lambda: map(maps["compressed"].__getitem__, positions), _fields),
        "a plain copy": Reader(lambda: map(maps["plain"].__getitem__, positions), _fields, 1 / 20),
    }
    yield from race("One random record of the seekable copy", readers)


@contextmanager
def _served(folder, delay):
    """From another process, so that the server takes no turns with the reader."""
    server = RangeServer()
    server.delay, server.files = delay, {path.name: path.read_bytes() for path in folder.glob("?.*")}
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
    process.start()
    try:
        yield server.url("").rstrip("/")
    finally:
        process.kill()
        process.join()
        server.server_close()


def _remote(folder):
    with _served(folder, DELAY) as slow, _served(folder, 0) as quick:
        for name, suffix in (("JSON lines", "jsonl"), ("gzip", "jsonl.gz"), ("Parquet", "parquet")):
            for work, order in (
                ("in order", iter),
                ("shuffled by blocks", lambda pipe: iter(pipe.shuffle(by="blocks"))),
            ):
                if order is not iter and suffix == "jsonl.gz":  # That reads the cached copies.
                    continue

                def reader(url, target=None, suffix=suffix, order=order):
                    return Reader(lambda: order(_pipe(url, suffix, folder / "remote")), _fields, target)

                readers = {OURS: reader(slow), "no delay": reader(quick, 0.7)}
                yield from race(f"{name} over HTTP with 20 ms a request, {work}", readers, ordered=order is iter)


_WARM = """
import sys, time, corpuspipes as cp
from itertools import islice
from benchmarks.measure import megabytes
cp.files  # The import is not to be measured.
pipe = lambda: cp.files(sys.argv[1], index_dir=sys.argv[2]).read_lines()
if sys.argv[3] == "index":
    sys.exit(not len(pipe()))
before, start = megabytes("RssAnon"), time.perf_counter()
count = len(lines := pipe())
seconds = time.perf_counter() - start
sum(1 for _ in islice(lines.shuffle(seed=0), 10_000))
print(count, seconds, megabytes("RssAnon") - before)
"""


def many_shards(folder, fraction):
    """A new process each time."""
    folder, count = Path(tempfile.mkdtemp(dir=folder)), int(20_000 * fraction)
    (folder / "data").mkdir()
    for i in range(count):
        (folder / "data" / f"{i:06}.txt").write_text("".join(f"{i} {line}\n" for line in range(20)))

    def run(mode, pattern):
        command = [sys.executable, "-c", _WARM, folder / "data" / pattern, folder / "index", mode]
        return [float(figure) for figure in subprocess.check_output(command, cwd=ROOT).split()]

    run("index", "*.txt"), run("index", "*0.txt")
    (found, ours, memory), (fewer, tenth, less) = in_turns(lambda: run("warm", "*.txt"), lambda: run("warm", "*0.txt"))
    if found != 20 * count or fewer != 20 * -(-count // 10):
        raise AssertionError(f"The counts are wrong: {found} and {fewer}")
    return [
        Row(f"Warm `len` of {count:,} files", ours, "a tenth of them", tenth, "s"),
        Row("Memory, after 10,000 shuffled records of them", memory, "a tenth of them", less, "MB"),
    ]


CASES = {"corpora": rows, "many_shards": many_shards}
