"""Where in the users' files some records came from."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corpuspipes._errors import CorpusError


class Origins(NamedTuple):
    """Three columns, with a row for each record of a file that went into one of the records asked about."""

    asked: NDArray[np.int64]  # Which of those, counted from 0. It never goes down.
    files: NDArray[np.object_]
    numbers: NDArray[np.int64]

    @classmethod
    def in_file(cls, file: str, numbers: NDArray[np.int64]) -> "Origins":
        return cls(np.arange(len(numbers)), np.array([file], object).repeat(len(numbers)), numbers)

    @classmethod
    def merged(cls, pieces: Iterable["Origins"]) -> "Origins":
        nothing = cls.in_file("", np.empty(0, np.int64))
        asked, files, numbers = map(np.concatenate, zip(nothing, *pieces, strict=True))
        order = np.argsort(asked, kind="stable")
        return cls(asked[order], files[order], numbers[order])

    def renumbered(self, asked: NDArray[np.int64]) -> "Origins":
        """The same, where record i is a part of record `asked[i]`."""
        return self._replace(asked=asked[self.asked])

    def lists(self, count: int) -> list[list[tuple[str, int]]]:
        """The (file, record number) pairs of each of the `count` records."""
        lists: list[list[tuple[str, int]]] = [[] for _ in range(count)]
        for asked, file, number in zip(self.asked.tolist(), self.files, self.numbers.tolist(), strict=True):
            lists[asked].append((file, number))
        return lists


def origins_if_kept(locate: Callable[[NDArray[np.int64]], Origins], positions: NDArray[np.int64]) -> Origins:
    try:
        return locate(positions)
    except CorpusError as error:
        if type(error) is not CorpusError:  # Anything but "these records' origins are not kept".
            raise
        return Origins.merged([])
