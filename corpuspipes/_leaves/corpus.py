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

    def identity(self) -> object:
        self.lengths()
        return super().identity()


class Parsed(Plan[T]):
    """The records of some files. The files are listed and opened once in each process."""

    def __init__(self, files: Iterable[File], reader: Reader[T]) -> None:
        self.files, self.reader = files, reader
        self._corpus: Corpus[T] | None = None
        self._seen: str | None = None  # The data as the process that pickled this plan knew it.

    def open(self, epoch: Epoch) -> Index[T]:
        corpus = self._open_corpus()
        return corpus.parts[0] if len(corpus.parts) == 1 else corpus

    def build_checkpoints(self, workers: int | None) -> None:
        self._open_corpus().lengths(workers)

    def _open_corpus(self) -> Corpus[T]:
        if self._corpus is None:
            files = list(self.files)
            corpus = Corpus(*map(self.reader.open, files))
            if self._seen and self._seen != digest(corpus.identity()):
                names = ", ".join(file.name for file in files[:3]) + ", ..." * (len(files) > 3)
                raise FileChanged(f"The files ({names}) changed after the pipe was opened. Make the pipe anew.")
            self._corpus = corpus
        return self._corpus

    def __getstate__(self) -> dict[str, object]:
        # A worker opens the files for itself, and must find the records whose positions it is given.
        seen = digest(self._corpus.identity()) if self._corpus is not None and self._corpus.is_indexed() else self._seen
        return vars(self) | {"_corpus": None, "_seen": seen}
