"""Many files as one index, and the plan that opens them."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from corpuspipes import _jobs
from corpuspipes._errors import FileChanged
from corpuspipes._hashing import digest
from corpuspipes._index.base import Index
from corpuspipes._index.plans import Epoch, Plan
from corpuspipes._index.views import Concat
from corpuspipes._leaves.base import Leaf, Reader
from corpuspipes._storage.files import File

T = TypeVar("T")


class Corpus(Concat[T]):
    parts: tuple[Leaf[T], ...]

    def is_indexed(self) -> bool:
        return all(file.is_indexed() for file in self.parts)

    def lengths(self, workers: int | None = None) -> Sequence[int]:
        """Each file's number of records. Threads suffice, because reading and numpy release the GIL."""
        if not self.is_indexed():
            _jobs.run([file.__len__ for file in self.parts], "Indexing", workers)
        return super().lengths()


class Parsed(Plan[T]):
    """The records of some files. The files are listed and opened once in each process."""

    def __init__(self, files: Iterable[File], reader: Reader[T]) -> None:
        self.files, self.reader = files, reader
        self._listed: list[File] | None = None
        self._corpus: Corpus[T] | None = None
        # A worker that does not fork lists and opens the files for itself, and must find what its parent did.
        self._pin: str | None = None
        self._seen: str | None = None

    def open(self, epoch: Epoch) -> Index[T]:
        corpus = self._open_corpus()
        return corpus.parts[0] if len(corpus.parts) == 1 else corpus

    def build_checkpoints(self, workers: int | None) -> None:
        self._open_corpus().lengths(workers)

    def pin(self) -> None:
        if self._corpus is None or not self._corpus.is_indexed():  # Indexing has fixed them otherwise.
            files = self.files if self._corpus is None or self._listed is None else self._listed
            self._listed, self._corpus = [file.pinned() for file in files], None
            self._pin = _versions(self._listed)

    def _open_corpus(self) -> Corpus[T]:
        if self._corpus is None:
            files = self._listed or [file.pinned() if self._pin else file for file in self.files]
            corpus = Corpus(*map(self.reader.open, files))
            if (self._pin and self._pin != _versions(files)) or (
                self._seen and self._seen != digest(corpus.identity())
            ):
                names = ", ".join(file.name for file in files[:3]) + ", ..." * (len(files) > 3)
                raise FileChanged(f"The files ({names}) changed after the pipe was opened. Make the pipe anew.")
            self._listed, self._corpus = files, corpus
        return self._corpus

    def __getstate__(self) -> dict[str, object]:
        seen = digest(self._corpus.identity()) if self._corpus is not None and self._corpus.is_indexed() else self._seen
        return vars(self) | {"_listed": None, "_corpus": None, "_seen": seen}


def _versions(files: Iterable[File]) -> str:
    return digest([(file.key(), file.version()) for file in files])
