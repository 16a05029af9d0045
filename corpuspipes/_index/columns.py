"""One field of all records, from the leaves that store records by columns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corpuspipes._index.base import Array, Index, Routed


def leaves_of(index: Index[Any]) -> Iterator[tuple[Index[Any], Array, Array]]:
    """Each index that routing ends in, which of the records it has, and their places in it."""
    return holders(index, np.arange(len(index)))


def holders(
    index: Index[Any], positions: Array, stops_at: Callable[[Index[Any]], bool] = lambda index: False
) -> Iterator[tuple[Index[Any], Array, Array]]:
    stack = [(index, np.arange(len(positions)), positions)] if len(positions) else []
    while stack:
        index, which, places = stack.pop()
        if isinstance(index, Routed) and not stops_at(index):
            stack.extend((part, which[chosen], inside) for part, chosen, inside in index.split(places))
        else:
            yield index, which, places


def column(index: Index[Any], name: str | int) -> NDArray[Any]:
    pieces = [(which, leaf.column(name)[places]) for leaf, which, places in leaves_of(index)]
    types = {values.dtype for _, values in pieces}
    are_numbers = all(dtype.kind in "iuf" for dtype in types) and types
    found = np.empty(len(index), np.result_type(*types) if are_numbers or len(types) == 1 else object)
    for which, values in pieces:
        found[which] = values
    return found


def as_array(values: list[Any]) -> NDArray[Any]:
    """Numbers as such, and all else as objects, so that None stays None and a list stays one value."""
    if (
        set(map(type, values)) in ({int}, {float}, {bool}, {int, float})
        and (array := np.array(values)).dtype.kind != "O"
    ):
        return array
    return np.fromiter(values, object, len(values))
