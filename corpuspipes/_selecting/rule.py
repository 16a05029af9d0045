"""What a way of choosing records must provide, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corpuspipes import _jobs
from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Array, grouped
from corpuspipes._ops.tokenizing import Field, column_of
from corpuspipes._storage.atomic import beside, locked
from corpuspipes._storage.rows import Rows, store

Chooser = Field | Sequence[Field] | Callable[[Any], Any] | None
Keeps = Callable[[int, NDArray[Any]], NDArray[np.bool_]]  # Takes the hashes from some row on, and is called in order.

_ROWS_AT_ONCE = 1 << 14


class Hashes:
    """A row for each record that reached the rule, in the jobs' files. Each has a `place` in its job, and a `hash`."""

    def __init__(self, files: Sequence[Rows[Any]]) -> None:
        self.files, self.starts = files, np.array([0, *accumulate(file.count for file in files)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (rows["hash"] for file in self.files for rows in in_pieces(file))

    def at(self, rows: Array) -> NDArray[Any]:
        found = np.empty(len(rows), self.files[0].dtype["hash"])
        for owner, which in grouped(self.starts.searchsorted(rows, "right") - 1):
            found[which] = self.files[owner].mapped()["hash"][rows[which] - self.starts[owner]]
        return found


def in_pieces(file: Rows[Any]) -> Iterator[NDArray[Any]]:
    return (file.read(start, start + _ROWS_AT_ONCE) for start in range(0, file.count, _ROWS_AT_ONCE))


@dataclass(frozen=True)
class Work:
    """Where and by whom the jobs towards one `result` are done."""

    result: Path
    sources: Sequence[Path]  # What is stored is no more readable than these.
    workers: int
    executor: Executor | None

    def run(self, jobs: Sequence[_jobs.Job], title: str) -> None:
        _jobs.run_heavy(jobs, title, self.workers, self.executor)

    def arrays(self, title: str, makers: Sequence[Callable[[], tuple[NDArray[Any], int]]]) -> list[Path]:
        """Each maker is a job, which gives rows and a number. They are stored until the result is."""
        paths = [self.result.with_suffix(f".{title.lower()}{number}.work") for number in range(len(makers))]
        self.run([partial(_make, path, self.sources, make) for path, make in zip(paths, makers, strict=True)], title)
        return paths

    def clear_up(self) -> None:
        for path in self.result.parent.glob(f"{self.result.stem}.*.work"):
            for each in (path, beside(path, ".lock")):
                with suppress(OSError):
                    each.unlink()


def _make(path: Path, sources: Sequence[Path], make: Callable[[], tuple[NDArray[Any], int]]) -> None:
    with locked(path):
        if not Rows.if_whole(path, np.uint8, int):
            rows, number = make()
            store(path, [rows], lambda: number, sources)


class Rule(ABC):
    name: str  # Of the method.
    dtype: np.dtype[Any]  # Of one record's hash.
    argument = "text"  # The one that says what to look at.
    needs_version = True  # Or else what comes of users' functions is kept only while the process lives.

    def __init__(self, chooser: Chooser, **options: object) -> None:
        is_fields = isinstance(chooser, list | tuple) and chooser and all(isinstance(f, str | int) for f in chooser)
        if not (is_fields or callable(chooser) or isinstance(chooser, str | int | None)):
            raise TypeError(f"{self.argument}= must be a field, a list of fields or a function, and is {chooser!r}")
        self.chooser, self.options = chooser, {self.argument: chooser, **options}

    def chosen(self, records: list[Any]) -> list[Any]:
        """Several fields give a tuple."""
        if self.chooser is None:
            return records
        if callable(self.chooser):
            return [self.chooser(record) for record in records]
        if isinstance(self.chooser, str | int):
            return column_of(records, self.chooser)
        return list(zip(*(column_of(records, field) for field in self.chooser), strict=True))

    def texts(self, records: list[Any]) -> list[str]:
        """What `hashes` takes."""
        texts = self.chosen(records)
        try:
            if isinstance(self.chooser, list | tuple):
                return list(map("\0".join, texts))
            if all(isinstance(text, str) for text in texts):
                return texts
        except TypeError:
            pass
        raise CorpusError(
            f"{self.name} needs texts, and got {texts[0]!r:.80}. Name the field that has the text with text=, and "
            "filter() out the records that have none."
        )

    def hashing(self) -> object:
        """With the chooser, all that decides the hashes."""
        return type(self).__name__

    def prepare(self, work: Work) -> None:  # noqa: B027 - most need nothing
        """Store what its jobs need."""

    @abstractmethod
    def hashes(self, texts: list[str]) -> NDArray[Any]: ...

    @abstractmethod
    def keeping(self, hashes: Hashes, work: Work) -> Keeps: ...
