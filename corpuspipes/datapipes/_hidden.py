"""Refuses a pipe that a user's IterableDataset hides from a loader, which would then get every record many times."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from itertools import islice
from typing import Any

from corpuspipes._errors import CorpusError


@dataclass
class Hiding:
    """A loader's pass over a dataset that each of several workers or ranks reads in full."""

    dataset: str

    @contextmanager
    def reading(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def refusal(self, pipe: object) -> CorpusError:
        return CorpusError(
            f"{self.dataset} hides {pipe} from the loader, so each worker and rank would get every record. Give "
            "the loader the pipe itself, or call pipe.apply_sharding(readers, reader) for each of them. If your "
            "code divides the records, or needs them all, say so with pipe.apply_sharding(1, 0)."
        )


def excused(records: Iterator[Any]) -> Iterator[Any]:
    """Those of a pipe that has a shard. The pipes that its functions read are meant to be whole."""
    context = copy_context()
    context.run(current.set, None)
    while taken := context.run(list, islice(records, 1)):
        yield taken[0]


current: ContextVar[Hiding | None] = ContextVar("hiding", default=None)
