"""torchdata 0.9's datapipes, for later versions, which have none. Importing this registers their forms, as 0.9 did."""

import csv
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Any

import torch.utils.data.datapipes.iter as torch_iter
import torch.utils.data.datapipes.map as torch_map
from torch.utils.data import DataChunk, IterDataPipe, MapDataPipe, functional_datapipe

from corpuspipes._arguments import at_least
from corpuspipes.datapipes._foreign import same_everywhere
from corpuspipes.datapipes._pipe import as_pipe
from corpuspipes.datapipes._torch_private import registered_form

# 0.9's classes that are methods of our pipes.
_METHODS = {
    "BatchMapper": "map_batches",
    "BucketBatcher": "bucketbatch",
    "Cycler": "cycle",
    "Enumerator": "enumerate",
    "FlatMapper": "flatmap",
    "Header": "header",
    "InMemoryCacheHolder": "in_memory_cache",
    "LengthSetter": "set_length",
    "MaxTokenBucketizer": "max_token_bucketize",
    "RandomSplitter": "random_split",
    "Rows2Columnar": "rows2columnar",
}


def _stand_in(name: str, method: str) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        # 0.9 calls the first argument by one of three names.
        named = [kwargs.pop(key) for key in ("source_datapipe", "datapipe", "source_dp") if key in kwargs]
        source, *rest = *named, *args
        pipe = as_pipe(source if isinstance(source, IterDataPipe) else torch_iter.IterableWrapper(source, False))
        return getattr(type(pipe), method)(pipe, *rest, **kwargs)  # The pipe's own may be a form of the program's.

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"Gives `source_datapipe.{method}(...)`, as our pipes have it."
    return make


class LineReader(IterDataPipe[Any]):
    r"""The lines of open files (functional name: `readlines`).

    Args:
        source_datapipe: Pairs of a path and its open file, as `FileOpener` gives.
        skip_lines: How many lines to drop from each file's start.
        strip_newline: Remove the line ends.
        decode: Turn bytes into text, by `encoding` and `errors`.
        encoding: As for `bytes.decode`.
        errors: As for `bytes.decode`.
        return_path: Give (path, line).

    Example:
        >>> import io
        >>> list(LineReader([("birds.txt", io.StringIO("kite\n"))]))
        [('birds.txt', 'kite')]
    """

    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, Any]],
        *,
        skip_lines: int = 0,
        strip_newline: bool = True,
        decode: bool = False,
        encoding: str = "utf-8",
        errors: str = "ignore",
        return_path: bool = True,
    ) -> None:
        self.source_datapipe, self.skip_lines = source_datapipe, at_least(0, "skip_lines", skip_lines)
        self.strip_newline, self.return_path = strip_newline, return_path
        self.decoding = (encoding, errors) if decode else None

    def __iter__(self) -> Iterator[Any]:
        for path, file in self.source_datapipe:
            with closing(file):
                for record in self._records(map(self._line, islice(file, self.skip_lines, None))):
                    yield (path, record) if self.return_path else record

    def _line(self, line: Any) -> Any:
        if self.decoding and isinstance(line, bytes):
            line = line.decode(*self.decoding)
        return line.strip("\r\n" if isinstance(line, str) else b"\r\n") if self.strip_newline else line

    def _records(self, lines: Iterator[Any]) -> Iterable[Any]:
        return lines


class CSVParser(LineReader):
    r"""The rows of open CSV files, as lists (functional name: `parse_csv`).

    Args:
        source_datapipe: Pairs of a path and its open file, as `FileOpener` gives.
        as_tuple: Give tuples.
        **options: Those of `LineReader` and of `csv.reader`. By default it decodes, and gives no path.

    Example:
        >>> import io
        >>> list(CSVParser([("birds.tsv", io.BytesIO(b"red\tkite\n"))], delimiter="\t", as_tuple=True))
        [('red', 'kite')]
    """

    def __init__(self, source_datapipe: Iterable[tuple[str, Any]], *, as_tuple: bool = False, **options: Any) -> None:
        own = {key: options.pop(key) for key in inspect.signature(LineReader.__init__).parameters if key in options}
        super().__init__(source_datapipe, **{"decode": True, "return_path": False, "strip_newline": False, **own})
        self.as_tuple, self.dialect = as_tuple, options

    def _records(self, lines: Iterator[Any]) -> Iterable[Any]:
        return map(tuple if self.as_tuple else list, csv.reader(lines, **self.dialect))


class CSVDictParser(CSVParser):
    r"""The rows of open CSV files, as dicts (functional name: `parse_csv_as_dict`).

    Args:
        source_datapipe: Pairs of a path and its open file, as `FileOpener` gives.
        **options: Those of `LineReader` and of `csv.DictReader`. By default it decodes, and gives no path.

    Example:
        >>> import io
        >>> list(CSVDictParser([("birds.csv", io.StringIO("name\nkite\n"))]))
        [{'name': 'kite'}]
    """

    def _records(self, lines: Iterator[Any]) -> Iterable[Any]:
        return csv.DictReader(lines, **self.dialect)


class IterToMapConverter(MapDataPipe[Any]):
    """A pipe's values by their keys, held in memory (functional name: `to_map_datapipe`).

    Args:
        datapipe: Pairs of a key and a value.
        key_value_fn: Makes such a pair from each record.

    Example:
        >>> IterToMapConverter(torch_iter.IterableWrapper([("kite", 7)]))["kite"]
        7
    """

    def __init__(self, datapipe: Iterable[Any], key_value_fn: Callable[[Any], tuple[Any, Any]] | None = None) -> None:
        self.records, self.key_value_fn = same_everywhere(datapipe), key_value_fn

    @cached_property
    def _values(self) -> dict[Any, Any]:
        pairs = list(map(self.key_value_fn, self.records) if self.key_value_fn else self.records)
        values = dict(pairs)
        if len(values) < len(pairs):
            warnings.warn(f"{len(pairs) - len(values)} records have a key that a later one has too.", stacklevel=4)
        return values

    def __getitem__(self, index: Any) -> Any:
        if index not in self._values:
            raise IndexError(f"No record has the key {index!r}. For records by position, use to_map_dataset().")
        return self._values[index]

    def __len__(self) -> int:
        return len(self._values)


def _names_in(module: Any) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


_READERS = {"readlines": LineReader, "parse_csv": CSVParser, "parse_csv_as_dict": CSVDictParser}
_STAND_INS = {method: _stand_in(name, method) for name, method in _METHODS.items()} | _READERS

CONTENTS = {
    "torchdata.datapipes": {"DataChunk": DataChunk, "functional_datapipe": functional_datapipe},
    "torchdata.datapipes.iter": {
        "IterDataPipe": IterDataPipe,
        **_names_in(torch_iter),
        **{stand_in.__name__: stand_in for stand_in in _STAND_INS.values()},
    },
    "torchdata.datapipes.map": {
        "MapDataPipe": MapDataPipe,
        **_names_in(torch_map),
        "IterToMapConverter": IterToMapConverter,
    },
}

for _form, _maker in (_STAND_INS | {"to_map_datapipe": IterToMapConverter}).items():
    if registered_form(_form) is None:  # The program's own stays.
        IterDataPipe.register_datapipe_as_function(_form, _maker)
