"""The global order of each epoch."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.graph import fingerprint
from corpuspipes._ops.base import Node
from corpuspipes._ops.shard import Epoch


class Order:
    """It does not depend on the ranks, the workers or the batch size."""

    def __init__(self, tree: Node, asked: bool | None, seed: int) -> None:
        self._nodes = tree.walk()  # Pickled first and from the sources up, or pickle would follow a chain by recursion.
        self.tree, self.asked, self.seed = tree, asked, seed
        self.shuffle = None if asked is None or (not asked and not tree.varies) else bool(asked)

    def open(self, epoch: int) -> Index[Any]:
        seed = None if self.shuffle is False else derive_seed(self.seed, epoch)
        return self.tree.open(Epoch(seed), bool(self.shuffle))

    def __len__(self) -> int:
        return self._measured[0]

    def settings(self) -> dict[str, Any]:
        """The values that decide it, as a state has them."""
        records, data = self._measured
        return {"records": records, "data": data, "seed": self.seed, "shuffle": self.shuffle}

    def difference(self, state: Mapping[str, Any]) -> str:
        """What a state has that this order has not, or nothing."""
        others = ((key, state.get(key, "nothing"), ours) for key, ours in self.settings().items())
        texts = (f"The state has {key}={a!r}, and this loader has {key}={b!r}." for key, a, b in others if a != b)
        return next(texts, "")

    @cached_property
    def _measured(self) -> tuple[int, str]:
        index = self.tree.open(Epoch(0))
        return len(index), fingerprint(index.identity())
