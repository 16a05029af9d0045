"""The rules of `random_split` with `by=` or `stratify=`. People hold data out by these, so neither may change."""

from collections import Counter
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from corpuspipes._errors import CorpusError
from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import grouped
from corpuspipes._index.shuffling import permutation, scramble
from corpuspipes._ops.base import Node
from corpuspipes._ops.cutting import Draws
from corpuspipes._ops.mapping import Filter
from corpuspipes._selecting.duplicates import hashes_of
from corpuspipes._selecting.rule import Chooser, Hashes, Keeps, Rule, Work

_MOST_LABELS = 100_000
_BINS, _TOO_UNLIKELY = 1 << 16, 1e-12
_SPLIT_ALREADY = (
    "These records are one part of a split by the same key and seed, so this split would not have its shares. "
    "Give it another seed."
)


class _Split(Rule):
    name, dtype, needs_version = "random_split", np.dtype("<u8"), False

    def __init__(self, chooser: Chooser, draws: Draws, part: int) -> None:
        super().__init__(chooser, weights=draws.weights, seed=draws.seed, target=part)
        self._shares = np.array(draws.weights) / sum(draws.weights)
        self._seed, self._part = derive_seed(_spelt(draws.seed), self.argument), part

    def texts(self, records: list[Any]) -> list[str]:
        return list(map(_spelt, self.chosen(records)))

    def hashing(self) -> object:
        return "key"

    def hashes(self, texts: list[str]) -> NDArray[Any]:
        return hashes_of(texts)[:, 0]


def _spelt(key: Any) -> str:
    """Alike for keys that are equal, such as 1 and 1.0, in any process."""
    key = key.tolist() if isinstance(key, np.generic | np.ndarray) else key
    if isinstance(key, list | tuple):
        return f"[{','.join(map(_spelt, key))}]"
    if isinstance(key, int) or (isinstance(key, float) and key.is_integer()):
        return str(int(key))
    if key is None or isinstance(key, str | bytes | float):
        return ascii(str(key) if isinstance(key, str) else key)
    if isinstance(key, date | Decimal | UUID):
        return ascii(str(key))
    raise CorpusError(f"random_split needs texts, numbers or tuples of them to go by, and got {key!r:.80}.")


class ByKey(_Split):
    argument = "by"

    def require_first_in(self, tree: Node) -> None:
        for earlier in (node.op.arguments() for node in tree.as_written() if node.op.name == self.name):
            if all(earlier.get(name) == self.options[name] for name in ("by", "seed")):
                raise CorpusError(_SPLIT_ALREADY)

    def keeping(self, hashes: Hashes, work: Work) -> Keeps:
        """A split that the chain does not show, as before a `save`, has left a gap that chance would not."""
        is_taken = np.zeros(_BINS, bool)
        for keys in hashes:
            is_taken[(self._places(keys) * _BINS).astype(np.int64)] = True
        taken = np.flatnonzero(is_taken)
        gap = (np.diff(taken, prepend=-1, append=_BINS).max() - 1) / _BINS
        if _BINS * (1 - gap) ** len(taken) < _TOO_UNLIKELY:
            raise CorpusError(_SPLIT_ALREADY)
        return lambda start, keys: self._are_ours(keys)

    def __call__(self, record: Any) -> bool:
        return bool(self._are_ours(self.hashes(self.texts([record])))[0])

    def _places(self, keys: NDArray[Any]) -> NDArray[Any]:
        """From 0 up to 1."""
        return np.asarray((scramble(keys, self._seed) >> 11) / 2**53)

    def _are_ours(self, keys: NDArray[Any]) -> NDArray[np.bool_]:
        bounds = np.cumsum(self._shares)
        return np.asarray(bounds.searchsorted(self._places(keys) * bounds[-1], "right") == self._part)


class InPart(Filter):
    """The same for a stream, whose records have no positions."""

    name = "random_split"
    filter_fn: ByKey

    def arguments(self) -> dict[str, Any]:
        return self.filter_fn.options


class Stratified(_Split):
    """Each label's records are put in a random order, and that is cut by the shares."""

    argument = "stratify"

    def keeping(self, hashes: Hashes, work: Work) -> Keeps:
        totals, seen = Counter[int](), Counter[int]()
        for labels in hashes:
            totals.update(labels.tolist())
            if len(totals) > _MOST_LABELS:
                raise CorpusError(
                    f"stratify= has over {_MOST_LABELS:,} labels. Give a function that groups them, or use by= to "
                    "keep the records of one key together."
                )
        stretches = self._stretches(totals)

        def keeps(start: int, labels: NDArray[Any]) -> NDArray[np.bool_]:
            kept = np.empty(len(labels), bool)
            for label, which in grouped(labels):
                ranks = permutation(totals[label], derive_seed(self._seed, label))(seen[label] + np.arange(len(which)))
                kept[which] = (stretches[label].start <= ranks) & (ranks < stretches[label].stop)
                seen[label] += len(which)
            return kept

        return keeps

    def _stretches(self, totals: Counter[int]) -> dict[int, range]:
        """What rounding leaves of a label goes to the parts that are owed most, so rare labels starve no part."""
        owed, found = np.zeros(len(self._shares)), {}
        for label in sorted(totals, key=lambda label: scramble(label, self._seed)):
            exact = np.round(totals[label] * self._shares, 6)
            quotas = exact.astype(np.int64)
            owed += exact - quotas
            lucky = np.lexsort((-owed, exact == quotas))[: totals[label] - quotas.sum()]
            quotas[lucky] += 1
            owed[lucky] -= 1
            found[label] = range(quotas[: self._part].sum(), quotas[: self._part + 1].sum())
        return found
