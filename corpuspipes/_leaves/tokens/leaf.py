"""The documents of one file of tokens."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, groupby
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from corpuspipes._bytes.local import LocalBytes
from corpuspipes._errors import ParseError
from corpuspipes._index.base import Array, Positions
from corpuspipes._index.tokens import IDS, Integers, Tokens
from corpuspipes._leaves.base import Leaf, even_blocks
from corpuspipes._leaves.limits import Limits
from corpuspipes._leaves.tokens.layouts import HEAD, NPY_HEADER, FindDocuments, layout_of, pieces_and_index
from corpuspipes._storage import signatures
from corpuspipes._storage.files import Derived, File, UserFile
from corpuspipes._storage.filtered import published
from corpuspipes._storage.globs import natural

_PIECE = re.compile(r"(.+)-[0-9]+-of-[0-9]+\.bin")


@dataclass(frozen=True)
class TokenReader:
    dtype: str | None = None
    eos: int | None = None
    strict: bool = field(default=True, compare=False, repr=False)  # It changes no record.
    bos: int | None = field(default=None, repr=False)  # Each file's key has it.
    limits: Limits = field(default_factory=Limits, compare=False, repr=False)
    blocks: str = field(default="by size", init=False)  # It keys the stored counts, which list them.

    def with_documents(self, files: Iterable[File]) -> Iterator[File]:
        """Each file of tokens or, where it holds documents, the file of their offsets that is made from it."""
        listed = list(files)
        indexes = [file for file in listed if file.name.endswith(".idx")]
        unused, found, flat = set(indexes), list[File](), list[File]()
        mark, name = (self.eos, "eos") if self.bos is None else (self.bos, "bos")
        for pieces, index in _with_indexes([file for file in listed if file not in unused], indexes):
            unused.difference_update(index)
            step = FindDocuments(self.dtype, None) if index else FindDocuments(self.dtype, self.eos, self.bos)
            file, is_marked = pieces[0], index or mark is not None
            found.append(Derived(file.name, file.folder, (*pieces, *index), step) if is_marked else file)
            flat += found[-1:] if is_marked and not index else []
        if unused:
            raise ParseError(f"{min(file.name for file in unused)} is an index, and holds no tokens. Name its .bin.")
        if self.strict and flat and not any(map(self._has_the_mark, flat)):
            raise ParseError(
                f"No file, from {flat[0].label()} on, has the token {mark}. Check {name}= and dtype=, or leave {name}= "
                "out to read each file as one document."
            )
        return iter(found)

    def _has_the_mark(self, file: File) -> bool:
        tokens = self.open(file).tokens()
        place, mark = (tokens.total - 1, self.eos) if self.bos is None else (0, self.bos)
        return tokens.count != 1 or tokens.read(place, place + 1)[0] == mark

    def open(self, file: File) -> "TokenFile":
        return TokenFile(file, self)


def _with_indexes(files: list[File], indexes: list[File]) -> Iterator[tuple[list[File], list[File]]]:
    """Each file's pieces, and its index if it has one. Pythia's x-00000-of-00020.bin and the rest share x.idx."""

    def whole_of(file: File) -> tuple[File, ...]:
        match = _PIECE.fullmatch(file.name)
        return tuple(_index_of(file, match[1], indexes)) if match and not own[file] else ()

    own = {file: _index_of(file, PurePosixPath(file.name).stem, indexes) for file in files}
    for index, group in groupby(files, whole_of):
        pieces = list(group)
        if index and [file.name for file in pieces] != sorted({file.name for file in pieces}, key=natural):
            raise ParseError(f"The pieces that {index[0].name} is for must be named once each, and in order.")
        yield from [(pieces, [*index])] if index else (([file], own[file]) for file in pieces)


def _index_of(file: File, stem: str, listed: list[File]) -> list[File]:
    name = f"{stem}.idx"
    if isinstance(original := published(file), UserFile):
        path = original.path.with_name(name)
        same = [index for index in listed if index.name == name and published(index).label().startswith(str(path))]
        return same[:1] or ([UserFile(name, file.folder, path)] if path.exists() else [])
    if len(found := [index for index in listed if index.name == name]) > 1:
        raise ParseError(f"Several files are called {name}. Read each folder by itself, and join them with +.")
    return found


def checksum_of(file: File) -> int:
    """Of all the tokens and offsets that `with_documents` gave. A user's file is read for that only once."""
    if isinstance(file, Derived) and isinstance(file.step, FindDocuments):
        pieces, _ = pieces_and_index(file.inputs)
        return reduce(lambda found, piece: found << 32 | piece.checksum(), pieces, file.checksum())
    return file.checksum()


class TokenFile(Leaf[list[int]]):
    """A file with no documents marked in it is one document."""

    def __init__(self, file: File, reader: TokenReader) -> None:
        marked = isinstance(file, Derived) and isinstance(file.step, FindDocuments)
        self._inputs: tuple[File, ...] = file.inputs if marked else (file,)  # type: ignore[attr-defined]
        self._offsets, self._reader = file if marked else None, reader
        self._opened: _Opened | None = None

    def tokens(self) -> "_Opened":
        self._opened = self._opened or _Opened(self._inputs, self._offsets, self._reader.dtype, self._reader.strict)
        return self._opened

    def __len__(self) -> int:
        return self.tokens().count

    def is_indexed(self) -> bool:
        return self._opened is not None

    def label(self) -> str:
        return self._inputs[0].label()

    def identity(self) -> object:
        return ("tokens", self.tokens().total, len(self), *self.tokens().samples)

    def block_starts(self) -> Array:
        return even_blocks(len(self), self.tokens().total * self.tokens().dtype.itemsize)

    def summary(self) -> tuple[int, str, int | None]:
        tokens = self.tokens()  # Finding the documents has taken the checksums.
        return tokens.total, tokens.dtype.str, None if self._offsets is None else checksum_of(self._offsets)

    def get(self, position: int) -> list[int]:
        tokens = self.tokens()
        start, stop = tokens.offsets[position : position + 2].tolist()
        if (stop - start) * tokens.dtype.itemsize > self._reader.limits.record_bytes:
            raise ParseError(
                f"Record {position} of {self.label()} has {stop - start:,} tokens, which is too many for a list. "
                "Call pack() on the pipe, set eos= or bos= to the token that parts the documents, or raise "
                "max_record_bytes=."
            )
        document: list[int] = tokens.read(start, stop).tolist()
        return document

    def read(self, positions: Positions) -> Iterator[list[int]]:
        return (self.get(position) for position in positions)


class _Opened(Tokens):
    def __init__(self, inputs: tuple[File, ...], offsets: File | None, dtype: str | None, strict: bool) -> None:
        pieces, index = pieces_and_index([file.fetch() for file in inputs])
        self._pieces = list(map(LocalBytes, pieces))
        self._starts = list(accumulate((piece.size for piece in self._pieces), initial=0))
        for piece, file in zip(self._pieces, inputs, strict=False):
            signatures.refuse_pointer(piece.read(0, signatures.HEAD_BYTES), file)
        head, beside = self._pieces[0].read(0, HEAD), index.path if index else None
        self._layout = layout_of(inputs[0].label(), head, self._starts[-1], dtype, beside, strict)
        made = offsets.fetch() if offsets else None
        self._offsets = LocalBytes(made) if made else None
        self.count = len(self.offsets) - 1
        self.samples = [file.stamp.sample for file in (*pieces, made) if file]

    @property
    def total(self) -> int:
        return self._layout.total

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def offsets(self) -> Array:
        if self._offsets is None:
            return np.array([0, self.total] if self.total else [0])
        return np.frombuffer(self._offsets.mapped(), "<i8", offset=NPY_HEADER)

    def read(self, start: int, stop: int) -> Integers:
        dtype, first, _ = self._layout
        start, stop = first + start * dtype.itemsize, first + stop * dtype.itemsize
        numbers = range(bisect_right(self._starts, start) - 1, min(bisect_left(self._starts, stop), len(self._pieces)))
        parts = (self._pieces[n].read(max(start - self._starts[n], 0), stop - self._starts[n]) for n in numbers)
        return np.frombuffer(b"".join(parts), dtype)

    def mapped(self, name: str = IDS) -> Integers | None:
        if len(self._pieces) > 1:
            return None
        return np.frombuffer(self._pieces[0].mapped(), self.dtype, self.total, self._layout.first)
