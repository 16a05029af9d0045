"""What a new kind of file must provide."""

from abc import abstractmethod
from typing import Protocol, TypeVar

from corpuspipes._index.base import Index
from corpuspipes._storage.files import File

T_co = TypeVar("T_co", covariant=True)


class Leaf(Index[T_co]):
    """The records of one file. Its `len` stores whatever seeking needs."""

    @abstractmethod
    def is_indexed(self) -> bool:
        """Whether `len` is known already."""


class Reader(Protocol[T_co]):
    """A kind of file, with the options for reading it. It pickles."""

    def open(self, file: File) -> Leaf[T_co]:
        """Touches nothing: the leaf fetches its file at the first read."""
