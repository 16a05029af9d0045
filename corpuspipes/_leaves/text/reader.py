"""Chooses the leaf for a text file."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from corpuspipes._formats.base import Format
from corpuspipes._formats.whole import Whole
from corpuspipes._leaves.base import Leaf
from corpuspipes._leaves.text.bad_records import Bad, good_and_bad
from corpuspipes._leaves.text.leaf import TextFile
from corpuspipes._leaves.text.opened import Reading
from corpuspipes._leaves.text.skipping import SkippingFile
from corpuspipes._leaves.text.whole import WholeFile
from corpuspipes._storage.files import File

T = TypeVar("T")


@dataclass(frozen=True)
class TextReader(Generic[T]):
    format: Format[T]
    reading: Reading

    def open(self, file: File) -> Leaf[Any]:
        if isinstance(self.format, Whole):
            return WholeFile(file, self.format, self.reading)
        leaf = TextFile(file, self.format, self.reading)
        return SkippingFile(leaf) if self.reading.skips_faults else leaf

    def good_and_bad(self, file: File) -> Iterator[list[Any] | Bad]:
        """The file's good records and its bad ones, however many those are. It stores nothing."""
        if isinstance(self.format, Whole):
            return iter([WholeFile(file, self.format, self.reading).good_and_bad()[0]])
        return good_and_bad(TextFile(file, self.format, self.reading).open(in_order=True))
