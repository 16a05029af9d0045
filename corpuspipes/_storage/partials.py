"""Partial downloads. Each writer appends to a file of its own, which starts as the longest one that it finds.

Beside each lies a note, `<partial>.json`, on which version of the remote file it is the start of.
"""

import glob
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from corpuspipes._storage.atomic import beside
from corpuspipes._storage.writers import WRITER, is_alive, new_writer, nobody

PARTIAL = re.compile(rf"\.[0-9a-f]{{16}}\.(?P<writer>{WRITER})\.download\.part(?P<note>\.json)?$")
_IDLE_SECONDS = 60


def note_of(partial: Path) -> Path:
    return beside(partial, ".json")


def forget(partial: Path) -> None:
    partial.unlink(missing_ok=True)
    note_of(partial).unlink(missing_ok=True)


@contextmanager
def own_partial(stem: Path, checkable: bool) -> Iterator[Path]:
    """Yield this writer's partial file. What is still there after the block is left for the next writer."""
    mine = beside(stem, f".{new_writer()}.download.part")
    try:
        with suppress(FileNotFoundError, PermissionError):  # Another writer took it first, or it is not for us.
            _take_over(stem, mine, checkable)
        yield mine
    finally:
        with suppress(OSError):
            if mine.exists():
                _move(mine, beside(stem, f".{nobody()}.download.part"))
            forget(mine)


def clear(stem: Path, but: Path, living: bool) -> None:
    """Delete the other partial files and their notes. A living writer that misses its own looks for the whole file."""
    for path, writer, _ in _partials(stem):
        if path != but and (living or is_alive(writer) is False):
            with suppress(OSError):
                path.unlink()


def _partials(stem: Path) -> Iterator[tuple[Path, str, bool]]:
    """Each file, its writer, and whether it holds the download's bytes."""
    for path in stem.parent.glob(glob.escape(stem.name) + ".*"):
        if match := PARTIAL.search(path.name):
            yield path, match["writer"], not match["note"]


def _take_over(stem: Path, mine: Path, checkable: bool) -> None:
    found = [(path, writer) for path, writer, holds_bytes in _partials(stem) if holds_bytes]
    if not found:
        return
    path, writer = max(found, key=lambda pair: pair[0].stat().st_size)
    alive = is_alive(writer)
    if alive is False:
        _move(path, mine)
    elif time.time() - path.stat().st_mtime > _IDLE_SECONDS:
        _copy(path, mine)  # Its writer may yet wake and append through its descriptor, so a rename is not safe.
        forget(path)
    elif alive or checkable:  # What another machine is writing may show holes here.
        _copy(path, mine)


def _note(partial: Path) -> bytes:
    with suppress(FileNotFoundError):
        return note_of(partial).read_bytes()
    return b""


def _move(path: Path, to: Path) -> None:
    note_of(to).write_bytes(_note(path))
    path.replace(to)
    note_of(path).unlink(missing_ok=True)


def _copy(path: Path, to: Path) -> None:
    note = _note(path)
    shutil.copyfile(path, to)
    if note == _note(path):  # Or its writer has started again meanwhile, perhaps on another version.
        note_of(to).write_bytes(note)
