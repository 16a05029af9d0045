"""What a DataLoader holds in place of a pipe or a map. It keeps that loader's settings off the pipe."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from corpuspipes._errors import CorpusError, StateError
from corpuspipes._index.iterators import steady
from corpuspipes._loaders.hosts import VARYING
from corpuspipes._loaders.ranks import OTHER_SEED, agree, shared_seed
from corpuspipes._migrations import older_tree
from corpuspipes._ops.base import Node, Sees
from corpuspipes._ops.batching import Bucket
from corpuspipes._ops.packing import Pack
from corpuspipes._ops.runs import read_runs, seeks_runs
from corpuspipes._ops.shard import CHOSEN, Run, ShardSpec, loader_seed, pass_seed, stage_seeds
from corpuspipes.datapipes import _graphs as graphs
from corpuspipes.datapipes._base import BasePipe, PipeSettings
from corpuspipes.datapipes._foreign import Foreign, opaque_stage, tree_of
from corpuspipes.datapipes._maps import BaseMap
from corpuspipes.datapipes._torch_private import Portable, world


class Schedule:
    """What a trainer knows of a loader's epochs. This one stands for no trainer."""

    deals = False  # Whether the trainer divides the records among the ranks itself.
    counts = False  # Whether it asks for the length once, and ends every epoch there.
    predicts = False  # Whether it needs them in order.
    step: int | None = None  # The records that it takes from a worker at once, if that is not a batch.
    gap = range(0)  # The positions that it would skip, which need not be read.
    last_step: torch.Tensor | None = None  # Where a worker is to note how many records its last step has.

    def epoch_and_seed(self) -> tuple[int, int] | None:
        """Of the pass that is starting. All ranks and all runs of a script share the seed."""
        return None

    def is_past_loaded_state(self) -> bool:
        """Whether a state that was just loaded is of an epoch which has had its last batch."""
        return False

    def seed_sampler(self, loader: DataLoader[Any]) -> None:
        """As a pass over a map starts: make its order follow from the epoch."""


def reseed(sampler: Any, seed: int) -> None:
    sampler.generator = sampler.corpuspipes_generator = torch.Generator().manual_seed(seed)


def has_own_generator(sampler: Any) -> bool:
    """One that `reseed` has not given it."""
    return sampler.generator is not None and sampler.generator is not vars(sampler).get("corpuspipes_generator")


class Feed:
    def __init__(self, source: Any) -> None:
        self._source, self.schedule = Portable(source), Schedule()
        self.has_loader = False
        self.replays = False  # Whether the next pass is the latest one again.
        self.older = False  # Whether the next pass finishes an epoch that an earlier release began, in its order.

    @property
    def source(self) -> Any:
        return self._source.value

    def __len__(self) -> int:
        return len(self.source)

    def remade(self) -> Self:
        """For a loader that a framework makes from another's `dataset`, and that is to shuffle as that one does."""
        return type(self)(self.source)


class MapFeed(Feed, Dataset[Any]):
    """No datapipe, or torch would shard the pipes that fill the map, and would hide `__getitems__`."""

    def for_pass(self) -> "MapFeed":
        if self.older and isinstance(source := self.source, BaseMap):
            return MapFeed(BaseMap(older_tree(source._tree, is_map=True)))
        return self

    def __getitem__(self, index: Any) -> Any:
        return self._source.value[index]

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        source = self._source.value
        return source.__getitems__(indices) if hasattr(type(source), "__getitems__") else [source[i] for i in indices]


class Runs(NamedTuple):
    """Workers take turns with `length` adjacent records, of the shard of `rank` among `ranks`."""

    length: int
    ranks: int = 1
    rank: int = 0


class PipeFeed(Feed, IterableDataset[Any]):
    """Looping over it reads the pipe plainly. The loader's iterator gets a `Pass` in its place."""

    def __init__(self, source: Any, shuffle: bool | None = None) -> None:
        super().__init__(source)
        self.shuffle = shuffle
        self.stateful = False  # Then each epoch's seed follows from the last, so that a state decides later epochs too.
        self.in_runs = True  # Where runs are of use.
        self.seed: int | None = None  # Of the latest pass.
        self.run: Run | None = None  # And its place in the run.
        self._has_warned = False
        self._trees: dict[bool, Node] = {}
        self._seeds_for_workers: torch.Tensor | None = None

    def remade(self) -> Self:
        return type(self)(self.source, self.shuffle)

    def __iter__(self) -> Iterator[Any]:
        if (worker := get_worker_info()) and worker.dataset is self:
            raise RuntimeError("This DataLoader's class starts its workers without DataLoader.__iter__. Call that.")
        source: Iterable[Any] = self.source
        return iter(source)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trees": {}, "_seeds_for_workers": None}

    def tree(self, loader: DataLoader[Any]) -> Node:
        tree = self._present_tree(loader)
        return older_tree(tree, is_map=False) if self.older else tree

    def _present_tree(self, loader: DataLoader[Any]) -> Node:
        source = self.source
        if isinstance(source, BasePipe):
            return source._tree
        # A foreign graph that one reader reads in its own order is right as it is.
        exact = world()[0] > 1 or loader.num_workers > 1 or bool(self.shuffle) or graphs.shards_twice(source)
        if exact not in self._trees:
            made = tree_of(source, keeps_state=True) if exact else Foreign(source, Sees.GROUPS, keeps_state=True).node()
            self._trees[exact] = made
        return self._trees[exact]

    def own_settings(self) -> PipeSettings:
        """What the user has set on the pipe, or on one inside a foreign graph."""
        found = [pipe._settings for pipe in graphs.nodes(self.source) if isinstance(pipe, BasePipe)]
        return next((one for one in found if one.epoch is not None), found[0] if found else PipeSettings())

    def runs(self, loader: DataLoader[Any]) -> Runs | None:
        """Predictions need them. So does Accelerate, which drops records from a short batch before the last."""
        schedule, tree = self.schedule, self.tree(loader)
        length = schedule.step or loader.batch_size or 1
        if schedule.deals and world()[0] > 1:
            return Runs(length)
        if passes_shards_to_foreign_stages(tree) or not self.in_runs:
            return None
        # A random order needs no runs. Where they cost nothing, they let Accelerate resume with other workers.
        in_order = not self.shuffle and not tree.varies
        if schedule.deals:
            return Runs(length) if in_order or seeks_runs(tree) else None
        wanted = in_order and loader.num_workers > 1 and (self.stateful or schedule.predicts)
        return Runs(length, *world()) if wanted else None

    def batches(self, loader: DataLoader[Any], rank: int) -> int:
        """Each worker ends with a short batch of its own, unless they read in runs."""
        ranks, runs, size = world()[0], self.runs(loader), loader.batch_size or 1
        count = runs.ranks if runs else ranks * max(loader.num_workers, 1)
        shards = [ShardSpec.of(0, None, count, number) for number in range(rank % count, count, ranks)]
        return sum(each // size if loader.drop_last else -(-each // size) for each in self.tree(loader).counts(shards))

    def start(self, loader: DataLoader[Any]) -> "Pass":
        """Before anything is dealt out: settle the order, and give all readers one corpus."""
        tree, schedule, own = self.tree(loader), self.schedule, self.own_settings()
        if (loader.num_workers > 1 or world()[0] > 1 or self.shuffle) and (stage := opaque_stage(tree)):
            self._tell_of(stage)
        drawn = 0 if schedule.deals else shared_seed(loader.generator)
        (self.seed, self.run), self.replays = self._next_pass(own, drawn), False
        if world()[0] > 1 and not schedule.deals:
            agree(drawn, [node.op.outline() for node in tree.walk()])
            if self.shuffle or (self.shuffle is None and tree.varies):
                agree((drawn, "seed"), self.seed, OTHER_SEED)
        if loader.num_workers > 1:
            tree.pin()
        if loader.persistent_workers:  # They keep the first pass that they were given.
            if self._seeds_for_workers is None:
                self._seeds_for_workers = torch.zeros(24, dtype=torch.uint8).share_memory_()
            self._seeds_for_workers.numpy().view("u8")[:] = self.seed, *self.run
        return Pass(
            Portable([*tree.walk(), self.source]),  # From the sources up, or pickle would recurse along the chain.
            (self.seed, *self.run) if self._seeds_for_workers is None else self._seeds_for_workers,
            own.shuffle if self.shuffle is None else self.shuffle,
            *world(),
            loader.num_workers,
            self.runs(loader),
            schedule.gap,
            schedule.last_step,
            schedule.counts,
            as_torch=passes_shards_to_foreign_stages(tree) and not (schedule.deals and world()[0] > 1),
        )

    def _tell_of(self, stage: str) -> None:
        remedy = f"If {stage} treats each record alone, give its class the attribute per_record = True."
        if self.older:
            raise StateError(f"This checkpoint counts in an order that took {stage} to treat records alone. {remedy}")
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{stage} may count or pair records, so each worker and rank runs it over all of them, and "
                f"shuffle=True draws from a buffer. {remedy}",
                stacklevel=2,
            )

    def _next_pass(self, own: PipeSettings, drawn: int) -> tuple[int, Run]:
        """Its seed follows from the epoch wherever that is known, since a resume cannot rewind torch's generator."""
        if self.replays and self.seed is not None:
            return self.seed, self.run or Run(0, 0)
        run = own.named_run()
        if (told := self.schedule.epoch_and_seed()) is not None:
            run = Run(told[1] if own.seed is None else own.seed, max(told[0], own.epoch or 0))
        if run is not None:
            seed = loader_seed(*run)
        else:
            seed = loader_seed(drawn if self.seed is None else self.seed, "next") if self.stateful else drawn
            run = self.run.following(seed) if self.run else Run(seed, 0)
        # So that a state tells how it was read. A user's seed may be negative, or too long to hand to workers.
        return seed if self.in_runs else seed % CHOSEN, run._replace(seed=run.seed % 2**64)


def passes_shards_to_foreign_stages(tree: Node) -> bool:
    return isinstance(tree.op, Foreign) and tree.op.sees is not Sees.WHOLE


@dataclass(frozen=True, eq=False)
class Pass(IterableDataset[Any]):
    """One epoch of one loader on one rank. Each worker gets a copy, and reads its own shard."""

    nodes: Portable  # The tree's, and then the pipe.
    seeds: tuple[int, int, int] | torch.Tensor  # The pass's, and then its `Run`.
    shuffle: bool | None
    ranks: int
    rank: int
    workers: int
    runs: Runs | None
    gap: range
    last_step: torch.Tensor | None
    is_counted: bool  # Whether it must have as many records as `len` said.
    as_torch: bool  # Whether a foreign graph's stages get the seeds that torch would give them.

    @property
    def source(self) -> Any:
        return self.nodes.value[-1]

    def __iter__(self) -> Iterator[Any]:
        tree, info, runs = self.nodes.value[-2], get_worker_info(), self.runs
        worker, workers = (info.id, self.workers) if info and self.workers else (0, 1)
        seed, *run = self.seeds if isinstance(self.seeds, tuple) else self.seeds.numpy().view("u8").tolist()
        first = next(stage_seeds(seed))
        count, number = runs[1:] if runs else (self.ranks * workers, worker * self.ranks + self.rank)
        shard = ShardSpec.of(pass_seed(first), self.shuffle, count, number, Run(*run))
        if self.as_torch:
            alike = first if seed >= CHOSEN else None
            shard = replace(shard, seeds=tree.op.seeds_as_torch(tree, stage_seeds(seed), alike))
        if self.is_counted:
            _require_length(tree, ShardSpec.of(shard.seed, self.shuffle, run=Run(*run)))
        if runs is None:
            return steady(tree.read(shard))
        records = read_runs(tree, shard, runs.length, worker, workers, self.gap)
        return steady(records if self.last_step is None else _noting_rest(records, runs.length, self.last_step))


def _require_length(tree: Node, shard: ShardSpec) -> None:
    regroups = any(node.varies and isinstance(node.op, Pack | Bucket) for node in tree.walk())
    if (
        regroups
        and tree.seeks
        and not tree.drifts
        and (found := len(tree.index_for(shard))) != (promised := tree.count())
    ):
        raise CorpusError(f"This epoch has {found:,} records, and the trainer expects {promised:,}. {VARYING}")


def _noting_rest(records: Iterable[Any], step: int, note: torch.Tensor) -> Iterator[Any]:
    count = 0
    for record in records:
        count += 1
        yield record
    if count % step:
        note.fill_(count % step)
