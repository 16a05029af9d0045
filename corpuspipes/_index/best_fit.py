"""Best-fit decreasing: each piece, longest first, goes into the fullest row that has room for it.

Pieces of one size are alike, and so are rows with the same pieces. They are moved in groups, so work and memory
follow the number of different sizes, and not the number of pieces. A piece is known by its rank, the longest first.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import NamedTuple


class Move(NamedTuple):
    """From the row `first` on, each row took `each` pieces of one size. They began at `rank`."""

    first: int
    each: int
    size: int
    rank: int
    earlier: "Move | None"  # What those rows took before.

    def pieces_in(self, row: int) -> list[tuple[int, int]]:
        """The rank and the size of all that a row holds after this move."""
        found: list[tuple[int, int]] = []
        move: Move | None = self
        while move:
            start = move.rank + (row - move.first) * move.each
            found += [(rank, move.size) for rank in reversed(range(start, start + move.each))]
            move = move.earlier
        return found[::-1]


class Group(NamedTuple):
    """Consecutive rows."""

    first: int
    rows: int
    last_move: Move


class _ByRoom:
    def __init__(self) -> None:
        self.groups: dict[int, list[Group]] = {}
        self._rooms: list[int] = []

    def put(self, room: int, group: Group) -> None:
        if room not in self.groups:
            insort(self._rooms, room)
        self.groups.setdefault(room, []).append(group)

    def take(self, size: int) -> tuple[int, int, int, Move] | None:
        """The group with the least room that holds `size`."""
        if (at := bisect_left(self._rooms, size)) == len(self._rooms):
            return None
        room = self._rooms[at]
        group = self.groups[room].pop()
        if not self.groups[room]:
            del self.groups[room], self._rooms[at]
        return room, *group


def best_fit(histogram: Iterable[tuple[int, int]], capacity: int, opened: int, rank: int) -> list[Group]:
    """`histogram` has each size, going down, with its count. Rows and ranks are numbered on from these."""
    waiting = _ByRoom()
    for size, left in histogram:
        while left:
            room, first, rows, earlier = waiting.take(size) or (capacity, opened, 0, None)
            each = min(room // size, left)  # A row that takes one is then the fullest for the next too.
            filled = min(rows or left, left // each)
            opened = max(opened, first + filled)
            if earlier and filled < rows:
                waiting.put(room, Group(first + filled, rows - filled, earlier))
            waiting.put(room - each * size, Group(first, filled, Move(first, each, size, rank, earlier)))
            left, rank = left - filled * each, rank + filled * each
    return sorted(group for found in waiting.groups.values() for group in found)
