"""How a tree of stages behaves as a datapipe that no loader of torch's reads: its length, its order and its shard."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, Self, TypeVar

import torch
from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import IterableWrapper, ShardingFilter, Shuffler

from corpuspipes._arguments import at_least
from corpuspipes._ops.base import Node
from corpuspipes._ops.ordering import SetShuffle, Shuffle
from corpuspipes._ops.shard import Run, ShardSpec, pass_seed
from corpuspipes._ops.sources import Read
from corpuspipes.datapipes import _hidden as hidden
from corpuspipes.datapipes import _torch_private as torch_private
from corpuspipes.datapipes._forms import form
from corpuspipes.datapipes._graphs import Ours

T_co = TypeVar("T_co", covariant=True)


def random_seed(generator: torch.Generator | None = None) -> int:
    """Drawn as torch draws its own."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator))


@dataclass
class PipeSettings:
    """What was set on the pipe itself. A DataLoader's settings live in its feed."""

    seed: int | None = None
    epoch: int | None = None
    shuffle: bool | None = None  # None leaves the pipe's own shuffles on and adds none.
    passes: int = 0
    run: Run | None = None  # Of the latest pass that drew its seed.

    def named_run(self) -> Run | None:
        return None if self.epoch is None else Run(self.seed or 0, self.epoch)

    def next_pass(self, sharded: bool) -> tuple[int, Run]:
        """Its seed, and its place in the run."""
        if run := self.named_run():
            return run.epoch_seed(), run
        if self.seed is None and not sharded:
            drawn = random_seed()
            self.run = self.run.following(drawn) if self.run else Run(drawn, 0)
            return drawn, self.run
        # Shards must agree even with no fresh seed, as in a second pass. Their generators do not.
        run, self.passes = Run(self.seed or 0, self.passes), self.passes + 1
        return pass_seed(*run), run


class _Switches(Shuffler[Any]):
    """Passes on to the settings what DataLoader2, or a function of torch's, tells the shufflers of a graph."""

    def __init__(self, settings: PipeSettings) -> None:
        super().__init__(IterableWrapper(()))
        self.settings = settings

    def set_shuffle(self, shuffle: bool = True) -> Self:
        self.settings.shuffle = bool(shuffle)
        return self

    def set_seed(self, seed: int) -> Self:
        self.settings.seed, self.settings.passes = seed, 0
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Switches, (self.settings,)


class BasePipe(Ours, torch_private.Unwrapped[T_co], IterDataPipe[T_co]):
    _filter: ShardingFilter | None = None
    _only_shown = False

    def __init__(self, tree: Node, *earlier: object) -> None:
        """`earlier` are the pipes that it is made from, whose seed and epoch carry over."""
        ours = [pipe for pipe in earlier if isinstance(pipe, BasePipe)]
        seed = next((pipe._settings.seed for pipe in ours if pipe._settings.seed is not None), None)
        epoch = next((pipe._settings.epoch for pipe in ours if pipe._settings.epoch is not None), None)
        self._tree = tree
        self._assigned = next((pipe._assigned for pipe in earlier if isinstance(pipe, Ours) and pipe._assigned), None)
        self._settings: PipeSettings = PipeSettings(seed, epoch)

    def _controls(self) -> ShardingFilter:
        """Nodes for torch's graph, which are never iterated. Made late, because most pipes are only a step to another.

        DataLoader2 matches the filter's class exactly, and shares its seed only with the nodes above it.
        """
        if self._filter is None:
            self._filter = ShardingFilter(_Switches(self._settings))
        return self._filter

    def _shard(self) -> tuple[int, int] | None:
        return None if self._filter is None else torch_private.shard_of(self._filter)

    def _is_random(self) -> bool:
        return bool(self._settings.shuffle) or self._tree.varies

    def _iterate(self) -> Iterator[T_co]:
        if self._assigned is not None:
            return self._tree.read(self._assigned)
        shard = self._shard()
        if (hiding := hidden.current.get()) is not None and shard is None:
            raise hiding.refusal(self)
        count, number = shard or (1, 0)
        seed, run = self._settings.next_pass(count > 1) if self._is_random() else (0, None)
        records = self._tree.read(ShardSpec.of(seed, self._settings.shuffle, count, number, run))
        return records if hiding is None else hidden.excused(records)

    def __len__(self) -> int:
        return sum(self._tree.counts([ShardSpec.of(0, None, *self._shard() or (1, 0))]))

    def __bool__(self) -> bool:
        return not self._tree.seeks or self._tree.drifts or len(self) > 0  # A stream may have no length to ask for.

    def __next__(self) -> NoReturn:
        raise TypeError("A pipe is not an iterator. Call iter first, as in next(iter(dataset)).")

    def __repr__(self) -> str:
        return repr(self._tree)

    __str__ = __repr__

    def __getstate__(self) -> Any:
        if not torch_private.is_walking_graph():
            return {"_nodes": self._tree.walk(), **vars(self)}  # Or pickle would follow a long chain by recursion.
        # Its graph has the stages that it began with, and no others: torch walks a shared node many times.
        reads = [(node, node.op) for node in self._tree.walk() if isinstance(node.op, Read)]
        if self._only_shown:
            return [op.stage for _, op in reads]
        return [self._controls(), *(_shown(node, op.parser or BasePipe) for node, op in reads)]

    @form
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
        self._settings.epoch = at_least(0, "epoch", epoch)

    # The next three are properties, because torch takes any node that has such a method for a control of its own.

    @property
    def set_shuffle(self) -> Callable[..., Self]:
        """`set_shuffle(shuffle=True)` switches shuffling each epoch on or off, and returns this pipe.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().shuffle().set_shuffle(False))
            ['a', 'b', 'c', 'd']
        """

        def set_shuffle(shuffle: bool = True) -> Any:
            tree = self._tree
            if not tree.seeks and isinstance(tree.op, SetShuffle):
                tree = tree.inputs[0]
            has_buffer = not tree.seeks and isinstance(tree.op, Shuffle)
            self._tree = tree if shuffle and has_buffer else Node(SetShuffle(bool(shuffle)), tree)
            self._settings.shuffle = None
            return self

        return set_shuffle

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
            self._settings.seed, self._settings.passes = seed, 0
            return self

        return set_seed

    @property
    def apply_sharding(self) -> Callable[..., None]:
        """`apply_sharding(shards, shard)` limits this pipe to one shard, wherever no loader sets another.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines()
            >>> letters.apply_sharding(2, 1)
            >>> list(letters)
            ['b', 'd']
        """
        return lambda *args, **kwargs: self._controls().apply_sharding(*args, **kwargs)


def _shown(node: Node, kind: Any) -> BasePipe[Any]:
    """A parse stage for the graph, with no controls of its own."""
    stage: BasePipe[Any] = object.__new__(kind)
    BasePipe.__init__(stage, node)
    stage._only_shown = True
    return stage
