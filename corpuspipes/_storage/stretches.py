"""Members of an archive that are read where they lie: in a plain tar, or in one copy that holds many."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

from corpuspipes._errors import changed
from corpuspipes._storage.files import Derived, File, OnDisk


class Holder:
    """The file that they lie in, at the version that their places are for."""

    def __init__(self, file: File, fetched: OnDisk, archive_origin: str, label: str) -> None:
        self.file, self.origin, self.archive_origin, self.label = file, fetched.origin, archive_origin, label
        self.on_disk = fetched

    @cached_property
    def on_disk(self) -> OnDisk:
        if (fetched := self.file.fetch()).origin != self.origin:
            raise changed(self.label)
        return fetched

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "on_disk"}


@dataclass(frozen=True)
class Stretch(Derived):
    """It is the file that its step would copy out. Only `fetch` makes that copy."""

    holder: Holder
    member: str
    start: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        return self.holder.on_disk.chunks(self.start, self.start + self.size)

    def origin(self) -> str:
        return json.dumps([self.holder.archive_origin])

    def stored_size(self) -> int:
        return self.size

    def label(self) -> str:
        return f"{self.holder.label}/{self.member}"

    def _fill(self, inputs: Sequence[OnDisk], output: BinaryIO) -> None:
        output.writelines(self.chunks())
