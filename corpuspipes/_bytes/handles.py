"""Keeps a bounded number of descriptors open, however many files there are."""

import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MOST = 512  # select() fails, for the whole program, on a descriptor past 1,023.
_opened: deque[tuple[weakref.ref[Any], str]] = deque()


def _allowance() -> int:
    if sys.platform == "win32":
        return 128
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST if limit == resource.RLIM_INFINITY else min(limit // 3, _MOST)


def held() -> list[object]:
    """Every value in the pool."""
    return [getattr(reference(), "__dict__", {}).get(name) for reference, name in _opened.copy()]


def drop(down_to: int = 0) -> None:
    """Let go of the oldest values."""
    with suppress(IndexError):  # Another thread emptied the queue.
        while len(_opened) > down_to:
            reference, name = _opened.popleft()
            getattr(reference(), "__dict__", {}).pop(name, None)


class pooled(Generic[T]):
    """Like `cached_property`, for a value that holds a descriptor. The oldest are dropped and opened again on demand.

    Dropping only removes a reference, so a value that another thread is using stays open until that ends.
    """

    def __init__(self, open_value: Callable[[Any], T]) -> None:
        self._open, self._name = open_value, open_value.__name__

    def __get__(self, owner: object, _: object = None) -> T:
        drop(down_to=_allowance() - 1)
        value = vars(owner)[self._name] = self._open(owner)
        _opened.append((weakref.ref(owner), self._name))
        return value
