"""Walks over trees of stages and of indexes, which may be deep and may share their inputs."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, TypeVar

from corpuspipes._hashing import digest

T = TypeVar("T")

_SPELLED_OUT = 2_000_000


def inputs_first(root: T, inputs: Callable[[T], Iterable[T]]) -> list[T]:
    """Each node once, after all its inputs, from left to right. It needs no recursion."""
    order, seen, stack = [], {id(root)}, [(root, iter(inputs(root)))]
    while stack:
        for node in stack[-1][1]:
            if id(node) not in seen:
                seen.add(id(node))
                stack.append((node, iter(inputs(node))))
                break
        else:
            order.append(stack.pop()[0])
    return order


def fingerprint(identity: object) -> str:
    """`digest(identity)`, unless shared parts make it far too long to spell out. Then each part is hashed once."""

    def inside(value: Any) -> list[Any]:
        return [item for item in value if isinstance(item, list | tuple)]

    level, left = inside([identity]), _SPELLED_OUT // 4
    while level and (left := left - sum(map(len, level))) > 0:  # Far quicker than the walk, and nearly always enough.
        level = inside(chain.from_iterable(level))
    if not level:
        return digest(identity)
    nested = inputs_first([identity], inside)
    sizes: dict[int, int] = {}
    for value in nested:
        sizes[id(value)] = 1 + sum(sizes[id(item)] for item in inside(value))
    if sizes[id(nested[-1])] <= max(_SPELLED_OUT, 1000 * len(nested)):
        return digest(identity)
    hashes: dict[int, str] = {}
    for value in nested:
        hashes[id(value)] = digest([hashes.get(id(item), item) for item in value])
    return hashes[id(nested[-1])]
