"""Tells whether a user's file is the one that something was stored for, here or at another path.

Size and time prove neither: `cp -p` keeps them for other bytes, and a plain copy changes them for the same bytes.
So whoever has read all of a file notes its checksum, which is taken again only when its inode or ctime has changed.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from isal.isal_zlib import crc32_combine

from corpuspipes._errors import FileChanged, changed
from corpuspipes._hashing import digest
from corpuspipes._storage.atomic import writing
from corpuspipes._storage.receipts import Stamp, checksum

Mark = tuple[int, int, int, int]


def mark_of(status: os.stat_result) -> Mark:
    """What no write to a file, and no other file at its path, leaves as it was."""
    return status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns


class Known(msgspec.Struct, frozen=True):
    """The note on a file that was read whole."""

    version: Literal[1]
    mark: Mark
    sample: str
    crc: int
    origin: str
    home: bytes  # The path under which things are stored for these bytes: its own, or one that held them before.
    since: int = 0  # The ctime that the file had when these bytes were first noted.


class FileVersion:
    """A user's file as it is at one moment. `place_of` gives where the note on a path is kept."""

    def __init__(self, path: Path, place_of: Callable[[Path], Path]) -> None:
        self.path, self._place_of, self._mark = path, place_of, mark_of(path.stat())
        self._stamp: Stamp | None = None
        self._known: Known | None = None

    @property
    def stamp(self) -> Stamp:
        self._stamp = self._stamp or Stamp.of(self.path)
        return self._stamp

    def origin(self) -> str:
        known = self._recognise()
        return known.origin if known else self._first_origin()

    def home(self) -> Path:
        known = self._recognise()
        return Path(os.fsdecode(known.home)) if known else self.path

    def remember(self, start: int = 0, crc: int | None = None) -> None:
        """Note the file's checksum. `crc` is that of its bytes from `start` on, if the caller has read them."""
        with suppress(OSError, FileChanged):  # The file or the folder is gone, and the next run is no worse off.
            if not self._recognise():
                if crc is None:
                    crc = _checksum(self.path, self._mark)
                elif start:
                    crc = crc32_combine(checksum(self.path, stop=start), crc, self._mark[0] - start)
                self._save(self._first_origin(), crc, os.fsencode(self.path))

    def checksum(self) -> int:
        """The CRC-32 of all its bytes, which are read only if there is no note on them."""
        self.remember()
        return self._known.crc if self._known else _checksum(self.path, self._mark)

    def noted_checksum(self) -> int | None:
        """Of the bytes that it had at this moment, even if it has changed since."""
        known = self._known or _load(self._place_of(self.path))
        return known.crc if known and known.mark == self._mark else None

    def confirms(self, start: int, crc: int) -> bool:
        """Whether `crc`, which was stored for its bytes from `start` on, holds. Only a file with no note is read."""
        if self._recognise() or not os.access(self._place_of(self.path).parent, os.W_OK):
            return True
        return checksum(self.path, start) == crc

    def is_known_since(self, time_ns: int) -> bool:
        """Before its first note, an edit that kept its size and time would have left its origin as it was."""
        since = known.since if (known := self._recognise()) else self._mark[3]
        # A ctime in the future is from another machine's clock, and says nothing.
        return not time_ns < since <= time.time_ns() or not os.access(self._place_of(self.path).parent, os.W_OK)

    def is_unchanged(self) -> bool:
        return mark_of(self.path.stat()) == self._mark

    def _first_origin(self) -> str:
        return f"{self.stamp.size}:{self.stamp.mtime_ns}:{self.stamp.sample}"

    def _recognise(self) -> Known | None:
        self._known = self._known or self._look_up()
        return self._known

    def _look_up(self) -> Known | None:
        own = _load(self._place_of(self.path))
        if own and own.mark == self._mark and self._is_at_home(own, self.path):
            return own
        crc = None
        for known in (own, _load(self._place_by_content())):
            if known and (known.mark[0], known.sample) == (self.stamp.size, self.stamp.sample):
                crc = known.crc if known is own and own.mark == self._mark else _checksum(self.path, self._mark)
                if crc == known.crc and self._is_at_home(known, self.path if known is own else None):
                    return self._save(known.origin, crc, known.home, known.since)
        if own is None or crc is None:
            return None
        # Other bytes at this path had this size and sample, and perhaps this time. So the origin must say more.
        return self._save(f"{self._first_origin()}:{crc}", crc, os.fsencode(self.path))

    def _is_at_home(self, known: Known, read_at: Path | None) -> bool:
        """Whether what is stored under its home is still for these bytes, and not for a later file at that path."""
        home = Path(os.fsdecode(known.home))
        there = known if home == read_at else _load(self._place_of(home))
        return there is not None and (there.origin, there.crc, there.home) == (known.origin, known.crc, known.home)

    def _place_by_content(self) -> Path:
        return self._place_of(self.path).with_name(f"{digest((self.stamp.size, self.stamp.sample))}-content.known")

    def _save(self, origin: str, crc: int, home: bytes, since: int | None = None) -> Known:
        since = self._mark[3] if since is None else since
        self._known = Known(1, self._mark, self.stamp.sample, crc, origin, home, since)
        with suppress(OSError):  # With a read-only folder, each process takes the checksum for itself.
            for place in (self._place_of(self.path), self._place_by_content()):
                with writing(place, [self.path], sync=False) as file:
                    file.write(msgspec.json.encode(self._known))
        return self._known


def _load(place: Path) -> Known | None:
    try:
        return msgspec.json.decode(place.read_bytes(), type=Known)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None


@lru_cache(1 << 14)
def _checksum(path: Path, mark: Mark) -> int:
    crc = checksum(path)
    if mark_of(path.stat()) != mark:
        raise changed(path)
    return crc
