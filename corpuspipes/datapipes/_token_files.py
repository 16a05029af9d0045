"""The stage that reads files of token ids."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from corpuspipes._leaves.tokens.leaf import TokenReader
from corpuspipes._ops.base import Node
from corpuspipes._ops.sources import Read
from corpuspipes._storage.expansion import MAX_EXPANSION
from corpuspipes._storage.files import File
from corpuspipes.datapipes._paths import PathLike, decompressed, files_of
from corpuspipes.datapipes._pipe import Records


@dataclass(frozen=True)
class _TokenFiles:
    source: Iterable[PathLike]
    reader: TokenReader

    def __iter__(self) -> Iterator[File]:
        return self.reader.with_documents(decompressed(file, MAX_EXPANSION) for file in files_of(self.source))


def read_tokens(files: Iterable[PathLike], *, dtype: str | None = None, eos: int | None = None) -> Records[list[int]]:
    """The documents in files of token ids, each as a `list[int]`, ready for `pack`.

    Megatron's `.bin` has its documents and its type in the `.idx` beside it. A flat file, as nanoGPT writes, is one
    document unless `eos` is given. So are llm.c's files and flat `.npy` arrays, whose headers give the type.

    Args:
        files: Paths of files.
        dtype: The type of the tokens, such as "uint16". Only a file with no header and no `.idx` needs it.
        eos: In a file with no `.idx`, end a document after each token with this id.

    Example:
        >>> import corpuspipes as cp, numpy as np, tempfile
        >>> path = tempfile.mkdtemp() + "/train.bin"
        >>> np.array([5, 6, 0, 7, 0], "uint16").tofile(path)
        >>> list(cp.files(path).read_tokens(dtype="uint16", eos=0))
        [[5, 6, 0], [7, 0]]
    """
    if dtype is not None and np.dtype(dtype).kind not in "iu":
        raise ValueError(f'dtype must be a type of integer, such as "uint16", not {dtype!r}')
    reader = TokenReader(None if dtype is None else str(np.dtype(dtype)), None if eos is None else operator.index(eos))
    options = {"dtype": reader.dtype, "eos": reader.eos}
    return Records(Node(Read("read_tokens", options, _TokenFiles(files, reader), reader, files, holds_tokens=True)))
