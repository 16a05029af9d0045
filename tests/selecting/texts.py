"""Made-up documents, and the plain code that selections must equal."""

import gzip
import json
import random
import re
import string

import corpuspipes as cp

_pick = random.Random(0)
WORDS = ["".join(_pick.choices(string.ascii_lowercase, k=_pick.randint(3, 9))) for _ in range(20_000)]


def prose(pick, count):
    return " ".join(pick.choices(WORDS, k=count))


def edited(pick, text, edits):
    words = text.split()
    for place in pick.sample(range(len(words)), edits):
        words[place] = pick.choice(WORDS)
    return " ".join(words)


def grams(text, length):
    words = re.findall(r"[^\W_]+", text.lower())
    return {tuple(words[i : i + length]) for i in range(max(len(words) - length, 0) + 1)}


def jaccard(one, other):
    return len(one & other) / len(one | other)


def firsts(records, key=lambda record: record["text"]):
    found = {}
    for record in records:
        found.setdefault(key(record), record)
    return list(found.values())


def crawl(seed, count=60, distinct=50):
    pick = random.Random(seed)
    texts = [prose(random.Random(number), 20) for number in pick.choices(range(distinct), k=count)]
    return [{"id": f"{seed}-{i}", "url": f"site{pick.randrange(25)}", "text": text} for i, text in enumerate(texts)]


def write(folder, name, records):
    folder.mkdir(exist_ok=True)
    data = "".join(json.dumps(record) + "\n" for record in records).encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return records


def read(folder, **options):
    return cp.files(folder / "*.jsonl*", **options).read_jsonl()


def pipe_of(folder, records):
    write(folder, "records.jsonl", records)
    return read(folder)
