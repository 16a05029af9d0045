"""What each token id stands for, as far as it takes to tell that the ids of two sources cannot be used together."""

from collections.abc import Mapping, Sequence
from typing import Protocol
from zlib import crc32

import numpy as np

from corpuspipes._errors import CorpusError

_MOST_IDS = 1 << 22


class Vocabulary(Protocol):
    def marks(self) -> bytes:
        """Two bytes of a hash for each id, which are 0 where that is unused. It is empty if nothing is known."""


def marks_of(ids: Mapping[str, int]) -> bytes:
    ids = {token: number for token, number in ids.items() if number < _MOST_IDS}
    marks = np.zeros(max(ids.values(), default=-1) + 1, "<u2")
    for token, number in sorted(ids.items()):  # In one order, since an id may have two names.
        marks[number] = crc32(token.encode(errors="surrogatepass")) % 0xFFFF + 1
    return marks.tobytes()


def byte_level_names(tokens: Mapping[bytes, int]) -> dict[str, int]:
    """As `tokenizers` spells them: a byte that does not print as itself is one of the letters from 256 on."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == ord(" ")]
    letters = {byte: 256 + place for place, byte in enumerate(hidden)}
    return {token.decode("latin-1").translate(letters): number for token, number in tokens.items()}


def common_to(sources: Sequence[tuple[object, Vocabulary]]) -> Vocabulary | None:
    """The largest, if they agree on each id that they share. Each comes with what names it in an error."""
    if len({id(vocabulary) for _, vocabulary in sources}) < 2:
        return sources[0][1] if sources else None
    name, largest = max(sources, key=lambda source: len(source[1].marks()))
    for other, vocabulary in sources:
        theirs = np.frombuffer(vocabulary.marks(), "<u2")
        ours = np.frombuffer(largest.marks(), "<u2", len(theirs))
        if len(clashes := np.flatnonzero((ours != theirs) & (ours > 0) & (theirs > 0))):
            raise CorpusError(
                f"The id {clashes[0]} is one token in {name!r} and another in {other!r}, as are {len(clashes) - 1:,} "
                "more. Tokenise them with the same tokenizer, or map() one's ids to the other's."
            )
    return largest
