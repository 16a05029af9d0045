"""Tokenising and saving with GPT-2's tokenizer, and reading a saved folder in order."""

import os
import random
import shutil
import string
import tempfile
from collections import deque
from itertools import chain, islice
from pathlib import Path
from unittest import mock

import corpuspipes as cp
from benchmarks import data, peers
from benchmarks.measure import Reader, Row, in_fresh_process, medians, race

OURS, HF = "corpuspipes", "Hugging Face"
_OFFLINE = os.environ.get("HF_HUB_OFFLINE", "0")  # As the user has it, before `peers` sets it for Hugging Face's cases.


def _gpt2():
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("openai-community/gpt2").to_str()


def _documents(path, count, tokenizer):
    """Lines of 500 tokens on average."""
    pick = random.Random(0)
    words = ["".join(pick.choices(string.ascii_lowercase, k=pick.randint(2, 8))) for _ in range(5000)]
    mean = 500 * len(words) / len(tokenizer.encode(" ".join(words)).ids)
    lines = (" ".join(pick.choices(words, k=round(mean * pick.uniform(0.5, 1.5)))) + "\n" for _ in range(count))
    path.write_text("".join(lines))
    return path


def _size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


@mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false")  # One core for each, unless it has two workers.
def tokenising(folder, fraction):
    """Each goes from the same text file to its tokens, which all but the bare tokenizer store."""
    dataset = peers.hugging_face()
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    with mock.patch.dict(os.environ, HF_HUB_OFFLINE=_OFFLINE):  # The hub's client reads this once, on import.
        tokenizer = Tokenizer.from_str(in_fresh_process(_gpt2))
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    path = _documents(folder / "documents.txt", max(int(4000 * fraction), 100), tokenizer)
    latest = {}

    def fresh(name):
        latest[name] = tempfile.mkdtemp(dir=folder)
        return latest[name]

    def ours(workers):
        lines = cp.files(path, index_dir=fresh("index")).read_lines()
        return lines.tokenize(tokenizer).save(fresh(OURS), workers=workers)

    def bare():
        lines = peers.bare_lines(path)
        while batch := list(islice(lines, 1000)):
            yield from (encoding.ids for encoding in tokenizer.encode_batch_fast(batch))

    def theirs():
        texts = dataset.from_text(str(path), cache_dir=fresh(HF))
        return texts.map(
            lambda batch: wrapped(batch["text"], return_attention_mask=False), batched=True, remove_columns=["text"]
        )

    def grouped(batch):
        joined = {name: list(chain.from_iterable(lists)) for name, lists in batch.items()}
        starts = range(0, len(joined["input_ids"]) - 1023, 1024)
        return {name: [values[start : start + 1024] for start in starts] for name, values in joined.items()}

    def their_rows():
        """The usual recipe, with masks, which stores rows ahead of time. `pack` needs no such step."""
        texts = dataset.from_text(str(path), cache_dir=fresh("rows"))
        tokens = texts.map(lambda batch: wrapped(batch["text"]), batched=True, remove_columns=["text"])
        return tokens.map(grouped, batched=True)

    saved, table = ours(2), theirs()
    for document, row, expected in zip(saved, table, bare(), strict=True):
        if not document == row["input_ids"] == expected:
            raise AssertionError("Tokenise and save: the tokens differ")
    runs = {1: lambda: ours(1), 2: lambda: ours(2), "bare": lambda: deque(bare(), 0), HF: theirs, "rows": their_rows}
    count = saved.num_tokens
    times = {name: seconds / count * 1e9 for name, seconds in medians(runs).items()}
    disk, mapped = _size(latest[OURS]) / count, os.path.getsize(table.cache_files[0]["filename"]) / count
    return [
        Row("Tokenise and save, a token", times[1], "the bare tokenizer", times["bare"], "ns", 0.75),
        Row("Tokenise and save, a token", times[1], f"{HF}'s `map`", times[HF], "ns", 1.5),
        Row("Tokenise and save, a token", times[1], "that, and a `map` into rows", times["rows"], "ns"),
        Row("The same with 2 workers", times[2], "1 worker", times[1], "ns", 1.7),
        Row("Disk, a token", disk, "the bound", 2.1, "B", 1),
        Row("Disk, a token", disk, f"{HF}'s mapped table", mapped, "B"),
    ]


def in_order(folder, fraction):
    """Both sides read a converted copy of the same file."""
    cache, rows = folder / "converted", []
    path = data.lines(folder / "saved-lines.txt", int(1e6 * fraction))
    table = peers.hugging_face().from_text(str(path), cache_dir=str(cache))
    saved = cp.files(path, index_dir=cache).read_lines().save(cache / "lines", workers=2)
    theirs = Reader(lambda: table.iter(1000), lambda batch: batch["text"], target=1)
    rows += race("Lines in order, saved", {OURS: Reader(lambda: saved), f"{HF} `iter(1000)`": theirs})

    path = data.news(folder / "saved-news.csv", int(4e5 * fraction))
    table = peers.hugging_face_news(path, cache)
    news = cp.files(path, index_dir=cache).read_csv().map(lambda row: (int(row[0]), " ".join(row[1:])))
    saved = news.save(cache / "news", version="1", workers=2)
    theirs = Reader(lambda: table.iter(1000), lambda batch: zip(batch["label"], batch["text"], strict=True), target=1)
    rows += race("AG_NEWS rows in order, saved", {OURS: Reader(lambda: saved), f"{HF} `iter(1000)`": theirs})
    shutil.rmtree(cache)
    return rows


CASES = {"tokenising": tokenising, "saved": in_order}
