"""`random_split`: which part each record falls in. The draws are torchdata 0.9's, so the parts are too."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from corpuspipes._index.base import Index
from corpuspipes._index.choices import Selected
from corpuspipes._index.plans import Epoch, Plan, View
from corpuspipes.datapipes._stages import Stage


class Draws:
    """Shared by the parts of one split."""

    def __init__(self, weights: Mapping[Any, float], seed: Any, total: int | None) -> None:
        self.weights, self.seed, self.total = [float(weight) for weight in weights.values()], seed, total
        if not all(0 <= weight < np.inf for weight in self.weights) or not any(self.weights):
            raise ValueError(f"random_split needs weights that are not negative and not all zero, and got {weights!r}")
        if seed is None:
            raise ValueError("random_split needs a seed, or its parts would overlap")
        self._drawn: tuple[object, Any] | None = None

    def parts(self, total: int) -> Iterator[int]:
        """Each part has a quota, and the next record falls in it in proportion to what is left of that."""
        choose, numbers, quotas = (
            random.Random(self.seed).choices,
            range(len(self.weights)),
            _scaled(self.weights, total),
        )
        for left in reversed(range(total)):
            (part,) = choose(numbers, quotas)
            yield part
            quotas[part] -= 1
            if quotas[part] < 0 and left:
                quotas[part] = 0
                quotas = _scaled(quotas, left)
        raise ValueError(f"random_split has total_length={total}, and the pipe has more records. Give their number.")

    def positions(self, part: int, length: int) -> Any:
        if self._drawn is None or self._drawn[0] != (self.seed, length):
            parts = islice(self.parts(length if self.total is None else self.total), length)
            self._drawn = (self.seed, length), np.fromiter(parts, np.min_scalar_type(len(self.weights)), length)
        return np.flatnonzero(self._drawn[1] == part)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_drawn": None}


def _scaled(weights: list[float], total: int) -> list[float]:
    whole = sum(weights)
    return [weight * total / whole for weight in weights]


class SplitPlan(View[Any]):
    def __init__(self, source: Plan[Any], draws: Draws, part: int) -> None:
        super().__init__(_selected, source, draws=draws, part=part)

    def pin(self) -> None:
        self.open(Epoch(None))  # Draw once, and not in each worker of each epoch.


def _selected(source: Index[Any], draws: Draws, part: int) -> Index[Any]:
    return Selected(source, draws.positions(part, len(source)))


@dataclass(frozen=True)
class Split(Stage):
    draws: Draws
    part: int

    def __call__(self, records: Iterator[Any]) -> Iterator[Any]:
        parts = self.draws.parts(self.draws.total or 0)
        return (record for record, part in zip(records, parts, strict=False) if part == self.part)

    def length(self, length: int, *others: int) -> int:
        return len(self.draws.positions(self.part, length)) if length else 0
