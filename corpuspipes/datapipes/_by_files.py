"""`stream()`: reading with no index, which loaders shard and shuffle by whole files."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from corpuspipes._index.choices import Transformed
from corpuspipes._index.iterators import joined
from corpuspipes._index.plans import Epoch, Joined, Plan, View
from corpuspipes._index.views import Mapped, Slice
from corpuspipes._leaves.base import Leaf, in_turn
from corpuspipes._leaves.corpus import Corpus, Parsed
from corpuspipes.datapipes._flows import Chained, Counted, Flow, Piped, Share, Sought
from corpuspipes.datapipes._stages import Map, Stage, Window


class ByFiles(Flow):
    def __init__(self, plan: Parsed[Any]) -> None:
        self.plan = plan

    def _leaves(self) -> Sequence[Leaf[Any]]:
        index: Any = self.plan.open(Epoch(None))
        return index.parts if isinstance(index, Corpus) else [index]

    def read(self, share: Share) -> Iterator[Any]:
        return joined(map(self._read, [share]))

    def _read(self, share: Share) -> Iterable[Any]:
        leaves, seed = self._leaves(), share.seed_for(self) if share.shuffled else share.file_seed
        order = list(range(len(leaves)))
        if seed is not None:
            random.Random(seed).shuffle(order)
        if not 0 < len(order) < share.shards:
            return in_turn(leaves[number] for number in order[share.shard :: share.shards])
        # Too few files, so several readers go through each, and take its records in turn.
        turn, file = divmod(share.shard, len(order))
        return islice(leaves[order[file]], turn, None, len(range(file, share.shards, len(order))))

    def counts(self, shares: Sequence[Share]) -> list[int]:
        raise TypeError("stream() has no length, because it builds no index. Leave it out, or use set_length().")

    def pin(self) -> None:
        self.plan.pin()

    def outline(self) -> object:
        return len(self._leaves())


def piped_stage(plan: Plan[Any]) -> Stage | None:
    """The stage that does a plan's last step on a stream, if that step gives one result for each record."""
    if not isinstance(plan, View):
        return None
    options: dict[str, Any] = plan.options
    if plan.make is Mapped:
        return Map(options["function"])
    return options["transform"] if plan.make is Transformed else None


def window_of(plan: Plan[Any]) -> Window | None:
    """The same for a step that keeps a range of the records."""
    if not isinstance(plan, View) or plan.make is not Slice:
        return None
    options: dict[str, Any] = plan.options
    return Window(options["start"], options["stop"])


def by_files(plan: Plan[Any]) -> Flow:
    """The flow that gives a plan's records in order without seeking."""
    if isinstance(plan, Parsed):
        return ByFiles(plan)
    if not any(isinstance(source, Parsed) for source in plan.every_plan()):
        return Sought(plan)  # It needs no indexing.
    if isinstance(plan, Joined):
        return Chained(*map(by_files, plan.inputs))
    if (stage := piped_stage(plan)) is not None:
        return Piped(stage, by_files(plan.inputs[0]))
    if (window := window_of(plan)) is not None:
        return Counted(window, by_files(plan.inputs[0]))
    raise TypeError(
        "A step before stream() needs an index. Call stream() straight after the reader, and then that step."
    )
