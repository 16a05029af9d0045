"""The commands that read records."""

import argparse
import json
from dataclasses import replace
from functools import partial

from corpuspipes import _jobs
from corpuspipes._cli import inventory, printing, targets, verifying
from corpuspipes._errors import CorpusError, printable
from corpuspipes._ops.sources import Load
from corpuspipes._storage.files import File
from corpuspipes.datasets import DATASETS, NUM_LINES


def run_info(arguments: argparse.Namespace) -> None:
    if targets.is_saved(arguments.target):
        return _describe_folder(arguments)
    name = targets.dataset_name(arguments.target)
    function, pipes = DATASETS[name], targets.splits(name, arguments)
    print(
        f"{name}: {str(function.__doc__).splitlines()[0]}\nhomepage: {function.homepage}\nlicence: {function.licence}"
    )
    if function.labels:
        print("labels:", ", ".join(f"{number} {label}" for number, label in function.labels.items()))
    print("splits:")
    for split, pipe in pipes.items():
        count = (NUM_LINES[name] or {}).get(split)
        published = f"{count:,} records" if isinstance(count, int) else "records depend on the language"
        print(f"  {split}: {published}, {'cached' if inventory.is_cached(pipe) else 'not cached'}")
    print("sources:")
    downloads = inventory.downloads(pipes.values())
    for download in downloads:
        print(f"  {download.name}", *(f"    {url}" for url, _ in download.source.urls), sep="\n")
        if download.source.note:
            print(f"    {download.source.note}")
    return print(printable(f"cache: {downloads[0].folder}, {inventory.size_of(downloads[0].folder):,} bytes"))


def _describe_folder(arguments: argparse.Namespace) -> None:
    pipe = targets.own([arguments.target], arguments)
    folder = pipe._tree.op
    assert isinstance(folder, Load)
    parts = [leaves[0].opener.part for leaves in folder.parts()]
    print(printable(f"folder: {folder.site}"), f"records: {len(pipe):,}", sep="\n")
    if folder.holds_tokens and parts:
        types = ", ".join(f"{name} ({kind or 'no number for each token'})" for name, kind in parts[0].types().items())
        print(f"tokens: {pipe.num_tokens:,}", printable(f"fields: {types}"), sep="\n")
    print(f"parts: {len(parts):,}, with {sum(part.size for part in parts):,} bytes")
    if stages := folder.stages():
        print("stages:", *(printable(f"  {stage.stage}") for stage in stages), sep="\n")


def run_fetch(arguments: argparse.Namespace) -> None:
    for name in [targets.dataset_name(name) for name in arguments.names]:
        for split, pipe in targets.splits(name, arguments, downloading=True).items():
            print(f"{name}\t{split}\t{len(pipe.build_index())}")


def run_index(arguments: argparse.Namespace) -> None:
    pipe = targets.own(arguments.files, arguments)
    if arguments.shard is None or not inventory.reads(pipe):
        return print(len(pipe.build_index(arguments.workers)))
    (read,) = inventory.reads(pipe)
    listed, counts = read.listed(), list[int]()

    def index(file: File) -> None:
        # The size of the whole corpus decides how a copy is kept.
        counts.append(len(read.reader.open(replace(file, one_of=len(listed)))))

    _jobs.run([partial(index, file) for file in listed[arguments.shard]], "Indexing", arguments.workers)
    return print(sum(counts))


def run_head(arguments: argparse.Namespace) -> None:
    if targets.is_dataset(target := arguments.target):
        pipe = next(iter(targets.splits(targets.dataset_name(target), arguments, downloading=True).values()))
    else:
        pipe = targets.own([target], arguments)
    records = pipe.skip(arguments.offset).take(arguments.n)
    for record in records.map(printing.decoder(arguments.tokenizer)) if arguments.tokenizer else records:
        print(printing.as_json(record))


def run_stats(arguments: argparse.Namespace) -> None:
    report = targets.own(arguments.files, arguments).report(arguments.text and targets.field(arguments.text))
    print(json.dumps(report, indent=1) if arguments.json else report)


def run_verify(arguments: argparse.Namespace) -> None:
    if all(map(targets.is_dataset, arguments.targets)):
        for name in [targets.dataset_name(name) for name in arguments.targets]:
            verifying.check_dataset(name, targets.splits(name, arguments))
        return
    pipes = (targets.own([target], arguments, verifying=True) for target in arguments.targets)
    if any(failed := [failure for pipe in pipes for failure in verifying.failures(pipe)]):
        raise CorpusError(f"{sum(failed)} of {len(failed)} files have bad places.")
