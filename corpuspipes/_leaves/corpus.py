"""Many files as one index."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from corpuspipes._index.base import Notice
from corpuspipes._index.views import Concat
from corpuspipes._leaves.base import Leaf, Reader, in_turn
from corpuspipes._leaves.shards import Shard, Shelf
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
