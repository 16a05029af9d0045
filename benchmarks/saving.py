"""Reading a saved folder in order."""

import shutil

import corpuspipes as cp
from benchmarks import data, peers
from benchmarks.measure import Reader, race

OURS, HF = "corpuspipes", "Hugging Face"


def in_order(folder, fraction):
    """Both sides read a converted copy of the same file."""
    cache, rows = folder / "converted", []
    path = data.lines(folder / "saved-lines.txt", int(1e6 * fraction))
    table = peers.hugging_face().from_text(str(path), cache_dir=str(cache))
    saved = cp.files(path, index_dir=cache).read_lines().save(cache / "lines", workers=2)
    theirs = Reader(lambda: table.iter(1000), lambda batch: batch["text"], target=1.3)
    texts = table.data.column(0).combine_chunks()
    bare = Reader(lambda: (texts[at : at + 2500].to_pylist() for at in range(0, len(texts), 2500)), iter)
    readers = {OURS: Reader(lambda: saved), f"{HF} `iter(1000)`": theirs, "only making the strings": bare}
    rows += race("Lines in order, saved", readers)

    path = data.news(folder / "saved-news.csv", int(4e5 * fraction))
    table = peers.hugging_face_news(path, cache)
    news = cp.files(path, index_dir=cache).read_csv().map(lambda row: (int(row[0]), " ".join(row[1:])))
    saved = news.save(cache / "news", version="1", workers=2)
    theirs = Reader(lambda: table.iter(1000), lambda batch: zip(batch["label"], batch["text"], strict=True), target=1)
    rows += race("AG_NEWS rows in order, saved", {OURS: Reader(lambda: saved), f"{HF} `iter(1000)`": theirs})
    shutil.rmtree(cache)
    return rows


CASES = {"saved": in_order}
