"""What each library's tokenizer must offer, and what follows from that."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal

import msgspec
import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.flat import Flat
from corpuspipes._tokenizers.vocabulary import marks_of

SpecialTokens = Literal["text", "parse"] | None

_CHARACTERS_AT_ONCE = 1 << 20  # A tokenizer works with some hundred bytes for each token that it gives.


class Adapter(ABC):
    specials = False  # Whether it is to add tokens of its own, such as BERT's [CLS].
    cuts_left = False  # Whether a text that is too long loses its start.
    controls: Sequence[str] = ()  # The special tokens that it would parse where a text spells them out.

    @abstractmethod
    def run(self, texts: list[str], specials: bool) -> Flat:
        """It neither truncates nor pads."""

    @abstractmethod
    def recipe(self) -> object:
        """Everything that decides the tokens."""

    def ids(self) -> Mapping[str, int]:
        """Of each token, as `tokenizers` spells it."""
        return {}

    def pairs(self, pairs: list[tuple[str, str]], most: int | None) -> tuple[Flat, Flat | None]:
        """The ids, cut to `most` as the library does it, and their `token_type_ids` if it has those."""
        raise CorpusError("Only tokenizers and transformers know pairs of texts. Join the two with map() first.")

    def load(self) -> None:  # noqa: B027 - most have none
        """Do the slow part of starting now, so that forked workers inherit it."""

    def encode(self, texts: Sequence[str], specials: bool | None = None) -> Flat:
        return Flat.joined([self.run(some, self.specials if specials is None else specials) for some in _groups(texts)])

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens of its own that it puts before and after each text."""
        if not self.specials:
            return [], []
        added, framed = self.run(["", "a 1"], True).lists()
        start = next((at for at, token in enumerate(added) if token != framed[at]), len(added))
        return added[:start], added[start:]

    def truncated(self, documents: Flat, most: int | None) -> Flat:
        """The frame stays."""
        if most is None:
            return documents
        before, after = map(len, self.frame)
        return documents.without(before if self.cuts_left else most - after, np.maximum(documents.lengths - most, 0))

    def spelt_in(self, texts: Sequence[str]) -> re.Match[str] | None:
        """The first of the `controls` that they spell out."""
        starts, pattern = self._controls
        # Python finds one letter much faster than two, and two than a pattern.
        likely = (text for start in starts for text in texts if start[0] in text and start in text)
        return next(filter(None, map(pattern.search, likely)), None)

    @cached_property
    def _controls(self) -> tuple[set[str], re.Pattern[str]]:
        return {token[:2] for token in self.controls}, any_of(self.controls)

    def marks(self) -> bytes:
        return self._marks

    @cached_property
    def _marks(self) -> bytes:
        return marks_of(self.ids())


def _groups(texts: Sequence[str]) -> Iterator[list[str]]:
    sizes = np.cumsum(list(map(len, texts))) // _CHARACTERS_AT_ONCE
    ends = [0, *(np.flatnonzero(np.diff(sizes)) + 1).tolist(), len(texts)]
    return (list(texts[start:stop]) for start, stop in pairwise(ends) if start < stop)


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def controls_among(specials: Iterable[str]) -> list[str]:
    """Corpora such as WikiText spell out the unknown token, and mean it."""
    return [token for token in specials if token and token.lower() not in ("<unk>", "[unk]")]


def hash_of(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value, order="sorted")).hexdigest()[:16]
