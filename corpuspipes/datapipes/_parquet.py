"""The stage that reads Parquet files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from corpuspipes._arguments import chosen_columns
from corpuspipes._ops.base import Node
from corpuspipes._ops.sources import Read
from corpuspipes._storage.expansion import MAX_EXPANSION
from corpuspipes._storage.files import File
from corpuspipes.datapipes._paths import PathLike, decompressed, files_of
from corpuspipes.datapipes._pipe import Records


@dataclass(frozen=True)
class _ParquetFiles:
    source: Iterable[PathLike]

    def __iter__(self) -> Iterator[File]:
        return (decompressed(file, MAX_EXPANSION) for file in files_of(self.source))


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
    return Records(Node(Read("read_parquet", {"columns": reader.columns}, _ParquetFiles(files), reader, files)))
