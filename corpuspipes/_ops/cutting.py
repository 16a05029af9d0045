"""The stages that choose records by their position."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from corpuspipes._index.base import Index, Positions
from corpuspipes._index.views import Selected, Slice
from corpuspipes._ops.base import DropOrPad, Node, Op, Origin, Sees
from corpuspipes._ops.shard import Epoch


class Cut(Op):
    sees, origin, picks = Sees.WHOLE, Origin.MOVED, True


class Window(Cut):
    """Keeps a range of the records."""

    def bounds(self) -> tuple[int, int | None]:
        return 0, None

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        return islice(records, *self.bounds())

    def length(self, length: int) -> int:
        return len(range(length)[slice(*self.bounds())])

    def index(self, source: Index[Any]) -> Index[Any]:
        return Slice(source, *self.bounds())

    def is_endless(self, node: Node) -> bool:
        return self.bounds()[1] is None and super().is_endless(node)


@dataclass(frozen=True, eq=False)
class Skip(Window):
    offset: int
    name = "skip"

    def bounds(self) -> tuple[int, int | None]:
        return self.offset, None


@dataclass(frozen=True, eq=False)
class Take(Window):
    count: int | None
    name = "take"

    def bounds(self) -> tuple[int, int | None]:
        return 0, self.count


@dataclass(frozen=True, eq=False)
class Header(Window):
    limit: int | None
    name = "header"

    def bounds(self) -> tuple[int, int | None]:
        return 0, self.limit


@dataclass(frozen=True, eq=False)
class EvenShards(Window):
    how: DropOrPad
    name, picks = "even_shards", False

    def evens(self, node: Node) -> DropOrPad:
        return self.how


@dataclass(frozen=True, eq=False)
class Select(Cut):
    positions: Positions
    name = "select"

    def index(self, source: Index[Any]) -> Index[Any]:
        return Selected(source, self.positions)


@dataclass(frozen=True, eq=False)
class ContiguousPart(Cut):
    count: int
    number: int
    name = "shard"

    def index(self, source: Index[Any]) -> Index[Any]:
        size, longer = divmod(len(source), self.count)  # The first parts have a record more.
        start = self.number * size + min(self.number, longer)
        return Slice(source, start, start + size + (self.number < longer))


class Draws:
    """Which part of a `random_split` each record falls in. The draws are torchdata 0.9's, so the parts are too."""

    def __init__(self, weights: Mapping[Any, float], seed: Any, total: int | None) -> None:
        self.weights, self.seed, self.total = [float(weight) for weight in weights.values()], seed, total
        if not all(0 <= weight < np.inf for weight in self.weights) or not any(self.weights):
            raise ValueError(f"random_split needs weights that are not negative and not all zero, and got {weights!r}")
        if seed is None:
            raise ValueError("random_split needs a seed, or its parts would overlap")
        self._drawn: tuple[object, Any] | None = None

    def parts(self, total: int) -> Iterator[int]:
        """Each part has a quota, and the next record falls in it in proportion to what is left of that."""
        choose, quotas = random.Random(self.seed).choices, _scaled(self.weights, total)
        numbers = range(len(quotas))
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


class Split(Cut):
    name = "random_split"

    def __init__(self, draws: Draws, part: int) -> None:
        self.draws, self.part = draws, part

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        parts = self.draws.parts(self.draws.total or 0)
        return (record for record, part in zip(records, parts, strict=False) if part == self.part)

    def length(self, length: int) -> int:
        return len(self.draws.positions(self.part, length)) if length else 0

    def index(self, source: Index[Any]) -> Index[Any]:
        return Selected(source, self.draws.positions(self.part, len(source)))

    def pin(self, node: Node) -> None:
        if node.seeks:
            node.open(Epoch(None))  # Draw once, and not in each worker of each epoch.

    def arguments(self) -> dict[str, Any]:
        draws = self.draws
        return {"weights": draws.weights, "seed": draws.seed, "total_length": draws.total, "target": self.part}
