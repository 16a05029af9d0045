"""Refuses a pipe that a user's IterableDataset hides from a loader, which would then get every record many times."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from corpuspipes._errors import CorpusError


@dataclass
class Hiding:
    """A loader's pass over a dataset that each of several workers or ranks reads in full."""

    dataset: str
    is_divided: bool = False  # A pipe with a shard has begun. Those that its functions read are meant to be whole.

    @contextmanager
    def reading(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def admit(self, pipe: object, has_shard: bool) -> None:
        self.is_divided = self.is_divided or has_shard
        if not self.is_divided:
            raise CorpusError(
                f"{self.dataset} hides {pipe} from the loader, so each worker and rank would get every record. Give "
                "the loader the pipe itself, or call pipe.apply_sharding(readers, reader) for each of them. If your "
                "code divides the records, or needs them all, say so with pipe.apply_sharding(1, 0)."
            )


current: ContextVar[Hiding | None] = ContextVar("hiding", default=None)
