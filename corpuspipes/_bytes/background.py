"""Threads that wait for a network while the caller decodes."""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import Generic, Self, TypeVar

from corpuspipes._storage.stores import CONNECTIONS

T = TypeVar("T")
R = TypeVar("R")

_CHUNKS_AHEAD = 8


@cache
def _pool(process: int, purpose: str) -> ThreadPoolExecutor:
    """Threads do not survive a fork. Each purpose has its own, so that no task waits for one queued behind it."""
    return ThreadPoolExecutor(CONNECTIONS, f"corpuspipes-{purpose}")


def side_by_side(request: Callable[[T], R], items: list[T]) -> list[R]:
    """`map`, for a function that mostly waits."""
    return list((_pool(os.getpid(), "requests").map if len(items) > 1 else map)(request, items))


class Started(Generic[T]):
    """The items of a generator, of which the first is made now, in the background."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items, self._first = items, _pool(os.getpid(), "reads").submit(list, islice(items, 1))

    def __iter__(self) -> Iterator[T]:
        return chain(self._first.result(), self._items)

    def __del__(self) -> None:
        self._first.cancel()


class Ahead:
    """Chunks that a thread takes a few ahead of the caller. It ends when this is dropped."""

    def __init__(self, chunks: Iterable[bytes], told_size: Callable[[], int | None] = lambda: None) -> None:
        self._told_size = told_size
        self._queue: queue.Queue[bytes | BaseException] = queue.Queue(_CHUNKS_AHEAD)
        self._dropped, self._size = threading.Event(), list[int]()
        self._last: BaseException | None = None
        threading.Thread(target=_fill, args=(chunks, self._queue, self._dropped, self._size), daemon=True).start()

    @property
    def size(self) -> int | None:
        """The bytes in all, if that is told or the thread has come to their end."""
        return self._size[0] if self._size else self._told_size()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        item = self._last or self._queue.get()
        if isinstance(item, BaseException):
            self._last = item
            raise type(item) if isinstance(item, StopIteration) else item
        return item

    def __del__(self) -> None:
        self._dropped.set()


def _fill(
    chunks: Iterable[bytes], out: "queue.Queue[bytes | BaseException]", dropped: threading.Event, size: list[int]
) -> None:
    def put(item: bytes | BaseException) -> bool:
        while not dropped.is_set():
            with suppress(queue.Full):
                out.put(item, timeout=0.5)
                return True
        return False

    total = 0
    try:
        for chunk in chunks:
            total += len(chunk)
            if not put(chunk):
                return
        size.append(total)
        put(StopIteration())
    except BaseException as error:
        put(error)
