"""Keeps what was decoded last, up to a number of bytes, however many files there are."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any


class Recent:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._clear()
        if hasattr(os, "register_at_fork"):  # Another thread may hold the lock at that moment.
            os.register_at_fork(after_in_child=self._clear)

    def _clear(self) -> None:
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes, self._guard = 0, threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._guard:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def take(self, key: Hashable) -> Any:
        """Remove a value, so that no other thread uses it meanwhile."""
        with self._guard:
            value, size = self._items.pop(key, (None, 0))
            self._bytes -= size
            return value

    def put(self, key: Hashable, value: object, size: int) -> None:
        with self._guard:
            self._bytes += size - self._items.pop(key, (None, 0))[1]
            self._items[key] = value, size
            while self._bytes > self._most_bytes and len(self._items) > 1:
                self._bytes -= self._items.popitem(last=False)[1][1]
