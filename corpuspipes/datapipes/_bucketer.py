"""`bucket_by_length` on any iterable."""

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Self, TypeVar, cast

import torch
from torch.utils.data import IterDataPipe

from corpuspipes._ops.batching import Bucket
from corpuspipes.datapipes._forms import on_any_datapipe

T = TypeVar("T")


@on_any_datapipe("bucket_by_length")
class LengthBucketer(IterDataPipe[list[T]]):
    """Batches of records of like length (functional name: `bucket_by_length`). Each record is in exactly one.

    Args:
        source_datapipe: The records.
        batch_size: The most records in a batch.
        max_tokens: The most tokens in a batch once it is padded. A longer record is a batch by itself.
        length: Gives a record's length.
        pool_size: How many records are sorted together.
        shuffle: Hand over a pool's batches in random order, and not the shortest first.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.datapipes.LengthBucketer(["barn owl", "jay", "red kite", "tit"], 2, shuffle=False))
        [['jay', 'tit'], ['barn owl', 'red kite']]
    """

    def __init__(
        self,
        source_datapipe: Iterable[T],
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        length: Callable[[Any], int] = len,
        pool_size: int = 4096,
        shuffle: bool = True,
    ) -> None:
        self.source_datapipe, self._op = source_datapipe, Bucket(batch_size, max_tokens, length, pool_size, shuffle)
        self.seed: int | None = None

    def set_seed(self, seed: int) -> Self:
        """Seed the order of the batches in the next pass, and return this pipe. Loaders call this each epoch.

        Args:
            seed: Decides that order.

        Example:
            >>> import corpuspipes as cp
            >>> batches = cp.datapipes.LengthBucketer(list("abcdefgh"), 2)
            >>> list(batches.set_seed(7)) == list(batches.set_seed(7))
            True
        """
        self.seed = seed
        return self

    def __iter__(self) -> Iterator[list[T]]:
        seed, self.seed = int(torch.randint(2**62, ())) if self.seed is None else self.seed, None
        yield from self._op.batches(iter(self.source_datapipe), seed)

    def __len__(self) -> int:
        self._op.length(0)  # Refuse before the source is indexed for nothing.
        return self._op.length(len(cast(Sized, self.source_datapipe)))
