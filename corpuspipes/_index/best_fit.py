"""Best-fit decreasing: each piece, longest first, goes into the fullest row that has room for it.

Pieces of one size are alike, and so are rows with the same pieces. They are moved in groups, so the loop's work
follows the number of different sizes, and not the number of pieces.
"""

from bisect import bisect_left, insort

import numpy as np

from corpuspipes._index.base import Array


def ranges(starts: Array, counts: Array) -> Array:
    """`range(start, start + count)` for each pair, joined."""
    joined = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    joined += np.arange(len(joined))
    return joined


class _Rows:
    """Groups of consecutive rows, as (first row, rows, pieces in each), by the room that is left in them."""

    def __init__(self) -> None:
        self.groups: dict[int, list[tuple[int, int, int]]] = {}
        self._rooms: list[int] = []

    def put(self, room: int, first: int, rows: int, pieces: int) -> None:
        if room not in self.groups:
            insort(self._rooms, room)
        self.groups.setdefault(room, []).append((first, rows, pieces))

    def take(self, size: int) -> tuple[int, int, int, int] | None:
        """The group with the least room that holds `size`."""
        if (at := bisect_left(self._rooms, size)) == len(self._rooms):
            return None
        room = self._rooms[at]
        group = self.groups[room].pop()
        if not self.groups[room]:
            del self.groups[room], self._rooms[at]
        return room, *group


def best_fit(sizes: Array, capacity: int) -> tuple[Array, Array]:
    """The pieces' numbers row by row, and how many are in each row. Each size is from 1 to `capacity`."""
    histogram, waiting, opened = np.bincount(sizes), _Rows(), 0
    moves = []
    for size in np.flatnonzero(histogram)[::-1].tolist():
        left = int(histogram[size])
        while left:
            room, first, rows, pieces = waiting.take(size) or (capacity, opened, 0, 0)
            each = min(room // size, left)  # A row that takes one is then the fullest for the next too.
            filled = min(rows or left, left // each)
            opened = max(opened, first + filled)
            if filled < rows:
                waiting.put(room, first + filled, rows - filled, pieces)
            waiting.put(room - each * size, first, filled, pieces + each)
            moves.append((first, filled, pieces, each))
            left -= filled * each

    groups = np.array(sorted(group for found in waiting.groups.values() for group in found), np.int64).reshape(-1, 3)
    counts = np.repeat(groups[:, 2], groups[:, 1])
    firsts, heights, earlier, added = np.array(moves, np.int64).reshape(-1, 4).T
    row_starts = (np.cumsum(counts) - counts)[ranges(firsts, heights)]
    slots = ranges(row_starts + np.repeat(earlier, heights), np.repeat(added, heights))
    order = np.empty(len(sizes), np.int64)
    order[slots] = np.argsort((capacity - sizes).astype(np.min_scalar_type(capacity)), kind="stable")
    return order, counts
