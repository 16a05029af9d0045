"""A chain for every stage, as the samples in stored/stages-1 were made. Change one only as the changelog says."""

import json
import warnings

import numpy as np
import torch
import torch.utils.data.datapipes.iter as stock
from torch.utils.data import DataLoader, IterDataPipe

import corpuspipes as cp
from corpuspipes._hashing import digest
from corpuspipes.datasets import DBpedia, dbpedia
from tests.helpers import ROOT


def odd(number):
    return number % 2 == 1


def doubled(number):
    return number, -number


def negated(numbers):
    return [-number for number in numbers]


def size(number):
    return number * 7 % 11


def ids(text):
    return [int(text)] * (int(text) % 5 + 1)


def fails_at(limit, record):
    if limit is not None and record[0] >= limit:
        raise ValueError("enough")
    return record


class Mine(IterDataPipe):
    per_record = True

    def __init__(self, *sources):
        self.sources = sources

    def __iter__(self):
        for source in self.sources:
            yield from source


class Words(cp.DatasetReader):
    def read_raw_data(self, path):
        return path.read_text().split()

    def deserialize_raw_data(self, raw):
        return {"word": raw}

    def make_instance(self, word):
        return word.zfill(3)


class Sources:
    """The files in `folder`, which is a copy of the samples."""

    def __init__(self, folder):
        self.folder = folder
        self.lines = self.files("numbers-?.txt").read_lines()
        self.n = self.lines.map(int)
        self.odd = self.n.filter(odd)
        self.pairs = self.n.map(doubled)
        self.documents = self.files("tokens.bin").read_tokens(dtype="uint16", eos=0)

    def files(self, name):
        return cp.files(self.folder / "sources" / name, index_dir=self.folder / "index")

    def dataset(self):
        known, dbpedia.MD5 = (
            dbpedia.MD5,
            json.loads((ROOT / "tests/stored/1/expected.json").read_text())["md5"]["DBpedia"],
        )
        try:
            return DBpedia(self.folder / "root", "test", offset=1)
        finally:
            dbpedia.MD5 = known


def both(name, stage):
    return {name: lambda s: stage(s.n), f"filter, {name}": lambda s: stage(s.odd)}


def seekable(pipe):
    return pipe.to_map_dataset().to_iter_datapipe()


CHAINS = {
    "read_lines": lambda s: s.files("numbers-0.txt").read_lines(keep_newline=True, skip_lines=2, spacing=8),
    "read_lines, packed": lambda s: s.files("latin.txt.gz").read_lines(encoding="latin-1").take(9),
    "read_paragraphs": lambda s: s.files("tagged.conll").read_paragraphs(),
    "read_text": lambda s: s.files("*.txt").read_text(newline="\n"),
    "read_csv": lambda s: s.files("rows.csv").read_csv(delimiter=";", header=True, columns=["b"], escapechar="\\"),
    "read_jsonl": lambda s: s.files("rows.jsonl").read_jsonl(columns="a", on_error="skip", max_bad=3),
    "read_json": lambda s: s.files("rows.json").read_json(),
    "read_conll": lambda s: s.files("tagged.conll").read_conll(words_only=True),
    "read_parquet": lambda s: s.files("rows.parquet").read_parquet(columns=["a"]),
    "read_tokens": lambda s: s.documents,
    "unpack": lambda s: s.files("bundle.tar.gz").unpack("a.txt").read_lines(),
    "a dataset": lambda s: s.dataset(),
    "a reader": lambda s: Words().read(s.folder / "sources/numbers-0.txt"),
    "load": lambda s: cp.load(s.folder / "saved/filter, map").skip(1),
    **both("map", lambda p: p.map(str)),
    **both("skip", lambda p: p.skip(3)),
    **both("skip none", lambda p: p.skip(0)),
    **both("take", lambda p: p.shuffle().take(40)),
    **both("header", lambda p: p.header(40)),
    **both("header, all", lambda p: p.header(None)),
    **both("enumerate", lambda p: p.enumerate(2)),
    **both("cycle", lambda p: p.shuffle().cycle(2)),
    **both("shuffle", lambda p: p.shuffle(buffer_size=16)),
    **both("seeded shuffle", lambda p: p.shuffle(seed=4, buffer_size=16)),
    **both("set_shuffle", lambda p: p.map(abs).set_shuffle()),
    **both("set_shuffle off", lambda p: p.shuffle().map(abs).set_shuffle(False)),
    **both("random_split", lambda p: p.random_split({"a": 3, "b": 1}, 7, 120)[0]),
    **both("concat", lambda p: p.shuffle() + p.map(int.__invert__) + p.take(5).shuffle()),
    **both("zip", lambda p: p.shuffle().zip(p.map(str), strict=False)),
    **both("one to one", lambda p: p.map_batches(negated, 7, one_to_one=True)),
    **both("tokenize", lambda p: p.map(str).tokenize(ids, eos=0)),
    **both("pack", lambda p: p.map(str).tokenize(ids).pack(8, pad=0)),
    "random_split of all": lambda s: s.n.random_split({"a": 3, "b": 1}, 7, target="b"),
    "blocks": lambda s: s.n.shuffle(by="blocks", window=2),
    "seeded blocks": lambda s: s.n.shuffle(by="blocks", seed=1),
    "select": lambda s: s.n.select([5, -1, 5, *range(20, 40)]),
    "select a range": lambda s: s.n.select(range(100, 0, -3)),
    "shard": lambda s: s.n.shard(3, 1),
    "even_shards": lambda s: (s.n + s.n).even_shards("pad") + s.n.take(5),
    "header, zip": lambda s: s.n.header(30).zip(s.n, strict=False),
    "mix": lambda s: cp.mix([s.n.shuffle(), s.lines], [3, 1]),
    "mix, total": lambda s: cp.mix({"a": s.n.take(9).shuffle(), "b": s.lines}, total=200),
    "mix, phases": lambda s: cp.mix({"a": s.n.shuffle(), "b": s.lines}, phases=[(30, {"a": 1}), (50, [0.1, 0.9])]),
    "pack stored": lambda s: s.documents.shuffle().pack(8),
    "pack whole": lambda s: s.documents.pack(8, whole=True, overflow="truncate"),
    "stored buckets": lambda s: s.documents.bucket_by_length(3, pool_size=10),
    "stored buckets, tokens": lambda s: s.documents.shuffle().bucket_by_length(max_tokens=12, shuffle=False),
    "map and back": lambda s: seekable(s.n.shuffle()),
    "spool and back": lambda s: seekable(s.n.shuffle().filter(odd)),
    "stream": lambda s: (s.n.skip(2) + s.lines.header(9)).stream(),
    "stream, concat": lambda s: (s.n + s.n).stream() + s.odd,
    "stream, shuffle": lambda s: s.n.stream().shuffle(buffer_size=4),
    "stream of saved": lambda s: cp.load(s.folder / "saved/map").stream().map(int),
    "filter a column": lambda s: s.pairs.filter(odd, input_col=0),
    "flatmap": lambda s: s.n.flatmap(doubled),
    "flatmap, no function": lambda s: s.pairs.flatmap(),
    "map_batches": lambda s: s.pairs.map_batches(negated, 7, input_col=1),
    "batch": lambda s: s.n.shuffle().batch(7, drop_last=True).map(list),
    "batch, lists": lambda s: s.n.batch(7, wrapper_class=list),
    "bucket_by_length": lambda s: s.n.shuffle().bucket_by_length(3, length=size, pool_size=12),
    "bucketbatch": lambda s: s.n.bucketbatch(3, batch_num=4).map(list),
    "bucketbatch, sorted": lambda s: s.n.bucketbatch(3, False, 4, 2, sorted, False).map(list),
    "max_token_bucketize": lambda s: s.n.max_token_bucketize(20, size, 1, buffer_size=9).map(list),
    "rows2columnar": lambda s: s.pairs.filter(bool).shuffle().batch(3).rows2columnar(["a", "b"]).map(dict).take(20),
    "in_memory_cache": lambda s: s.n.shuffle().in_memory_cache(),
    "set_length": lambda s: s.odd.set_length(60),
    "cycle for ever": lambda s: s.odd.shuffle().cycle().take(150),
    "unbatch": lambda s: s.n.batch(4).shuffle(unbatch_level=1),
    "groupby": lambda s: s.n.shuffle().groupby(size).map(list),
    "a foreign pipe": lambda s: s.n.take(9) + stock.IterableWrapper(range(30)).shuffle(),
    "a user's stage": lambda s: s.n.take(9) + Mine(s.n.shuffle()),
    "columns, seeded shuffle": lambda s: s.pairs.map(abs, input_col=1).shuffle(seed=3).take(50),
    # The maps of these have another order since 0.3, or no spool. Their states must still resume.
    "columns": lambda s: s.pairs.shuffle().map(max, [0, 1], -1),
    "columns, shuffle": lambda s: s.pairs.map(abs, input_col=1).shuffle(),
    "header, shuffle, filter": lambda s: s.n.header(90).shuffle().filter(bool),
    "enumerate, shuffle, filter": lambda s: s.n.enumerate().shuffle().filter(bool),
    "split, shuffle, filter": lambda s: s.n.random_split({"a": 3, "b": 1}, 7)[0].shuffle().filter(bool),
    "shuffle, cycle, filter": lambda s: s.n.shuffle().cycle(2).skip(1).filter(bool),
    "maps in a mix": lambda s: cp.mix([seekable(s.n.header(90).shuffle().filter(bool)), seekable(s.pairs.map(abs, 1))]),
}
REORDERED = list(CHAINS)[list(CHAINS).index("columns") :]
# These cut a shuffle, shuffle after a filter, or pack. Only the epoch of a stored state keeps its order.
CUT_OR_MOVED = [
    *("take", "filter, take", "filter, cycle", "filter, shuffle", "filter, set_shuffle off", "filter, concat"),
    *("filter, zip", "rows2columnar", "cycle for ever", "columns, shuffle", "maps in a mix"),
    *("shuffle, cycle, filter", "a user's stage over two"),
    *("pack", "filter, pack", "pack stored"),
    *("mix", "mix, total", "mix, phases"),
]

# What a loader is handed here is no pipe of ours.
FOREIGN = {
    "a user's stage": lambda s: Mine(s.n.shuffle()),
    "a user's stage over two": lambda s: Mine(s.n.shuffle(), s.odd.shuffle()),
    "torch's shuffle": lambda s: Mine(s.n.shuffle()).shuffle(buffer_size=9),
    "torch's shuffle, then ours": lambda s: stock.Concater(Mine(s.n).shuffle(buffer_size=9), s.n.shuffle()),
}


def made(chains, name, folder):
    with warnings.catch_warnings(action="ignore"):
        return chains[name](Sources(folder))


def fingerprint(records):
    with warnings.catch_warnings(action="ignore"):
        return digest(json.dumps(list(iter(records)), default=np.ndarray.tolist))


def resumable(pipe, shuffle, was_stream=False):
    data = pipe if isinstance(pipe, cp.Records) and not was_stream else pipe.to_map_dataset()
    return cp.ResumableLoader(data, 2, shuffle, seed=5, rank=1, world_size=2, collate_fn=list)


def two_epochs(loader):
    return [fingerprint(loader) for _ in range(2)]


def orders(make, workers):
    """Two epochs that follow from torch's seed, with a loader's shuffle and without, and then a plain pass."""
    found = []
    for shuffle in (None, True):
        torch.manual_seed(3)
        found += two_epochs(DataLoader(make(), 4, shuffle, num_workers=workers, collate_fn=list))
    torch.manual_seed(3)
    return [*found, fingerprint(make())]


def half_saved(folder, limit=None):
    """Several jobs. The one that meets `limit` fails."""
    rows = Sources(folder).files("many-*.tsv").read_csv()
    return rows.map(lambda row: (int(row[0]), len(row[1]))).filter(bool).map(lambda row: fails_at(limit, row))
