"""How a plan behaves as a datapipe: its length, its order in an epoch and its shard."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Self, TypeVar

from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import ShardingFilter

from corpuspipes._index.dealing import evened, open_epoch, read_dealt
from corpuspipes._index.iterators import joined
from corpuspipes._index.plans import Epoch, Plan, Reshuffled, Settled
from corpuspipes.datapipes._steering import insides
from corpuspipes.datapipes._steering.control import EpochShuffler, Upstream

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Evening = Literal["drop", "pad"]


def loaders_share(length: int, even: str | None) -> int | None:
    """If a DataLoader is asking for a length, the answer from which it works out this rank's batches."""
    loader = insides.asking_loader()
    if loader is None:
        return None
    ranks, rank = insides.world()
    shards = ranks * loader.workers
    shares = (len(range(i, evened(length, shards, even), shards)) for i in range(rank, shards, ranks))
    # Each worker ends with a short batch of its own.
    return sum(evened(share, loader.batch_size, "drop" if loader.drop_last else "pad") for share in shares)


class Seekable(insides.Unwrapped[T_co], IterDataPipe[T_co]):
    def __init__(self, plan: Plan[T_co], *stages: IterDataPipe[Any]) -> None:
        earlier = [stage for stage in stages if isinstance(stage, Seekable)]
        self._plan = plan
        # What the user set carries over to later pipes. What a loader set does not.
        self._even: Evening | None = next((pipe._even for pipe in earlier if pipe._even), None)
        self._seed: int | None = next((pipe._seed for pipe in earlier if pipe._seed is not None), None)
        self._node: Any = Upstream(stage._as_stage() if isinstance(stage, Seekable) else stage for stage in stages)
        self._controls()[1].seed = self._seed

    def _as_stage(self) -> Self:
        """A copy without controls, so that a loader of a later pipe finds one set and leaves this pipe as it is."""
        stage = object.__new__(type(self))
        vars(stage).update(vars(self), _node=self._controls()[1].datapipe)
        return stage

    def _controls(self) -> tuple[ShardingFilter, EpochShuffler]:
        if isinstance(self._node, Upstream):
            self._node = ShardingFilter(EpochShuffler(self._node))
        return self._node, self._node.source_datapipe

    def _shard(self) -> tuple[int, int] | None:
        node, shuffler = self._controls()
        if shuffler.seeded_by_dataloader and not insides.in_dataloader():
            node = insides.without_dataloaders_shard(node)
        return insides.shard_of(node)

    def _iterate(self) -> Iterator[T_co]:
        # The settings are read now, because another loader may change them. The work waits for the first record.
        (_, shuffler), applied = self._controls(), self._shard()
        shards, shard = applied or (1, 0)
        if not applied and (worker := get_worker_info()) and worker.num_workers > 1:
            warnings.warn(
                "Each worker is reading every record, because the loader cannot see this pipe. Hand the loader "
                "a datapipe, and not a dataset that wraps one.",
                stacklevel=3,
            )
        plan, shuffle, even = self._plan, shuffler.shuffle_now(), self._even
        seed = shuffler.next_seed(shards > 1) if shuffle or plan.reshuffles() else 0

        def start() -> Iterator[Iterable[T_co]]:
            index = open_epoch(plan, shuffle, seed)
            yield index if shards == 1 else read_dealt(index, range(evened(len(index), shards, even)), shards, shard)

        return joined(start())

    def __len__(self) -> int:
        length = len(self._plan.open(Epoch(None)))
        if (share := loaders_share(length, self._even)) is not None:
            return share
        shards, shard = self._shard() or (1, 0)
        return len(range(shard, evened(length, shards, self._even), shards))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # DataLoader2 works on a pickled copy, which must not carry an earlier DataLoader's shard.
        if isinstance(self._node, ShardingFilter) and self._controls()[1].seeded_by_dataloader:
            self._node = insides.without_dataloaders_shard(self._node)

    # Scripts call the next three on torchtext's pipes. They are properties because loaders take any node that has
    # such a method for a control of its own.

    @property
    def set_shuffle(self) -> Callable[..., Self]:
        """`set_shuffle(shuffle=True)` switches shuffling each epoch on or off, and returns this pipe."""

        def set_shuffle(shuffle: bool = True) -> Any:
            self._plan = Reshuffled(self._plan) if shuffle else Settled(self._plan)
            shuffler = self._controls()[1]
            shuffler.wanted = shuffler.dataloaders_wish = None
            return self

        return set_shuffle

    @property
    def set_seed(self) -> Callable[[int], Self]:
        """`set_seed(seed)` seeds the passes that no loader seeds, and returns this pipe."""

        def set_seed(seed: int) -> Any:
            self._seed = seed
            self._controls()[1].set_seed(seed)
            return self

        return set_seed

    @property
    def apply_sharding(self) -> Callable[..., None]:
        """`apply_sharding(shards, shard)` limits this pipe to one shard, until a loader sets another."""
        return lambda *args, **kwargs: self._controls()[0].apply_sharding(*args, **kwargs)
