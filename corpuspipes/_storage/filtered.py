"""Files that can be read as they are made, so that reading them in order needs no copy."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from corpuspipes._errors import FileChanged
from corpuspipes._storage.atomic import beside, locked, writing
from corpuspipes._storage.files import Damaged, Derived, File
from corpuspipes._storage.progress import showing
from corpuspipes._storage.receipts import Receipt


class Filter(Protocol):
    """A step that goes through one file from its start to its end."""

    def key(self) -> object:
        """As for a `Step`."""

    def filter(self, source: File) -> Iterator[bytes]:
        """The output in chunks, none of them empty, made from `source.chunks()`."""


@dataclass(frozen=True)
class Filtered(Derived):
    """Only `fetch` makes a copy, and even that makes none of the files in between."""

    step: Filter  # type: ignore[assignment]

    def chunks(self) -> Iterator[bytes]:
        return super().chunks() if self.receipt() else self._filtered()

    def origin(self) -> str:
        receipt = self.receipt()
        return receipt.origin if receipt else json.dumps([self.inputs[0].origin()])

    def stored_size(self) -> int:
        return self.inputs[0].stored_size()

    def label(self) -> str:
        return self.inputs[0].label()

    def _filtered(self) -> Iterator[bytes]:
        try:
            yield from self.step.filter(self.inputs[0])
        except Damaged:
            published(self).discard()
            raise

    def _make(self, path: Path) -> Receipt:
        version = published(self).users_version()
        origin = self.origin()  # It may download, and so comes before our lock.
        with locked(beside(path, ".json")):
            if receipt := self._receipt_at(path):
                return receipt
            with writing(path, self.users_paths()) as output, showing("Unpacking"):
                output.writelines(self._filtered())
                if version:
                    version.remember()
                # The origin of an unchanged file may differ by now, if the note on it was pruned.
                if not (version and version.is_unchanged()) and not self.vouches_for(origin):
                    raise FileChanged(f"{self.label()} changed while it was read. Run again.")
                return self._seal(path, output, origin)


def filtered(file: File, step: Filter, name: str | None = None) -> Filtered:
    return Filtered(name or file.name, file.folder, (file,), step)


def published(file: File) -> File:
    """The file before any filter."""
    return published(file.inputs[0]) if isinstance(file, Filtered) else file
