"""The shuffle by blocks: its speed on compressed shards, and what it fetches from remote ones."""

import os
import tempfile
from itertools import islice
from pathlib import Path

from torch.utils.data import DataLoader

import corpuspipes as cp
from benchmarks import corpora, peers
from benchmarks.measure import Reader, Row, race
from tests.range_server import RangeServer

WINDOW = 4  # This corpus has about 120 blocks. The default of 32 is for corpora of thousands.


def rows(folder, fraction):
    folder = corpora._shards(Path(tempfile.mkdtemp(dir=folder)), int(24_000 * fraction))
    return [*_speed(folder), *_fetched(folder)]


def _litdata(records, folder):
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import litdata
    from litdata.streaming import Cache

    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes="16MB")
    for number, record in enumerate(records):
        cache[number] = record
    cache.done()
    cache.merge()
    return litdata.StreamingDataset(str(folder), shuffle=True)


def _speed(folder):
    """With the default window. Our seekable copy and litdata's copy are made beforehand."""
    pipe = corpora._pipe(folder, "jsonl.gz", folder / "index", keep="compressed").build_index()
    paths, lit = sorted(map(str, folder.glob("*.jsonl.gz"))), _litdata(iter(pipe), folder / "litdata")
    theirs = peers.hugging_face().from_json(paths, streaming=True, cache_dir=str(folder / "theirs"))
    readers = {
        corpora.OURS: Reader(lambda: iter(pipe.shuffle(by="blocks")), corpora._fields),
        "Hugging Face's buffer shuffle": Reader(lambda: iter(theirs.shuffle(buffer_size=10_000)), corpora._fields, 5),
        "litdata, on an uncompressed copy": Reader(lambda: iter(lit), corpora._fields, 0.9),
    }
    return race("Compressed shards, shuffled by blocks", readers, ordered=False)


def _fetched(folder):
    with RangeServer() as server:
        server.files = {path.name: path.read_bytes() for path in folder.glob("?.*")}

        def sent():
            megabytes = sum(server.sizes) / 1e6
            server.forget()
            return megabytes

        for name, suffix in (("JSON lines", "jsonl"), ("Parquet", "parquet"), ("gzip", "jsonl.gz")):

            def pipe(suffix=suffix):
                return corpora._pipe(server.url("").rstrip("/"), suffix, folder / "remote")

            def loader():
                return cp.ResumableLoader(pipe().shuffle(by="blocks", window=WINDOW), 32, collate_fn=len)

            count, size = (
                len(pipe()),
                sum(len(data) for file, data in server.files.items() if file.endswith(suffix)) / 1e6,
            )
            for copy in (folder / "remote").rglob("*"):  # As after eviction: only the counts and checkpoints stay.
                if copy.suffix in (".zst", ".jsonl"):
                    copy.unlink()
            sent()
            if sum(DataLoader(pipe().shuffle(by="blocks", window=WINDOW), 256, num_workers=4, collate_fn=len)) != count:
                raise AssertionError(f"{name}: the epoch is not whole")
            yield Row(f"Fetched in a shuffled epoch on 4 workers, {name}", sent(), "the corpus", size, "MB", 1 / 1.15)
            if suffix == "jsonl":
                broken, resumed = loader(), loader()
                sum(islice(broken, 1000))
                sent()
                resumed.load_state_dict(broken.state_dict())
                next(iter(resumed))
                window = size * WINDOW / sum(round(path.stat().st_size / 2**20) for path in folder.glob("?.jsonl"))
                yield Row("Fetched before a resumed run's first batch", sent(), "one window", window, "MB", 1)


CASES = {"blocks": rows}
