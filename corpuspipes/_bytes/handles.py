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


class pooled(Generic[T]):
    """Like `cached_property`, for a value that holds a descriptor. The oldest are dropped and opened again on demand.

    Dropping only removes a reference, so a value that another thread is using stays open until that ends.
    """

    def __init__(self, open_value: Callable[[Any], T]) -> None:
        self._open, self._name = open_value, open_value.__name__

    def __get__(self, owner: object, _: object = None) -> T:
        allowance = _allowance()
        with suppress(IndexError):  # Another thread emptied the queue.
            while len(_opened) >= allowance:
                reference, name = _opened.popleft()
                getattr(reference(), "__dict__", {}).pop(name, None)
        value = vars(owner)[self._name] = self._open(owner)
        _opened.append((weakref.ref(owner), self._name))
        return value
