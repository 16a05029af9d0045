"""A pipe of files, and the one table of readers: a line of `FileStage` is a reader's method and suffixes."""

import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, get_args, get_type_hints

from torch.utils.data import IterDataPipe

from corpuspipes.datapipes._binary_readers import read_arrow, read_parquet, read_tokens
from corpuspipes.datapipes._forms import Form
from corpuspipes.datapipes._parsers import (
    ConllParser,
    CsvParser,
    JsonlParser,
    LineParser,
    read_json,
    read_paragraphs,
    read_text,
)
from corpuspipes.datapipes._paths import PassesFiles, PathLike
from corpuspipes.datapipes._pipe import Records
from corpuspipes.datapipes._torch_private import Unwrapped

P = ParamSpec("P")
T = TypeVar("T")

READERS: dict[str, "_Reader[Any, Any]"] = {}
"""By the format's name, such as "csv" for `read_csv`."""


class _Reader(Form, Generic[P, T]):
    def __init__(self, parser: Callable[Concatenate[Any, P], Records[T]], *suffixes: str) -> None:
        super().__init__(parser)
        self.suffixes = suffixes

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        READERS[name.removeprefix("read_")] = self

    if TYPE_CHECKING:

        def __get__(self, files: object, owner: object = None) -> Callable[P, Records[T]]: ...

    def options(self) -> list[str]:
        """Its keyword arguments."""
        found: list[str] = []
        for name, parameter in inspect.signature(self.ours).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                found += get_type_hints(*get_args(parameter.annotation))
            elif parameter.kind is parameter.KEYWORD_ONLY:
                found.append(name)
        return found


class FileStage(PassesFiles, Unwrapped[str], IterDataPipe[str]):
    """Yields the paths of whole files."""

    read_lines = _Reader(LineParser)
    read_paragraphs = _Reader(read_paragraphs)
    read_text = _Reader(read_text)
    read_csv = _Reader(CsvParser, ".csv", ".tsv")
    read_jsonl = _Reader(JsonlParser, ".jsonl", ".ndjson")
    read_json = _Reader(read_json, ".json")
    read_parquet = _Reader(read_parquet, ".parquet", ".pq")
    read_arrow = _Reader(read_arrow, ".arrow", ".feather")
    read_conll = _Reader(ConllParser, ".conll", ".conllu")
    read_tokens = _Reader(read_tokens)

    def _iterate(self) -> Iterator[str]:
        return (str(file.fetch().path) for file in self._files())

    if TYPE_CHECKING:  # These are methods of every datapipe, which type checkers cannot know.

        def cache(self, folder: PathLike) -> "FileStage": ...
        def unpack(self, member: str | None = None, **options: Any) -> "FileStage": ...
