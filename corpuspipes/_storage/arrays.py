"""Cached arrays that are too large for memory. Each is a .npy file with a receipt, and is mapped."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from corpuspipes._storage.atomic import beside, locked, writing
from corpuspipes._storage.cache import place_for
from corpuspipes._storage.receipts import Receipt, renew, valid_receipt

Writes = Iterable[tuple[int, NDArray[Any]]]

_ORDERS_KEPT = 4


def cached_array(
    folder: Path, kind: str, order: object, writes: Callable[[], Writes], sources: Callable[[], Iterable[Path]]
) -> NDArray[Any]:
    """One process makes it while the others wait. Each epoch may have its own order, so only the last few stay."""
    path = place_for(folder, f"{kind}.npy", order, kind)
    place = beside(path, ".json")
    while True:
        if not valid_receipt(place, path):
            with locked(place):
                if not valid_receipt(place, path):
                    with writing(path, sources()) as file:
                        _write(file, writes())
                        file.close()
                        Receipt.issue(Path(file.name), "[]").save(place, Path(file.name))
                    renew(place)
            _delete_older(path.parent.glob(f"*-{kind}.npy.json"))
        renew(place)
        with suppress(FileNotFoundError):  # It has just been evicted.
            return np.asarray(np.load(path, mmap_mode="r"))


def _write(file: BinaryIO, writes: Writes) -> None:
    """Not through a map, where a full disk would kill the process."""

    def header(rows: NDArray[Any], count: int) -> None:  # numpy pads it to one size, whatever the count.
        file.seek(0)
        facts = np.lib.format.header_data_from_array_1_0(rows) | {"shape": (count, *rows.shape[1:])}
        np.lib.format.write_array_header_1_0(file, facts)

    first = count = 0
    for start, rows in writes:
        if not first:
            header(rows, 0)
            first, width = file.tell(), np.dtype((rows.dtype, rows.shape[1:])).itemsize
        file.seek(first + start * width)
        file.write(rows.tobytes())
        count = max(count, start + len(rows))
    header(rows, count)


def _delete_older(receipts: Iterable[Path]) -> None:
    with suppress(OSError):  # Another process is doing it.
        for place in sorted(receipts, key=os.path.getmtime)[:-_ORDERS_KEPT]:
            for path in (place.with_suffix(""), place, beside(place, ".lock")):
                path.unlink(missing_ok=True)
