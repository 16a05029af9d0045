"""Files as values. A `File` says how to get some bytes, and touches nothing until it is fetched."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, Self

from corpuspipes._errors import ArchiveError, CorpusError, FileChanged
from corpuspipes._hashing import digest
from corpuspipes._storage.atomic import beside, locked, writing
from corpuspipes._storage.receipts import Receipt, Stamp, valid_receipt

OWN_FOLDER = "corpuspipes"


def default_root() -> Path:
    """torchtext's root: `text` in torch's home."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return absolute(Path(os.environ.get("TORCH_HOME") or Path(cache, "torch"), "text"))


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().absolute()


class OnDisk(NamedTuple):
    """A fetched file. Its `origin` changes whenever its bytes do."""

    path: Path
    stamp: Stamp
    origin: str


@dataclass(frozen=True)
class File(ABC):
    name: str
    folder: Path  # Where it is cached, together with whatever is made from it.

    @abstractmethod
    def key(self) -> object:
        """What tells this file from others of its name. A cached file's key survives a move of the cache."""

    @abstractmethod
    def fetch(self) -> OnDisk:
        """Return the whole file, making it first if need be."""

    def pinned(self) -> Self:
        """This file as it is now, which raises `FileChanged` if it is fetched after a change. It fetches nothing."""
        return self

    def version(self) -> object:
        """What `pinned` fixed."""
        return None

    def vouches_for(self, origin: str) -> bool:
        """Whether something made from the bytes of `origin` is still current."""
        return self.fetch().origin == origin

    def discard(self) -> None:  # noqa: B027 - most files have nothing to forget
        """Hear that the bytes proved damaged."""

    def label(self) -> str:
        """How errors name the file."""
        return str(self.fetch().path)

    def own_path(self, *details: object) -> Path:
        """A place for something of ours about this file. Members' names reach the disk only through here."""
        readable = re.sub(r"[^A-Za-z0-9._-]", "_", self.name)[-80:]
        return self.folder / OWN_FOLDER / f"{digest((self.key(), *details))}-{readable}"


@dataclass(frozen=True)
class UserFile(File):
    """A file that is read where it lies."""

    path: Path
    size_and_time: tuple[int, int] | None = None

    def key(self) -> object:
        return str(self.path)

    def pinned(self) -> Self:
        status = self.path.stat()
        return replace(self, size_and_time=(status.st_size, status.st_mtime_ns))

    def version(self) -> object:
        return self.size_and_time

    def fetch(self) -> OnDisk:
        if self.path.exists() and not self.path.is_file():
            raise CorpusError(f"{self.path} is not a regular file. Name files, or a glob such as 'folder/*.txt'.")
        stamp = Stamp.of(self.path)
        if self.size_and_time not in (None, (stamp.size, stamp.mtime_ns)):
            raise FileChanged(f"{self.path} changed after a loader had started on it. Make the pipe anew.")
        return OnDisk(self.path, stamp, f"{stamp.size}:{stamp.mtime_ns}:{stamp.sample}")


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

    def key(self) -> object:
        return (self.step.key(), *(file.key() for file in self.inputs))

    def pinned(self) -> Self:
        return replace(self, inputs=tuple(file.pinned() for file in self.inputs))

    def version(self) -> object:
        return [file.version() for file in self.inputs]

    def fetch(self) -> OnDisk:
        path = self.own_path()
        receipt = self.receipt() or self._make(path)
        return OnDisk(path, receipt.stamp, receipt.origin)

    def receipt(self, thorough: bool = False) -> Receipt | None:
        """The receipt of the cached copy, if that is whole and current."""
        path = self.own_path()
        receipt = valid_receipt(beside(path, ".json"), path, thorough)
        return receipt if receipt and self.vouches_for(receipt.origin) else None

    def vouches_for(self, origin: str) -> bool:
        try:
            origins = json.loads(origin)
        except ValueError:
            return False
        return len(origins) == len(self.inputs) and all(
            file.vouches_for(part) for file, part in zip(self.inputs, origins, strict=True)
        )

    def discard(self) -> None:
        beside(self.own_path(), ".json").unlink(missing_ok=True)

    def label(self) -> str:
        first = self.inputs[0]
        # An unpacked or transcoded copy has its original's lines, and the original is what a user would mend.
        return first.label() if first.name.startswith(self.name) else super().label()

    def _make(self, path: Path) -> Receipt:
        inputs = [file.fetch() for file in self.inputs]  # Before our lock, so that locks never nest.
        place = beside(path, ".json")
        with locked(place):
            if receipt := self.receipt():
                return receipt
            place.unlink(missing_ok=True)
            try:
                with writing(path) as output:
                    self.step([file.path for file in inputs], output)
            except Damaged:
                for file in self.inputs:
                    file.discard()
                raise
            receipt = Receipt.issue(path, json.dumps([file.origin for file in inputs]))
            receipt.save(place)
            return receipt
