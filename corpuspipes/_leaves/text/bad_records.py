"""Reads a whole file past its bad records, and decides whether they are too many."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from corpuspipes._errors import ParseError
from corpuspipes._formats.arrays import LF
from corpuspipes._formats.base import SKIP_ADVICE, Fault
from corpuspipes._leaves.text.opened import Text, as_fault
from corpuspipes._leaves.text.scanning import END, Block, Scanner

T = TypeVar("T")

_ALWAYS_ALLOWED, _ALLOWED_SHARE = 100, 0.01
_AROUND = 1 << 10


class Bad(NamedTuple):
    """A record that does not parse."""

    position: int  # Among all of the file's records, good or bad.
    description: str


def good_and_bad(text: Text[T], halfway: Callable[[], object] = lambda: None) -> Iterator[list[T] | Bad]:
    """Runs of good records, and the bad ones between them. It never reads backwards, so a stream costs one pass."""
    position, line, scanner = 0, text.line_at(text.first), text.between(text.first, END)
    with text.locating_faults():
        for block in scanner.blocks(text.first):
            counted = 0  # `line` is that of this place in the block.
            for outcome in _outcomes(text, scanner, block):
                if isinstance(outcome, Fault):
                    place = outcome.offset - block.offset
                    line, counted = line + block.data.count(b"\n", counted, place), place
                    around = block.data[max(place - _AROUND, 0) : place + _AROUND]
                    yield Bad(position, text.describe(outcome, line, around).replace(f" {SKIP_ADVICE}", ""))
                    position += 1
                else:
                    yield outcome
                    position += len(outcome)
            line += int(np.count_nonzero(np.frombuffer(block.data, np.uint8)[counted : block.end] == LF))
            if scanner.file.is_past_half(block.offset + block.end):
                halfway()


def _outcomes(text: Text[T], scanner: Scanner, block: Block) -> Iterator[list[T] | Fault]:
    if block.fault:
        lines = block.data[: block.end].rstrip().count(b"\n") + 1
        yield Fault(block.offset, block.fault.problem + f" The record is taken to have {lines} lines." * (lines > 1))
    elif block.records == 0:
        return
    elif (records := text.format.decode(block.data[: block.end], block.records)) is not None:
        yield list(records)
    else:
        good: list[T] = []
        for offset, data in scanner.pieces(block):
            try:
                good.append(text.format.decode_one(data))
            except (UnicodeDecodeError, Fault) as error:
                yield good
                yield as_fault(error).moved(offset)
                good = []
        yield good


def verdict(label: str, bad: int, total: int, first: str, max_bad: float | None) -> str:
    """The warning for a file with bad records. It raises if they are too many."""
    if max_bad is None:
        allowed = max(_ALWAYS_ALLOWED, total * _ALLOWED_SHARE)
    else:
        allowed = max_bad * total if max_bad < 1 else max_bad
    if bad > allowed:
        raise ParseError(
            f"{label}: {bad:,} of {total:,} records do not parse, which is too many to leave out. "
            f"If the options are right for the file, set max_bad={bad}. The first is at {first}"
        )
    return f"{label}: left out {bad:,} of {total:,} records that do not parse. The first is at {first}"
