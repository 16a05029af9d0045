"""The global order of each epoch."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.dealing import open_epoch
from corpuspipes._index.graph import fingerprint
from corpuspipes._index.plans import Epoch, Plan


class Order:
    """It does not depend on the ranks, the workers or the batch size."""

    def __init__(self, plan: Plan[Any], wish: bool | None, seed: int) -> None:
        self.plan, self.wish, self.seed = plan, wish, seed
        self.shuffle = None if wish is None or (not wish and not plan.reshuffles()) else bool(wish)

    def open(self, epoch: int) -> Index[Any]:
        return open_epoch(self.plan, self.shuffle, derive_seed(self.seed, epoch))

    def __len__(self) -> int:
        return self._measured[0]

    def settings(self) -> dict[str, Any]:
        """The values that decide it, as a state has them."""
        records, data = self._measured
        return {"records": records, "data": data, "seed": self.seed, "shuffle": self.shuffle}

    def fits(self, state: Mapping[str, Any]) -> bool:
        return all(state.get(key) == ours for key, ours in self.settings().items())

    @cached_property
    def _measured(self) -> tuple[int, str]:
        index = self.plan.open(Epoch(0))
        return len(index), fingerprint(index.identity())
