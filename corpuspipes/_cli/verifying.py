"""Reads files, saved parts and cached datasets to their ends, and lists the bad places."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from corpuspipes._cli import inventory, messages
from corpuspipes._errors import CorpusError, printable
from corpuspipes._leaves.base import Reader
from corpuspipes._leaves.text.bad_records import Bad
from corpuspipes._leaves.text.reader import TextReader
from corpuspipes._ops.sources import Load
from corpuspipes._storage.files import Derived, File
from corpuspipes.datapipes._pipe import Records

Outcomes = Iterator[int | Bad]  # Each is a number of good records, or a bad one.


def failures(pipe: Records[Any]) -> Iterator[bool]:
    """Print each file's bad places and its counts, and yield whether it has any."""
    for label, outcomes in _files_in(pipe):
        good = bad = 0
        try:
            for outcome in outcomes:
                if isinstance(outcome, Bad):
                    bad += 1
                    print(messages.shown(f"{label}, {outcome.description}"))
                else:
                    good += outcome
        except CorpusError as error:  # The rest of this file cannot be read, but the next file can.
            bad += 1
            print(messages.shown(error))
        print(f"{printable(label)}\t{f'{bad} bad' if bad else 'ok'}\t{good}")
        yield bad > 0


def _files_in(pipe: Records[Any]) -> Iterator[tuple[str, Outcomes]]:
    if isinstance(folder := pipe._tree.op, Load):
        yield from ((f"{folder.site}/{leaves[0].opener.part.file}", _in_part(leaves)) for leaves in folder.parts())
    for read in inventory.reads(pipe):
        yield from ((file.label(), _in_file(read.reader, file)) for file in read.files)


def _in_part(leaves: list[Any]) -> Outcomes:
    leaves[0].opener.check_every_byte()
    yield from (len(leaf.array) for leaf in leaves)


def _in_file(reader: Reader[Any], file: File) -> Outcomes:
    found = reader.good_and_bad(file) if isinstance(reader, TextReader) else ([record] for record in reader.open(file))
    yield from (outcome if isinstance(outcome, Bad) else len(outcome) for outcome in found)


def check_dataset(name: str, pipes: Mapping[str, Records[Any]]) -> None:
    cached = {split: pipe for split, pipe in pipes.items() if inventory.is_cached(pipe)}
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
                print(printable(f"corpuspipes: {file.own_path()} is damaged, and is made again"), file=sys.stderr)
                file.discard()
        read = sum(1 for _ in pipe)
        if read != len(pipe):
            raise CorpusError(f"{name} {split} has {read} records and checkpoints for {len(pipe)}. Delete its cache.")
        print(f"{name}\t{split}\tok\t{read}")
