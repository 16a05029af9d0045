"""The parsing that several datasets share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from corpuspipes._errors import CorpusError, ParseError
from corpuspipes._ops.base import Node
from corpuspipes._ops.joining import Parallel
from corpuspipes._storage.archives import reporting_damage
from corpuspipes.datapipes import Records
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._files import Converter
from corpuspipes.datapipes._parser import Parser
from corpuspipes.datapipes._parsers import CsvParser

Answered = tuple[str, str, list[str], list[int]]


@dataclass(frozen=True)
class _ToJsonLines:
    records: Callable[..., Iterable[Any]]
    arguments: tuple[str, ...]

    def key(self) -> object:
        # Rename the function when its output changes, or cached results of the old one are reused.
        return ("jsonl", self.records.__name__, *self.arguments)

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None:
        encode = msgspec.json.Encoder().encode
        try:
            with reporting_damage(inputs[0]):
                output.writelines(encode(record) + b"\n" for record in self.records(*inputs, *self.arguments))
        except (ValueError, LookupError, SyntaxError) as error:  # SyntaxError is how ElementTree refuses.
            if isinstance(error, CorpusError):
                raise
            raise ParseError(f"{inputs[0]} is not in the dataset's format ({error!r}). Replace the file.") from error


def converted(files: Iterable[Any], records: Callable[..., Iterable[Any]], *arguments: str) -> Records[Any]:
    """For files that cannot be sought: store `records(*paths, *arguments)` once as JSON lines, and read those."""
    name = "-".join([records.__name__.strip("_"), *arguments]) + ".jsonl"
    return Converter(files, name, _ToJsonLines(records, arguments)).read_jsonl()


class _LabelledCsvParser(CsvParser):
    def __init__(self, source_datapipe: FileStage) -> None:
        from corpuspipes._formats.labelled_csv import LabelledCsv

        Parser.__init__(self, source_datapipe, LabelledCsv(), "read_csv", {}, {})


def labelled_text(file: FileStage) -> Records[tuple[int, str]]:
    """The CSV layout of Zhang, Zhao and LeCun: a class, then one or more texts, which are joined."""
    return _LabelledCsvParser(file)


def parallel(sides: Iterable[Records[str]]) -> Records[tuple[str, str]]:
    """torchtext ends with the shorter side. A line that one lacks would shift every later pair, so here that raises."""
    return Records(Node(Parallel(), *(side._tree for side in sides)))


def tsv(file: FileStage, columns: Sequence[int], *, skip_lines: int = 1, quoting: bool = False) -> Records[list[str]]:
    """Columns of a GLUE table. Most hold lone quotes, so quoting is off unless a dataset needs it."""
    return file.read_csv(
        delimiter="\t", columns=columns, skip_lines=skip_lines, quoting=quoting, strict=False, skipinitialspace=False
    )


def label_first(row: list[str]) -> tuple[int, str, str]:
    return int(row[0]), row[1], row[2]


def sentence_pairs(
    file: FileStage, split: str, label: Callable[[list[str]], tuple[int, str, str]], quoting: bool = False
) -> Records[tuple[Any, ...]]:
    """GLUE's layout of index, two sentences and label. Its test splits have no label."""
    if split == "test":
        return tsv(file, [1, 2], quoting=quoting).map(tuple)
    return tsv(file, [3, 1, 2], quoting=quoting).map(label)


ENTAILMENT = {0: "entailment", 1: "not_entailment"}
_ENTAILMENT_NUMBERS = {name: number for number, name in ENTAILMENT.items()}


def entailment_first(row: list[str]) -> tuple[int, str, str]:
    return _ENTAILMENT_NUMBERS[row[0]], row[1], row[2]


def squad(file: FileStage) -> Records[Answered]:
    return converted(file, _squad_questions).map(tuple)


def _squad_questions(path: Path) -> Iterator[Answered]:
    for article in msgspec.json.decode(path.read_bytes())["data"]:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                answers = question["answers"] or [{"text": "", "answer_start": -1}]
                texts, starts = ([answer[key] for answer in answers] for key in ("text", "answer_start"))
                yield paragraph["context"], question["question"], texts, starts
