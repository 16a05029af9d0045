"""The rules of `unique`."""

import math
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corpuspipes._index.shuffling import scramble
from corpuspipes._selecting.clusters import Likeness, firsts_of_clusters
from corpuspipes._selecting.rule import Chooser, Hashes, Keeps, Rule, Work
from corpuspipes._selecting.words import Hashes64, grams, words_of

_GRAM = 5
_MINIMA = 128
_ODD = scramble(np.arange(_MINIMA, dtype=np.uint64), 1) | 1
_LEAST_NEAR = 0.3  # Below it a band would be one number, which unrelated records share.


def hashes_of(texts: list[str]) -> Hashes64:
    """128 bits of each, in two columns."""
    digests = b"".join([sha256(text.encode("utf-8", "surrogatepass")).digest() for text in texts])
    return np.frombuffer(digests, "<u8").reshape(-1, 4)[:, :2]


class Exact(Rule):
    name, dtype = "unique", np.dtype(("<u8", 2))

    def hashes(self, texts: list[str]) -> NDArray[Any]:
        return hashes_of(texts)

    def keeping(self, hashes: Hashes, work: Work) -> Keeps:
        return firsts_of_clusters(hashes, Likeness(bands=2, width=1, least=2), work)


class Near(Rule):
    name, dtype = "unique", np.dtype(("<u2", _MINIMA))

    def __init__(self, text: Chooser, near: float) -> None:
        if isinstance(near, bool) or not isinstance(near, int | float) or not _LEAST_NEAR <= near <= 1:
            raise ValueError(f"near must be a similarity from {_LEAST_NEAR} to 1, such as 0.75, and is {near!r}")
        super().__init__(text, near=near)
        # The widest bands that still bring together nine in ten of the pairs at the threshold.
        width = max(n for n in range(1, _MINIMA + 1) if (1 - near**n) ** (_MINIMA // n) <= 0.1)
        self._likeness = Likeness(_MINIMA // width, width, math.ceil(near * _MINIMA))

    def hashes(self, texts: list[str]) -> NDArray[Any]:
        shingles, starts = _shingles(texts)
        minima, products = np.empty((_MINIMA, len(texts)), np.uint32), np.empty(len(shingles), np.uint32)
        for number, odd in enumerate(_ODD):
            if number % 16 == 0:  # 32 bits are quick, but among billions of texts the same 32 would make some equal.
                halves = (shingles * odd >> 32).astype(np.uint32)
            np.multiply(halves, np.uint32(int(odd) >> 32 | 1), out=products)
            np.minimum.reduceat(products, starts, out=minima[number])
        return (minima ^ minima >> 16).T.astype(np.uint16)

    def keeping(self, hashes: Hashes, work: Work) -> Keeps:
        return firsts_of_clusters(hashes, self._likeness, work)


def _shingles(texts: list[str]) -> tuple[Hashes64, NDArray[Any]]:
    """The word 5-grams, and where each text's start. A shorter text is one, and so is one without words."""
    words, offsets, _ = words_of(texts)
    if len(empty := np.flatnonzero(np.diff(offsets) == 0)):
        words = np.insert(words, offsets[empty], hashes_of([texts[number] for number in empty])[:, 0])
        offsets = offsets + empty.searchsorted(np.arange(len(offsets)))
    starts, lengths = offsets[:-1], np.minimum(np.diff(offsets), _GRAM)
    shingles, firsts = np.empty_like(words), np.empty(len(texts), np.uint64)
    for length, rolled in grams(words, _GRAM):
        firsts[lengths == length] = rolled[starts[lengths == length]]
        if length == _GRAM:
            shingles[: len(rolled)] = rolled
    for back in range(1, _GRAM):  # These would run into the next text. A repeat changes no minimum.
        shingles[np.maximum(offsets[1:] - back, starts)] = firsts
    return shingles, starts
