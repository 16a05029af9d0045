"""The global order of each epoch."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.graph import fingerprint
from corpuspipes._index.shuffling import within_fences
from corpuspipes._ops.base import Node
from corpuspipes._ops.shard import Epoch, Run


class Order:
    """It does not depend on the ranks, the workers or the batch size."""

    def __init__(self, tree: Node, asked: bool | None, seed: int) -> None:
        self._nodes = tree.walk()  # Pickled first and from the sources up, or pickle would follow a chain by recursion.
        self.tree, self.asked, self.seed = tree, asked, seed
        self.shuffle = None if asked is None or (not asked and not tree.varies) else bool(asked)
        self.is_shuffled = tree.varies if self.shuffle is None else self.shuffle
        self._measured: tuple[int, int] | None = None

    def open(self, epoch: int) -> Index[Any]:
        seed = None if self.shuffle is False else derive_seed(self.seed, epoch)
        return self.tree.open(Epoch(seed, Run(self.seed, epoch)), within_fences if self.shuffle else None)

    def length(self, epoch: int) -> int:
        """Documents that are shuffled and then packed or bucketed may give another in each epoch."""
        if self._measured is None or (self._measured[0] != epoch and self.tree.varies):
            self._measured = epoch, len(self.open(epoch) if self.tree.varies else self.tree.open(Epoch(None)))
        return self._measured[1]

    def settings(self) -> dict[str, Any]:
        """The values that decide it, as a state has them."""
        records, data = self._identity
        return {"records": records, "data": data, "seed": self.seed, "shuffle": self.shuffle}

    def difference(self, state: Mapping[str, Any]) -> str:
        """What a state has that this order has not, or nothing."""
        others = ((key, state.get(key, "nothing"), ours) for key, ours in self.settings().items())
        texts = (f"The state has {key}={a!r}, and this loader has {key}={b!r}." for key, a, b in others if a != b)
        return next(texts, "")

    @cached_property
    def _identity(self) -> tuple[int, str]:
        tree = self.tree.shuffling_mixes(within_fences)[0] if self.shuffle else self.tree
        index, seals = tree.open(Epoch(0)), [seal for node in self._nodes for seal in node.op.seal()]
        return len(index), fingerprint([index.identity(), seals] if seals else index.identity())
