"""fastokens, which loads the JSON of `tokenizers` and is many times as fast. It is trusted only as checked."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.flat import Flat

Encode = Callable[[list[str], bool], Flat]

_FIRST_CHECKED = 20_000  # Characters of the data, and after those one in `_CHECKED_OF`.
_CHECKED_OF = 1000
_LONGEST_CHECKED = 4000
_AWKWARD = [
    *("", " ", "\n", "  leading, and trailing  ", "tab\tCRLF\r\n\r\n\n \n  x\x00\x1f\x7f\x85\xa0\u2028\u3000\ufeff."),
    *("I'll say they'RE o'clock\u2019s don't'''s", "12345678901 3.14e-10 1,000 \u0663\u0664 \u00bd\u00b2 \u2167"),
    "caf\u00e9 cafe\u0301 \u0130\u0131 \u00df\u1e9e \u01c5 \ufb01 \uff21\uff42 \u212b \u03a3\u03c2 \ufffd\U000e0041",
    "\u6771\u4eac\u306e\u30bf\u30ef\u30fc\u3002 \ud55c\uae00 \u1112\u1161\u11ab \u0e44\u0e17\u0e22",
    "\u0939\u093f\u0902\u0926\u0940 \u0645\u064e\u0631\u062d\u0628\u0627 \u05e9\u05dc\u05d5\u05dd \u043c\u0438\u0440",
    "\U0001f469\u200d\U0001f469\u200d\U0001f467 \U0001f1e9\U0001f1ea \u2764\ufe0f \U00020bb7 \u2581a \u0120b",
    "def f(x_y):\n    return {'k': x_y[::-1]}  # camelCaseURL https://a.b/c?d=%20&e\n\n\n\t\t</p><!--",
    "a" * 700 + " " * 300 + "=" * 300 + "ab" * 200,
]


class Checked:
    """Compares a sample of what it encodes with the user's own tokenizer."""

    def __init__(self, engine: Any, splits: bool, own: Encode) -> None:
        self._engine, self._splits, self._own = engine, splits, own
        self._credit, self._turn = float(_FIRST_CHECKED), 0

    def unchecked(self, texts: list[str], specials: bool) -> Flat:
        ids, offsets = self._engine.encode_batch_flat(
            texts, add_special_tokens=specials, split_special_tokens=self._splits
        )
        return Flat(np.frombuffer(ids, "<u4"), np.frombuffer(offsets, "<i8"))

    def run(self, texts: list[str], specials: bool) -> Flat:
        try:
            found = self.unchecked(texts, specials)
        except ValueError:  # As for a byte that has no token, which the user's tokenizer passes over.
            return self._own(texts, specials)
        self._credit += sum(map(len, texts)) / _CHECKED_OF
        for _ in texts:
            if self._credit <= 0:
                break
            self._turn += 1
            number = self._turn % len(texts)
            text = texts[number][:_LONGEST_CHECKED]
            ids = found[number] if text == texts[number] else self.unchecked([text], specials)[0]
            if not np.array_equal(ids, self._own([text], specials)[0]):
                raise CorpusError(
                    f"fastokens gives other ids than your tokenizer for {text!r:.80}, so what it has given may be "
                    "wrong too. Pass fast=False, and delete any folder that was being saved."
                )
            self._credit -= len(text) + 20
        return found


def checked(json: str, splits: bool, own: Encode, controls: Sequence[str]) -> Checked | None:
    """None unless it is installed, takes this tokenizer, and agrees with it on awkward texts."""
    texts = [*_AWKWARD, *(f"{token}a {token} b{token}{token}\n" for token in controls)]
    try:
        engine = Checked(import_module("fastokens").Tokenizer.from_json_str(json), splits, own)
        agrees = all(engine.unchecked(texts, each).lists() == own(texts, each).lists() for each in (False, True))
    except Exception:  # It has errors of its own for what it does not support.
        return None
    return engine if agrees else None
