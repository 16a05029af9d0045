"""The parse stages, which turn a pipe of files into a seekable pipe of records."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from corpuspipes._arguments import chosen_columns
from corpuspipes._formats.conll import Conll
from corpuspipes._formats.json_array import JsonArray
from corpuspipes._formats.jsonl import JsonLines
from corpuspipes._formats.lines import Lines
from corpuspipes._formats.paragraphs import Paragraphs
from corpuspipes._formats.whole import Whole
from corpuspipes.datapipes._forms import on_any_datapipe
from corpuspipes.datapipes._parser import Options, Parser
from corpuspipes.datapipes._paths import PathLike


@on_any_datapipe("read_lines")
class LineParser(Parser[str]):
    """Each line as a `str` (functional name: `read_lines`). A line ends at LF or CRLF, and blank lines count.

    Args:
        source_datapipe: Paths of files.
        keep_newline: End each line in "\\n", unless it is a file's last and has none.
        **options: Those of every reader of text.
            `skip_lines`: lines to pass at the top of each file.
            `encoding`, `errors`: as for Python's `open`.
            `newline`: "\\r" if a CR alone ends a line, and "\\n" if it is text.
            `compression`: "gzip", "zstd", "xz", "bz2" or "none", where the suffix does not tell.
            `on_error`: with "skip", records that do not parse are left out, with a warning.
            `max_bad`: how many of a file's records that may be, or what share. By default 100 or 1%, whichever is more.
            `spacing`: records between checkpoints.
            `max_record_bytes`, `max_expansion`: limits on a record's size and on a compressed file's growth.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.files("abcd.txt").read_lines())
        ['a', 'b', 'c', 'd']
    """

    def __init__(
        self, source_datapipe: Iterable[PathLike], *, keep_newline: bool = False, **options: Unpack[Options]
    ) -> None:
        super().__init__(source_datapipe, Lines(keep_newline), "read_lines", {"keep_newline": keep_newline}, options)


def read_text(source_datapipe: Iterable[PathLike], **options: Unpack[Options]) -> Parser[str]:
    """Each file as one `str`, even if it is empty. CRLF becomes LF, unless `newline="\\n"` keeps the text as it is.

    Args:
        source_datapipe: Paths of files.
        **options: As for `LineParser`.

    Example:
        >>> import corpuspipes as cp, pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "poem.txt")
        >>> _ = path.write_text("one\\ntwo\\n")
        >>> list(cp.files(path).read_text())
        ['one\\ntwo\\n']
    """
    format = Whole(keep_cr=options.get("newline") == "\n")
    return Parser(source_datapipe, format, "read_text", {}, options)


def read_paragraphs(source_datapipe: Iterable[PathLike], **options: Unpack[Options]) -> Parser[str]:
    """Each run of lines between blank lines as one `str`, with "\\n" between its lines and none at its end.

    Args:
        source_datapipe: Paths of files.
        **options: As for `LineParser`.

    Example:
        >>> import corpuspipes as cp, pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "en.txt")
        >>> _ = path.write_text("one\\ntwo\\n\\nthree\\n")
        >>> list(cp.files(path).read_paragraphs())
        ['one\\ntwo', 'three']
    """
    return Parser(source_datapipe, Paragraphs(), "read_paragraphs", {}, options)


@on_any_datapipe("read_csv")
class CsvParser(Parser[Any]):
    """Each row as a `list[str]`, or with a header as a `dict[str, str]` (functional name: `read_csv`).

    Rows that hold only delimiters and spaces are not records.

    Args:
        source_datapipe: Paths of files.
        delimiter: One ASCII character. By default that of a first line such as `sep=;`, or else a tab for .tsv files
            and a comma for others. If that does not fit a header and just one of `,`, `;`, `|` and tab does, that one.
        header: Each file's first row names the columns.
        columns: Numbers or names of the columns to keep. One, not in a list, gives that field alone.
        quoting: With False, a quote is an ordinary character. By default it quotes, and what looks like whole rows
            between two stray quotes is an error. True reads that as one field.
        strict: With False, text after a closing quote and a CR alone are read as Python's csv module reads them,
            and `columns` takes rows of any width.
        escapechar: A character, usually a backslash, that makes the next one text.
        skipinitialspace: Drop the spaces at the start of each field, so that a quote may follow them. With False
            they are text, and by default a quoted field after one is an error.
        **options: As for `LineParser`.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.files("reviews.csv").read_csv(header=True))
        [{'label': '1', 'text': 'Good'}]
    """

    def __init__(
        self,
        source_datapipe: Iterable[PathLike],
        *,
        delimiter: str | None = None,
        header: bool = False,
        columns: int | str | Sequence[int | str] | None = None,
        quoting: bool | None = None,
        strict: bool = True,
        escapechar: str | None = None,
        skipinitialspace: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        from corpuspipes._formats.csv import Csv

        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            split = f" To split at it, use read_lines().map(lambda line: line.split({delimiter!r}))." * bool(delimiter)
            raise ValueError(
                f"delimiter must be one ASCII character, not a quote or line break, and is {delimiter!r}.{split}"
            )
        taken = f'"\r\n\0 {delimiter or ",;|"}\t'
        if escapechar is not None and (len(escapechar) != 1 or not escapechar.isascii() or escapechar in taken):
            raise ValueError(
                f"escapechar must be one ASCII character, not a quote, delimiter or space, and is {escapechar!r}. "
                "Doubled quotes need no setting."
            )
        for name, value in (("header", header), ("quoting", quoting is None or quoting)):
            if not isinstance(value, bool):  # pandas' header=0 and csv.QUOTE_NONE would mean the opposite here.
                raise TypeError(f"{name} must be True or False, not {value!r}")
        chosen, listed = chosen_columns(columns)
        if not header and any(isinstance(column, str) for column in listed):
            raise ValueError(f"columns={columns!r} has names, which need header=True")
        format = Csv(
            delimiter or "",
            quoting is not False,
            strict,
            escapechar or "",
            bool(skipinitialspace),
            cr_is_text=strict and options.get("newline") == "\n",
            doubts_spaces=skipinitialspace is None,
            doubts_quotes=quoting is None,
            header=header,
            columns=chosen,
            settled=("quoting",) * (quoting is True) + ("skipinitialspace",) * (skipinitialspace is False),
        )
        given = {"delimiter": delimiter, "header": header, "columns": chosen, "quoting": quoting, "strict": strict}
        given |= {"escapechar": escapechar, "skipinitialspace": skipinitialspace}
        super().__init__(source_datapipe, format, "read_csv", given, options)


@on_any_datapipe("read_jsonl")
class JsonlParser(Parser[Any]):
    """The JSON value on each line that is not blank (functional name: `read_jsonl`).

    Args:
        source_datapipe: Paths of files.
        columns: The keys to keep of each object, which is quicker than reading all. One, not in a list, gives that
            value alone.
        **options: As for `LineParser`.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.files("docs.jsonl.gz").read_jsonl())
        [{'text': 'a'}]
    """

    def __init__(
        self,
        source_datapipe: Iterable[PathLike],
        *,
        columns: str | Sequence[str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        keys = _keys(columns)
        super().__init__(source_datapipe, JsonLines(keys), "read_jsonl", {"columns": keys}, options)


def read_json(
    source_datapipe: Iterable[PathLike], *, columns: str | Sequence[str] | None = None, **options: Unpack[Options]
) -> Parser[Any]:
    """The items of the one JSON array that each file holds. It may be of any size and layout.

    Args:
        source_datapipe: Paths of files.
        columns: As for `JsonlParser`.
        **options: As for `LineParser`.

    Example:
        >>> import corpuspipes as cp, pathlib, tempfile
        >>> path = pathlib.Path(tempfile.mkdtemp(), "export.json")
        >>> _ = path.write_text('[{"id": 1, "text": "kite"}, {"id": 2, "text": "owl"}]')
        >>> list(cp.files(path).read_json(columns="text"))
        ['kite', 'owl']
    """
    keys = _keys(columns)
    return Parser(source_datapipe, JsonArray(keys), "read_json", {"columns": keys}, options)


@on_any_datapipe("read_conll")
class ConllParser(Parser[list[list[str]]]):
    """Each block between blank lines as a list of columns (functional name: `read_conll`).

    Args:
        source_datapipe: Paths of files.
        delimiter: By default a tab if the first tokens' lines have one, and otherwise spaces.
        comments: Whether lines that start with # are comments. By default their shape decides.
        words_only: Drop `-DOCSTART-` lines, and CoNLL-U's ranges (`1-2`) and empty nodes (`3.1`).
        **options: As for `LineParser`.

    Example:
        >>> import corpuspipes as cp
        >>> words, tags = next(iter(cp.files("train.conll").read_conll()))
        >>> words, tags
        (['A'], ['DET'])
    """

    def __init__(
        self,
        source_datapipe: Iterable[PathLike],
        *,
        delimiter: str | None = None,
        comments: bool | None = None,
        words_only: bool = False,
        **options: Unpack[Options],
    ) -> None:
        given = {"delimiter": delimiter, "comments": comments, "words_only": words_only}
        super().__init__(source_datapipe, Conll(delimiter, comments, bool(words_only)), "read_conll", given, options)


def _keys(columns: str | Sequence[str] | None) -> Any:
    chosen, listed = chosen_columns(columns)
    if not all(isinstance(column, str) for column in listed):
        raise TypeError(f"columns must be keys of JSON objects, which are strings, and is {columns!r}")
    return chosen
