"""The first batch of each way to batch, from saved folders of up to a trillion tokens. All their parts are one file."""

import json
import os
import shutil
import sys
import threading
import time

import numpy as np

import corpuspipes as cp
from benchmarks.measure import in_fresh_process, megabytes

_PART_TOKENS, _ROW, _RANKS = 125_000_000, 2048, 1024
_PACKED = {"batch_size": 8, "collate_fn": cp.collate_packed}
_BUCKETS = {"batch_size": None, "shuffle": True, "collate_fn": cp.collate_padded()}

# Each gives a pipe and its loader's options.
WAYS = {
    "Padded batches of 8, shuffled": lambda saved: (saved, _BUCKETS | {"batch_size": 8}),
    "`pack(n)`, shuffled": lambda saved: (saved.pack(_ROW), _PACKED | {"shuffle": True}),
    '`pack(n).shuffle(by="blocks")`': lambda saved: (saved.pack(_ROW).shuffle(by="blocks"), _PACKED),
    "`shuffle().pack(n)`": lambda saved: (saved.shuffle().pack(_ROW), _PACKED),
    "The same, mixed with `pack(n)`": lambda saved: (
        cp.mix([saved.shuffle().pack(_ROW), saved.take(10_000).pack(_ROW)], [9, 1], total=10**9),
        _PACKED,
    ),
    "`pack(n, whole=True)`, shuffled": lambda saved: (saved.pack(_ROW, whole=True), _PACKED | {"shuffle": True}),
    "`bucket_by_length(8)`": lambda saved: (saved.bucket_by_length(8), _BUCKETS),
    "`bucket_by_length(max_tokens=)`": lambda saved: (saved.bucket_by_length(max_tokens=8 * _ROW), _BUCKETS),
    "The same after `shuffle()`": lambda saved: (saved.shuffle().bucket_by_length(max_tokens=8 * _ROW), _BUCKETS),
}


def one_part(folder, tokens=_PART_TOKENS):
    """Documents of 1,000 tokens on average."""
    lengths = np.random.default_rng(0).lognormal(np.log(1000) - 0.5, 1, tokens // 500).astype(int) + 1
    ends = np.minimum(lengths.cumsum()[: lengths.cumsum().searchsorted(tokens) + 1], tokens)
    ids = np.resize(np.arange(1, 50_000, dtype=np.uint16), tokens)
    ids[ends - 1] = 0
    ids.tofile(path := folder / "tokens.bin")
    documents = cp.files(path, index_dir=folder).read_tokens(dtype="uint16", eos=0)
    documents.filter(bool).skip(0).save(folder / "part")  # A stream is one job.
    path.unlink()
    return folder / "part"


def repeated(source, folder, count):
    """With the receipts that `save` leaves, so that nothing is checked as after a copy."""
    manifest = json.loads((source / "manifest.json").read_text())
    (part,) = manifest["parts"]
    (folder / ".corpuspipes").mkdir(parents=True)
    receipt = (source / ".corpuspipes" / f"{part['file']}.json").read_bytes()
    names = [f"part-{number:05}-{part['crc']:08x}.arrow" for number in range(count)]
    first = shutil.copy2(source / part["file"], folder / names[0])
    for name in names[1:]:
        os.link(first, folder / name)
    for name in names:
        (folder / ".corpuspipes" / f"{name}.json").write_bytes(receipt)
    manifest |= {"parts": [part | {"file": name} for name in names], "records": count * manifest["records"]}
    (folder / "manifest.json").write_text(json.dumps(manifest | {"samples": count * manifest["samples"]}))
    return folder


def first_batch(folder, way):
    """Seconds up to a batch and a state, and the peak of the process's own memory above the imports."""
    import pyarrow.compute  # noqa: F401

    before, peak, done = megabytes("RssAnon"), [0.0], threading.Event()

    def watch():
        while not done.wait(0.005):
            peak[0] = max(peak[0], megabytes("RssAnon") - before)

    (watcher := threading.Thread(target=watch)).start()
    try:
        start = time.perf_counter()
        pipe, options = WAYS[way](cp.load(folder, index_dir=folder / "cache"))
        loader = cp.ResumableLoader(pipe, rank=0, world_size=_RANKS, **options)
        if not next(iter(loader))["input_ids"].any() or not loader.state_dict()["position"]:
            raise AssertionError(f"{way} gave nothing")
        return time.perf_counter() - start, peak[0]
    finally:
        done.set()
        watcher.join()


def table(folder, fraction):
    source, rows = one_part(folder), {way: [way] for way in WAYS}
    sizes = [size for size in (10**9, 10**10, 10**12) if size <= max(10**12 * fraction, 10**9)]
    for size in sizes:
        saved = repeated(source, folder / str(size), size // _PART_TOKENS)
        for way, row in rows.items():
            (first, most), (later, usual) = (in_fresh_process(first_batch, saved, way) for _ in range(2))
            passed = f" ({first:,.1f} s, {most:.0f} MB)" if (saved / "cache").exists() else ""
            row.append(f"{later:.2f} s, {usual:.0f} MB{passed}")
            print(f"{size:.0e} {way}: {row[-1]}", file=sys.stderr)
            shutil.rmtree(saved / "cache", ignore_errors=True)
    head = [["Way to batch", *(f"10^{len(str(size)) - 1} tokens" for size in sizes)], ["---", *["--:"] * len(sizes)]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [*head, *rows.values()])
