"""What a cache folder holds, and how it is freed. Only what is proved to be ours is listed, and so ever deleted.

Deleting is safe beside readers: one that has a file open keeps its bytes, and one that misses it makes it again.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from corpuspipes._hashing import digest
from corpuspipes._storage.atomic import beside, locked, log, without_waiting
from corpuspipes._storage.partials import PARTIAL
from corpuspipes._storage.receipts import Receipt, checksum, renew, stored_receipt
from corpuspipes._storage.writers import is_abandoned, writer_of

OWN_FOLDER = "corpuspipes"
_KEYED = re.compile(r"[0-9a-f]{16}-")
# An index names its kind in its suffix and in its first bytes, as "corpuspipes checkpoints". These two start otherwise.
_STARTS = {".known": b'{"version":1,"mark":', ".skipped": b'{"version":1,"seal":'}
_REMAKES_BEFORE_NOTICE = 10
_FILES_FOR_A_TURN = 48  # For so many files in a listing, one more copy is added before the next.


def place_for(folder: Path, name: str, *key: object) -> Path:
    readable = re.sub(r"[^A-Za-z0-9._-]", "_", name)[-80:]
    return folder / OWN_FOLDER / f"{digest(key)}-{readable}"


class Kind(IntEnum):
    """In the order in which they are given up."""

    LEFTOVER = 0  # A dead writer's temporary file.
    COPY = 1
    INDEX = 2
    NOTE = 3  # What tells that a copy or an index is still that of a user's file.
    SELECTION = 4  # What `unique` and its like have worked out. A reader that misses it cannot make it again.
    DOWNLOAD = 5  # Also part of one, or a copy whose download is gone: only a server could give it again.
    UNFINISHED = 6  # It is being written.


_KINDS = {".known": Kind.NOTE} | dict.fromkeys([".hashes", ".mask", ".patterns", ".work"], Kind.SELECTION)


class Held(NamedTuple):
    kind: Kind
    used: float
    size: int
    path: Path
    lock: Path | None = None  # What its writer locks. For a copy or a download, that is its receipt.
    receipt: Receipt | None = None


def held_in(folder: Path) -> list[Held]:
    """What we keep for `folder`, with what is best given up first."""
    own = folder / OWN_FOLDER
    names = set(filter(_KEYED.match, _listed(own)))
    receipts = {name: receipt for name in names if name.endswith(".json") and (receipt := _receipt(own / name))}
    held = []
    for name in _listed(folder) if receipts else ():
        place = beside(place_for(folder, name, ("download", name)), ".json")
        if receipt := receipts.pop(place.name, None):
            held.append(_with_receipt(Kind.DOWNLOAD, folder / name, place, receipt))
    lost = [receipt.origin for receipt in receipts.values() if not receipt.origin.startswith("[")]
    for name in names - receipts.keys():
        if receipt := receipts.get(f"{name}.json"):
            kind = Kind.DOWNLOAD if any(origin in receipt.origin for origin in lost) else Kind.COPY
            held.append(_with_receipt(kind, own / name, own / f"{name}.json", receipt))
        elif not name.endswith(".lock"):
            with suppress(OSError):  # It has just gone.
                held.append(_without_receipt(own / name))
    return sorted(filter(None, held), key=lambda item: item[:2])


def _listed(folder: Path) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    return []


def _receipt(place: Path) -> Receipt | None:
    with suppress(OSError):
        return stored_receipt(place) if place.stat().st_size < 1 << 20 else None  # Copies may end in .json too.
    return None


def _with_receipt(kind: Kind, path: Path, place: Path, receipt: Receipt) -> Held | None:
    with suppress(OSError):
        if receipt.ours and path.stat().st_size == receipt.stamp.size:
            status = place.stat()
            return Held(kind, status.st_mtime, receipt.stamp.size + status.st_size, path, place, receipt)
    return None


def _without_receipt(path: Path) -> Held | None:
    status, lock = path.stat(), None
    if writer := writer_of(path.name):
        kind = Kind.LEFTOVER if is_abandoned(path, writer) else Kind.UNFINISHED
    elif partial := PARTIAL.search(path.name):
        kind = Kind.DOWNLOAD if is_abandoned(path, partial["writer"]) else Kind.UNFINISHED
        lock = path.with_name(f"{path.name[: partial.start()]}.json")
    else:
        with open(path, "rb") as file:
            start = file.read(64)
        named = b"corpuspipes " + os.fsencode(path.suffix[1:])
        if not path.suffix or not start.startswith(_STARTS.get(path.suffix, (named, b'{"' + named))):
            return None
        kind, lock = _KINDS.get(path.suffix, Kind.INDEX), None if path.suffix == ".known" else path
    return Held(kind, status.st_mtime, status.st_size, path, lock)


def delete(item: Held) -> bool:
    """False if it is being written, is not for us to delete, or proves to have been changed by a user."""
    with suppress(OSError), without_waiting():
        receipt = item.receipt
        if receipt and item.path.stat().st_mtime_ns != receipt.stamp.mtime_ns and checksum(item.path) != receipt.crc:
            return False
        if item.lock is None:
            item.path.unlink()
            return True
        with locked(item.lock):
            for path in (item.path, *[item.lock] * bool(receipt), beside(item.lock, ".lock")):
                path.unlink(missing_ok=True)
        return True
    return False


def surplus(held: Iterable[Held], size: int, kinds: Iterable[Kind]) -> Iterator[Held]:
    """The first things of these kinds without which the rest fits in `size`."""
    held, kinds = sorted(held, key=lambda item: item[:2]), set(kinds)
    over = sum(item.size for item in held) - size
    for item in held:
        if item.kind in kinds and (over > 0 or item.kind is Kind.LEFTOVER):
            over -= item.size
            yield item


class _Limit:
    """Keeps one folder within a size. Listing it is slow, so that is done once for each hundredth that we add.

    A full folder of many files is listed less often. In between, we evict as much as we add.
    """

    def __init__(self, folder: Path, size: int) -> None:
        self._folder, self._size = folder, size
        self._room, self._warned = -1, False
        self._in_use: Path | None = None
        self._made: Counter[Path] = Counter()
        self._fresh: dict[Path, int] = {}  # The sizes of what was written and has not been used yet.
        self._copies: dict[Path, Held] = {}  # Those that we know of, the oldest first.
        self._until_listing = 0
        self._guard = threading.Lock()  # Or one thread's older listing could undo what another has added.

    def note_use(self, path: Path, receipt: Receipt) -> None:
        renew(place := beside(path, ".json"))
        self._in_use, fresh = path, self._fresh.pop(path, 0)
        with self._guard:
            is_known = self._copies.pop(path, None) or self._until_listing
            self._copies |= {path: Held(Kind.COPY, 0, receipt.stamp.size, path, place, receipt)} if is_known else {}
        self._add(0 if is_known else fresh, path)  # Once more, since a listing can miss a file as it is renamed.

    def make_room(self, path: Path, size: int) -> None:
        """For a file that has just been written. It stays, even if it alone is over the limit."""
        self._made[path] += 1
        self._fresh[path] = size
        if self._made[path] == _REMAKES_BEFORE_NOTICE and not self._warned:
            self._warned = True
            log.warning(
                "corpuspipes: %s was evicted and made again %d times, since more is read at once than cache_limit= "
                'holds. Raise it, or use shuffle(by="blocks") with a smaller window=.',
                path,
                _REMAKES_BEFORE_NOTICE,
            )
        self._add(size, path)

    def _add(self, size: int, spared: Path) -> None:
        with self._guard:
            self._room -= size
            if self._room < 0 and self._until_listing:
                self._evict_known(spared)
            elif self._room < 0:
                # Others' unfinished files cannot go. So a writer that leaves too much looks again after publishing.
                self._room = max(min(self._evict(spared), self._size // 100), -1 if size else 0)

    def _evict_known(self, spared: Path) -> None:
        self._until_listing -= 1
        while self._room < 0 and (path := next((p for p in self._copies if p not in (spared, self._in_use)), None)):
            if delete(item := self._copies.pop(path)):
                self._room += item.size
            else:  # Another process is at work here, and what we know is out of date.
                self._until_listing //= 2

    def _evict(self, spared: Path) -> int:
        """Returns the room that is left."""
        held = [item for item in held_in(self._folder) if item.kind not in (Kind.DOWNLOAD, Kind.SELECTION)]
        held = [item._replace(kind=Kind.UNFINISHED) if item.path in (spared, self._in_use) else item for item in held]
        total = sum(item.size for item in held)
        if total > self._size:
            goal = self._size - self._size // 100
            # An index is small, and making it again means making its copy too. It goes only to make room for others.
            indexes = surplus((item for item in held if item.kind is Kind.INDEX), goal, [Kind.INDEX])
            for item in [*surplus(held, goal, [Kind.LEFTOVER, Kind.COPY]), *indexes]:
                total -= item.size * delete(item)
            self._until_listing = len(held) // _FILES_FOR_A_TURN
        self._copies = {item.path: item for item in held if item.kind is Kind.COPY and item.path.exists()}
        return self._size - total


limit_on = cache(_Limit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=limit_on.cache_clear)  # A thread of the parent may hold a guard.
