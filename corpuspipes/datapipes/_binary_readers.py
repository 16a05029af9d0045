"""The readers of what is not text: Parquet, token ids and saved folders."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from corpuspipes._arguments import chosen_columns
from corpuspipes._leaves.tokens.leaf import TokenReader
from corpuspipes._ops.base import Node
from corpuspipes._ops.sources import Load, Read
from corpuspipes._storage.files import File
from corpuspipes.datapipes._paths import PathLike, PlainFiles
from corpuspipes.datapipes._pipe import Records


def read_parquet(files: Iterable[PathLike], *, columns: str | Sequence[str] | None = None) -> Records[Any]:
    """Each row of Parquet files as a `dict`. Only the chosen columns are fetched and decoded.

    Args:
        files: Paths of files.
        columns: The names of the columns to keep. One, not in a list, gives that value alone.

    Example:
        >>> import corpuspipes as cp, pyarrow as pa, pyarrow.parquet as pq, tempfile
        >>> path = tempfile.mkdtemp() + "/birds.parquet"
        >>> pq.write_table(pa.table({"id": [1, 2], "text": ["red kite", "barn owl"]}), path)
        >>> list(cp.files(path).read_parquet(columns="text"))
        ['red kite', 'barn owl']
    """
    chosen, listed = chosen_columns(columns)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"columns must be a name or a list of names, not {columns!r}")
    from corpuspipes._leaves.parquet.leaf import ParquetReader

    reader = ParquetReader(tuple(dict.fromkeys(chosen)) if isinstance(chosen, tuple) else chosen)
    return Records(Node(Read("read_parquet", {"columns": reader.columns}, PlainFiles(files), reader, files)))


class _TokenFiles:
    def __init__(self, source: Iterable[PathLike], reader: TokenReader) -> None:
        self.files, self.reader = PlainFiles(source), reader

    def __iter__(self) -> Iterator[File]:
        return self.reader.with_documents(self.files)


def read_tokens(
    files: Iterable[PathLike], *, dtype: str | None = None, eos: int | None = None, strict: bool = True
) -> Records[list[int]]:
    """The documents in files of token ids, each as a `list[int]`, ready for `pack`.

    Megatron's `.bin` has its documents and its type in the `.idx` beside it. A flat file, as nanoGPT writes, is one
    document unless `eos` is given. So are llm.c's files and flat `.npy` arrays, whose headers give the type.

    Args:
        files: Paths of files.
        dtype: The type of the tokens, such as "uint16". Only a file with no header and no `.idx` needs it.
        eos: In a file with no `.idx`, end a document after each token with this id.
        strict: Tokens that look wider or narrower than `dtype`, and an `eos` that no file has, are errors.

    Example:
        >>> import corpuspipes as cp, numpy as np, tempfile
        >>> path = tempfile.mkdtemp() + "/train.bin"
        >>> np.array([5, 6, 0, 7, 0], "uint16").tofile(path)
        >>> list(cp.files(path).read_tokens(dtype="uint16", eos=0))
        [[5, 6, 0], [7, 0]]
    """
    if dtype is not None and np.dtype(dtype).kind not in "iu":
        raise ValueError(f'dtype must be a type of integer, such as "uint16", not {dtype!r}')
    name, eos = None if dtype is None else str(np.dtype(dtype)), None if eos is None else operator.index(eos)
    reader = TokenReader(name, eos, strict)
    options = {"dtype": reader.dtype, "eos": reader.eos}
    return Records(Node(Read("read_tokens", options, _TokenFiles(files, reader), reader, files, holds_tokens=True)))


def load(folder: str | os.PathLike[str]) -> Records[Any]:
    """The records that `save` wrote, as a seekable pipe. It needs neither their source nor the chain's functions.

    Args:
        folder: The folder that was given to `save`, or a copy of it.

    Example:
        >>> import pathlib, tempfile, corpuspipes as cp
        >>> here = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (here / "birds.txt").write_text("red kite\\nbarn owl\\n")
        >>> _ = cp.files(here / "birds.txt").read_lines().save(here / "saved")
        >>> list(cp.load(here / "saved"))
        ['red kite', 'barn owl']
    """
    return Records(Node(Load(folder)))
