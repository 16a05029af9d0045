"""The documents of one file of tokens."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from corpuspipes._bytes.handles import pooled
from corpuspipes._bytes.local import LocalBytes
from corpuspipes._errors import ParseError, changed
from corpuspipes._index.base import Array, Positions
from corpuspipes._index.tokens import IDS, Integers, Tokens
from corpuspipes._leaves.base import Leaf
from corpuspipes._leaves.tokens.layouts import HEAD, FindDocuments, layout_of
from corpuspipes._storage import signatures
from corpuspipes._storage.files import Derived, File, UserFile
from corpuspipes._storage.filtered import published

_LONGEST_LIST = 1 << 26  # Tokens. As Python's integers they take over 2 GB.


@dataclass(frozen=True)
class TokenReader:
    dtype: str | None = None
    eos: int | None = None
    strict: bool = field(default=True, compare=False, repr=False)  # It changes no record.

    def with_documents(self, files: Iterable[File]) -> Iterator[File]:
        """Each file of tokens or, where it holds documents, the file of their offsets that is made from it."""
        listed = list(files)
        indexes = [file for file in listed if file.name.endswith(".idx")]
        unused, found, flat = set(indexes), list[File](), list[File]()
        for file in listed:
            if not file.name.endswith(".idx"):
                index = _index_of(file, indexes)
                unused.difference_update(index)
                step = FindDocuments(self.dtype, None if index else self.eos)
                is_marked = index or self.eos is not None
                found.append(Derived(file.name, file.folder, (file, *index), step) if is_marked else file)
                flat += found[-1:] if is_marked and not index else []
        if unused:
            raise ParseError(f"{min(file.name for file in unused)} is an index, and holds no tokens. Name its .bin.")
        if self.strict and flat and not any(map(self._ends_a_document, flat)):
            raise ParseError(
                f"No file, from {flat[0].label()} on, has the token {self.eos}. Check eos= and dtype=, or leave eos= "
                "out to read each file as one document."
            )
        return iter(found)

    def _ends_a_document(self, file: File) -> bool:
        tokens = self.open(file).tokens()
        return tokens.count != 1 or tokens.read(tokens.total - 1, tokens.total)[0] == self.eos

    def open(self, file: File) -> "TokenFile":
        return TokenFile(file, self.dtype, self.strict)


def _index_of(file: File, listed: list[File]) -> list[File]:
    name = PurePosixPath(file.name).stem + ".idx"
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
        return (file.fetch().crc or 0) << 32 | checksum_of(file.inputs[0])
    return version.checksum() if (version := file.users_version()) else file.fetch().crc or 0


class TokenFile(Leaf[list[int]]):
    """A file with no documents marked in it is one document."""

    def __init__(self, file: File, dtype: str | None, strict: bool) -> None:
        marked = isinstance(file, Derived) and isinstance(file.step, FindDocuments)
        self._inputs: tuple[File, ...] = file.inputs if marked else (file,)  # type: ignore[attr-defined]
        self._offsets, self._dtype, self._strict = file if marked else None, dtype, strict
        self._opened: _Opened | None = None

    def tokens(self) -> "_Opened":
        self._opened = self._opened or _Opened(self._inputs, self._offsets, self._dtype, self._strict)
        return self._opened

    def __len__(self) -> int:
        return self.tokens().count

    def is_indexed(self) -> bool:
        return self._opened is not None

    def label(self) -> str:
        return self._inputs[0].label()

    def identity(self) -> object:
        return ("tokens", self.tokens().total, len(self), *self.tokens().samples)

    def get(self, position: int) -> list[int]:
        tokens = self.tokens()
        start, stop = tokens.offsets[position : position + 2].tolist()
        if stop - start > _LONGEST_LIST:
            raise ParseError(
                f"Record {position} of {self.label()} has {stop - start:,} tokens, which is too many for a list. "
                "Call pack() on the pipe, or set eos= to the token that ends a document."
            )
        document: list[int] = tokens.read(start, stop).tolist()
        return document

    def read(self, positions: Positions) -> Iterator[list[int]]:
        return (self.get(position) for position in positions)


class _Opened(Tokens):
    def __init__(self, inputs: tuple[File, ...], offsets: File | None, dtype: str | None, strict: bool) -> None:
        data, *index = (file.fetch() for file in inputs)
        self._bytes, self._file = LocalBytes(data), offsets
        signatures.refuse_pointer(self._bytes.read(0, signatures.HEAD_BYTES), inputs[0])
        head = self._bytes.read(0, HEAD)
        beside = index[0].path if index else None
        self._layout = layout_of(inputs[0].label(), head, self._bytes.size, dtype, beside, strict)
        self._made = offsets and offsets.fetch()
        self.count = len(self.offsets) - 1
        self.samples = [file.stamp.sample for file in (data, self._made) if file]

    @property
    def total(self) -> int:
        return self._layout.total

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def offsets(self) -> Array:
        return self._stored_offsets if self._file else np.array([0, self.total] if self.total else [0])

    def read(self, start: int, stop: int) -> Integers:
        dtype, first, _ = self._layout
        return np.frombuffer(self._bytes.read(first + start * dtype.itemsize, first + stop * dtype.itemsize), dtype)

    def mapped(self, name: str = IDS) -> Integers:
        return np.frombuffer(self._bytes.mapped(), self.dtype, self.total, self._layout.first)

    @pooled
    def _stored_offsets(self) -> Array:
        assert self._file
        assert self._made
        found = self._file.fetch()
        if found.origin != self._made.origin:
            raise changed(self._file.label())
        return np.asarray(np.load(found.path, mmap_mode="r"))
