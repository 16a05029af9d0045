"""A part with no receipt, as in a copied folder, is checked batch by batch as it is read."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from isal.isal_zlib import crc32

from corpuspipes._storage.atomic import beside
from corpuspipes._storage.cache import place_for
from corpuspipes._storage.recognition import Mark

_HEAD = b"corpuspipes checked 1\n"


def records_crc(batch: Any) -> int:
    """Of the records alone, so that it holds no path."""
    return int(crc32(batch.select([0]).serialize()))


def schema_crc(schema: Any) -> int:
    return int(crc32(schema.serialize()))


def is_intact(reader: Any, number: int, crc: int) -> bool:
    """False is no proof of damage. Another version of Arrow may lay the batch out differently."""
    try:
        (batch := reader.get_batch(number)).column(0).validate(full=True)
        return records_crc(batch) == crc
    except (pa.ArrowException, OSError, ValueError):
        return False


class Checked:
    """Which batches of one version of a part have passed, in any process. Its file has a byte for each."""

    def __init__(self, folder: Path, part: Path, mark: Mark) -> None:
        self._path = beside(place_for(folder, part.name, str(part), mark), ".checked")

    def __contains__(self, number: int) -> bool:
        with suppress(OSError):
            return self._path.read_bytes()[len(_HEAD) + number :].startswith(b"+")
        return False

    def add(self, number: int) -> None:
        with suppress(OSError):  # Without it, each process checks for itself.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
            with open(self._path, "r+b", buffering=0) as file:
                file.write(_HEAD)
                file.seek(len(_HEAD) + number)
                file.write(b"+")
