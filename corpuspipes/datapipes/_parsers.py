"""The parse stages, which turn a pipe of files into a seekable pipe of records."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from torch.utils.data import IterDataPipe, functional_datapipe

from corpuspipes._arguments import at_least
from corpuspipes._formats.base import Format
from corpuspipes._formats.conll import Conll
from corpuspipes._formats.csv import Column, Csv
from corpuspipes._formats.jsonl import JsonLines
from corpuspipes._formats.lines import Lines
from corpuspipes._leaves.corpus import Parsed
from corpuspipes._leaves.text.checkpoints import MAX_SPACING, SPACING
from corpuspipes._leaves.text.leaf import TextReader
from corpuspipes._leaves.text.opened import MAX_RECORD_BYTES, Reading
from corpuspipes._storage.archives import MAX_EXPANSION
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import filtered
from corpuspipes._storage.transcode import Transcode
from corpuspipes.datapipes._paths import PathLike, decompressed, files_of
from corpuspipes.datapipes._records import Records
from corpuspipes.datapipes._streams import same_everywhere

T = TypeVar("T")


class Options(TypedDict, total=False):
    """The arguments of `Parser` that every parse stage passes on."""

    skip_lines: int
    encoding: str
    newline: Literal["\n", "\r"] | None
    spacing: int
    max_record_bytes: int
    max_expansion: int


class _PlainText:
    """The files of a pipe, as uncompressed UTF-8."""

    def __init__(self, source: Iterable[PathLike], max_expansion: int, transcode: Transcode | None) -> None:
        self.source, self.max_expansion, self.transcode = source, max_expansion, transcode

    def __iter__(self) -> Iterator[File]:
        for packed in files_of(self.source):
            file = decompressed(packed, self.max_expansion)
            yield filtered(file, self.transcode) if self.transcode else file


class Parser(Records[T]):
    def __init__(
        self,
        source: Iterable[PathLike],
        format: Format[T],
        *,
        skip_lines: int = 0,
        encoding: str = "utf-8",
        newline: Literal["\n", "\r"] | None = None,
        spacing: int = SPACING,
        max_record_bytes: int = MAX_RECORD_BYTES,
        max_expansion: int = MAX_EXPANSION,
    ) -> None:
        if newline not in (None, "\n", "\r"):
            raise ValueError(f'newline must be None, "\\n" or "\\r", not {newline!r}. CRLF needs no setting.')
        encoding = codecs.lookup(encoding).name
        as_it_is = encoding in ("utf-8", "utf-8-sig") and newline != "\r"
        transcode = None if as_it_is else Transcode(encoding, cr_ends_lines=newline == "\r")
        reading = Reading(
            at_least(0, "skip_lines", skip_lines),
            min(at_least(1, "spacing", spacing), MAX_SPACING),
            at_least(1, "max_record_bytes", max_record_bytes),
            lf_only=newline == "\n",
        )
        self.source = source = same_everywhere(source)
        files = _PlainText(source, at_least(1, "max_expansion", max_expansion), transcode)
        super().__init__(
            Parsed(files, TextReader(format, reading)), *([source] if isinstance(source, IterDataPipe) else [])
        )


@functional_datapipe("read_lines")
class LineParser(Parser[str]):
    """Each line as a `str` (functional name: `read_lines`). A line ends at LF or CRLF, and blank lines count.

    Args:
        source_datapipe: Paths of files.
        keep_newline: End each line in "\\n", unless it is a file's last and has none.
        **options: `skip_lines`, `encoding`, `newline`, `spacing`, `max_record_bytes` and `max_expansion`.
    """

    def __init__(
        self, source_datapipe: Iterable[PathLike], *, keep_newline: bool = False, **options: Unpack[Options]
    ) -> None:
        super().__init__(source_datapipe, Lines(keep_newline), **options)


@functional_datapipe("read_csv")
class CsvParser(Parser[Any]):
    """Each row as a `list[str]`, or with a header as a `dict[str, str]` (functional name: `read_csv`).

    Rows that hold only delimiters and spaces are not records.

    Args:
        source_datapipe: Paths of files.
        delimiter: One ASCII character. By default a tab for .tsv files, and otherwise a comma.
        header: Each file's first row names the columns.
        columns: Numbers or names of the columns to keep. One, not in a list, gives that field alone.
        quoting: With False, a quote is an ordinary character.
        strict: With False, text after a closing quote and a CR alone are read as Python's csv module reads them.
        **options: As for `LineParser`.
    """

    def __init__(
        self,
        source_datapipe: Iterable[PathLike],
        *,
        delimiter: str | None = None,
        header: bool = False,
        columns: Column | Sequence[Column] | None = None,
        quoting: bool = True,
        strict: bool = True,
        **options: Unpack[Options],
    ) -> None:
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise ValueError(f"delimiter must be one ASCII character, not a quote or line break, and is {delimiter!r}")
        for name, value in (("header", header), ("quoting", quoting)):
            if not isinstance(value, bool):  # pandas' header=0 and csv.QUOTE_NONE would mean the opposite here.
                raise TypeError(f"{name} must be True or False, not {value!r}")
        several = isinstance(columns, Iterable) and not isinstance(columns, str)
        chosen: Any = tuple(columns) if several else columns  # type: ignore[arg-type]
        listed = chosen if isinstance(chosen, tuple) else (chosen,)
        if not listed:
            raise ValueError("columns is empty. Leave it out to read every column.")
        if not header and any(isinstance(column, str) for column in listed):
            raise ValueError(f"columns={columns!r} has names, which need header=True")
        super().__init__(source_datapipe, Csv(delimiter or "", quoting, strict, header, chosen), **options)


@functional_datapipe("read_jsonl")
class JsonlParser(Parser[Any]):
    """The JSON value on each line that is not blank (functional name: `read_jsonl`). Options as for `LineParser`."""

    def __init__(self, source_datapipe: Iterable[PathLike], **options: Unpack[Options]) -> None:
        super().__init__(source_datapipe, JsonLines(), **options)


@functional_datapipe("read_conll")
class ConllParser(Parser[list[list[str]]]):
    """Each block between blank lines as a list of columns (functional name: `read_conll`).

    Args:
        source_datapipe: Paths of files.
        delimiter: By default a tab if the first tokens' lines have one, and otherwise spaces.
        comments: Whether lines that start with # are comments. By default their shape decides.
        **options: As for `LineParser`.
    """

    def __init__(
        self,
        source_datapipe: Iterable[PathLike],
        *,
        delimiter: str | None = None,
        comments: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(source_datapipe, Conll(delimiter, comments), **options)
