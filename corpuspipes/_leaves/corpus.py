"""Many files as one index, and the plan that opens them."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import TypeVar

from corpuspipes._errors import FileChanged
from corpuspipes._hashing import digest
from corpuspipes._index.base import Index, Notice
from corpuspipes._index.plans import Epoch, Plan
from corpuspipes._index.views import Concat
from corpuspipes._leaves.base import Leaf, Reader, in_turn
from corpuspipes._leaves.shards import Shard, Shelf, pinned
from corpuspipes._storage.files import File

T = TypeVar("T")

_SHUFFLE_COST = (
    "A global shuffle over remote files makes about one request for each record, or fetches every compressed file "
    'at its start. To read far less, use shuffle(by="blocks") on the pipe, and no shuffle=True on the loader.'
)


class Corpus(Concat[T]):
    parts: tuple[Leaf[T], ...]

    def __init__(self, reader: Reader[T], files: list[File]) -> None:
        super().__init__()
        self.shelf = shelf = Shelf(reader, files)
        self.parts = (shelf.leaf(0),) if len(files) == 1 else tuple(Shard(shelf, i) for i in range(len(files)))
        if shelf.is_remote:
            self.if_shuffled = self.parts[0].if_shuffled = Notice(_SHUFFLE_COST)

    def is_indexed(self) -> bool:
        return self.shelf.is_counted()

    def lengths(self) -> Sequence[int]:
        return [row.count for row in self.shelf.rows()]

    def __iter__(self) -> Iterator[T]:
        return in_turn(self.parts)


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

    def build_checkpoints(self, workers: int | None, executor: Executor | None = None) -> None:
        self._open_corpus().shelf.build(workers, executor)

    def listed(self) -> Sequence[File]:
        """The files that this plan reads, as it has listed and pinned them if it has."""
        return self._listed or list(self.files)

    def pin(self) -> None:
        if self._corpus is None or not self._corpus.is_indexed():  # Indexing has fixed them otherwise.
            files = list(self.files) if self._corpus is None or self._listed is None else self._listed
            self._listed, self._corpus = pinned(files), None
            self._pin = _versions(self._listed)

    def _open_corpus(self) -> Corpus[T]:
        if self._corpus is None:
            files = self._listed or (pinned(list(self.files)) if self._pin else list(self.files))
            corpus = Corpus(self.reader, files)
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
