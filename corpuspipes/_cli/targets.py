"""The pipe that a word on the command line stands for: a dataset, a saved folder, or some files."""

import argparse
import difflib
import inspect
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from corpuspipes._cli.arguments import CACHE_OPTIONS, DATASET_OPTIONS, FILE_OPTIONS, LISTING_OPTIONS, OPTIONS, flag
from corpuspipes._errors import CorpusError
from corpuspipes._leaves.saved.manifest import MANIFEST, RECIPE
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.files import File
from corpuspipes._storage.stores import is_url
from corpuspipes.datapipes._binary_readers import load
from corpuspipes.datapipes._file_stage import READERS, FileStage
from corpuspipes.datapipes._hub import hub
from corpuspipes.datapipes._listing import files
from corpuspipes.datapipes._paths import files_of, opens_an_array
from corpuspipes.datapipes._pipe import Records
from corpuspipes.datasets import DATASETS

_MOST_LOOKED_INTO = 20
_ON_THE_HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?/?")


def is_saved(target: str) -> bool:
    """A URL names a folder if it ends in a slash."""
    if is_url(target):
        return target.endswith("/") and not _ON_THE_HUB.fullmatch(target)
    return any(Path(target, name).is_file() for name in (MANIFEST, RECIPE))


def is_dataset(target: str) -> bool:
    return not (os.path.isfile(target) or is_saved(target) or re.search(r"[./\\*?]", target))


def dataset_name(typed: str) -> str:
    names = {name.lower(): name for name in DATASETS}
    if typed.lower() in names:
        return names[typed.lower()]
    close = difflib.get_close_matches(typed.lower(), names)
    advice = f"Did you mean {names[close[0]]}?" if close else "`corpuspipes list` names them all."
    raise ValueError(f"There is no dataset or saved folder {typed!r}. {advice}")


def splits(name: str, arguments: argparse.Namespace, downloading: bool = False) -> dict[str, Records[Any]]:
    function = DATASETS[name]
    parameters = inspect.signature(function).parameters
    _allow(arguments, name, ["root", "split", *DATASET_OPTIONS.keys() & parameters.keys()])
    options = _given(arguments, DATASET_OPTIONS)
    if downloading and "language_code" in parameters and "language_code" not in options:
        raise ValueError(f"{name} needs --language-code. A language can be tens of GB.")
    if arguments.split not in (None, *function.splits):
        raise ValueError(f"{name} has no split {arguments.split!r}. Choose from {', '.join(function.splits)}.")
    return {
        split: function(arguments.root, *[split] * ("split" in parameters), verify=arguments.verify, **options)
        for split in ([arguments.split] if arguments.split else function.splits)
    }


def own(paths: Sequence[str], arguments: argparse.Namespace, verifying: bool = False) -> Records[Any]:
    """Anything but a dataset."""
    if len(paths) == 1 and (named := _ON_THE_HUB.fullmatch(paths[0])):
        _allow(arguments, "A dataset on the Hub", ["config", "split", "columns", *CACHE_OPTIONS])
        options = _given(arguments, ["config", "split", *CACHE_OPTIONS])
        return hub(named[1], revision=named[2] and unquote(named[2]), columns=_columns(arguments, ""), **options)
    if len(paths) == 1 and is_saved(paths[0]):
        _allow(arguments, "A saved folder", CACHE_OPTIONS)
        return load(paths[0], **_given(arguments, CACHE_OPTIONS))
    listed = files(paths, **_given(arguments, LISTING_OPTIONS))
    formats = {arguments.format} if arguments.format else _formats_of(listed, arguments.compression, verifying)
    if len(formats) > 1:
        raise ValueError(f"The files are of several formats ({', '.join(sorted(formats))}). Choose one with --format.")
    reader = READERS[format := formats.pop()]
    _allow(arguments, f"A file in the --format {format}", ["format", *LISTING_OPTIONS, *reader.options()])
    options = _given(arguments, FILE_OPTIONS)
    if "columns" in options:
        options["columns"] = _columns(arguments, format)
    if verifying and "on_error" in reader.options():
        options["on_error"] = "skip"  # So that it goes on after a fault.
    records: Records[Any] = getattr(listed, f"read_{format}")(**options)
    return records


def field(text: str) -> str | int:
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def _columns(arguments: argparse.Namespace, format: str) -> Any:
    columns = [field(name) if format == "csv" else name for name in (arguments.columns or "").split(",")]
    return columns if len(columns) > 1 else arguments.columns and columns[0]


def _given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _allow(arguments: argparse.Namespace, subject: str, names: Collection[str]) -> None:
    given = _given(arguments, ["root", "split", "format", "config", *OPTIONS])
    if others := [name for name in given if name not in names]:
        raise ValueError(f"{subject} takes no {' or '.join(map(flag, others))}")


def _formats_of(listed: FileStage, compression: str | None, verifying: bool) -> set[str]:
    """By the files' names, which a glob may not tell."""
    named: dict[str, list[File]] = defaultdict(list)
    for file in files_of(listed):
        ends = [suffix for suffix in Path(file.name.lower()).suffixes if suffix not in COMPRESSIONS][-1:]
        named[next((name for name, reader in READERS.items() if {*ends} & {*reader.suffixes}), "lines")].append(file)
    other = "jsonl" if verifying else "lines"  # JSON lines are often named .json too.
    looked_into = named.pop("json", [])[:_MOST_LOOKED_INTO]
    return {*named, *("json" if _opens_an_array(file, compression) else other for file in looked_into)} or {"lines"}


def _opens_an_array(file: File, compression: str | None) -> bool:
    try:
        return opens_an_array(file, compression)
    except CorpusError:  # It is raised again when the file is read.
        return False
