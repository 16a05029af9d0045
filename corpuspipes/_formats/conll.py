"""Blocks of lines between blank lines: one sentence a block, one token a line, given as columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from statistics import multimode
from typing import Self

from corpuspipes._formats.base import SKIP_ADVICE, Fault, Top
from corpuspipes._formats.lines import Lines
from corpuspipes._formats.paragraphs import RunFormat

Rows = Sequence[list[str]]

_BLANK = " \t\r"
_LINES_TO_PEEK = 500
_DOCUMENT_MARK = "-DOCSTART-"  # CoNLL-2003's, which may have fewer columns than a token.
_DOCUMENT_BOUND = re.compile(r"#(begin|end) document\b")  # CoNLL-2012's.
_METADATA = re.compile(r"# *[\w.:-]+( [\w.:-]+)? +=")  # CoNLL-U's "# sent_id = 1"
_NO_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ranges and empty nodes.
# CoNLL-U and CoNLL-X have just so many columns. CoNLL-2008 to 2012 have more, and a further one for each predicate.
_U_WIDTH = 10
_LEAST_VARYING_WIDTH = 4


@dataclass(frozen=True)
class Conll(RunFormat[list[list[str]]]):
    delimiter: str | None = None  # None: a tab if the first tokens' lines have one, and otherwise spaces.
    comments: bool | None = None  # None: tell comments from tokens such as "#" by their shape.
    words_only: bool = False
    # Filled in from each file's first lines:
    width: int = 0  # The usual columns of a token.
    numbered: bool = False  # The first column numbers each sentence's words, so "1-2" there is not a word.
    is_u: bool = False  # It is CoNLL-U, whatever the shape of its comments.
    varies: bool = False  # Sentences that count their tokens differ in width.
    new_comments: bool = False  # It has comments that look like tokens, so its checkpoints have another key.

    runaway_advice = "Sentences must be parted by blank lines."

    def key(self) -> object:
        later = ["words only"] * self.words_only + ["new comments"] * self.new_comments
        return ("conll", self.delimiter, self.comments, *later)

    def begin(self, top: Top) -> Self:
        peeked = [data.decode(errors="replace").rstrip("\n") for _, data in islice(top.peek(Lines()), _LINES_TO_PEEK)]
        lines = [line for line in peeked if line.strip(_BLANK) and not _METADATA.match(line)]
        tokens = [line for line in lines if not line.startswith(("#", _DOCUMENT_MARK))] or lines
        fitted = replace(self, delimiter=self.delimiter or ("\t" if any("\t" in line for line in tokens) else " "))
        width = _usual_width([fitted._fields(line) for line in tokens])
        runs = (run for filled, run in groupby(peeked, lambda line: bool(line.strip(_BLANK))) if filled)
        sentences = [rows for run in runs if (rows := [fitted._fields(line) for line in run if line[0] != "#"])]
        numbered = 2 * sum(map(_is_numbered, sentences)) >= max(len(sentences), 1)
        fitted = replace(
            fitted,
            width=width,
            numbered=numbered,
            is_u=numbered and (width == _U_WIDTH or top.name.lower().endswith(".conllu")),
            varies=len({_usual_width(rows) for rows in sentences if len(rows) > 1 and _is_counted(rows)}) > 1,
        )
        marked = (line for line in lines if line[0] == "#" and self.comments is None)
        return replace(fitted, new_comments=any(fitted._is_comment(x) != fitted._has_no_columns(x) for x in marked))

    def decode_one(self, data: bytes) -> list[list[str]]:
        rows: list[list[str]] = []
        numbers: list[int] = []
        for number, line in enumerate(data.decode("utf-8", self.errors).split("\n")):
            if not line.strip(_BLANK):
                break
            fields = self._fields(line)
            if line[0] == "#":
                if self._is_comment(line):
                    continue
                if self.comments is None and not rows and self._could_be_comment(fields):
                    problem = f"{line!r} may be a comment or a token. Set comments=True or comments=False."
                    raise _fault(data, number, problem)
            elif self.words_only and (self._ignores(line) or (self.numbered and _NO_WORD.fullmatch(fields[0]))):
                continue
            rows.append(fields)
            numbers.append(number)
        if not rows:
            raise Fault(0, f"this sentence has no words. {SKIP_ADVICE}")
        width = len(rows[0]) if rows[0][0] == _DOCUMENT_MARK else self.width or len(rows[0])
        if self.varies and len(rows) == 1 and not _is_counted(rows) and rows[0][0] != _DOCUMENT_MARK:
            problem = f"{len(rows[0])} columns, and no word number as other tokens have. Set skip_lines= for a title."
            raise _fault(data, numbers[0], f"{problem} {SKIP_ADVICE}")
        if set(map(len, rows)) != {width} and _first_misfit(rows, width) is not None:
            width = own if self._may_have(own := _usual_width(rows), rows) else width
            if (i := _first_misfit(rows, width)) is not None:
                mend = "set words_only=True" if rows[0][0] == _DOCUMENT_MARK else "set delimiter="
                problem = f"{len(rows[i])} columns, where other tokens have {width}."
                raise _fault(
                    data, numbers[i], f"{problem} Mend the line, or {mend}, or skip_lines= for a title. {SKIP_ADVICE}"
                )
        return list(map(list, islice(zip(*rows, strict=False), width)))

    def _may_have(self, width: int, rows: Rows) -> bool:
        """Whether rows of another width than the file's are a sentence, and not a title or a line cut short."""
        if self.width > _U_WIDTH:
            return width > _U_WIDTH and (len(rows) > 1 or _is_counted(rows))
        return self.varies and not self.is_u and width >= _LEAST_VARYING_WIDTH and _is_counted(rows)

    def _fields(self, line: str) -> list[str]:
        fields = line.rstrip(" \r").split(self.delimiter)
        return [field for field in fields if field] if self.delimiter == " " else fields

    def _marks(self) -> bytes:
        return b"#-" if self.words_only else b"#"

    def _ignores(self, line: str) -> bool:
        return self._is_comment(line) if line[0] == "#" else line.startswith(_DOCUMENT_MARK)

    def _is_comment(self, line: str) -> bool:
        """Whether a line that starts with # is a comment."""
        if self.comments is not None:
            return self.comments
        if self.is_u or _METADATA.match(line) or _DOCUMENT_BOUND.match(line):
            return True
        return self._has_no_columns(line) or (self.numbered and len(self._fields(line)) < self.width)

    def _has_no_columns(self, line: str) -> bool:
        columns = len(self._fields(line))
        if self.delimiter == " ":
            return columns != self.width
        return columns == 1 and (self.width > 1 or line.startswith("# "))

    def _could_be_comment(self, fields: list[str]) -> bool:
        # Where spaces part the columns, "# first sentence" has a token's shape. "# # O" is the Penn tag for "#".
        return self.delimiter == " " and fields[0] == "#" and len(fields) > 1 and fields[1] != "#"


def _usual_width(rows: Rows) -> int:
    usual = max(multimode(map(len, rows)), default=0)
    # Spreadsheets save empty columns at the right too.
    return max((i + 1 for row in rows if len(row) == usual for i, field in enumerate(row) if field), default=0)


def _first_misfit(rows: Rows, width: int) -> int | None:
    return next((i for i, row in enumerate(rows) if len(row) < width or any(row[width:])), None)


def _is_numbered(rows: Rows) -> bool:
    numbers = [row[0] for row in rows if not _NO_WORD.fullmatch(row[0])]
    return numbers[:1] == ["1"] and all(map(str.isdecimal, numbers))


def _is_counted(rows: Rows) -> bool:
    """Whether the tokens are counted as in CoNLL-2009, from 1 in the first column, or in 2012, from 0 in the third."""
    return any(
        all(row[column : column + 1] == [str(number)] for number, row in enumerate(rows, first))
        for column, first in ((0, 1), (2, 0))
    )


def _fault(data: bytes, line: int, problem: str) -> Fault:
    return Fault(sum(len(earlier) + 1 for earlier in data.split(b"\n")[:line]), problem)
