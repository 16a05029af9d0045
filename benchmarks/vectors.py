"""Loading word vectors as wide as those of glove.6B.100d, beside torchtext."""

import shutil
from contextlib import redirect_stderr
from io import StringIO

import numpy as np
import torch

from benchmarks import torchtext_peer
from benchmarks.measure import Row, medians
from corpuspipes.compat._vectors import Vectors

COUNT, WIDTH = 100_000, 100


def _write(path, count):
    tails = [" ".join(f"{x:.5g}" for x in row) for row in np.random.default_rng(0).normal(0, 0.5, (1009, WIDTH))]
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"word{i} {tails[i % len(tails)]}\n" for i in range(count))


def rows(folder, fraction):
    path = folder / "vectors.txt"
    _write(path, int(COUNT * fraction))
    classes = {"ours": Vectors, "theirs": torchtext_peer.load("torchtext.vocab.vectors").Vectors}

    def load(name):
        vectors = classes[name](str(path), cache=str(folder / name))
        return vectors, vectors["word0"]  # The look-up counts, since we build the table of tokens for it.

    def first(name):
        shutil.rmtree(folder / name, ignore_errors=True)
        load(name)

    with redirect_stderr(StringIO()):  # torchtext's progress bar.
        cold = medians({name: lambda name=name: first(name) for name in classes})
    warm = medians({name: lambda name=name: load(name) for name in classes})
    (ours, _), (theirs, _) = map(load, classes)
    if ours.itos != theirs.itos or not torch.equal(ours.vectors, theirs.vectors):
        raise AssertionError("torchtext gives other vectors")
    return [
        Row("Word vectors, the first load", cold["ours"] * 1e3, "torchtext", cold["theirs"] * 1e3, "ms"),
        Row("Word vectors, a later load", warm["ours"] * 1e3, "torchtext", warm["theirs"] * 1e3, "ms"),
    ]


CASES = {"vectors": rows}
