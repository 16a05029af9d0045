"""A bar with the bytes and the time left, for a download or a long pass. It shows only on a terminal."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from corpuspipes._errors import printable

T = TypeVar("T")

_WORTH_A_BAR = 16 << 20
_SECONDS_BEFORE_A_BAR = 1
_task: ContextVar[str | None] = ContextVar("task", default=None)


def bar(title: str, total: int | None, unit: str = "B", **options: Any) -> Any:
    from tqdm import tqdm

    options = {"delay": _SECONDS_BEFORE_A_BAR} | options
    return tqdm(desc=printable(title), total=total, unit=unit, unit_scale=unit == "B", disable=None, **options)


def shown(pieces: Iterable[T], title: str, size: int, size_of: Callable[[T], int]) -> Iterator[T]:
    if size < _WORTH_A_BAR:
        yield from pieces
        return
    with bar(title, size, leave=False) as progress:
        for piece in pieces:
            progress.update(size_of(piece))
            yield piece


@contextmanager
def showing(task: str | None) -> Iterator[None]:
    """For work that a user waits for. Reading in a loop has no bar."""
    token = _task.set(task)
    try:
        yield
    finally:
        _task.reset(token)


def if_showing(chunks: Iterator[bytes], name: str, size: Callable[[], int]) -> Iterator[bytes]:
    return chunks if (task := _task.get()) is None else shown(chunks, f"{task} {name}", size(), len)
