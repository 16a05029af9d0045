"""Rows of a fixed number of tokens, and the windows that cut documents into them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index import documents
from corpuspipes._index.base import Array, Index, Positions, by_chunk, grouped, ranges
from corpuspipes._index.documents import IGNORED, Piece, Types
from corpuspipes._index.iterators import infallible
from corpuspipes._index.lengths import Measurer, unshuffled
from corpuspipes._index.origins import Origins
from corpuspipes._index.regrouped import Regrouped
from corpuspipes._index.runs import Run, Runs, runs_of
from corpuspipes._index.tokens import IDS, Integers
from corpuspipes._index.views import Slice

Row = dict[str, Integers]

TOKENS_AT_ONCE = 1 << 20
_ROWS_WORTH_NUMPY = 8
_BLOCK_TOKENS, _BLOCK_ROWS = 1 << 19, 1024


class RowMaker:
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
        maker = maker or RowMaker(size, pad, documents.types_in(record))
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


class _Layout(NamedTuple):
    runs: Runs
    maker: RowMaker


class Windows(Regrouped[Row, _Layout]):
    """Row i is the tokens from `i * size` on, of all documents laid end to end."""

    def __init__(self, source: Index[Any], measurer: Measurer, size: int, pad: int | None, stored: bool) -> None:
        super().__init__(source, measurer)
        self.size, self.pad, self.stored = size, pad, stored

    def _lay_out(self) -> _Layout:
        types = documents.types_of(self.source)
        return _Layout(runs_of(self.source, self.measurer, types), RowMaker(self.size, self.pad, types))

    @cached_property
    def _total(self) -> int:
        plain = unshuffled(self.source)
        return self.measurer.recall(plain, "total", lambda: self.measurer.total(plain))

    def __len__(self) -> int:
        rows, rest = divmod(self._total, self.size)
        if rest and not rows and self.pad is None:
            raise _nothing_left(rest, self.size)
        return rows + (rest > 0 and self.pad is not None)

    def fences(self) -> Sequence[int]:
        return self._fences if self.fenced else ()

    @cached_property
    def _fences(self) -> list[int]:
        stretches = (Slice(self.source, *ends) for ends in pairwise([0, *self.source.fences()]))
        tokens = accumulate(map(self.measurer.total, stretches))
        return sorted({count // self.size for count in tokens} - {0, len(self)})

    def identity(self) -> object:
        return ("pack", self.size, self.pad, self._total, self.source.identity())

    def block_starts(self) -> Array:
        return np.arange(0, len(self), min(-(-_BLOCK_TOKENS // self.size), _BLOCK_ROWS))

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
        tokens = min(max(_ROWS_WORTH_NUMPY * len(self.layout.runs.starts) * self.size, 1 << 18), 4 * TOKENS_AT_ONCE)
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
            last, tokens = divmod(self._total, self.size)
            fields["attention_mask"][positions == last, tokens:] = 0
        return infallible(map(dict, map(zip, repeat(tuple(fields)), zip(*fields.values(), strict=True))))

    def files_at(self, positions: Array) -> Array:
        """For each of these rows, the number of the stored run of tokens that it starts in."""
        return self.layout.runs.starts.searchsorted(positions * self.size, "right")

    def fill(self, fields: Mapping[str, Any], rows: Array, positions: Array) -> list[Array]:
        """Copy the rows at `positions` into these `rows` of each field. Return where their documents start there."""
        (run_at, bounds), size = self.layout.runs, self.size
        begins, cuts = positions * size, list[Array]()
        owners = bounds.searchsorted(begins, "right") - 1
        owners[begins + size > bounds[owners + 1]] = len(bounds)  # The rows that go on in the next run, or are short.
        for owner, which in grouped(owners):
            if owner == len(bounds) or len(which) < 3 or run_at(owner).tokens.mapped() is None:
                for number, row in zip(rows[which].tolist(), map(self.get, positions[which].tolist()), strict=True):
                    for name, field in fields.items():
                        field[number] = row[name]
                    cuts.append(np.flatnonzero(row["position_ids"] == 0) + number * size)
                continue
            (tokens, start, _), own = run_at(owner), rows[which]
            offsets = tokens.offsets
            firsts = (begins[which] + (start - bounds[owner])).astype(offsets.dtype)
            for name, field in fields.items():  # numpy copies them from a map of the file.
                flat = tokens.mapped(name)
                assert flat is not None
                field[own] = np.ndarray((len(flat) - size + 1, size), flat.dtype, flat, 0, flat.strides * 2)[firsts]
            following = offsets.searchsorted(firsts, "right")
            counts = offsets.searchsorted(firsts + size) - following
            cuts.append(np.repeat(own * size - firsts, counts) + offsets[ranges(following, counts)].astype(np.int64))
            tokens.mapped()  # Again, for a file that changed meanwhile.
        return cuts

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

    def _spans(self, position: int) -> list[tuple[Run, int, int]]:
        """The runs that a row reaches into, and which of their tokens it holds."""
        run_at, starts = self.layout.runs.at, self.layout.runs.starts.data
        at, stop, spans = position * self.size, min((position + 1) * self.size, starts[-1]), []
        while at < stop:
            number = bisect_right(starts, at) - 1
            run, end = run_at(number), min(starts[number + 1], stop)
            spans.append((run, run.start + at - starts[number], run.start + end - starts[number]))
            at = end
        return spans
