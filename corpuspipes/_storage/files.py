"""Files as values. A `File` says how to get some bytes, and touches nothing until it is fetched."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, ClassVar, Protocol, Self, TypeVar

from corpuspipes._errors import ArchiveError, CacheError, CorpusError, FileChanged, changed
from corpuspipes._storage.atomic import beside, locked, writing
from corpuspipes._storage.cache import OWN_FOLDER as OWN_FOLDER
from corpuspipes._storage.cache import limit_on, place_for
from corpuspipes._storage.receipts import Receipt, Stamp, checksum, renew, valid_receipt
from corpuspipes._storage.recognition import FileVersion, Mark, mark_of

T = TypeVar("T")

_CHUNK = 1 << 18
_SUMMED_UNASKED = 4 << 20  # Up to here a checksum is cheap enough for a file that is only read in order.
_ATTEMPTS = 50  # At fetching a file that other processes evict before it can be opened.


def default_root() -> Path:
    """torchtext's root: `text` in torch's home."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return absolute(Path(os.environ.get("TORCH_HOME") or Path(cache, "torch"), "text"))


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().absolute()


@dataclass(frozen=True)
class OnDisk:
    """A fetched file. A cached one has its `crc`, and can be fetched `again`."""

    path: Path
    stamp: Stamp
    source: str | FileVersion
    crc: int | None = None
    again: "Callable[[], OnDisk] | None" = None

    @property
    def origin(self) -> str:
        """Changes whenever the bytes do. It may cost a pass over a user's file that was moved or replaced."""
        return self.source if isinstance(self.source, str) else self.source.origin()

    def open(self) -> tuple[int, int]:
        """A descriptor, and the `st_mtime_ns` that it must keep.

        A cached file may have been evicted since it was fetched, or published once more by a second writer.
        """
        flags, file = os.O_RDONLY | getattr(os, "O_BINARY", 0), self
        if not self.again:
            return os.open(self.path, flags), self.stamp.mtime_ns
        for _ in range(_ATTEMPTS):
            with suppress(FileNotFoundError):
                descriptor = os.open(file.path, flags)
                if os.fstat(descriptor).st_mtime_ns == file.stamp.mtime_ns:
                    return descriptor, file.stamp.mtime_ns
                os.close(descriptor)
            file = self.again()
            if (file.stamp.size, file.crc) != (self.stamp.size, self.crc):
                raise FileChanged(f"What {self.path} is made from changed after it was opened. Make the pipe anew.")
        raise _evicted(self.path)

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        (descriptor, mtime_ns), watch, stop = self.open(), Watch(self), self.stamp.size if stop is None else stop
        with open(descriptor, "rb", buffering=0) as file:
            for offset in range(start, stop, _CHUNK):
                file.seek(offset)  # A forked child may have moved it.
                chunk = file.read(min(stop - offset, _CHUNK))
                watch.check(descriptor, mtime_ns)
                yield chunk


class Watch:
    """Notices that a file is written while it is read, also by a tool that puts its time of change back."""

    def __init__(self, file: OnDisk) -> None:
        self._file, self._size = file, file.stamp.size
        self._last: os.stat_result | None = None
        self._crc = file.crc

    def check(self, descriptor: int, mtime_ns: int) -> None:
        now, last = os.fstat(descriptor), self._last
        if now.st_mtime_ns != mtime_ns or now.st_size != self._size:
            raise changed(self._file.path)
        if last is None and self._size <= _SUMMED_UNASKED and self._checksum() is None:
            self._crc = self._now(now, checksum)
        if last is None or now.st_ctime_ns != last.st_ctime_ns:
            if last is not None and _holders(now) == _holders(last) and self._is_edited(now):
                raise changed(self._file.path)
            self._last = now

    def _checksum(self) -> int | None:
        source = self._file.source
        return source.noted_checksum() if self._crc is None and isinstance(source, FileVersion) else self._crc

    def _is_edited(self, now: os.stat_result) -> bool:
        if (crc := self._checksum()) is None:
            return self._now(now, Stamp.of) not in (None, self._file.stamp)
        return self._now(now, checksum) not in (None, crc)

    def _now(self, status: os.stat_result, look: Callable[[Path], T]) -> T | None:
        """None if it has been renamed, which moves the ctime too."""
        with suppress(FileNotFoundError):
            return look(self._file.path) if os.path.samestat(self._file.path.stat(), status) else None
        return None


def _holders(status: os.stat_result) -> tuple[int, ...]:
    """A change to one of these moves the ctime, and is no edit."""
    return status.st_mode, status.st_nlink, status.st_uid, status.st_gid


def _evicted(path: Path) -> CacheError:
    return CacheError(f"{path} is deleted each time that it is made. Raise cache_limit=, or stop what deletes it.")


@dataclass(frozen=True)
class File(ABC):
    name: str
    folder: Path  # Where it is cached, together with whatever is made from it.
    cache_limit: int | None = field(default=None, kw_only=True)  # The bytes that we may keep in `folder`.
    keep: str | None = field(default=None, kw_only=True)  # How a copy is cached: "plain", "compressed" or by size.
    one_of: int = field(default=1, kw_only=True)  # How many files its corpus has.
    is_remote: ClassVar[bool] = False

    @abstractmethod
    def key(self) -> object:
        """What tells this file from others of its name. A cached file's key survives a move of the cache."""

    @abstractmethod
    def fetch(self) -> OnDisk:
        """Return the whole file, making it first if need be."""

    def chunks(self) -> Iterator[bytes]:
        """The bytes in order, in pieces that are not empty. It makes no copy where the file can do without."""
        return self.fetch().chunks()

    def origin(self) -> str:
        """What `fetch().origin` would be."""
        return self.fetch().origin

    def stored_size(self) -> int:
        """Its size as it is published, which is before any decompression."""
        return self.fetch().stamp.size

    def checksum(self) -> int:
        """Of all its bytes. A user's file is read for that only once."""
        return version.checksum() if (version := self.users_version()) else self.fetch().crc or 0

    def folders(self) -> list[str]:
        """The names of those that it is published in."""
        return []

    def pinned(self) -> Self:
        """This file as it is now, which raises `FileChanged` if it is fetched after a change. It fetches nothing."""
        return self

    def version(self) -> object:
        """What `pinned` fixed."""
        return None

    def mark(self) -> object:
        """For a pinned file, a value that no other bytes at its place would have, or None if it has none."""
        return self.version()

    def vouches_for(self, origin: str) -> bool:
        """Whether something made from the bytes of `origin` is still current."""
        return self.fetch().origin == origin

    def is_known_since(self, time_ns: int) -> bool:
        """Whether an edit after that time would show in its origin."""
        return True

    def discard(self) -> None:  # noqa: B027 - most files have nothing to forget
        """Hear that the bytes proved damaged."""

    def label(self) -> str:
        """How errors name the file."""
        return str(self.fetch().path)

    def users_version(self) -> FileVersion | None:
        """For a user's file, how it is known again. Whoever reads all of it tells this its checksum."""
        return None

    def users_paths(self) -> list[Path]:
        """The user's files that its bytes come from. What we make of it is no more readable than they are."""
        return []

    def home(self) -> Self:
        """The file that ours are stored under: this one or, if its bytes were moved, the one that they were."""
        return self

    def own_path(self, *details: object) -> Path:
        """A place for something of ours about this file. Members' names reach the disk only through here."""
        home = self.home()
        return place_for(self.folder, home.name, home.key(), *details)

    def make_room(self, path: Path, size: int) -> None:
        """Evict what `cache_limit` calls for, now that so many bytes have been written for `path`."""
        if self.cache_limit is not None:
            limit_on(self.folder, self.cache_limit).make_room(path, size)


@dataclass(frozen=True)
class UserFile(File):
    """A file that is read where it lies."""

    location: str | Path  # A listing gives strings, which are far smaller and quicker to make.
    pinned_at: Mark | None = None

    @property
    def path(self) -> Path:
        return self.location if isinstance(self.location, Path) else Path(self.location)

    def key(self) -> object:
        return str(self.location)

    def folders(self) -> list[str]:
        return str(self.location).split(os.sep)[:-1]

    def pinned(self) -> Self:
        return replace(self, pinned_at=mark_of(os.stat(self.location)))

    def version(self) -> object:
        return self.pinned_at and self.pinned_at[:2]  # A new link or mode moves the ctime, and must not stop a run.

    def mark(self) -> object:
        return self.pinned_at

    def stored_size(self) -> int:
        return self.path.stat().st_size

    def label(self) -> str:
        return str(self.location)

    def fetch(self) -> OnDisk:
        if self.path.exists() and not self.path.is_file():
            raise CorpusError(f"{self.path} is not a regular file. Name files, or a glob such as 'folder/*.txt'.")
        now = self.users_version()
        if self.version() not in (None, (now.stamp.size, now.stamp.mtime_ns)):
            raise FileChanged(f"{self.path} changed after the pipe had started on it. Make the pipe anew.")
        return OnDisk(self.path, now.stamp, now)

    def users_version(self) -> FileVersion:
        return FileVersion(self.path, self._note_on)

    def is_known_since(self, time_ns: int) -> bool:
        return self.users_version().is_known_since(time_ns)

    def users_paths(self) -> list[Path]:
        return [self.path]

    def home(self) -> Self:
        home = self.users_version().home() if self.path.is_file() else self.path
        return self if home == self.path else replace(self, name=home.name, location=home)

    def _note_on(self, path: Path) -> Path:
        return _note_place(self.folder, path)


@lru_cache(64)  # Opening a file asks several times.
def _note_place(folder: Path, path: Path) -> Path:
    return beside(place_for(folder, path.name, str(path)), ".known")


class Step(Protocol):
    """Makes one file from others."""

    def key(self) -> object:
        """Everything that decides the output. Change it when the output changes, or old results are reused."""

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None: ...


class Damaged(ArchiveError):
    """A step's input failed its own checksum."""


@dataclass(frozen=True)
class Derived(File):
    """A file that a step makes once from other files, which a warm cache then does not need."""

    inputs: tuple[File, ...]
    step: Step

    def __post_init__(self) -> None:
        vars(self)["cache_limit"] = self.inputs[0].cache_limit

    def key(self) -> object:
        return (self.step.key(), *(file.key() for file in self.inputs))

    def pinned(self) -> Self:
        return replace(self, inputs=tuple(file.pinned() for file in self.inputs))

    def version(self) -> object:
        return [file.version() for file in self.inputs]

    def mark(self) -> object:
        marks = [file.mark() for file in self.inputs]
        return None if None in marks else marks

    def folders(self) -> list[str]:
        return str(getattr(self.step, "member", "")).split("/")[:-1]  # Inside its archive.

    def users_paths(self) -> list[Path]:
        return [path for file in self.inputs for path in file.users_paths()]

    def home(self) -> Self:
        inputs = tuple(file.home() for file in self.inputs)
        now, before = self.inputs[0].name, inputs[0].name
        name = before.removesuffix(now.removeprefix(self.name)) if now.startswith(self.name) else self.name
        return replace(self, name=name, inputs=inputs)

    def fetch(self) -> OnDisk:
        path = self.own_path()
        if (receipt := self._receipt_at(path)) is None:
            receipt = self._make(path)
            renew(beside(path, ".json"))
        if self.cache_limit is not None:
            limit_on(self.folder, self.cache_limit).note_use(path, receipt)
        return OnDisk(path, receipt.stamp, receipt.origin, receipt.crc, self.fetch)

    def receipt(self, thorough: bool = False) -> Receipt | None:
        """The receipt of the cached copy, if that is whole and current."""
        return self._receipt_at(self.own_path(), thorough)

    def _receipt_at(self, path: Path, thorough: bool = False) -> Receipt | None:
        receipt = valid_receipt(beside(path, ".json"), path, thorough)
        is_current = receipt and self.vouches_for(receipt.origin) and self.is_known_since(receipt.stamp.mtime_ns)
        return receipt if is_current else None

    def is_known_since(self, time_ns: int) -> bool:
        return all(file.is_known_since(time_ns) for file in self.inputs)

    def vouches_for(self, origin: str) -> bool:
        try:
            origins = json.loads(origin)
        except ValueError:
            return False
        pairs = zip(self.inputs, origins, strict=False)
        return len(origins) == len(self.inputs) and all(file.vouches_for(part) for file, part in pairs)

    def discard(self) -> None:
        self.own_path().unlink(missing_ok=True)

    def label(self) -> str:
        first = self.inputs[0]
        # An unpacked or transcoded copy has its original's lines, and the original is what a user would mend.
        return first.label() if first.name.startswith(self.name) else super().label()

    def _make(self, path: Path) -> Receipt:
        for _ in range(_ATTEMPTS):
            inputs = [file.fetch() for file in self.inputs]  # Before our lock, so that locks never nest.
            try:
                with locked(beside(path, ".json")):
                    return self._receipt_at(path) or self._write(path, inputs)
            except FileNotFoundError as error:
                if not any(file.again and str(error.filename) == str(file.path) for file in inputs):
                    raise
            except Damaged:
                for file in self.inputs:
                    file.discard()
                raise
        raise _evicted(inputs[0].path)

    def _write(self, path: Path, inputs: Sequence[OnDisk]) -> Receipt:
        with writing(path, self.users_paths()) as output:
            self._fill(inputs, output)
            for file in inputs:
                if isinstance(file.source, FileVersion):
                    file.source.remember()
            return self._seal(path, output, json.dumps([file.origin for file in inputs]))

    def _fill(self, inputs: Sequence[OnDisk], output: BinaryIO) -> None:
        self.step([file.path for file in inputs], output)

    def _seal(self, path: Path, output: BinaryIO, origin: str) -> Receipt:
        """The receipt comes from our own temporary file and before its rename, so no file of ours is without one."""
        output.close()
        receipt = Receipt.issue(Path(output.name), origin)
        receipt.save(beside(path, ".json"), Path(output.name))
        self.make_room(path, receipt.stamp.size)
        return receipt
