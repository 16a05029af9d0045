"""Rows of a fixed number of tokens: consecutive windows, or whole documents placed by best fit."""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, islice, repeat
from typing import Any, Literal, NamedTuple

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index import documents
from corpuspipes._index.base import Array, Index, Positions, by_chunk, grouped, named
from corpuspipes._index.best_fit import best_fit, ranges
from corpuspipes._index.documents import IGNORED, Piece, Types
from corpuspipes._index.iterators import infallible
from corpuspipes._index.origins import Origins
from corpuspipes._index.regrouping import Memo, Regrouped
from corpuspipes._index.shuffling import within_fences
from corpuspipes._index.tokens import IDS, Integers
from corpuspipes._index.views import Slice

Row = dict[str, Integers]
Overflow = Literal["split", "truncate", "drop", "error"]

_TOKENS_AT_ONCE = 1 << 20
_ROWS_WORTH_NUMPY = 8


class _RowMaker:
    """Makes rows. Padding has position 0 throughout, so that nothing is ever predicted from it or for it."""

    def __init__(self, size: int, pad: int | None, types: Types) -> None:
        """With no `pad`, every row is full and has no mask. Integers are signed, so that -100 can stand among them."""
        if "position_ids" in types:
            raise CorpusError("These records have position_ids, which pack() makes itself. Leave them out with map().")
        self.types, self.names, self.blanks = types, tuple(types), []
        for name, dtype in types.items():
            filler = {IDS: pad or 0, "labels": IGNORED}.get(name, 0)
            fits = np.can_cast(dtype, np.int32) and -(2**31) <= filler < 2**31
            self.blanks.append(np.full(size, filler, dtype if dtype.kind in "bf" else np.int32 if fits else np.int64))
        self.masks = pad is not None and "attention_mask" not in types
        self.ramp = np.arange(size, dtype=np.uint16 if size <= 2**16 else np.uint32)

    def narrow(self, name: str) -> np.dtype[Any]:
        """The smallest type for that field and its padding."""
        return np.result_type(self.types[name], np.min_scalar_type(self.blanks[self.names.index(name)][0]))

    def row(self, pieces: Iterable[Piece]) -> Row:
        fields, positions, end = [blank.copy() for blank in self.blanks], np.zeros_like(self.ramp), 0
        for piece in pieces:
            start, end = end, end + len(piece[0])
            positions[start:end] = self.ramp[: end - start]
            for field, values in zip(fields, piece, strict=True):
                field[start:end] = values
        return self.finished(fields, positions, end)

    def finished(self, fields: Sequence[Any], positions: Any, tokens: int) -> Row:
        row = dict(zip(self.names, fields, strict=True), position_ids=positions)
        if self.masks:
            row["attention_mask"] = mask = np.zeros(len(positions), np.uint8)
            mask[:tokens] = 1
        return row


class NothingLeft(CorpusError):
    pass


def _nothing_left(tokens: int, size: int) -> NothingLeft:
    return NothingLeft(f"{tokens:,} tokens fill no row of {size:,}, so nothing is left. Leave drop_last=True out.")


def windows_of(source: Iterable[Any], size: int, pad: int | None) -> Iterator[Row]:
    """What `Windows` gives, from one pass over documents that need not seek."""
    maker, pieces, room, total = None, list[Piece](), size, 0
    for number, record in enumerate(source):
        maker = maker or _RowMaker(size, pad, documents.types_in(record))
        piece = documents.as_piece(record, source, number, maker.types)
        total += len(piece[0])
        while len(piece[0]) >= room:
            yield maker.row([*pieces, [values[:room] for values in piece]])
            piece, pieces, room = [values[room:] for values in piece], [], size
        pieces.append(piece)
        room -= len(piece[0])
    if maker and pad is not None and room < size:
        yield maker.row(pieces)
    elif 0 < total < size:
        raise _nothing_left(total, size)


class _Runs(NamedTuple):
    runs: list[documents.Run]
    starts: list[int]  # In tokens, and then the total.
    maker: _RowMaker
    fences: list[int]


class Windows(Regrouped[Row, _Runs]):
    """Row i is the tokens from `i * size` on, of all documents laid end to end."""

    def __init__(self, source: Index[Any], memo: Memo, size: int, pad: int | None, stored: bool) -> None:
        super().__init__(source, memo)
        self.size, self.pad, self.stored = size, pad, stored

    def _lay_out(self) -> _Runs:
        runs = [run for run in documents.runs(self.source) if run.stop > run.start]
        starts = [0, *accumulate(run.stop - run.start for run in runs)]
        stretches = list(self.stretches())[:-1]
        fences = accumulate(documents.count_tokens(Slice(self.source, *stretch)) for stretch in stretches)
        maker = _RowMaker(self.size, self.pad, documents.types_of(self.source))
        return _Runs(runs, starts, maker, [tokens // self.size for tokens in fences])

    def __len__(self) -> int:
        rows, rest = divmod(self.layout.starts[-1], self.size)
        if rest and not rows and self.pad is None:
            raise _nothing_left(rest, self.size)
        return rows + (rest > 0 and self.pad is not None)

    def fences(self) -> Sequence[int]:
        return sorted({*self.layout.fences} - {0, len(self)}) if self.fenced else ()

    def identity(self) -> object:
        return ("pack", self.size, self.pad, self.layout.starts[-1], self.source.identity())

    def get(self, position: int) -> Row:
        maker = self.layout.maker
        fields, positions, ramp, end = [blank.copy() for blank in maker.blanks], maker.ramp.copy(), maker.ramp, 0
        for run, start, stop in self._spans(position):
            at, end = end, end + stop - start
            # First, since that checks for a changed file.
            for field, values in zip(fields, run.tokens.fields(start, stop, maker.names), strict=True):
                field[at:end] = values
            # Python's bisect, because a few searches cost less than one call of numpy.
            offsets = run.tokens.offsets.data
            following = bisect_right(offsets, start)
            while start < stop:
                length = min(offsets[following], stop) - start
                if at:
                    positions[at : at + length] = ramp[:length]
                at, start, following = at + length, start + length, following + 1
        if end < self.size:
            positions[end:] = 0
        return maker.finished(fields, positions, end)

    def read(self, positions: Positions) -> Iterator[Row]:
        if len(positions) < _ROWS_WORTH_NUMPY or not self.stored:
            return (self.get(int(position)) for position in positions)
        # Enough rows to give each run a few, and otherwise few enough for the processor's cache.
        tokens = min(max(_ROWS_WORTH_NUMPY * len(self.layout.runs) * self.size, 1 << 18), 4 * _TOKENS_AT_ONCE)
        return by_chunk(positions, self._gather, -(-tokens // self.size))

    def _gather(self, positions: Array) -> Iterator[Row]:
        maker, shape = self.layout.maker, (len(positions), self.size)
        fields = {name: np.empty(shape, blank.dtype) for name, blank in zip(maker.names, maker.blanks, strict=True)}
        rows = np.arange(len(positions) + 1)
        starts = np.sort(np.concatenate([rows * self.size, *self.fill(fields, rows[:-1], positions)]))
        places = np.repeat((starts[:-1] % self.size).astype(maker.ramp.dtype), np.diff(starts)).reshape(shape)
        fields["position_ids"] = np.subtract(maker.ramp, places, out=places)
        if maker.masks:
            fields["attention_mask"] = np.ones(shape, np.uint8)
            last, tokens = divmod(self.layout.starts[-1], self.size)
            fields["attention_mask"][positions == last, tokens:] = 0
        return infallible(map(dict, map(zip, repeat(tuple(fields)), zip(*fields.values(), strict=True))))

    def files_at(self, positions: Array) -> Array:
        """For each of these rows, the number of the stored run of tokens that it starts in."""
        return self._bounds.searchsorted(positions * self.size, "right")

    def fill(self, fields: Mapping[str, Any], rows: Array, positions: Array) -> list[Array]:
        """Copy the rows at `positions` into these `rows` of each field. Return where their documents start there."""
        (runs, starts, _, _), size = self.layout, self.size
        begins, bounds, cuts = positions * size, self._bounds, list[Array]()
        owners = bounds.searchsorted(begins, "right") - 1
        owners[begins + size > bounds[owners + 1]] = len(runs)  # The rows that go on in the next run, or are short.
        for owner, which in grouped(owners):
            if owner == len(runs) or len(which) < 3 or runs[owner].tokens.mapped() is None:
                for number, row in zip(rows[which].tolist(), map(self.get, positions[which].tolist()), strict=True):
                    for name, field in fields.items():
                        field[number] = row[name]
                    cuts.append(np.flatnonzero(row["position_ids"] == 0) + number * size)
                continue
            tokens, own = runs[owner].tokens, rows[which]
            offsets = tokens.offsets
            firsts = (begins[which] + (runs[owner].start - starts[owner])).astype(offsets.dtype)
            for name, field in fields.items():  # numpy copies them from a map of the file.
                flat = tokens.mapped(name)
                assert flat is not None
                field[own] = np.ndarray((len(flat) - size + 1, size), flat.dtype, flat, 0, flat.strides * 2)[firsts]
            following = offsets.searchsorted(firsts, "right")
            counts = offsets.searchsorted(firsts + size) - following
            cuts.append(np.repeat(own * size - firsts, counts) + offsets[ranges(following, counts)].astype(np.int64))
            tokens.mapped()  # Again, for a file that changed meanwhile.
        return cuts

    @cached_property
    def _bounds(self) -> Array:
        return np.array(self.layout.starts)

    def locate(self, positions: Array) -> Origins:
        asked, held = list[int](), list[int]()
        for row, position in enumerate(positions.tolist()):
            for run, start, stop in self._spans(position):
                offsets = run.tokens.offsets.data
                spanned = range(bisect_right(offsets, start) - 1, bisect_left(offsets, stop))
                held += [number + run.shift for number in spanned if offsets[number] < offsets[number + 1]]
            asked += [row] * (len(held) - len(asked))
        return self.source.locate(np.array(held, np.int64)).renumbered(np.array(asked, np.int64))

    def __iter__(self) -> Iterator[Row]:
        return super().__iter__() if self.stored else windows_of(self.source, self.size, self.pad)

    def _spans(self, position: int) -> list[tuple[documents.Run, int, int]]:
        """The runs that a row reaches into, and which of their tokens it holds."""
        runs, starts, _, _ = self.layout
        at, left = position * self.size, self.size
        number = bisect_right(starts, at) - 1
        spans = []
        while left and number < len(runs):
            run = runs[number]
            start = run.start + at - starts[number]
            length = min(left, run.stop - start)
            spans.append((run, start, start + length))
            at, left, number = at + length, left - length, number + 1
        return spans


class _Pieces(NamedTuple):
    """Row i holds the pieces from `cuts[i]` to `cuts[i + 1]`. A piece is some tokens of one document."""

    cuts: Array
    documents: Array
    starts: Array
    sizes: Array
    maker: _RowMaker
    fences: list[int]


class _Fitted(Regrouped[Row, _Pieces]):
    def __init__(self, source: Index[Any], memo: Memo, size: int, pad: int, overflow: Overflow) -> None:
        super().__init__(source, memo)
        self.size, self.pad, self.overflow = size, pad, overflow

    def _lay_out(self) -> _Pieces:
        numbers, starts, sizes = self._cut(documents.lengths(self.source))
        orders, counts = [], []
        for stretch in self.stretches():
            first, last = numbers.searchsorted(stretch)
            order, count = best_fit(sizes[first:last], self.size)
            orders.append(order + first)
            counts.append(count)
        order, cuts = np.concatenate(orders), np.concatenate([[0], *counts]).cumsum()
        maker = _RowMaker(self.size, self.pad, documents.types_of(self.source))
        return _Pieces(cuts, numbers[order], starts[order], sizes[order], maker, [*accumulate(map(len, counts))])

    def _cut(self, lengths: Array) -> tuple[Array, Array, Array]:
        """Each piece's document, start and size."""
        if self.overflow == "split":
            counts = -(-lengths // self.size)
            numbers = np.repeat(np.arange(len(lengths)), counts)
            starts = ranges(np.zeros_like(counts), counts) * self.size
            return numbers, starts, np.minimum(lengths[numbers] - starts, self.size)
        if self.overflow == "error" and len(long := np.flatnonzero(lengths > self.size)):
            raise CorpusError(
                f"{named(self.source, long[0])} has {lengths[long[0]]:,} tokens, and a row holds "
                f'{self.size:,}. {len(long):,} documents are too long. Set overflow= to "split", "truncate" or "drop".'
            )
        if len(long := np.flatnonzero(lengths > self.size)):
            lost = int((lengths[long] - self.size * (self.overflow == "truncate")).sum())
            fate = "are cut short" if self.overflow == "truncate" else "are left out"
            warnings.warn(f"{len(long):,} documents {fate}, which loses {lost:,} tokens.", stacklevel=2)
        numbers = np.flatnonzero((lengths > 0) & ((lengths <= self.size) | (self.overflow == "truncate")))
        return numbers, np.zeros_like(numbers), np.minimum(lengths[numbers], self.size)

    def __len__(self) -> int:
        return len(self.layout.cuts) - 1

    def fences(self) -> Sequence[int]:
        return sorted({*self.layout.fences} - {0, len(self)})

    def identity(self) -> object:
        return ("pack whole", self.size, self.pad, self.overflow, len(self), self.source.identity())

    def get(self, position: int) -> Row:
        return next(self._gather(np.array([position])))

    def read(self, positions: Positions) -> Iterator[Row]:
        return by_chunk(positions, self._gather, -(-_TOKENS_AT_ONCE // self.size))

    def locate(self, positions: Array) -> Origins:
        chosen, counts = self._chosen(positions)
        return self.source.locate(self.layout.documents[chosen]).renumbered(np.repeat(np.arange(len(counts)), counts))

    def _chosen(self, positions: Array) -> tuple[Array, Array]:
        cuts = self.layout.cuts
        counts = cuts[positions + 1] - cuts[positions]
        return ranges(cuts[positions], counts), counts

    def _gather(self, positions: Array) -> Iterator[Row]:
        layout, (chosen, counts) = self.layout, self._chosen(positions)
        wanted = layout.documents[chosen], layout.starts[chosen], layout.sizes[chosen]
        found = iter(documents.pieces(self.source, *wanted, layout.maker.types))
        return (layout.maker.row(islice(found, count)) for count in counts.tolist())


def whole_documents(source: Index[Any], memo: Memo, size: int, pad: int, overflow: Overflow) -> Index[Row]:
    """Best fit gives its rows sorted by length, which is no order to train in. So they get one fixed other order."""
    return within_fences(_Fitted(source, memo, size, pad, overflow), seed=0)
