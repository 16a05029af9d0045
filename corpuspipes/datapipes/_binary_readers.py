"""The readers of what is not text: Parquet, Arrow, token ids and saved folders."""

import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from corpuspipes._arguments import at_least, chosen_columns
from corpuspipes._bytes.background import side_by_side
from corpuspipes._bytes.frames import framed
from corpuspipes._errors import ParseError
from corpuspipes._leaves.limits import MAX_RECORD_BYTES, Limits
from corpuspipes._leaves.saved.sites import site_of
from corpuspipes._leaves.tokens.leaf import TokenReader
from corpuspipes._ops.base import Node
from corpuspipes._ops.sources import Load, Read
from corpuspipes._storage.caching import Caching
from corpuspipes._storage.expansion import MAX_EXPANSION
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import Filtered
from corpuspipes._storage.signatures import PARQUET
from corpuspipes.datapipes._paths import PathLike, PlainFiles
from corpuspipes.datapipes._pipe import Records


def read_parquet(
    files: Iterable[PathLike],
    *,
    columns: str | Sequence[str] | None = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
    max_expansion: int = MAX_EXPANSION,
) -> Records[Any]:
    """Each row of Parquet files as a `dict`. Only the chosen columns are fetched and decoded.

    A folder above a file with a name such as `lang=en` gives each row that column, as text.

    Args:
        files: Paths of files.
        columns: The names of the columns to keep. One, not in a list, gives that value alone.
        max_record_bytes: The size of the largest record that is read.
        max_expansion: How many times its stored size a file may become.

    Example:
        >>> import corpuspipes as cp, pyarrow as pa, pyarrow.parquet as pq, tempfile
        >>> path = tempfile.mkdtemp() + "/birds.parquet"
        >>> pq.write_table(pa.table({"id": [1, 2], "text": ["red kite", "barn owl"]}), path)
        >>> list(cp.files(path).read_parquet(columns="text"))
        ['red kite', 'barn owl']
    """
    from corpuspipes._leaves.parquet.leaf import ParquetReader  # It needs Arrow, which is slow to import.

    reader = ParquetReader(_named(columns), _limits(max_record_bytes, max_expansion))
    return Records(
        Node(Read("read_parquet", {"columns": reader.columns}, _ParquetFiles(files, max_expansion), reader, files))
    )


def read_arrow(
    files: Iterable[PathLike],
    *,
    columns: str | Sequence[str] | None = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
    max_expansion: int = MAX_EXPANSION,
) -> Records[Any]:
    """Each row of Arrow files as a `dict`. They may be in the stream format, as `datasets` saves them, or be Feather.

    Args:
        files: Paths of files.
        columns: The names of the columns to keep. One, not in a list, gives that value alone.
        max_record_bytes: The size of the largest record that is read.
        max_expansion: How many times its stored size a file may become.

    Example:
        >>> import corpuspipes as cp, pyarrow as pa, pyarrow.feather as feather
        >>> feather.write_feather(pa.table({"id": [1, 2], "text": ["red kite", "barn owl"]}), "birds.arrow")
        >>> list(cp.files("birds.arrow").read_arrow(columns="text"))
        ['red kite', 'barn owl']
    """
    from corpuspipes._leaves.arrow import ArrowReader

    reader = ArrowReader(_named(columns), _limits(max_record_bytes, max_expansion))
    return Records(
        Node(Read("read_arrow", {"columns": reader.columns}, _ArrowFiles(files, max_expansion), reader, files))
    )


def _limits(max_record_bytes: int, max_expansion: int) -> Limits:
    return Limits(at_least(1, "max_record_bytes", max_record_bytes), at_least(1, "max_expansion", max_expansion))


def _named(columns: str | Sequence[str] | None) -> str | tuple[str, ...] | None:
    chosen, listed = chosen_columns(columns)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"columns must be a name or a list of names, not {columns!r}")
    return tuple(dict.fromkeys(chosen)) if isinstance(chosen, tuple) else chosen


class _ParquetFiles(PlainFiles):
    def __iter__(self) -> Iterator[File]:
        files = list(super().__iter__())
        stored = iter(side_by_side(_as_it_is_stored, [file for file in files if isinstance(file, Filtered)]))
        return (next(stored) if isinstance(file, Filtered) else file for file in files)


def _as_it_is_stored(file: Filtered) -> File:
    """A name such as x.parquet.gz often tells only how the columns inside are compressed."""
    is_doubtful = not (file.receipt() or framed(file).receipt())
    return file.inputs[0] if is_doubtful and PARQUET.match(next(file.inputs[0].chunks(), b"")) else file


class _ArrowFiles(PlainFiles):
    def __iter__(self) -> Iterator[File]:
        files = list(super().__iter__())
        caches = [file for file in files if re.fullmatch(r"cache-[0-9a-f]{16}.*\.arrow", file.name)]
        if 0 < len(caches) < len(files):
            raise ParseError(
                f"{caches[0].label()} is what datasets has cached of a map or a filter, and would repeat records. "
                "Leave it out of the glob, as data-*.arrow does."
            )
        return iter(files)


class _TokenFiles:
    def __init__(self, source: Iterable[PathLike], reader: TokenReader) -> None:
        self.files, self.reader = PlainFiles(source, reader.limits.expansion), reader

    def __iter__(self) -> Iterator[File]:
        return self.reader.with_documents(self.files)


def read_tokens(
    files: Iterable[PathLike],
    *,
    dtype: str | None = None,
    eos: int | None = None,
    bos: int | None = None,
    strict: bool = True,
    max_record_bytes: int = MAX_RECORD_BYTES,
    max_expansion: int = MAX_EXPANSION,
) -> Records[list[int]]:
    """The documents in files of token ids, each as a `list[int]`, ready for `pack`.

    Megatron's `.bin` has its documents and its type in the `.idx` beside it, also if it comes in pieces as Pythia's
    does. A flat file, as nanoGPT writes, is one document unless `eos` or `bos` is given. So are llm.c's files and flat
    `.npy` arrays, whose headers give the type.

    Args:
        files: Paths of files.
        dtype: The type of the tokens, such as "uint16". Only a file with no header and no `.idx` needs it.
        eos: In a file with no `.idx`, end a document after each token with this id.
        bos: In place of `eos`, start a document at each token with this id, as llm.c's files need.
        strict: Tokens that look wider or narrower than `dtype`, and an `eos` or `bos` that no file has, are errors.
        max_record_bytes: The size of the largest record that is read.
        max_expansion: How many times its stored size a file may become.

    Example:
        >>> import corpuspipes as cp, numpy as np, tempfile
        >>> path = tempfile.mkdtemp() + "/train.bin"
        >>> np.array([5, 6, 0, 7, 0], "uint16").tofile(path)
        >>> list(cp.files(path).read_tokens(dtype="uint16", eos=0))
        [[5, 6, 0], [7, 0]]
    """
    if dtype is not None and np.dtype(dtype).kind not in "iu":
        raise ValueError(f'dtype must be a type of integer, such as "uint16", not {dtype!r}')
    if eos is not None and bos is not None:
        raise ValueError("Give eos= or bos=, and not both. One mark is enough to part the documents.")
    eos, bos = (None if mark is None else operator.index(mark) for mark in (eos, bos))
    reader = TokenReader(
        None if dtype is None else str(np.dtype(dtype)), eos, strict, bos, _limits(max_record_bytes, max_expansion)
    )
    options = {"dtype": reader.dtype, "eos": eos, "bos": bos}
    return Records(Node(Read("read_tokens", options, _TokenFiles(files, reader), reader, files, holds_tokens=True)))


def load(
    folder: PathLike,
    *,
    storage_options: Mapping[str, Any] | None = None,
    index_dir: PathLike | None = None,
    cache_limit: float | str | None = None,
) -> Records[Any]:
    """The records that `save` wrote, as a seekable pipe. It needs neither their source nor the chain's functions.

    Args:
        folder: The folder that was given to `save`, or a copy of it. It may be at a URL, such as s3:// or https://.
        storage_options: For a URL, as for `files`.
        index_dir: Where what is fetched from a URL, or worked out for packing, is kept. By default that is the cache.
        cache_limit: How much may be kept there, as for `files`.

    Example:
        >>> import pathlib, tempfile, corpuspipes as cp
        >>> here = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (here / "birds.txt").write_text("red kite\\nbarn owl\\n")
        >>> _ = cp.files(here / "birds.txt").read_lines().save(here / "saved")
        >>> list(cp.load(here / "saved"))
        ['red kite', 'barn owl']
    """
    site = site_of(folder, storage_options, Caching.of(index_dir, None, cache_limit))
    return Records(Node(Load(site, os.fspath(folder))))
