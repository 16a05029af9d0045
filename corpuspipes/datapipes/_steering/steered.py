"""How a flow behaves as a datapipe: its length, its order in an epoch and its shard."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self, TypeVar

import torch
from torch.utils.data import DataLoader, IterDataPipe, MapDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import ShardingFilter
from torch.utils.data.graph_settings import apply_random_seed

from corpuspipes._arguments import at_least
from corpuspipes._index.dealing import evened
from corpuspipes._index.graph import inputs_first
from corpuspipes.datapipes._flows import Flow, Reseeded, Share, Shuffled, Sought
from corpuspipes.datapipes._steering import graphs, insides, ranks, refusals, runs, stack, trainers
from corpuspipes.datapipes._steering.control import EpochShuffler, Upstream, Wishes
from corpuspipes.datapipes._steering.foreign import flow_of, made_exact

T_co = TypeVar("T_co", covariant=True)


class _Origins:
    """The pipes that a chain began with. Only they show in its graph, since torch walks a shared node many times."""

    def __init__(self, *parents: "_Origins | Steered[Any]") -> None:
        self.parents = parents

    def stages(self) -> list["Steered[Any]"]:
        found: list[Any] = inputs_first(self, lambda node: node.parents if isinstance(node, _Origins) else ())
        stages = list({id(pipe._flow): pipe._as_stage() for pipe in found if isinstance(pipe, Steered)}.values())
        self.parents = tuple(stages)
        return stages


class Steered(graphs.Ours, insides.Unwrapped[T_co], IterDataPipe[T_co]):
    def __init__(self, flow: Flow, *stages: IterDataPipe[Any]) -> None:
        earlier = [stage for stage in stages if isinstance(stage, Steered)]
        self._flow = flow
        # What the user set carries over to later pipes. What a loader set does not.
        self._seed: int | None = next((pipe._seed for pipe in earlier if pipe._seed is not None), None)
        self._epoch: int | None = next((pipe._epoch for pipe in earlier if pipe._epoch is not None), None)
        self._origins: _Origins | None = _Origins(*(pipe._origins or pipe for pipe in earlier)) if earlier else None
        self._node: Any = None if earlier else ShardingFilter(EpochShuffler(Upstream(stages), Wishes(), _prepare))

    def _as_stage(self) -> Self:
        """A copy without controls, so that a loader of a later pipe finds one set and leaves this pipe as it is."""
        if isinstance(self._node, Upstream):
            return self
        stage = object.__new__(type(self))
        vars(stage).update(vars(self), _node=self._controls()[1].datapipe)
        return stage

    def _controls(self) -> tuple[ShardingFilter, EpochShuffler]:
        if not isinstance(self._node, ShardingFilter):  # Made late, because most pipes are only a step to another.
            upstream = Upstream(self._origins.stages()) if self._origins else self._node
            self._node = ShardingFilter(EpochShuffler(upstream, Wishes(seed=self._seed, epoch=self._epoch), _prepare))
        node: Any = self._node
        return node, node.source_datapipe

    def _settings(self) -> tuple[Wishes, tuple[int, int] | None]:
        """What the caller is to get: the shuffle and seed, and the shard if one was set."""
        node, shuffler = self._controls()
        if (wishes := shuffler.dataloaders_wishes()) is not None:
            if wishes.shuffle is None:
                wishes.shuffle = shuffler.own.shuffle
            return wishes, insides.shard_of(node)
        left_over = shuffler.has_served_dataloader()
        return shuffler.own, insides.shard_of(insides.without_dataloaders_shard(node) if left_over else node)

    def _iterate(self) -> Iterator[T_co]:
        # The settings are read now, because another loader may change them. The work waits for the first record.
        (wishes, applied), worker = self._settings(), get_worker_info()
        if (hiding := trainers.shard_over(self)) is not None:
            refusals.check_hidden_stages(hiding.dataset._datapipe)
            wishes = self._controls()[1].wishes_under(hiding)
            refusals.check_trainer_resume()
        is_random = bool(wishes.shuffle) or runs.is_random(self._flow)
        if wishes.runs is not None:
            share = Share.of(wishes.next_seed(True) if is_random else 0, wishes.shuffle, *wishes.runs[1:])
            return runs.read_runs(self._flow, share, wishes.runs.length)
        refusals.check_nodes(self, sharded=bool(applied), order_varies=is_random and wishes.epoch is None)
        if not applied and worker and worker.num_workers > 1:
            warnings.warn(
                "Each worker is reading every record, because the loader cannot see this pipe. Hand the loader "
                "a datapipe, and not a dataset that wraps one.",
                stacklevel=3,
            )
        shards, shard = applied if applied and not _fills_a_map() else (1, 0)
        return self._flow.read(
            Share.of(wishes.next_seed(shards > 1) if is_random else 0, wishes.shuffle, shards, shard)
        )

    def __len__(self) -> int:
        asker, (world_size, rank) = stack.asking_loader(), insides.world()
        if asker is None:
            return sum(self._flow.counts([Share.of(0, None, *self._settings()[1] or (1, 0))]))
        shards, loader = world_size * asker.workers, stack.calling_loader()
        if loader is not None and (in_runs := runs.runs_for(loader, self._controls()[1].shuffle_of(loader))):
            return sum(self._flow.counts([Share.of(0, None, in_runs.ranks, in_runs.rank)]))
        counts = self._flow.counts([Share.of(0, None, shards, shard) for shard in range(rank, shards, world_size)])
        if len(counts) == 1:
            return counts[0]
        # The loader only divides by its batch size, and each worker ends with a short batch of its own.
        return sum(evened(count, asker.batch_size, "drop" if asker.drop_last else "pad") for count in counts)

    def __next__(self) -> NoReturn:
        raise TypeError("A pipe is not an iterator. Call iter first, as in next(iter(dataset)).")

    def __getstate__(self) -> Any:
        if self._node is None:
            self._controls()
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        if IterDataPipe.getstate_hook is not None:  # torch is only walking the graph.
            return state
        # Pickled from the sources up, because pickle would follow a long chain by recursion.
        flows = self._flow.every_flow()
        plans = [plan for flow in flows if isinstance(flow, Sought) for plan in flow.plan.every_plan()]
        return {"_parts": [*plans, *flows], **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).pop("_parts", None)
        # DataLoader2 works on a pickled copy, which must not carry an earlier DataLoader's shard.
        if isinstance(self._node, ShardingFilter) and self._controls()[1].has_served_dataloader():
            self._node = insides.without_dataloaders_shard(self._node)

    @insides.form
    def set_epoch(self, epoch: int) -> None:
        """Give every pass from now on this epoch's order, which is the same in every process and in every run.

        The order follows from the epoch and from `set_seed`'s seed, or else 0. It holds under a DataLoader too.

        Args:
            epoch: Its number, from 0.

        Example:
            >>> import corpuspipes as cp
            >>> pipe = cp.datapipes.IterToMapConverter(range(50)).to_iter_datapipe().shuffle()
            >>> pipe.set_epoch(3)
            >>> list(pipe) == list(pipe)
            True
        """
        self._epoch = self._controls()[1].own.epoch = at_least(0, "epoch", epoch)

    # Scripts call the next three on torchtext's pipes. They are properties because loaders take any node that has
    # such a method for a control of its own.

    @property
    def set_shuffle(self) -> Callable[..., Self]:
        """`set_shuffle(shuffle=True)` switches shuffling each epoch on or off, and returns this pipe.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().shuffle().set_shuffle(False))
            ['a', 'b', 'c', 'd']
        """

        def set_shuffle(shuffle: bool = True) -> Any:
            self._switch_shuffle(bool(shuffle))
            shuffler = self._controls()[1]
            shuffler.own.shuffle = shuffler.latest.shuffle = shuffler.visits.shuffles = None
            return self

        return set_shuffle

    def _switch_shuffle(self, shuffle: bool) -> None:
        flow = self._flow.inputs[0] if isinstance(self._flow, Reseeded) else self._flow
        self._flow = flow if shuffle and isinstance(flow, Shuffled) else Reseeded(flow, shuffle)

    @property
    def set_seed(self) -> Callable[[int], Self]:
        """`set_seed(seed)` seeds the passes that no loader seeds, and returns this pipe.

        Example:
            >>> import corpuspipes as cp
            >>> first, second = (cp.files("abcd.txt").read_lines().shuffle().set_seed(7) for _ in range(2))
            >>> list(first) == list(second)
            True
        """

        def set_seed(seed: int) -> Any:
            self._seed = seed
            self._controls()[1].set_seed(seed)
            return self

        return set_seed

    @property
    def apply_sharding(self) -> Callable[..., None]:
        """`apply_sharding(shards, shard)` limits this pipe to one shard, until a loader sets another.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines()
            >>> letters.apply_sharding(2, 1)
            >>> list(letters)
            ['b', 'd']
        """
        return lambda *args, **kwargs: self._controls()[0].apply_sharding(*args, **kwargs)


def _fills_a_map() -> bool:
    """A DataLoader also shards the pipes above a MapDataPipe, though its sampler deals out the map's keys."""
    reader = get_worker_info() or stack.calling_iterator()
    return isinstance(insides.dataset_of(reader), MapDataPipe)


def flows_in(dataset: object) -> list[Flow]:
    return [flow for node in graphs.nodes(dataset) if isinstance(node, Steered) for flow in node._flow.every_flow()]


def order_needs_epoch(wrapper: object) -> bool:
    """Whether a pipe in this DataLoader's wrapper is shuffled anew in each epoch, and has not been told which it is."""
    pipes = [node for node in graphs.nodes(wrapper) if isinstance(node, Steered) and node._epoch is None]
    return any(pipe._controls()[1].asked_with(wrapper) or runs.is_random(pipe._flow) for pipe in pipes)


def _prepare(loader: DataLoader[Any], iterator: Any, seed: int) -> None:
    """Before a DataLoader deals anything out: make its graph exact, and give all its readers one corpus."""
    if "_corpuspipes_prepared" in vars(iterator):
        return
    vars(iterator)["_corpuspipes_prepared"] = True
    wrapper, several_ranks = insides.innermost_wrapper(loader), insides.world()[0] > 1
    divides = several_ranks or loader.num_workers > 1 or insides.remembered_shuffle(loader, None)
    prepared = trainers.accelerates(loader)
    if prepared is not None and several_ranks and not isinstance(wrapper._datapipe, graphs.Ours):
        wrapper._datapipe = Steered(flow_of(wrapper._datapipe))  # Only a pipe of ours can be read in runs.
        apply_random_seed(wrapper, torch.Generator().manual_seed(seed))
    elif graphs.shards_twice(wrapper) or (divides and not graphs.shards_exactly(wrapper)):
        wrapper._datapipe = made_exact(wrapper._datapipe, Steered)
        apply_random_seed(wrapper, torch.Generator().manual_seed(seed))
    flows = flows_in(wrapper)
    _check_trainers(loader, wrapper, prepared)
    if several_ranks:
        ranks.agree(seed, [flow.outline() for flow in flows])
    if loader.num_workers > 1:
        for flow in flows:
            flow.pin()


def prepare_over_map(seed: int) -> None:
    """The same for a pipe of torch's over a map of ours, such as the map's `shuffle()`."""
    loader, iterator = stack.calling_loader(), stack.calling_iterator()
    if (
        loader is not None
        and iterator is not None
        and graphs.repeats_our_map(insides.innermost_wrapper(loader)._datapipe)
    ):
        _prepare(loader, iterator, seed)


def _check_trainers(loader: DataLoader[Any], wrapper: Any, prepared: Any) -> None:
    refusals.check_lightning_resume(loader)
    if isinstance(pipe := wrapper._datapipe, Steered):
        refusals.check_lightning_steps(loader, pipe._flow, pipe._controls()[1].latest.runs is not None)
    if prepared is not None:
        refusals.check_trainer_resume()
