"""Datasets by name and saved folders at a URL, from an imitation of the Hub that adds 20 ms to each request."""

import io
import os
import tempfile
import time
import warnings
from collections import deque
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import DataLoader

import corpuspipes as cp
from benchmarks import tokens
from benchmarks.measure import Median, Row, in_fresh_process
from tests.hub import Hub


def _client(hub, folder, function, *arguments):
    """In a process of its own, since the Hub's client reads these variables once. It starts with no counts."""
    settings = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_DATASETS_OFFLINE": "0", "HF_TOKEN": ""}
    settings |= {"HF_HOME": tempfile.mkdtemp(dir=folder), "HF_HUB_DISABLE_TELEMETRY": "1", "TORCH_HOME": str(folder)}
    hub.requests.clear()
    hub.sent = 0
    with mock.patch.dict(os.environ, settings, HF_UPDATE_DOWNLOAD_COUNTS="0"):
        return in_fresh_process(function, *arguments)


def _epoch(name):
    warnings.simplefilter("ignore")
    texts = cp.hub(name, columns="text").stream()
    return sum(map(len, DataLoader(texts, 64, num_workers=4, multiprocessing_context="fork")))


def _save(name, target):
    return len(cp.hub(name).save(target, workers=8))


def many_shards(folder, fraction):
    with Hub(0.02) as hub:
        counts = {"made/many": int(10_000 * fraction), "made/some": int(3000 * fraction)}
        for name, count in counts.items():
            hub.push(name, {f"data/train-{n:05}-of-{count:05}.jsonl": f'{{"text": "{n}"}}\n' for n in range(count)})
        if _client(hub, folder, _epoch, "made/many") != counts["made/many"]:
            raise AssertionError("An epoch lost shards")
        yield Row("API requests in an epoch over 10,000 shards", hub.requests["api"], "the bound", 20, "", 1)
        for _ in range(2):
            _client(hub, folder, _save, "made/some", folder / "saved")
        yield Row("Requests of a second `save` of 3,000 shards", hub.requests.total(), "the bound", 50, "", 1)


def _our_column(folder):
    import huggingface_hub.hf_api  # noqa: F401 - imports are not timed

    start = time.perf_counter()
    texts = list(iter(cp.hub("made/wide", columns="text", index_dir=tempfile.mkdtemp(dir=folder))))
    return time.perf_counter() - start, sum(map(len, texts))


def _their_column():
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False  # That would ask another host.
    start = time.perf_counter()
    texts = [row["text"] for row in datasets.load_dataset("made/wide", split="train", streaming=True, columns=["text"])]
    return time.perf_counter() - start, sum(map(len, texts))


def one_column(folder, fraction):
    """The other column is twice as large, and the peer is told to leave it out too."""
    pick, files, needed, rows = np.random.default_rng(0), {}, 0, max(int(12_000 * fraction), 1000)
    for number in range(4):
        columns = {name: [pick.bytes(size).hex() for _ in range(rows)] for name, size in [("text", 600), ("raw", 1200)]}
        pq.write_table(pa.table(columns), output := io.BytesIO(), row_group_size=1000)
        files[f"data/train-{number:05}-of-00004.parquet"], facts = output.getvalue(), pq.read_metadata(output)
        groups = map(facts.row_group, range(facts.num_row_groups))
        needed += facts.serialized_size + sum(group.column(0).total_compressed_size for group in groups)
    with Hub(0.02) as hub:
        hub.push("made/wide", files)
        turns = [(_client(hub, folder, _their_column), _client(hub, folder, _our_column, folder)) for _ in range(3)]
        if {letters for turn in turns for _, letters in turn} != {4 * rows * 1200}:
            raise AssertionError("One column: the texts differ")
        theirs, ours = (Median(seconds for seconds, _ in side) for side in zip(*turns, strict=True))
        yield Row("One column of Parquet from the Hub", ours, "`load_dataset(streaming=True)`", theirs, "s", 3)
        yield Row("Fetched for that", hub.sent / 1e6, "its bytes and the footers", needed / 1e6, "MB", 1 / 1.2)


def _packed(url, cache, limit):
    warnings.simplefilter("ignore")
    rows = cp.load(url, index_dir=cache, cache_limit=limit).pack(1024).shuffle(by="blocks", window=2)
    deque(cp.ResumableLoader(rows, 8, collate_fn=cp.collate_packed, num_workers=2, multiprocessing_context="fork"), 0)


def remote_folder(folder, fraction):
    tokens.documents(path := folder / "tokens.bin", int(200_000 * fraction), 500)
    files = {file.name: file.read_bytes() for file in tokens.saved(path).iterdir() if file.is_file()}
    size = sum(map(len, files.values()))
    with Hub(0.02) as hub:
        hub.push("made/tokens", files)
        for words, limit in [
            ("Fetched in an epoch of packed batches", None),
            ("The same with a third in cache", size // 3),
        ]:
            _client(hub, folder, _packed, "hf://datasets/made/tokens", tempfile.mkdtemp(dir=folder), limit)
            yield Row(words, hub.sent / 1e6, "the folder", size / 1e6, "MB", 1 / 1.2)


CASES = {"hub_shards": many_shards, "hub_column": one_column, "remote_folder": remote_folder}
