"""One record of a plain local file, with nothing kept open. It is for shuffles over more files than stay open."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from corpuspipes._formats.base import Fault, Format
from corpuspipes._leaves.text.checkpoints import Checkpoints
from corpuspipes._storage.recognition import Mark, mark_of


@dataclass(frozen=True, slots=True)
class Shortcut:
    """What opening the leaf found out, in a tenth of the leaf's memory."""

    path: str
    mark: Mark
    format: Format[Any]
    checkpoints: str
    header: bytes
    spacing: int

    def __call__(self, position: int) -> list[Any]:
        """The record, or none if anything is amiss. The leaf then mends that, or names it."""
        try:
            stored = Checkpoints.load(self.checkpoints, self.header, self.spacing)
            if not stored or not (span := stored.span(position)):
                return []
            with open(self.path, "rb", buffering=0) as file:
                file.seek(span[0])
                data, status = file.read(span[1] - span[0]), os.fstat(file.fileno())
            whole = mark_of(status) == self.mark and len(data) == span[1] - span[0]
            return [self.format.decode_one(data)] if whole else []
        except (OSError, UnicodeDecodeError, Fault):
            return []


@lru_cache(64)
def shared(format: Format[Any]) -> Format[Any]:
    """One object for equal formats, as most files of a corpus have."""
    return format
