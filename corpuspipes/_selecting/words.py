"""The words of many texts as hashes, without regard to case or punctuation. Stored hashes depend on all of this."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corpuspipes._index.base import Array
from corpuspipes._index.shuffling import scramble

Hashes64 = NDArray[np.uint64]

_GAP, _LETTER, _WORD, _FRAGMENT = range(4)  # What a character is. The last two each stand alone.
_IDEOGRAPHS = "2E80-2FDF 3005-3007 3400-A48F F900-FAFF 20000-3FFFF"
# Alphabets and syllabaries without spaces: Thai and Lao, Burmese, Khmer, Tai, Balinese, kana and bopomofo, Javanese.
_UNSPACED = "E00-EFF 1000-109F 1780-17FF 1950-1AAF 1B00-1B7F 3040-312F 31F0-31FF A980-A9DF"
_BASE = 0x9E3779B97F4A7C15
_CHARACTERS_AT_ONCE = 1 << 16  # For the processor's cache.
_INVISIBLE = re.compile("[\u00ad\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff]")  # Soft hyphens, joiners and variants.
_SPACE = re.compile(r"\s|\Z")


class Words(NamedTuple):
    """Text i has the words from `offsets[i]` up to `offsets[i + 1]`."""

    hashes: Hashes64
    offsets: Array
    are_fragments: NDArray[np.bool_]  # A letter of a script without spaces stands for a part of a word.


def words_of(texts: Sequence[str]) -> Words:
    folded = [text.lower() if text.isascii() else _folded(text) for text in texts]
    whole, at, found = " ".join(folded), 0, []
    while at <= len(whole):
        end = next(_SPACE.finditer(whole, at + _CHARACTERS_AT_ONCE)).start()
        found.append(_words_in(whole[at:end], at))
        at = end + 1
    hashes, starts, are_fragments = map(np.concatenate, zip(*found, strict=True))
    return Words(hashes, starts.searchsorted(np.cumsum([0, *(len(text) + 1 for text in folded)])), are_fragments)


def _folded(text: str) -> str:
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()
    return text.replace("i\u0307", "i").replace("\u0131", "i")  # Turkish pairs its two i's with other capitals.


def grams(hashes: Hashes64, longest: int) -> Iterator[tuple[int, Hashes64]]:
    """For each n, a hash of the n words from each word on. The next overwrites it."""
    rolled = hashes.copy()
    for length in range(1, min(longest, len(hashes)) + 1):
        yield length, rolled
        rolled = rolled[:-1]
        rolled *= np.uint64(_BASE)
        rolled += hashes[length:]


def _words_in(text: str, at: int) -> tuple[Hashes64, Array, NDArray[np.bool_]]:
    """A word's hash is a polynomial in its characters, and so a difference of two running sums."""
    codes = np.frombuffer(f" {text} ".encode("utf-32-le", "surrogatepass"), "<u4")
    kinds, (powers, inverses) = _kinds().take(codes), _powers(len(codes).bit_length())
    is_letter, is_word = kinds == _LETTER, kinds != _GAP
    is_edge = ~(is_letter[1:] & is_letter[:-1])
    befores, lasts = np.flatnonzero(is_edge & is_word[1:]), np.flatnonzero(is_edge & is_word[:-1])
    sums = np.cumsum(codes * powers[: len(codes)])
    return scramble((sums[lasts] - sums[befores]) * inverses[befores], 0), befores + at, kinds[lasts] == _FRAGMENT


@lru_cache(4)
def _powers(bits: int) -> list[Hashes64]:
    return [np.full(1 << bits, base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 2**64))]


@cache
def _kinds() -> NDArray[np.uint8]:
    """Letters, marks and digits make words, and a pictograph is one."""
    kinds = np.zeros(0x110000, np.uint8)
    categories = np.array([*map(unicodedata.category, map(chr, range(0x20000)))])
    kinds[:0x20000] = np.isin(categories.astype("U1"), [*"LMN"]) * _LETTER + (categories == "So") * _WORD
    for block in _blocks(_IDEOGRAPHS):
        kinds[block] = _WORD
    for block in _blocks(_UNSPACED):
        kinds[block] = np.where(kinds[block], _FRAGMENT, _GAP)
    return kinds


def _blocks(ranges: str) -> list[slice]:
    return [slice(int(first, 16), int(last, 16) + 1) for first, last in re.findall(r"(\w+)-(\w+)", ranges)]
