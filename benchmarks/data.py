"""Made-up text with the size and shape of real corpora."""

import hashlib
import json
import random
import string
import tarfile
import zipfile
from functools import cache
from pathlib import Path

DISTINCT = 100_000
ROOT = Path(__file__).parent.parent


@cache
def _sentences(words_each):
    """One sentence in a hundred holds a character outside Latin-1, as edited English text does."""
    pick = random.Random(0)
    words = ["".join(pick.choices(string.ascii_lowercase, k=pick.randint(2, 8))) for _ in range(5000)]
    sentences = (pick.choices(words, k=pick.randint(words_each // 2, words_each * 3 // 2)) for _ in range(DISTINCT))
    return [" ".join(sentence) + "\u201d" * (i % 100 == 0) for i, sentence in enumerate(sentences)]


def _write(path, count, sentences, line):
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.writelines(line(i, sentences[i % DISTINCT]) for i in range(count))
    return path


def lines(path, count):
    return _write(path, count, _sentences(16), lambda i, text: f"{i} {text}\n")


def news(path, count):
    """Rows as AG_NEWS has them: three quoted fields."""
    return _write(
        path, count, _sentences(37), lambda i, text: f'"{i % 4 + 1}","{i} {text[:30]}","{text[30:]}, ""so"""\n'
    )


def jsonl(path, count):
    def line(i, text):
        return json.dumps({"id": i, "label": i % 4, "title": text[:30], "text": text[30:]}) + "\n"

    return _write(path, count, _sentences(37), line)


def zipped(path, source, member):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(source, member)
    return path


def tarred(path, source, member):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        archive.add(source, member)
    return path


def md5(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
