"""Duplicates and test-set leaks, on real documents: the Python files of the standard library and of torch."""

import json
import random
import re
import string
import sysconfig
import tempfile
import time
from collections import Counter, defaultdict, deque
from functools import cache, partial
from pathlib import Path

import torch

import corpuspipes as cp
from benchmarks.measure import Row, added_peak, in_fresh_process, in_turns, medians

_CHARACTERS = 4000  # About as long as a page of FineWeb.
_WORD = re.compile(r"[^\W_]+")


@cache
def _documents():
    library = Path(sysconfig.get_path("stdlib"))
    paths = sorted([*library.glob("*.py"), *library.glob("[a-r]*/*.py"), *Path(torch.__file__).parent.rglob("*.py")])
    texts = (path.read_text(errors="replace") for path in paths)
    return [text[at : at + _CHARACTERS] for text in texts for at in range(0, len(text) - _CHARACTERS, _CHARACTERS)]


def _write(path, texts):
    with open(path, "w") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    return path


def _read(path):
    """With a cold cache."""
    return cp.files(path, index_dir=tempfile.mkdtemp(dir=path.parent)).read_jsonl(columns="text")


def _grams(text, length):
    words = _WORD.findall(text.lower())
    return {" ".join(words[i : i + length]) for i in range(max(len(words) - length, 0) + 1)}


def _jaccard(one, other):
    return len(one & other) / len(one | other)


def _datasketch(path):
    from datasketch import MinHash, MinHashLSH

    index, blank, kept = MinHashLSH(num_perm=128, params=(18, 7)), MinHash(128), 0
    for number, text in enumerate(_read(path)):
        (signature := blank.copy()).update_batch([gram.encode() for gram in _grams(text, 5)])
        kept += not index.query(signature)
        index.insert(number, signature)
    return kept


def _rensa(path):
    from rensa import RMinHash

    for text in _read(path):
        (signature := RMinHash(128, 0)).update(list(_grams(text, 5)))
        signature.digest()


def _accuracy(folder, texts):
    """Of 1,000 planted copies, those that stay. And the records dropped that are like no other."""
    pick, planted = random.Random(0), []
    while len(planted) < 1000:
        words = (text := pick.choice(texts)).split(" ")
        for place in pick.sample(range(len(words)), min(pick.randint(2, 12), len(words))):
            words[place] = "".join(pick.choices(string.ascii_lowercase, k=8))
        planted += [copy] if 0.9 <= _jaccard(_grams(text, 5), _grams(copy := " ".join(words), 5)) < 0.93 else []
    everything = _read(_write(folder / "planted.jsonl", texts + planted)).enumerate()
    kept = {number for number, _ in everything.unique(1, near=0.75)}
    sets, holders = [_grams(text, 5) for text in texts + planted], defaultdict(list)
    for number, grams in enumerate(sets):
        for gram in grams:
            holders[gram].append(number)

    def is_like_another(number):
        shared = Counter(other for gram in sets[number] for other in holders[gram] if other != number)
        return any(n / (len(sets[number]) + len(sets[other]) - n) >= 0.5 for other, n in shared.items())

    unrelated = sum(not is_like_another(number) for number in set(range(len(texts))) - kept)
    return sum(number >= len(texts) for number in kept), unrelated


def cleaning(folder, fraction):
    texts = _documents()[: max(int(len(_documents()) * fraction), 1000)]
    path, tests = _write(folder / "documents.jsonl", texts), [text[1000:1400] for text in texts[::10]]
    tests = [test for test in tests if len(_WORD.findall(test)) >= 13]

    def plain_set():
        banned = {gram for test in tests for gram in _grams(test, 13)}
        return [text for text in _read(path) if banned.isdisjoint(_grams(text, 13))]

    if plain_set() != list(_read(path).decontaminate(tests)) or list(_read(path).unique()) != [*dict.fromkeys(texts)]:
        raise AssertionError("Cleaning: plain sets give other records")
    runs = {
        "near": lambda: _read(path).unique(near=0.75),
        "datasketch": lambda: _datasketch(path),
        "rensa": lambda: _rensa(path),
        "exact": lambda: _read(path).unique(),
        "reading": lambda: deque(_read(path), 0),
        "leaks": lambda: _read(path).decontaminate(tests),
        "set": plain_set,
    }
    times = {name: seconds / len(texts) * 1e9 for name, seconds in medians(runs).items()}
    yield Row("Near duplicates, a document", times["near"], "datasketch", times["datasketch"], "ns", 5)
    yield Row("Near duplicates, a document", times["near"], "rensa's signatures alone", times["rensa"], "ns", 1)
    yield Row("Exact duplicates, a document", times["exact"], "reading it", times["reading"], "ns", 0.5)
    yield Row("Decontamination, a document", times["leaks"], "a plain set of 13-grams", times["set"], "ns")
    yield Row("Decontamination, a MB", times["leaks"] / _CHARACTERS, "30 MB a second", 1000 / 30, "ms", 1)
    missed, unrelated = _accuracy(folder, texts)
    yield Row("Of 1,000 copies at similarity 0.9, missed", missed, "1%", 10, "records", 1)
    if unrelated:
        raise AssertionError(f"Cleaning: {unrelated} documents were dropped that are like no other")


def _cost(path, near):
    _read(_write(path.with_name("warm.jsonl"), ["é"])).unique(near=near)
    start = time.perf_counter()
    memory = added_peak(lambda: _read(path).unique(near=near))
    return time.perf_counter() - start, memory


def _enciphered(count):
    """The documents' first 1,000 characters over and over, in other letters each time. A fifth are repeats."""
    pick, texts = random.Random(0), [text[:1000] for text in _documents()]
    for start in range(0, count, len(texts) * 5 // 4):
        table = str.maketrans(string.ascii_lowercase, "".join(pick.sample(string.ascii_lowercase, 26)))
        yield from (text.translate(table) for text in [*texts, *texts[::4]][: count - start])


def growth(folder, fraction):
    for name, near, count in (("exact", None, int(600_000 * fraction)), ("near", 0.75, int(100_000 * fraction))):
        paths = (_write(folder / f"{size}.jsonl", _enciphered(size)) for size in (count, 10 * count))
        runs = (partial(in_fresh_process, _cost, path, near) for path in paths)
        (seconds, memory), (more_seconds, more_memory) = in_turns(*runs)
        work = f"{name.capitalize()} duplicates among {10 * count:,} documents"
        yield Row(f"{work}, time", more_seconds, "12 times a tenth of them", seconds * 12, "s", 1)
        yield Row(f"{work}, memory", more_memory, "a tenth of them", memory, "MB")


CASES = {"cleaning": cleaning, "cleaning-growth": growth}
