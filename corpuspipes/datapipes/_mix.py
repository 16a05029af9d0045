"""Mixing seekable pipes."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, TypedDict, TypeVar

from corpuspipes._arguments import at_least
from corpuspipes._index import mixing
from corpuspipes._ops.base import Node
from corpuspipes._ops.mixing import Mix, Tag
from corpuspipes._ops.shard import Epoch
from corpuspipes.datapipes._pipe import IterToMapConverter, Records

T = TypeVar("T")
Source = Records[T] | IterToMapConverter[T]
Weights = Sequence[float] | Mapping[Any, float] | None


class Usage(TypedDict):
    records: int
    passes: float


class Mixture(Records[T]):
    """What `mix` gives: a seekable pipe that can also say what it takes from each source."""

    def __init__(self, tree: Node, sources: Mapping[Any, Records[T]]) -> None:
        super().__init__(tree, *sources.values())
        self._mixed, self._names = tree, list(sources)

    def usage(self) -> dict[Any, Usage]:
        """For each source, by its name or number: the `records` that one epoch takes, and how many `passes` that is.

        Example:
            >>> import corpuspipes as cp
            >>> letters, digits = map(cp.datapipes.IterToMapConverter, (list("abcdefgh"), [1, 2]))
            >>> cp.mix({"letters": letters, "digits": digits}, {"letters": 1, "digits": 1}, total=8).usage()
            {'letters': {'records': 4, 'passes': 0.5}, 'digits': {'records': 4, 'passes': 2.0}}
        """
        index = self._mixed.open(Epoch(None))
        assert isinstance(index, mixing.Mix | mixing.Phases)
        return {
            name: Usage(records=taken, passes=taken / (available or 1))
            for name, (taken, available) in zip(self._names, index.usage(), strict=True)
        }


def mix(
    pipes: Sequence[Source[T]] | Mapping[Any, Source[T]],
    weights: Weights = None,
    *,
    total: int | None = None,
    phases: Sequence[tuple[int, Weights]] | None = None,
    tag: str | None = None,
) -> Mixture[T]:
    """Interleave seekable pipes evenly, in proportion to `weights`.

    Without `total` or `phases` no record repeats: the mix ends at the first turn of a pipe that has run out.
    Shuffling a mix shuffles its sources. A shuffled source goes on in the next epoch where this one left it.

    Args:
        pipes: The sources, as a list or as a dict by name.
        weights: Each source's share of the records, as a list or as a dict by name. By default each source counts
            by its length, so that every record appears.
        total: The number of records. A source that runs out starts again, in a new order if it is shuffled.
        phases: In place of `weights` and `total`, pairs of (records, weights) that follow each other. Each source
            goes on where it stopped, and one that a phase's dict leaves out rests.
        tag: A field to add to each record, which must be a dict, with its source's name or number.

    Example:
        >>> import corpuspipes as cp
        >>> letters, digits = map(cp.datapipes.IterToMapConverter, (list("abcdefgh"), [1, 2]))
        >>> list(cp.mix({"a": letters, "1": digits}, phases=[(4, {"a": 3, "1": 1}), (3, {"1": 1})]))
        ['a', 'b', 'c', 1, 2, 1, 2]
    """
    named = pipes.items() if isinstance(pipes, Mapping) else enumerate(pipes)
    sources = {name: pipe.to_iter_datapipe() if isinstance(pipe, IterToMapConverter) else pipe for name, pipe in named}
    if not sources or not all(isinstance(pipe, Records) for pipe in sources.values()):
        raise TypeError(
            "mix needs a list or dict of one or more seekable pipes. "
            "Call save() or to_map_dataset() on one that cannot seek."
        )
    names, trees = list(sources), [pipe._tree for pipe in sources.values()]
    if tag is not None:
        trees = [Node(Tag(tag, name), tree) for name, tree in zip(names, trees, strict=True)]
    reorders = any(tree.varies for tree in trees)
    if total is None and phases is None:
        return Mixture(Node(Mix(names, _shares(weights, names, every=True), None, reorders), *trees), sources)
    if phases is None:
        checked = [(at_least(0, "total", total), _shares(weights, names, every=True))]  # type: ignore[arg-type]
    else:
        checked = _phases(phases, names)
        if weights is not None or total not in (None, sum(length for length, _ in checked)):
            raise ValueError("phases= gives the weights and the total. Leave weights and total= out.")
    return Mixture(Node(Mix(names, None, checked, reorders), *trees), sources)


def _phases(phases: Sequence[tuple[int, Weights]], names: list[Any]) -> list[tuple[int, list[Fraction] | None]]:
    pairs = list(phases)
    if not pairs or not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"phases must be a list of one or more (records, weights), not {phases!r}")
    return [
        (at_least(0, "A phase's records", length), _shares(weights, names, every=False)) for length, weights in pairs
    ]


def _shares(weights: Weights, names: list[Any], every: bool) -> list[Fraction] | None:
    """The weights in the order of the sources. `every` is whether a dict must name them all."""
    if weights is None:
        return None
    listed = weights
    if isinstance(weights, Mapping):
        if set(weights) - set(names) or (every and len(weights) < len(names)):
            raise ValueError(f"The weights are for {list(weights)}, and the sources are {names}. Make them match.")
        listed = [weights.get(name, 0) for name in names]
    if len(listed) != len(names) or not all(0 <= weight < math.inf for weight in listed) or not any(listed):
        raise ValueError(f"mix needs {len(names)} weights, none negative and not all zero, and got {weights!r}")
    return [Fraction(str(float(weight))) for weight in listed]  # Through str, so that 0.1 is one tenth.
