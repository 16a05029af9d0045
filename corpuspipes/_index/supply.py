"""What is left of a source in a run that has changed: the rest of the passes that it has begun, and then whole ones.

It is arithmetic on ranges. An order is named by a key, and is opened only when its records are to be read.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate
from typing import Any, NamedTuple

from corpuspipes._index.base import Index
from corpuspipes._index.interleaving import Interleaving
from corpuspipes._index.mixing import Mix
from corpuspipes._index.views import Concat, Repeated, Slice

Ranges = Sequence[tuple[int, int]]  # They go up, and do not overlap.


class Span(NamedTuple):
    order: Any
    start: int
    stop: int


Strand = tuple[Span, ...]
Pass = tuple[Strand, ...]  # One strand for the records that it began with, and one for each that joined it.


def length_of(strand: Sequence[Span]) -> int:
    return sum(span.stop - span.start for span in strand)


def without(strand: Sequence[Span], seen: Ranges) -> Strand:
    """`seen` counts along the spans, laid end to end."""
    left, offset, number = list[Span](), 0, 0
    for order, start, stop in strand:
        shift, offset = start - offset, offset + stop - start
        while number < len(seen) and seen[number][0] < offset:
            first, last = seen[number]
            left.append(Span(order, start, first + shift))
            start = max(start, last + shift)
            if last > offset:
                break
            number += 1
        left.append(Span(order, start, stop))
    return tuple(span for span in left if span.start < span.stop)


@dataclass(frozen=True)
class Supply:
    order: Hashable  # With a pass's number, the key of its order.
    size: int  # Of a whole pass.
    is_shuffled: bool  # Then strands take turns, and otherwise they follow each other.
    next: int = 0  # The first pass that has not begun.
    begun: tuple[Pass, ...] = ()

    def without(self, seen: Ranges) -> "Supply":
        begun, offset = list[Pass](), 0
        for strands in self.begun:
            lengths = list(map(length_of, strands))
            inside = list(_within(seen, offset, offset := offset + sum(lengths)))
            if inside and len(strands) > 1:
                counts = self._counter(lengths)
                shares = zip(*(zip(counts(start), counts(stop), strict=True) for start, stop in inside), strict=True)
                strands = tuple(map(without, strands, shares))
            elif inside:
                strands = (without(strands[0], inside),)
            begun.append(tuple(filter(None, strands)))
        # A pass that was not touched is as good as any later one, so only those at the ends of a range are kept.
        later = [(max(start - offset, 0), stop - offset) for start, stop in seen if max(start, offset) < stop]
        touched: dict[int, list[tuple[int, int]]] = {}
        for start, stop in later:
            for number in dict.fromkeys([start // self.size, (stop - 1) // self.size]):
                touched.setdefault(number, []).extend(
                    _within([(start, stop)], number * self.size, (number + 1) * self.size)
                )
        for number, inside in touched.items():
            begun.append(tuple(filter(None, [without([Span((self.order, self.next + number), 0, self.size)], inside)])))
        return replace(self, next=self.next + max(touched, default=-1) + 1, begun=tuple(filter(None, begun)))

    def grown(self, order: Hashable, size: int, new: Hashable, added: int) -> "Supply":
        """`added` records, in orders of the key `new`, join each pass that has begun, or else the last that ended."""
        joined = ((*strands, (Span((new, number), 0, added),)) for number, strands in enumerate(self.begun or [()]))
        return replace(self, order=order, size=size, begun=tuple(joined) if added else self.begun)

    def index(self, count: int, open: Callable[[Any], Index[Any]]) -> Index[Any]:
        """At least its next `count` records."""
        parts = list[Index[Any]]()
        for strands in self.begun:
            if count > 0:
                opened = [_joined([Slice(open(span.order), *span[1:]) for span in strand]) for strand in strands]
                takes_turns = self.is_shuffled and len(opened) > 1
                parts.append(Mix(*opened, weights=None) if takes_turns else _joined(opened))
                count -= sum(map(length_of, strands))

        def open_pass(number: int) -> Index[Any]:
            return open((self.order, self.next + number))

        if count > 0:
            passes = -(-count // self.size)
            parts.append(open_pass(0) if passes == 1 else Repeated(open_pass(0), passes, open_pass))
        return _joined(parts)

    def _counter(self, lengths: list[int]) -> Callable[[int], list[int]]:
        """Gives how many of a pass's first records each strand has."""
        if self.is_shuffled:
            return Interleaving(list(map(Fraction, lengths))).counts
        starts = [0, *accumulate(lengths)]
        return lambda count: [
            min(max(count - start, 0), length) for start, length in zip(starts, lengths, strict=False)
        ]


def _within(ranges: Ranges, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Their parts between these two, counted from `start`."""
    parts = ((max(first, start), min(last, stop)) for first, last in ranges)
    return ((first - start, last - start) for first, last in parts if first < last)


def _joined(parts: Sequence[Index[Any]]) -> Index[Any]:
    return parts[0] if len(parts) == 1 else Concat(*parts)
