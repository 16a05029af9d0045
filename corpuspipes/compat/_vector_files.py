"""Word vectors as they are published, which is text, and as we store them, which is the safetensors format."""

import json
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray

from corpuspipes._errors import ParseError
from corpuspipes._storage.atomic import log

_VERSION = "1"
_HEADER_BYTES = 512  # Room is left for it, since the shape is known only at the end.
_NUMBERS_A_BLOCK = 1 << 20
_LINES_THAT_SET_THE_WIDTH = 100
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_INTEGER = re.compile(rb"[-+]?\d+")

Floats = NDArray[np.float32]
Block = tuple[list[bytes], Floats]  # Tokens in UTF-8, and a row for each.
Line = tuple[int, bytes]


def open_stored(path: Path) -> tuple[bytes, torch.Tensor]:
    """The tokens, one a line, and the vectors. They are mapped privately: training on them leaves the file alone."""
    data = np.memmap(path, np.uint8, "c")
    header = json.loads(data[8:_HEADER_BYTES].tobytes())
    end = _HEADER_BYTES + header["vectors"]["data_offsets"][1]
    vectors = data[_HEADER_BYTES:end].view("<f4").reshape(header["vectors"]["shape"])
    return data[end:].tobytes(), torch.from_numpy(vectors)


def _store(blocks: Iterable[Block], output: BinaryIO) -> None:
    output.write(bytes(_HEADER_BYTES))
    text, count, width = bytearray(), 0, 0
    for tokens, vectors in blocks:
        output.write(np.ascontiguousarray(vectors, "<f4").data)
        text += b"".join(token + b"\n" for token in tokens)
        count, width = count + len(tokens), vectors.shape[1]
    output.write(text)
    end = 4 * count * width
    header = {
        "__metadata__": {"format": "corpuspipes vectors", "version": _VERSION},
        "vectors": {"dtype": "F32", "shape": [count, width], "data_offsets": [0, end]},
        "tokens": {"dtype": "U8", "shape": [len(text)], "data_offsets": [end, end + len(text)]},
    }
    output.seek(0)
    output.write((_HEADER_BYTES - 8).to_bytes(8, "little") + json.dumps(header).encode().ljust(_HEADER_BYTES - 8))


@dataclass(frozen=True)
class FromTorchtext:
    """Stores what torchtext cached. Its tensor may end in rows of zeros that belong to no token."""

    def key(self) -> object:
        return ("vectors from torchtext", _VERSION)

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None:
        tokens, _, vectors, _ = torch.load(inputs[0], weights_only=True)
        _store([([token.encode() for token in tokens], vectors[: len(tokens)].numpy())], output)


@dataclass(frozen=True)
class FromText:
    """Stores the first `limit` vectors of a file whose lines each hold a token and then its numbers."""

    name: str  # For errors, as the file that is read may be an unpacked copy.
    limit: int | None

    def key(self) -> object:
        return ("vectors", _VERSION, self.limit)

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None:
        with open(inputs[0], "rb", buffering=1 << 20) as file:
            _store(self._blocks(file), output)

    def _blocks(self, file: BinaryIO) -> Iterator[Block]:
        # As bytes, so that only ASCII counts as space: a no-break space or U+2028 is part of a token.
        stripped = map(bytes.rstrip, chain([file.readline().removeprefix(b"\xef\xbb\xbf")], file))
        lines = ((number, line) for number, line in enumerate(stripped, 1) if line)
        first = list(islice(lines, _LINES_THAT_SET_THE_WIDTH))
        announced, width = self._shape(first)
        undecodable: list[int] = []
        rows = islice(self._rows(chain(first[announced is not None :], lines), width, undecodable), self.limit)
        count = 0
        while block := list(islice(rows, _NUMBERS_A_BLOCK // width + 1)):
            count += len(block)
            yield [token for _, token, _ in block], self._floats(block)
        if not count:
            raise ParseError(f"{self.name} holds no vector with a UTF-8 token. Check the file.")
        if undecodable:  # fastText's own files have some.
            message = "corpuspipes: left out %d tokens of %s that are not UTF-8, the first at line %d"
            log.warning(message, len(undecodable), self.name, undecodable[0])
        if announced is not None and count != self.limit and count + len(undecodable) != announced:
            raise ParseError(
                f"{self.name} announces {announced:,} vectors and holds {count + len(undecodable):,}. Copy it again if "
                "it was cut short. If you cut it yourself, mend its first line, or delete that."
            )

    def _shape(self, first: list[Line]) -> tuple[int | None, int]:
        """The number of vectors, if a header gives it, and the numbers in each."""
        if not first:
            raise ParseError(f"{self.name} holds no vector. Check the file.")
        widths = [len(list(takewhile(_NUMBER.fullmatch, line.split()[:0:-1]))) for _, line in first]
        header = re.fullmatch(rb"\s*(\d+)\s+([1-9]\d*)", first[0][1])
        if header and (int(header[2]) == 1 or set(widths[1:]) != {1}):
            return int(header[1]), int(header[2])
        if not (width := min(statistics.multimode(widths))):
            raise self._error(first[widths.index(0)], "does not end in numbers")
        return None, width

    def _rows(self, lines: Iterable[Line], width: int, undecodable: list[int]) -> Iterator[tuple[int, bytes, bytes]]:
        """Each line's number, its token, and its numbers with one space between them."""
        for number, line in lines:
            if line.count(b" ") == width and b"\t" not in line:
                token, _, numbers = line.partition(b" ")
            else:
                token, numbers = self._split((number, line), width)
            try:
                token.decode()
            except UnicodeDecodeError:
                self._floats([(number, token, numbers)])  # A binary file must fail, and not be left out line by line.
                undecodable.append(number)
            else:
                yield number, token, numbers

    def _split(self, line: Line, width: int) -> tuple[bytes, bytes]:
        """Part a line whose token holds white space, or whose fields have more than one space between them."""
        text = line[1]
        token, *numbers = text.rsplit(None, width)
        if len(numbers) == width - 1 and text[:2].isspace():  # The token is white space itself.
            return text[: len(text) - len(text.lstrip()) - 1], b" ".join([token, *numbers])
        if len(numbers) < width:
            raise self._error(line, f"has {len(numbers)} numbers, and the vectors have {width}")
        _, *words = token.split()
        last = words[-1] if words else b""
        if b"\r" in token:
            raise self._error(line, "runs on past a CR, where an LF should end it")
        # "route 66" is a token where the numbers are written as fractions.
        if _NUMBER.fullmatch(last) and (not last.isdigit() or all(map(_INTEGER.fullmatch, numbers))):
            raise self._error(line, f"has more numbers than the vectors' {width}")
        return token, b" ".join(numbers)

    def _floats(self, rows: list[tuple[int, bytes, bytes]]) -> Floats:
        try:  # By way of float64, to round as torchtext does.
            return np.loadtxt([row[2] for row in rows], delimiter=" ", comments=None, ndmin=2).astype(np.float32)
        except ValueError:
            if len(rows) == 1:
                number, token, numbers = rows[0]
                raise self._error((number, token + b" " + numbers), "lacks a number, or has text among them") from None
            return np.concatenate([self._floats([row]) for row in rows])

    def _error(self, line: Line, problem: str) -> ParseError:
        return ParseError(
            f"{self.name}, line {line[0]}, {problem}: {line[1][:60].decode(errors='replace')!r}. Each line must be "
            "UTF-8 text with a token and then its numbers, parted by spaces. Mend the line, or save the file so."
        )
