"""The rule of `decontaminate`. A record's hash is the number of the first test text that it matches."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corpuspipes._arguments import at_least
from corpuspipes._hashing import digest
from corpuspipes._ops.mapping import in_lists
from corpuspipes._selecting.duplicates import hashes_of
from corpuspipes._selecting.rule import Chooser, Hashes, Keeps, Rule, Work
from corpuspipes._selecting.words import Hashes64, grams, words_of
from corpuspipes._storage.atomic import locked
from corpuspipes._storage.cache import place_for
from corpuspipes._storage.rows import Rows, store

NO_TEST = np.iinfo(np.int64).max
_PATTERN = np.dtype([("gram", "<u8"), ("test", "<i8")])
_FRAGMENTS_IN_A_WORD = 3
_TEXTS_AT_ONCE = 4096


class Leaks(Rule):
    name, dtype = "decontaminate", np.dtype("<i8")

    def __init__(self, against: Iterable[str], text: Chooser, ngram: int) -> None:
        if isinstance(against, str | bytes | Mapping) or not isinstance(against, Iterable):
            raise TypeError(f"against must be the test texts, such as a list or a pipe of them, not {against!r:.80}")
        self.tests, self._ngram, crc = list(iter(against)), at_least(1, "ngram", ngram), hashlib.sha256()
        for number, test in enumerate(self.tests):
            if not isinstance(test, str):
                raise TypeError(
                    f"Item {number} of against is {test!r:.80}, and no text. map() each record to its text."
                )
        if not any(len(words_of([test]).hashes) for test in self.tests):
            raise ValueError("against has no texts with words, so nothing would be dropped. Was its iterator used up?")
        for some in in_lists(iter(self.tests), _TEXTS_AT_ONCE):
            crc.update(hashes_of(some).tobytes())
        self._tests_hash = crc.hexdigest()[:16]
        super().__init__(text, against=f"{len(self.tests):,} texts, {self._tests_hash}", ngram=self._ngram)

    def hashing(self) -> object:
        return super().hashing(), self._tests_hash, self._ngram

    def prepare(self, work: Work) -> None:
        """Jobs map the patterns, which may be far too many to send with each."""
        self._path = path = place_for(work.result.parent.parent, "tests.patterns", digest(self.hashing()))
        with locked(path):
            if not Rows.if_whole(path, _PATTERN, dict[int, int]):
                found = _patterns(self.tests, self._ngram)
                store(path, found.values(), lambda: {length: len(rows) for length, rows in found.items()}, work.sources)

    def hashes(self, texts: list[str]) -> NDArray[Any]:
        (words, offsets, _), tables, tests = words_of(texts), _tables(self._path), np.full(len(texts), NO_TEST)
        for length, rolled in grams(words, max(tables, default=0)):
            if length in tables:
                starts, matched = tables[length].matches(rolled)
                owners = offsets.searchsorted(starts, "right") - 1
                inside = starts + length <= offsets[owners + 1]
                np.minimum.at(tests, owners[inside], matched[inside])
        return tests

    def keeping(self, hashes: Hashes, work: Work) -> Keeps:
        return lambda start, tests: tests == NO_TEST

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"tests": []}


def _patterns(tests: list[str], ngram: int) -> dict[int, NDArray[Any]]:
    """By their number of words: the distinct grams in order, each with the first test that has it."""
    pieces: dict[int, list[NDArray[Any]]] = defaultdict(list)
    for first in range(0, len(tests), _TEXTS_AT_ONCE):
        for length, rows in _patterns_in(tests[first : first + _TEXTS_AT_ONCE], first, ngram):
            pieces[length].append(rows)
    joined = {length: np.concatenate(pieces.pop(length)) for length in sorted(pieces)}
    return {length: rows[np.unique(rows["gram"], return_index=True)[1]] for length, rows in joined.items()}


def _patterns_in(tests: list[str], first: int, ngram: int) -> Iterator[tuple[int, NDArray[Any]]]:
    words, offsets, are_fragments = words_of(tests)
    starts, owners = np.arange(len(words)), np.arange(len(tests)).repeat(np.diff(offsets))
    weights = np.cumsum([0, *np.where(are_fragments, 1, _FRAGMENTS_IN_A_WORD)])
    stops, ends = weights.searchsorted(weights[:-1] + ngram * _FRAGMENTS_IN_A_WORD), offsets[owners + 1]
    lengths = np.where((stops <= ends) | (starts == offsets[owners]), np.minimum(stops, ends) - starts, 0)
    for length, rolled in grams(words, lengths.max(initial=0)):
        if len(which := np.flatnonzero(lengths == length)):
            yield length, np.rec.fromarrays([rolled[which], first + owners[which]], dtype=_PATTERN)


class _Table:
    """Few grams are searched for, because the others' first bits are those of no pattern."""

    def __init__(self, patterns: NDArray[Any]) -> None:
        self._grams, self._tests = patterns["gram"].copy(), patterns["test"]
        self._shift = 64 - min(len(patterns).bit_length() + 4, 28)
        self._screen = np.zeros(1 << 64 - self._shift, bool)
        self._screen[self._grams >> self._shift] = True

    def matches(self, rolled: Hashes64) -> tuple[NDArray[Any], NDArray[Any]]:
        """Which of these are patterns, and of which tests."""
        which = np.flatnonzero(self._screen.take((rolled >> self._shift).view(np.int64)))
        places = np.minimum(self._grams.searchsorted(rolled[which]), len(self._grams) - 1)
        is_equal = self._grams[places] == rolled[which]
        return which[is_equal], self._tests[places[is_equal]]


@lru_cache(1)
def _tables(path: Path) -> dict[int, _Table]:
    file = Rows.at(path, _PATTERN, dict[int, int])
    return dict(zip(file.notes, map(_Table, np.split(file.mapped(), np.cumsum([*file.notes.values()]))), strict=False))
