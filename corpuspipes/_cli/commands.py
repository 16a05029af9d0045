"""What each command does."""

import argparse
import difflib
import inspect
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from corpuspipes import _jobs
from corpuspipes._cli import inventory, verifying
from corpuspipes._cli.arguments import DATASET_OPTIONS, FILE_OPTIONS, LISTING_OPTIONS, flag
from corpuspipes._cli.cache import run_cache as run_cache
from corpuspipes._cli.cache import run_prune as run_prune
from corpuspipes._errors import CorpusError
from corpuspipes._leaves.saved.manifest import MANIFEST, RECIPE
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.files import Derived, File
from corpuspipes._storage.stores import is_url
from corpuspipes.datapipes._binary_readers import load
from corpuspipes.datapipes._file_stage import READERS
from corpuspipes.datapipes._hub import hub
from corpuspipes.datapipes._listing import files
from corpuspipes.datapipes._paths import files_of, opens_an_array
from corpuspipes.datapipes._pipe import Records
from corpuspipes.datasets import DATASETS, NUM_LINES


def _summary(dataset: object) -> str:
    return (dataset.__doc__ or "").partition("\n")[0]


def run_list(arguments: argparse.Namespace) -> None:
    for name, function in DATASETS.items():
        print(f"{name:22}{_summary(function)}")


def run_info(arguments: argparse.Namespace) -> None:
    name = _dataset_name(arguments.name)
    function, pipes = DATASETS[name], _splits(name, arguments)
    print(f"{name}: {_summary(function)}\nhomepage: {function.homepage}\nlicence: {function.licence}")
    if function.labels:
        print("labels:", ", ".join(f"{number} {label}" for number, label in function.labels.items()))
    print("splits:")
    for split, pipe in pipes.items():
        count = (NUM_LINES[name] or {}).get(split)
        published = f"{count:,} records" if isinstance(count, int) else "records depend on the language"
        cached = all(map(inventory.is_cached, inventory.parsed_files(pipe)))
        print(f"  {split}: {published}, {'cached' if cached else 'not cached'}")
    print("sources:")
    downloads = inventory.downloads(pipes.values())
    for download in downloads:
        print(f"  {download.name}", *(f"    {url}" for url, _ in download.source.urls), sep="\n")
        if download.source.note:
            print(f"    {download.source.note}")
    print(f"cache: {downloads[0].folder}, {inventory.size_of(downloads[0].folder):,} bytes")


def run_fetch(arguments: argparse.Namespace) -> None:
    for name in [_dataset_name(name) for name in arguments.names]:
        for split, pipe in _splits(name, arguments, downloading=True).items():
            print(f"{name}\t{split}\t{len(pipe.build_index())}")


def run_index(arguments: argparse.Namespace) -> None:
    pipe = _own_files(arguments.files, arguments)
    if arguments.shard is None:
        print(len(pipe.build_index(arguments.workers)))
        return
    (read,) = inventory.reads(pipe)
    listed, counts = read.listed(), list[int]()

    def index(file: File) -> None:
        # The size of the whole corpus decides how a copy is kept.
        counts.append(len(read.reader.open(replace(file, one_of=len(listed)))))

    _jobs.run([partial(index, file) for file in listed[arguments.shard]], "Indexing", arguments.workers)
    print(sum(counts))


def run_head(arguments: argparse.Namespace) -> None:
    target = arguments.target
    if _is_file(target):
        _refuse(_given(arguments, ["root", *DATASET_OPTIONS]), "A file")
        pipe = _own_files([target], arguments)
    else:
        _refuse(_given(arguments, ["format", "config", *LISTING_OPTIONS, *FILE_OPTIONS]), "A dataset")
        pipe = next(iter(_splits(_dataset_name(target), arguments, downloading=True).values()))
    for record in pipe.skip(arguments.offset).take(arguments.n):
        print(json.dumps(record, ensure_ascii=False))


def run_stats(arguments: argparse.Namespace) -> None:
    text = int(arguments.text) if re.fullmatch(r"-?\d+", arguments.text or "") else arguments.text
    report = _own_files(arguments.files, arguments).report(text)
    print(json.dumps(report, indent=1) if arguments.json else report)


def run_verify(arguments: argparse.Namespace) -> None:
    if not any(map(_is_file, arguments.targets)):
        _refuse(_given(arguments, ["format", "config", *LISTING_OPTIONS, *FILE_OPTIONS]), "A dataset")
        for name in [_dataset_name(name) for name in arguments.targets]:
            _verify_dataset(name, arguments)
        return
    _refuse(_given(arguments, ["root", *DATASET_OPTIONS]), "A file")
    failed: list[bool] = []
    for target in arguments.targets:
        failed += verifying.failures(_own_files([target], arguments, verifying=True))
    if any(failed):
        raise CorpusError(f"{sum(failed)} of {len(failed)} files have bad places.")


def _is_file(target: str) -> bool:
    return os.path.isfile(target) or bool(re.search(r"[./\\*?]", target))


def _is_saved(target: str) -> bool:
    """A URL names a folder if it ends in a slash."""
    return target.endswith("/") if is_url(target) else any(Path(target, name).exists() for name in (MANIFEST, RECIPE))


def _verify_dataset(name: str, arguments: argparse.Namespace) -> None:
    pipes = _splits(name, arguments)
    cached = {
        split: pipe for split, pipe in pipes.items() if all(map(inventory.is_cached, inventory.parsed_files(pipe)))
    }
    if not cached:
        raise CorpusError(f"Nothing of {name} is cached. Run: corpuspipes fetch {name}")
    for download in inventory.downloads(cached.values()):
        if download.path().exists():
            download.inspect()
    for split, pipe in pipes.items():
        if split not in cached:
            print(f"{name}\t{split}\tnot cached")
            continue
        for file in inventory.with_inputs(inventory.parsed_files(pipe)):
            if isinstance(file, Derived) and file.own_path().exists() and not file.receipt(thorough=True):
                print(f"corpuspipes: {file.own_path()} is damaged or stale, and is made again", file=sys.stderr)
                file.discard()
        read = sum(1 for _ in pipe)
        if read != len(pipe):
            raise CorpusError(f"{name} {split} has {read} records and checkpoints for {len(pipe)}. Delete its cache.")
        print(f"{name}\t{split}\tok\t{read}")


def _dataset_name(typed: str) -> str:
    names = {name.lower(): name for name in DATASETS}
    if typed.lower() in names:
        return names[typed.lower()]
    close = difflib.get_close_matches(typed.lower(), names)
    advice = f"Did you mean {names[close[0]]}?" if close else "`corpuspipes list` names them all."
    raise ValueError(f"There is no dataset {typed!r}. {advice}")


def _given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _refuse(options: Collection[str], subject: str) -> None:
    if options:
        raise ValueError(f"{subject} takes no {' or '.join(map(flag, options))}")


def _splits(name: str, arguments: argparse.Namespace, downloading: bool = False) -> dict[str, Records[Any]]:
    function, options = DATASETS[name], _given(arguments, DATASET_OPTIONS)
    parameters = inspect.signature(function).parameters
    _refuse(options.keys() - parameters.keys(), name)
    if downloading and "language_code" in parameters and "language_code" not in options:
        raise ValueError(f"{name} needs --language-code. A language can be tens of GB.")
    if arguments.split not in (None, *function.splits):
        raise ValueError(f"{name} has no split {arguments.split!r}. Choose from {', '.join(function.splits)}.")
    return {
        split: function(arguments.root, *[split] * ("split" in parameters), verify=arguments.verify, **options)
        for split in ([arguments.split] if arguments.split else function.splits)
    }


def _own_files(paths: Sequence[str], arguments: argparse.Namespace, verifying: bool = False) -> Records[Any]:
    if len(paths) == 1 and (
        named := re.fullmatch(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?/?", paths[0])
    ):
        return _from_the_hub(named[1], named[2], arguments)
    _refuse(_given(arguments, ["split", "config"]), "A file")
    if len(paths) == 1 and _is_saved(paths[0]):
        _refuse(_given(arguments, ["format", "natural_sort", *FILE_OPTIONS]), "A saved folder")
        return load(paths[0], **_given(arguments, ["index_dir", "cache_limit"]))
    formats = {arguments.format or _format_of(path, arguments.compression, verifying) for path in paths}
    if len(formats) > 1:
        raise ValueError(f"The files are of several formats ({', '.join(sorted(formats))}). Choose one with --format.")
    format, options = formats.pop(), _given(arguments, FILE_OPTIONS)
    if "columns" in options:
        columns = [
            int(x) if format == "csv" and re.fullmatch(r"-?\d+", x) else x for x in options["columns"].split(",")
        ]
        options["columns"] = columns if len(columns) > 1 else columns[0]
    if verifying and "on_error" in READERS[format].options():
        options["on_error"] = "skip"  # So that it goes on after a fault.
    read = getattr(files(paths, **_given(arguments, LISTING_OPTIONS)), f"read_{format}")
    try:
        records: Records[Any] = read(**options)
    except TypeError:
        flags = ", ".join(map(flag, options))
        raise ValueError(f"Not all of {flags} apply to the format {format!r}. Check --format.") from None
    return records


def _from_the_hub(name: str, revision: str | None, arguments: argparse.Namespace) -> Records[Any]:
    _refuse(_given(arguments, {"format", "natural_sort", *FILE_OPTIONS} - {"columns"}), "A dataset on the Hub")
    options = _given(arguments, ["config", "split", "index_dir", "cache_limit"])
    columns = arguments.columns.split(",") if "," in (arguments.columns or "") else arguments.columns
    return hub(name, revision=revision and unquote(revision), columns=columns, **options)


def _format_of(path: str, compression: str | None, verifying: bool) -> str:
    suffixes = [suffix for suffix in Path(path.lower()).suffixes if suffix not in COMPRESSIONS]
    format = next((name for name, reader in READERS.items() if suffixes and suffixes[-1] in reader.suffixes), "lines")
    if format == "json" and not _opens_an_array(path, compression):  # JSON lines are often named so too.
        return "jsonl" if verifying else "lines"
    return format


def _opens_an_array(path: str, compression: str | None) -> bool:
    file = next(files_of(files(path)))
    try:
        return opens_an_array(file, compression)
    except CorpusError:  # It is raised again when the file is read.
        return False
