"""What all readers of text share: their options, and how files become plain UTF-8."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypedDict, TypeVar

from torch.utils.data import IterDataPipe

from corpuspipes._arguments import at_least, one_of
from corpuspipes._formats.base import Format
from corpuspipes._leaves.limits import MAX_RECORD_BYTES
from corpuspipes._leaves.text.checkpoints import MAX_SPACING, SPACING
from corpuspipes._leaves.text.opened import Reading
from corpuspipes._leaves.text.reader import TextReader
from corpuspipes._ops.base import Node
from corpuspipes._ops.sources import Read
from corpuspipes._storage.expansion import MAX_EXPANSION
from corpuspipes._storage.signatures import SUFFIXES
from corpuspipes._storage.transcode import SPOIL, Transcode
from corpuspipes.datapipes._foreign import same_everywhere
from corpuspipes.datapipes._paths import Compression, PathLike, PlainFiles
from corpuspipes.datapipes._pipe import Records

T = TypeVar("T")

# These put text in the place of bad bytes, and so move no record's start. Another, such as "ignore", might.
_HANDLED_IN_PLACE = ("strict", "replace", "backslashreplace", "surrogateescape", "surrogatepass")


class Options(TypedDict, total=False):
    """The arguments of `Parser` that every parse stage passes on."""

    skip_lines: int
    encoding: str
    errors: str
    newline: Literal["\n", "\r"] | None
    compression: Compression | None
    on_error: Literal["raise", "skip"]
    max_bad: float | None
    spacing: int
    max_record_bytes: int
    max_expansion: int


class Parser(Records[T]):
    def __init__(
        self, source: Iterable[PathLike], format: Format[T], name: str, own: Mapping[str, Any], options: Options
    ) -> None:
        """`name` is the reader's public one, and `own` has the arguments of that reader alone."""
        source = same_everywhere(source)
        files, reader = _opening(source, format, **options)
        defaults = {**(_opening.__kwdefaults__ or {}), **(type(self).__init__.__kwdefaults__ or {})}
        given = {key: value for key, value in {**own, **options}.items() if value != defaults.get(key)}
        op = Read(name, given, files, reader, source if isinstance(source, IterDataPipe) else None)
        op.parser = type(self)
        super().__init__(Node(op))


def _opening(
    source: Iterable[PathLike],
    format: Format[T],
    *,
    skip_lines: int = 0,
    encoding: str = "utf-8",
    errors: str = "strict",
    newline: Literal["\n", "\r"] | None = None,
    compression: Compression | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    max_bad: float | None = None,
    spacing: int = SPACING,
    max_record_bytes: int = MAX_RECORD_BYTES,
    max_expansion: int = MAX_EXPANSION,
) -> tuple[PlainFiles, TextReader[T]]:
    if newline not in (None, "\n", "\r"):
        raise ValueError(f'newline must be None, "\\n" or "\\r", not {newline!r}. CRLF needs no setting.')
    one_of("compression", compression, [None, *SUFFIXES, "none"])
    one_of("on_error", on_error, ["raise", "skip"])
    if max_bad is not None and on_error != "skip":
        raise ValueError('max_bad= limits the records that are left out, so it needs on_error="skip"')
    if max_bad is not None and not 0 < max_bad < 1:
        max_bad = at_least(0, "max_bad, unless it is a share below 1,", max_bad)  # type: ignore[arg-type]
    codecs.lookup_error(errors)
    encoding, transcode = codecs.lookup(encoding).name, None
    if encoding not in ("utf-8", "utf-8-sig") or newline == "\r" or errors not in _HANDLED_IN_PLACE:
        spoils = errors == "strict" and on_error == "skip"
        transcode = Transcode(encoding, newline == "\r", SPOIL if spoils else errors)
        errors = "strict" if errors == "strict" else "surrogatepass"
    reading = Reading(
        at_least(0, "skip_lines", skip_lines),
        min(at_least(1, "spacing", spacing), MAX_SPACING),
        at_least(1, "max_record_bytes", max_record_bytes),
        lf_only=newline == "\n",
        skips_faults=on_error == "skip",
        max_bad=max_bad,
    )
    files = PlainFiles(source, at_least(1, "max_expansion", max_expansion), transcode, compression)
    return files, TextReader(replace(format, errors=errors), reading)
