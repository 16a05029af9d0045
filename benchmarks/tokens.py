"""Packed batches, best fit, ten times the corpus, and a mix of many sources."""

import os
import time
from collections import deque
from itertools import islice

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import DataLoader

import corpuspipes as cp
from benchmarks import data, peers
from benchmarks.measure import MOST_TURNS, Median, Reader, Row, in_fresh_process, medians, megabytes, race

OURS, HF = "corpuspipes", "Hugging Face"
LENGTH, BATCH, EOS = 1024, 8, 50256


def documents(path, count, mean):
    """A flat file of GPT-2's ids in documents of log-normal lengths. Returns the tokens and the offsets."""
    pick = np.random.default_rng(0)
    offsets = np.concatenate([[0], np.ceil(pick.lognormal(np.log(mean) - 0.5, 1, count)).astype(np.int64).cumsum()])
    tokens = pick.integers(EOS, size=offsets[-1], dtype=np.uint16)
    tokens[offsets[1:] - 1] = EOS
    tokens.tofile(path)
    return tokens, offsets


def _stored(path, cache=None):
    return cp.files(path, index_dir=cache or path.parent).read_tokens(dtype="uint16", eos=EOS)


def saved(path):
    _stored(path).save(path.with_suffix(""))
    return path.with_suffix("")


def _loader(folder):
    return cp.ResumableLoader(
        cp.load(folder).pack(LENGTH, drop_last=True), BATCH, shuffle=True, collate_fn=cp.collate_packed
    )


def _litdata(rows, folder):
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import litdata
    from litdata.streaming import Cache, TokensLoader

    folder.mkdir()
    cache = Cache(str(folder), chunk_size=LENGTH * 8192, item_loader=TokensLoader())
    for number, row in enumerate(rows):
        cache[number] = row
    cache.done()
    cache.merge()
    dataset = litdata.StreamingDataset(str(folder), item_loader=TokensLoader(LENGTH), shuffle=True)
    return litdata.StreamingDataLoader(dataset, batch_size=BATCH)


def _labelled(ids):
    return {"input_ids": ids, "labels": [-100] * (len(ids) // 2) + ids[len(ids) // 2 :]}


def _only_tensors(rows):
    """The least that gives a batch of ours: its tensors, from rows in memory, with no work on their values."""
    positions, small = np.zeros((BATCH, LENGTH), np.uint16), np.zeros(20, np.int32)
    order = np.random.default_rng(0).permutation(len(rows))
    for start in range(0, len(rows), BATCH):
        ids = rows[order[start : start + BATCH]]
        tensors = list(
            map(torch.from_numpy, [*(each.astype(np.int64) for each in (ids, ids, positions)), *[small] * 3])
        )
        yield tensors[0]


def batches(folder, fraction):
    """The peers get rows that are cut already, and make neither `position_ids` nor `labels`."""
    tokens, _ = documents(path := folder / "batches.bin", int(40_000 * fraction), 500)
    rows = tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH)
    ours, lit = _loader(saved(path)), _litdata(rows, folder / "litdata")
    dataset = peers.hugging_face()
    dataset.from_dict({"input_ids": rows.astype(np.int32)}).save_to_disk(folder / "rows")
    table = dataset.load_from_disk(folder / "rows").with_format("torch")

    def rows_in(batch):
        ids = batch["input_ids"] if isinstance(batch, dict) else batch
        return [row.tobytes() for row in ids.numpy().astype(np.uint16)]

    readers = {
        OURS: Reader(lambda: ours, rows_in),
        "litdata": Reader(lambda: lit, rows_in, 2),
        "only making the tensors": Reader(lambda: _only_tensors(rows), rows_in),
        f"{HF} `iter(8)`": Reader(lambda: table.shuffle(keep_in_memory=True).iter(BATCH), rows_in, 2),
        f"{HF} in a DataLoader": Reader(lambda: DataLoader(table, BATCH, shuffle=True), rows_in, 5),
    }
    yield from race("A row of shuffled 8 x 1024 batches", readers, ordered=False)
    _stored(path).map(_labelled).save(folder / "labelled", version="1")
    readers = {
        OURS: Reader(_loader(folder / "labelled").__iter__, rows_in),
        "litdata": Reader(lambda: lit, rows_in, 1.3),
    }
    yield from race("The same with stored labels", readers, ordered=False)


def best_fit(folder, fraction):
    """Both place all documents as one pool, and split the long ones. TRL also copies the tokens, as it must."""
    dataset = peers.hugging_face()
    from trl import pack_dataset

    tokens, offsets = documents(path := folder / "fit.bin", int(1e6 * fraction), 200)
    column = pa.ListArray.from_arrays(offsets.astype(np.int32), tokens)
    table, counts = dataset(pa.table({"input_ids": column}), fingerprint="fit"), {}
    # A cache for each turn, since the places are stored there and a second turn would only look them up.
    unplaced = [_stored(path, folder / f"cache{turn}").build_index() for turn in range(MOST_TURNS)]

    def placed():
        rows = unplaced.pop().pack(LENGTH, whole=True)
        next(iter(rows))  # The length alone is known before any document has its place.
        return len(rows)

    seconds = medians(
        {
            OURS: lambda: counts.update({OURS: placed()}),
            "TRL": lambda: counts.update(TRL=len(pack_dataset(table, LENGTH, "bfd_split", {"batch_size": None}))),
        }
    )
    rows = _stored(path).pack(LENGTH, whole=True)
    if sum(np.count_nonzero(row["attention_mask"]) for row in rows) != len(tokens):
        raise AssertionError("Best fit lost tokens")
    padding = {name: 100 - 100 * len(tokens) / (count * LENGTH) for name, count in counts.items()}
    yield Row("Best fit on a million documents", seconds[OURS], "TRL", seconds["TRL"], "s", 50)
    yield Row("Padding after best fit", padding[OURS], "TRL", padding["TRL"], "%")
    yield Row("Padding after best fit", padding[OURS], "rows 99.9% full", 0.1, "%", 1)


def _first_batch_and_memory(folder):
    """The seconds from nothing to a first batch, and the megabytes of heap that 1,000 batches add."""
    before, seconds = megabytes("RssAnon"), []
    for _ in range(15):
        start = time.perf_counter()
        next(loader := iter(_loader(folder)))
        seconds.append(time.perf_counter() - start)
    deque(islice(loader, 1000), 0)
    return seconds, megabytes("RssAnon") - before


def ten_times(folder, fraction):
    found = []
    for count in (200_000, 20_000):
        documents(path := folder / f"corpus{count}.bin", int(count * fraction), 500)
        found.append(in_fresh_process(_first_batch_and_memory, saved(path)))
    (large_time, large_memory), (small_time, small_memory) = ((Median(times), added) for times, added in found)
    yield Row("First packed batch of 100M tokens", large_time * 1e3, "10M tokens", small_time * 1e3, "ms", 0.8)
    yield Row("Memory for batches of 100M tokens", large_memory, "10M tokens", small_memory, "MB", 0.8)


def many_sources(folder, fraction):
    """The same lines as 3 files and as 300, with uneven weights."""
    lines = data.lines(folder / "mixed.txt", int(600_000 * fraction)).read_bytes().splitlines(keepends=True)
    mixes = {}
    for count in (300, 3):
        cuts = np.cumsum([0, *np.random.default_rng(0).uniform(1, 2, count)])
        cuts = (cuts / cuts[-1] * len(lines)).astype(int)
        paths = [folder / f"source-{count}-{number}.txt" for number in range(count)]
        for number, path in enumerate(paths):
            path.write_bytes(b"".join(lines[cuts[number] : cuts[number + 1]]))
        mixes[f"a mix of {count}"] = cp.mix([cp.files(path, index_dir=folder).read_lines() for path in paths])
    for how, prepare in (("in order", lambda pipe: pipe), ("shuffled", lambda pipe: pipe.shuffle())):
        readers = {name: Reader(prepare(pipe).__iter__, target=0.5) for name, pipe in mixes.items()}
        yield from race(f"A line of a mix of 300, {how}", readers, ordered=False)


CASES = {"batches": batches, "best_fit": best_fit, "ten_times": ten_times, "many_sources": many_sources}
