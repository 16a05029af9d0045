"""What the trainers' hooks use of `ResumableLoader`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from corpuspipes._loaders.ranks import Ranks
from corpuspipes._loaders.state import Cursor


class Positioned(ABC):
    batch_size: int | None
    _dataset: Any
    _cursor: Cursor
    _ranks: Ranks

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def set_epoch(self, epoch: int) -> None: ...

    @abstractmethod
    def _batches_left(self) -> int:
        """In the cursor's epoch."""

    @abstractmethod
    def _seek(self, batches: int) -> None:
        """Move the cursor to where that many batches of its epoch have been handed out."""
