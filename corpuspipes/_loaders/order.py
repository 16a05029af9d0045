"""The global order of each epoch."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import msgspec

from corpuspipes._index.base import Index
from corpuspipes._index.graph import fingerprint
from corpuspipes._index.shuffling import within_fences
from corpuspipes._loaders.course import Course
from corpuspipes._loaders.plans import Plans
from corpuspipes._loaders.program import Program
from corpuspipes._loaders.state import Cursor, History
from corpuspipes._migrations import OlderEpoch
from corpuspipes._ops.base import Node
from corpuspipes._ops.shard import Epoch


class Order:
    """It does not depend on the ranks, the workers or the batch size, unless the run has changed inside lanes."""

    def __init__(self, tree: Node, asked: bool | None, seed: int) -> None:
        self._nodes = tree.walk()  # Pickled first and from the sources up, or pickle would follow a chain by recursion.
        self.tree, self.asked, self.seed = tree, asked, seed
        self.shuffle = None if asked is None or (not asked and not tree.varies) else bool(asked)
        self.is_shuffled = tree.varies if self.shuffle is None else self.shuffle
        self._program = Program(tree, self.shuffle, seed)
        self._loaded: Course | None = None
        self._measured: tuple[int, int] | None = None

    def following(self, plans: Plans, history: History) -> "Order":
        """The same program, in a run with that past."""
        return self._on(Course(self._program, plans, history))

    def _on(self, course: Course) -> "Order":
        order = Order(self.tree, self.asked, self.seed)
        order._program, order._loaded = self._program, course
        vars(order)["_identity"] = self._identity
        return order

    def with_past(self, plans: Plans, history: History) -> "Order | None":
        """For a state that has this program's hash. None if it has had changes, and its sources had other names."""
        if len(plans.plans) == 1:
            return (
                self.following(Plans(self.plans.plans, self.plans.files, plans.older), history) if plans.older else self
            )
        names = [[source.name for source in plan.sources] for plan in (plans.plans[-1], self._program.plan)]
        return self.following(plans, history) if names[0] == names[1] else None

    def changed(self, plans: Plans, cursor: Cursor) -> tuple["Order", list[str]]:
        """This program, where it takes over from those plans at the cursor. And what differs from the last of them."""
        place, earlier = (cursor.epoch, cursor.position), plans.until(cursor.epoch, cursor.position)
        later, changes = self._program.after_plans(earlier)
        plan = later.plans.pop()
        course = Course(self._program, later, cursor.history).then(plan, *place)
        is_whole = len(earlier.plans) == len(plans.plans)
        return self._on(course), changes if is_whole else self._program.after_plans(plans)[1]

    def after_older(self, older: "Order", cursor: Cursor) -> "Order":
        """The same, in a run whose present epoch has that order of an earlier release."""
        program = self._program
        trees = list(program.sources.values()) if program.mix else None
        epoch = OlderEpoch.of(cursor.epoch, older.open(cursor.epoch), trees)
        return self.following(msgspec.structs.replace(self.plans, older=epoch), cursor.history)

    def at(self, cursor: Cursor) -> "Order":
        """A run that has gone back to before its last change takes that with it, since the old program is gone."""
        plan = self._loaded.plans.plans[-1] if self._loaded else None
        is_past = plan is None or (plan.epoch, plan.made) <= (cursor.epoch, cursor.position)
        return self if is_past else self.changed(self.plans, cursor)[0]

    @property
    def has_changed(self) -> bool:
        return self._loaded is not None and len(self._loaded.plans.plans) > 1

    @cached_property
    def plans(self) -> Plans:
        return self._loaded.plans if self._loaded else self._program.as_first()

    @cached_property
    def plans_text(self) -> str:
        return self.plans.text()

    def usage(self, cursor: Cursor) -> dict[Any, tuple[int, float]]:
        course, mix = self._loaded or Course(self._program, self.plans, cursor.history), self._program.mix
        names = {mix.key(number): name for number, name in enumerate(mix.names)} if mix else {}
        used = dict.fromkeys(names, (0, 0.0)) | course.usage(cursor.epoch, cursor.position, cursor.history)
        return {names.get(key, key): value for key, value in used.items()}

    def open(self, epoch: int, position: int | None = None) -> Index[Any]:
        """With a `position`, as it was when that was read."""
        if self._loaded and self.has_changed:
            return self._loaded.open(epoch, position)
        return self._program.open(self.tree, epoch)

    def length(self, epoch: int) -> int:
        """A change gives an epoch another. So may documents that are shuffled and then packed or bucketed."""
        varies = self.tree.varies or self._loaded is not None
        if self._measured is None or (self._measured[0] != epoch and varies):
            self._measured = epoch, len(self.open(epoch) if varies else self.tree.open(Epoch(None)))
        return self._measured[1]

    def settings(self) -> dict[str, Any]:
        """The values that decide it, as a state has them."""
        records, data = self._identity
        return {"records": records, "data": data, "seed": self.seed, "shuffle": self.shuffle}

    def difference(
        self, state: Mapping[str, Any], keys: tuple[str, ...] = ("records", "data", "seed", "shuffle")
    ) -> str:
        """What a state has that this order has not, or nothing."""
        others = ((key, state.get(key, "nothing"), self.settings()[key]) for key in keys)
        texts = (f"The state has {key}={a!r}, and this loader has {key}={b!r}." for key, a, b in others if a != b)
        return next(texts, "")

    @cached_property
    def _identity(self) -> tuple[int, str]:
        tree = self.tree.shuffling_mixes(within_fences)[0] if self.shuffle else self.tree
        index, seals = tree.open(Epoch(0)), [seal for node in self._nodes for seal in node.op.seal()]
        return len(index), fingerprint([index.identity(), seals] if seals else index.identity())

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("plans", "plans_text")}
