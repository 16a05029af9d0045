"""Iterators that never go on with a gap: once one has raised, it raises again.

A generator ends quietly after an error, and `chain` moves on to its next piece. A loop that caught the error would
then finish without the records in between.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NoReturn, Self, TypeVar

T = TypeVar("T")


class _Steady(chain):  # type: ignore[type-arg]
    """Marks an iterator that is guarded already."""


class _Failed:
    def __init__(self, error: BaseException) -> None:
        self._error, self._traceback = error, error.__traceback__

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> NoReturn:
        raise self._error.with_traceback(self._traceback)


def joined(pieces: Iterable[Iterable[T]]) -> Iterator[T]:
    """The records of each piece in turn. A piece that is a list, or is guarded already, costs nothing a record."""
    return _Steady.from_iterable(_guarded(pieces))


def steady(records: Iterator[T]) -> Iterator[T]:
    return records if type(records) is _Steady else joined([records])


def infallible(records: Iterator[T]) -> Iterator[T]:
    """For an iterator that cannot raise, such as a zip of lists, and so needs no guard."""
    return _Steady(records)


def _guarded(pieces: Iterable[Iterable[Any]]) -> Iterator[Iterable[Any]]:
    failures: list[_Failed] = []
    try:
        for piece in pieces:
            records = piece if type(piece) is list else iter(piece)
            yield records if type(records) in (list, _Steady) else _watched(records, failures)
            if failures:
                break
    except GeneratorExit:
        raise
    except BaseException as error:
        failures.append(_Failed(error))
    yield from failures


def _watched(records: Iterable[T], failures: list[_Failed]) -> Iterator[T]:
    try:
        yield from records
    except GeneratorExit:
        raise
    except BaseException as error:
        failures.append(_Failed(error))
