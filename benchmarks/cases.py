"""Each piece of work, through the public surface. A case is a method that yields rows."""

import random
import shutil
import tempfile
import threading
import warnings
from collections import deque
from functools import cached_property, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, islice
from pathlib import Path

import psutil
from torch.utils.data import DataLoader

import corpuspipes as cp
from benchmarks import data, peers, torchtext_peer
from benchmarks.measure import Reader, Row, added_peak, in_fresh_process, medians, race

OURS, HF, NEMO = "corpuspipes", "Hugging Face", "NeMo's method"


class Cases:
    def __init__(self, folder, line_count, row_count):
        self.folder, self.line_count, self.row_count = folder, line_count, row_count
        self.root, self.torchtext = str(folder), torchtext_peer.load("torchtext.datasets")

    def _trust(self, name, constant, value):
        """Both libraries check the made-up file's hash, as they would the real one's."""
        for package in (cp.datasets, self.torchtext):
            setattr(getattr(package, name), constant, value)

    def _place(self, dataset, name):
        (self.folder / "datasets" / dataset).mkdir(parents=True, exist_ok=True)
        return self.folder / "datasets" / dataset / name

    def _fresh(self):
        return tempfile.mkdtemp(dir=self.folder)

    @cached_property
    def lines_file(self):
        path = data.lines(self.folder / "lines.txt", self.line_count)
        self._trust("enwik9", "MD5", data.md5(data.zipped(self._place("EnWik9", "enwik9.zip"), path, "enwik9")))
        return path

    @cached_property
    def news_file(self):
        path = data.news(self._place("AG_NEWS", "train.csv"), self.row_count)
        self._trust("ag_news", "MD5", {"train": data.md5(path)})
        return path

    @cached_property
    def hf_lines(self):
        return peers.hugging_face().from_text(str(self.lines_file), cache_dir=self._fresh())

    @cached_property
    def hf_news(self):
        return peers.hugging_face_news(self.news_file, self._fresh())

    def _our_lines(self):
        return cp.files(self.lines_file, index_dir=self.folder).read_lines()

    def _news(self, package):
        return self.news_file and package.AG_NEWS(self.root, split="train")

    def lines(self):
        path, table = self.lines_file, self.hf_lines
        with open(path, "rb") as file:
            blocks = [b"".join(lines).removesuffix(b"\n") for lines in iter(lambda: file.readlines(1 << 16), [])]
        readers = {
            OURS: Reader(lambda: cp.datasets.EnWik9(self.root)),
            "torchtext": Reader(lambda: self.torchtext.EnWik9(self.root), target=20),
            "a bare loop": Reader(lambda: peers.bare_lines(path), target=1 / 1.3),
            f"{HF} by row": Reader(lambda: table, dict.values),
            f"{HF} `iter(1000)`": Reader(lambda: table.iter(1000), lambda batch: batch["text"], 0.8),
            "only making the strings": Reader(lambda: (block.decode().split("\n") for block in blocks), iter),
        }
        return race("Lines in order", readers)

    def news(self):
        path, table = self.news_file, self.hf_news
        readers = {
            OURS: Reader(lambda: self._news(cp.datasets)),
            "torchtext": Reader(lambda: self._news(self.torchtext), target=10),
            "a `csv.reader` loop": Reader(lambda: peers.bare_csv(path), target=1.7),
            f"{HF} by row": Reader(lambda: table, lambda row: [(row["label"], row["text"])]),
            f"{HF} `iter(1000)`": Reader(lambda: table.iter(1000), _news_in),
        }
        return race("AG_NEWS rows in order", readers)

    def jsonl(self):
        path = data.jsonl(self.folder / "documents.jsonl", self.row_count)
        readers = {
            OURS: Reader(lambda: cp.files(path).read_jsonl(), lambda record: [repr(record)]),
            "a `json.loads` loop": Reader(lambda: peers.bare_jsonl(path), lambda record: [repr(record)], 2.5),
        }
        field = {
            OURS: Reader(lambda: cp.files(path).read_jsonl(columns="text")),
            "a `json.loads` loop": Reader(lambda: (record["text"] for record in peers.bare_jsonl(path)), target=7),
        }
        return [*race("JSONL in order", readers), *race("One field of JSONL in order", field)]

    def shuffle(self):
        readers = {
            OURS: Reader(lambda: self._news(cp.datasets).shuffle()),
            "torchtext's buffer": Reader(lambda: self._news(self.torchtext).shuffle(), target=6),
            f"{HF} `iter(1000)`": Reader(lambda: self.hf_news.shuffle(keep_in_memory=True).iter(1000), _news_in, 2.5),
        }
        return race("AG_NEWS, shuffled", readers, ordered=False)

    def random(self):
        positions = random.Random(0).choices(range(self.line_count), k=self.line_count // 60)
        ours, nemo, table = self._our_lines().to_map_dataset(), peers.NemoMethod(self.lines_file), self.hf_lines
        records = peers.array_record(ours, self.folder / "lines.array_record")
        readers = {
            OURS: Reader(lambda: (ours[i] for i in positions)),
            NEMO: Reader(lambda: (nemo[i] for i in positions), target=1.3),
            "ArrayRecord": Reader(lambda: (records.read([i])[0].decode() for i in positions)),
            HF: Reader(lambda: (table[i]["text"] for i in positions), target=15),
        }
        yield from race("One random line", readers)
        batches = [positions[i : i + 256] for i in range(0, len(positions), 256)]
        readers = {
            OURS: Reader(lambda: map(ours.__getitems__, batches), list),
            NEMO: Reader(lambda: ([nemo[i] for i in batch] for batch in batches), list),
            "ArrayRecord": Reader(lambda: (list(map(bytes.decode, records.read(batch))) for batch in batches), list),
            HF: Reader(lambda: (table[batch]["text"] for batch in batches), list),
        }
        yield from race("Random lines, 256 at a time", readers)

    def indexing(self):
        path, count = self.lines_file, self.line_count
        seconds = medians(
            {
                OURS: lambda: _expect(count, len(cp.files(path, index_dir=self._fresh()).read_lines())),
                NEMO: lambda: _expect(count, len(peers.NemoMethod(path).ends)),
                HF: lambda: _expect(count, len(peers.hugging_face().from_text(str(path), cache_dir=self._fresh()))),
            }
        )
        ours, nemo, hf = (value / count * 1e9 for value in seconds.values())
        yield Row("Indexing lines", ours, NEMO, nemo, "ns", 2.5)
        yield Row("Indexing lines", ours, f"{HF}'s conversion", hf, "ns", 10)

        shards = [self.folder / f"shard{i}.txt" for i in range(16)]
        for number, shard in enumerate(shards):  # They differ, or each would be known as a copy of the first.
            shard.write_bytes(b"%d " % number + path.read_bytes())

        def index(workers):
            cp.files(shards, index_dir=self._fresh()).read_lines().build_index(workers)

        two, one = (value / count / 16 * 1e9 for value in medians({n: partial(index, n) for n in (2, 1)}).values())
        yield Row("Indexing 16 files, 2 workers", two, "1 worker", one, "ns", 1.6)
        folder = self._fresh()
        yield Row("Memory added by indexing", in_fresh_process(_indexing_peak, path, folder), "the bound", 100, "MB", 1)
        size = sum(file.stat().st_size for file in Path(folder).rglob("*.checkpoints")) / count
        yield Row("Index size", size, "the bound", 3, "B", 1)
        yield Row("Index size", size, NEMO, peers.NemoMethod(path).ends.nbytes / count, "B")
        yield Row(
            "Index size",
            size,
            f"{HF}'s copy",
            Path(self.hf_lines.cache_files[0]["filename"]).stat().st_size / count,
            "B",
        )

    def skipping(self):
        late = len(self._our_lines()) * 99 // 100 // 256 * 256
        wanted = self._our_lines().to_map_dataset()[late]

        def loader():
            return cp.ResumableLoader(self._our_lines(), 256, shuffle=True, collate_fn=list)

        batches = iter(replayed := loader())
        deque(islice(batches, late // 256), 0)
        state, batch = replayed.state_dict(), next(batches)

        def resume():
            resumed = loader()
            resumed.load_state_dict(state)
            _expect(batch, next(iter(resumed)))

        def often(function):  # These take under a millisecond, so each run is a hundred of them.
            return lambda: [function() for _ in range(100)]

        skip, early, replay, theirs, resumed, again = medians(
            {
                "skip": often(lambda: _expect(wanted, next(iter(self._our_lines().skip(late))))),
                "early": often(lambda: next(iter(self._our_lines().skip(late // 99)))),
                "replay": lambda: _expect(wanted, next(islice(self._our_lines(), late, None))),
                "torchtext": lambda: _expect(wanted, next(islice(self.torchtext.EnWik9(self.root), late, None))),
                "resume": often(resume),
                "again": lambda: _expect(batch, next(islice(loader(), late // 256, None))),
            }
        ).values()
        work = "Opening, and skipping to 99%"
        yield Row(work, skip * 10, "skipping to 1%", early * 10, "ms", 0.5)
        yield Row(work, skip * 10, "replaying with torchtext", theirs * 1e3, "ms", 1000)
        yield Row(work, skip * 10, "replaying with corpuspipes", replay * 1e3, "ms", 1000)
        yield Row("Opening, and resuming at 99%", resumed * 10, "replaying the loader", again * 1e3, "ms", 1000)

    def loaders(self):
        from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService

        def first(package, loader=DataLoader):
            return loader(self._news(package), 256, shuffle=True, num_workers=2, collate_fn=list)

        def second(package):
            pipe = self._news(package).shuffle().batch(256).map(list)
            with DataLoader2(pipe, reading_service=MultiProcessingReadingService(2)) as loader:
                yield from loader

        readers = {
            OURS: Reader(lambda: first(cp.datasets), list),
            "torchtext": Reader(lambda: first(self.torchtext), list, 6),
            "resumable": Reader(lambda: first(cp.datasets, cp.ResumableLoader), list),
        }
        plain, resumable = race("An epoch under DataLoader", readers, ordered=False)
        yield plain
        yield Row("An epoch under ResumableLoader", resumable.theirs, "torchtext, DataLoader", plain.theirs, "ns", 3)
        readers = {
            OURS: Reader(lambda: second(cp.datasets), list),
            "torchtext": Reader(lambda: second(self.torchtext), list, 3),
        }
        yield from race("An epoch under DataLoader2", readers, ordered=False)

    def memory(self):
        large = self.folder / "large.txt"
        with open(large, "wb") as output:
            for _ in range(10):
                output.write(self.lines_file.read_bytes())
        ours, listed, tenfold = (
            in_fresh_process(_workers_memory, path, self.folder, as_list)
            for path, as_list in ((self.lines_file, False), (self.lines_file, True), (large, False))
        )
        large.unlink()
        yield Row("Private memory of 4 workers", ours, "`list(dataset)`", listed, "MB", 10)
        yield Row("The same at ten times the size", tenfold, "the first size", ours, "MB", 0.9)

    def cold(self):
        archive = data.tarred(self.folder / "dbpedia_csv.tar.gz", self.news_file, "dbpedia_csv/train.csv")
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Attachments, directory=self.folder)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self._trust("dbpedia", "URL", f"http://127.0.0.1:{server.server_port}/{archive.name}")
            self._trust("dbpedia", "MD5", data.md5(archive))

            def epoch(package):
                root = self._fresh()
                return chain(package.DBpedia(root, split="train"), iter(partial(shutil.rmtree, root), None))

            readers = {
                OURS: Reader(lambda: epoch(cp.datasets)),
                "torchtext": Reader(lambda: epoch(self.torchtext), target=4),
            }
            yield from race("A cold epoch from a .tar.gz", readers)
            server.shutdown()

    def opening(self):
        def first_line(package):
            return self.lines_file and islice(package.EnWik9(self.root), 1)

        readers = {
            OURS: Reader(lambda: first_line(cp.datasets)),
            "torchtext": Reader(lambda: first_line(self.torchtext)),
        }
        (row,) = race("Opening, and one record", readers)
        yield Row(row.work, row.ours / 1e6, row.peer, row.theirs / 1e6, "ms", 20)


class _Attachments(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Content-Disposition", 'attachment; filename="file"')  # torchtext's Drive reader needs it.
        super().end_headers()

    def log_message(self, *arguments):
        pass


def _news_in(batch):
    return zip(batch["label"], batch["text"], strict=True)


def _expect(expected, found):
    if found != expected:
        raise AssertionError(f"expected {expected!r}, found {found!r}")


def _indexing_peak(path, folder):
    return added_peak(cp.files(path, index_dir=folder).read_lines().build_index)


def _workers_memory(path, folder, as_list):
    """The workers' USS in megabytes, at the end of a shuffled epoch."""
    warnings.simplefilter("ignore")  # About having more workers than cores.
    pipe = cp.files(path, index_dir=folder).read_lines().build_index()
    options = {"num_workers": 4, "persistent_workers": True, "multiprocessing_context": "fork", "collate_fn": len}
    loader = DataLoader(list(pipe) if as_list else pipe.to_map_dataset(), 1024, shuffle=True, **options)
    _expect(len(pipe), sum(loader))
    return sum(worker.memory_full_info().uss for worker in psutil.Process().children()) / 1e6


def _case(method, lines=0, rows=0):
    return lambda folder, fraction: method(Cases(folder, int(lines * fraction), int(rows * fraction)))


CASES = {
    "lines": _case(Cases.lines, lines=300_000),
    "news": _case(Cases.news, rows=150_000),
    "jsonl": _case(Cases.jsonl, rows=150_000),
    "shuffle": _case(Cases.shuffle, rows=1_000_000),
    "random": _case(Cases.random, lines=1_200_000),
    "indexing": _case(Cases.indexing, lines=3_000_000),
    "skipping": _case(Cases.skipping, lines=3_000_000),
    "loaders": _case(Cases.loaders, rows=400_000),
    "memory": _case(Cases.memory, lines=3_000_000),
    "cold": _case(Cases.cold, rows=300_000),
    "opening": _case(Cases.opening, lines=1_500_000),
}
