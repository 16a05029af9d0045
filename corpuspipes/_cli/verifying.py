"""Parses users' files to the end, and lists the bad places."""

from collections.abc import Iterator
from typing import Any

from corpuspipes._cli.arguments import with_flags
from corpuspipes._cli.inventory import reads
from corpuspipes._errors import CorpusError
from corpuspipes._leaves.base import Reader
from corpuspipes._leaves.text.bad_records import Bad
from corpuspipes._leaves.text.reader import TextReader
from corpuspipes._storage.files import File
from corpuspipes.datapipes._pipe import Records


def failures(pipe: Records[Any]) -> Iterator[bool]:
    """Print each file's bad places and its counts, and yield whether it has any."""
    (read,) = reads(pipe)
    for file in read.files:
        good = bad = 0
        try:
            for outcome in _outcomes(read.reader, file):
                if isinstance(outcome, Bad):
                    bad += 1
                    print(f"{file.label()}, {with_flags(outcome.description)}")
                else:
                    good += len(outcome)
        except CorpusError as error:  # The rest of this file cannot be read, but the next file can.
            bad += 1
            print(with_flags(str(error)))
        print(f"{file.label()}\t{f'{bad} bad' if bad else 'ok'}\t{good}")
        yield bad > 0


def _outcomes(reader: Reader[Any], file: File) -> Iterator[list[Any] | Bad]:
    return reader.good_and_bad(file) if isinstance(reader, TextReader) else ([record] for record in reader.open(file))
