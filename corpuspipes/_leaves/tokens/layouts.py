"""How token files are laid out: flat with or without a header, or with Megatron's index beside them."""

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from corpuspipes._errors import ParseError
from corpuspipes._index.base import Array

T = TypeVar("T")

HEAD = 8192  # Bytes, which hold any header and some tokens.
NPY_HEADER = 128  # Bytes, for a flat array of any length.

_AT_ONCE = 1 << 22
_LLM_C = {struct.pack("<ii", 20240520, 1): "<u2", struct.pack("<ii", 20240801, 7): "<u4"}
_MEGATRON = struct.Struct("<9sQBQQ")  # A mark, the version, the type, the sequences and the documents' bounds.
_MEGATRON_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


class Layout(NamedTuple):
    dtype: np.dtype[Any]
    first: int  # The byte where the tokens start.
    total: int


def layout_of(label: str, head: bytes, size: int, dtype: str | None, index: Path | None, strict: bool) -> Layout:
    """What the file or its `index` says of itself, checked against its size and the user's `dtype`."""
    stated = _megatron(index)[0] if index else _header(label, head)
    if stated is None:
        return _bare(label, head, size, dtype, strict)
    source = index.name if index else "its header"
    if dtype is not None and np.dtype(dtype) != stated.dtype:
        raise ParseError(f"{label} holds {stated.dtype}, as {source} says, and not {dtype}. Leave dtype= out.")
    if size != (expected := stated.first + stated.total * stated.dtype.itemsize):
        raise ParseError(
            f"{label} has {size:,} bytes, and {source} says {expected:,}. It is cut short, or they do not belong "
            "together. Copy or make the files again, and name every piece."
        )
    return stated


def _header(label: str, head: bytes) -> Layout | None:
    if head[:8] in _LLM_C:
        return Layout(np.dtype(_LLM_C[head[:8]]), 1024, int.from_bytes(head[8:12], "little"))
    if not head.startswith(np.lib.format.MAGIC_PREFIX):
        return None
    stream, npy = io.BytesIO(head), np.lib.format
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(stream)
    except ValueError as error:
        raise ParseError(f"{label} has a damaged .npy header ({error}). Copy or make it again.") from None
    if len(shape) != 1 or dtype.kind not in "iu":
        raise ParseError(f"{label} holds {dtype} in the shape {shape}. Save a flat array of integers.")
    return Layout(dtype, stream.tell(), shape[0])


def _bare(label: str, head: bytes, size: int, name: str | None, strict: bool) -> Layout:
    if name is None:
        raise ParseError(
            f'{label} does not say how wide its tokens are. Set dtype=, which is "uint16" for nanoGPT. '
            "For Megatron's files, put the .idx beside the .bin or, if they are not local, list both."
        )
    dtype = np.dtype(name)
    if size % dtype.itemsize:
        raise ParseError(f"{label} has {size:,} bytes, which are not whole tokens of {dtype}. Check dtype=.")
    some = np.frombuffer(head, dtype)
    if strict and len(some) >= 256:
        # Too narrow a type reads each token's high half as a token, and too wide a one joins two.
        narrow = dtype.itemsize < 8 and some[1::2].max() < 4 and some[::2].max() > 100
        if narrow or np.median(some) >= 2**22:
            hint = "wider" if narrow else "narrower"
            raise ParseError(f"The tokens in {label} look {hint} than {dtype}. Check dtype=, or set strict=False.")
    return Layout(dtype, 0, size // dtype.itemsize)


def _megatron(path: Path) -> tuple[Layout, Callable[[], Iterator[Array]]]:
    """The layout of the .bin, and a way to list where its documents end. A document is a run of sequences."""

    def require(condition: Any, problem: str) -> None:
        if not condition:
            raise ParseError(f"{path} {problem}. Copy or make it again, or move it away and set dtype=.")

    require(path.stat().st_size >= _MEGATRON.size, "is too short for Megatron's index")
    data = np.memmap(path, np.uint8, "r")
    mark, version, code, count, bounds_count = _MEGATRON.unpack(data[: _MEGATRON.size].tobytes())
    require((mark, version) == (b"MMIDIDX\0\0", 1), "is not version 1 of Megatron's index")
    require(code in _MEGATRON_TYPES, f"has the type code {code}, which is no type of token")
    require(len(data) >= _MEGATRON.size + 12 * count + 8 * bounds_count, "is cut short")
    dtype = np.dtype(_MEGATRON_TYPES[code])
    sizes = np.frombuffer(data, "<i4", count, _MEGATRON.size)
    pointers = np.frombuffer(data, "<i8", count, _MEGATRON.size + 4 * count)
    bounds = np.frombuffer(data, "<i8", bounds_count, _MEGATRON.size + 12 * count)
    total = int(pointers[-1]) // dtype.itemsize + int(sizes[-1]) if count else 0

    def ends() -> Iterator[Array]:
        require(not pointers[:1].any() and not bounds[:1].any(), "does not begin at the first token")
        for at in range(0, count, _AT_ONCE):
            steps, lengths = np.diff(pointers[at : at + _AT_ONCE + 1]), sizes[at : at + _AT_ONCE].astype(np.int64)
            agree = lengths.min() >= 0 and (steps == lengths[: len(steps)] * dtype.itemsize).all()
            require(agree, "has sequences that overlap or leave gaps")
        for at in range(0, bounds_count - 1, _AT_ONCE):
            some = bounds[at : at + _AT_ONCE + 1]
            require((np.diff(some) >= 0).all() and some[-1] <= count, "has documents out of order")
            found = np.full(len(some) - 1, total)
            inside = some[1:][some[1:] < count]
            found[: len(inside)] = pointers[inside] // dtype.itemsize
            yield found

    return Layout(dtype, 0, total), ends


def pieces_and_index(inputs: Sequence[T]) -> tuple[Sequence[T], T | None]:
    """Of `FindDocuments`: the tokens in one piece or more, and then any index. Several pieces always have one."""
    return (inputs[:-1], inputs[-1]) if len(inputs) > 1 else (inputs, None)


@dataclass(frozen=True)
class FindDocuments:
    """Writes a .npy of where each document starts, and then the total."""

    dtype: str | None
    eos: int | None
    bos: int | None = None

    def key(self) -> object:
        return ("token offsets", 1, self.dtype, self.eos, *[self.bos] * (self.bos is not None))

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None:
        def header(count: int) -> None:
            np.lib.format.write_array_header_1_0(output, {"descr": "<i8", "fortran_order": False, "shape": (count,)})

        pieces, index = pieces_and_index(inputs)
        with open(path := pieces[0], "rb") as file:
            size = sum(piece.stat().st_size for piece in pieces)
            layout = layout_of(str(path), file.read(HEAD), size, self.dtype, index, strict=False)
        header(0)
        output.write(bytes(8))
        count, last = 1, 0
        for ends in _megatron(index)[1]() if index else self._at_each_mark(path, layout):
            output.write(ends.astype("<i8").tobytes())
            count, last = count + len(ends), ends[-1] if len(ends) else last
        if last < layout.total:
            output.write(struct.pack("<q", layout.total))
            count += 1
        output.seek(0)
        header(count)
        output.seek(0, io.SEEK_END)

    def _at_each_mark(self, path: Path, layout: Layout) -> Iterator[Array]:
        for at in range(0, layout.total, _AT_ONCE):
            tokens = np.fromfile(path, layout.dtype, _AT_ONCE, offset=layout.first + at * layout.dtype.itemsize)
            ends = at + (
                1 + np.flatnonzero(tokens == self.eos) if self.bos is None else np.flatnonzero(tokens == self.bos)
            )
            yield ends[ends > 0]
