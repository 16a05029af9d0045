"""Other libraries' datapipes as an op of our tree, and our trees inside their graphs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from torch.utils.data import IterDataPipe

from corpuspipes._errors import CorpusError
from corpuspipes._hashing import derive_seed
from corpuspipes._index.iterators import joined
from corpuspipes._ops.base import Node, Op, Sees
from corpuspipes._ops.fixed_order import FixedOrder
from corpuspipes._ops.ordering import MemoryCache
from corpuspipes._ops.shard import Epoch, Run, ShardSpec, pass_seed
from corpuspipes.datapipes import _graphs as graphs
from corpuspipes.datapipes import _torch_private as torch_private
from corpuspipes.datapipes._base import BasePipe, random_seed
from corpuspipes.datapipes._torch_private import stock_name

T = TypeVar("T")


class Port(graphs.Ours, torch_private.Unwrapped[Any], IterDataPipe[Any]):
    """A tree as the source of a foreign stage. No loader can steer it: `Foreign` gives it its shard."""

    def __init__(self, tree: Node, pipe: BasePipe[Any] | None = None) -> None:
        """`pipe` is the one that it stands for, whose methods a user's stage may call."""
        self._tree, self._pipe = tree, pipe
        self.assign(tree, None)

    def __getattr__(self, name: str) -> Any:
        pipe = vars(self).get("_pipe")
        if pipe is None or name.startswith("_"):
            return super().__getattr__(name)
        twin = object.__new__(type(pipe))
        vars(twin).update(vars(pipe), _assigned=self._assigned)
        return getattr(twin, name)

    def assign(self, tree: Node, shard: ShardSpec | None) -> None:
        """`tree` is the node's input for this port, which a rewritten node may have replaced."""
        self._input, self._shard, self._passes, self._epoch = tree, shard, 0, self._set_epoch()
        self._assigned = shard if shard is not None and shard.count > 1 else None

    def _set_epoch(self) -> Run | None:
        return None if self._pipe is None else self._pipe._settings.named_run()

    def _iterate(self) -> Iterator[Any]:
        shard, self._passes = self._shard or ShardSpec.of(random_seed()), self._passes + 1
        if (run := self._set_epoch()) is not None and run != self._epoch:  # The stage has just named an epoch.
            seed = run.epoch_seed()
            return self._input.read(replace(shard, seed=seed, epoch=Epoch(shard.epoch.seed and seed, run), seeds={}))
        return self._input.read(shard.again(self._passes - 1) if self._passes > 1 else shard)

    def __len__(self) -> int:
        return sum(self._input.counts([self._shard or ShardSpec.of()]))

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_shard": None, "_assigned": None}  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: object) -> "Port":
        return self


class Foreign(Op):
    """A foreign graph, steered as torch would steer it. Its inputs are the trees of ours in it.

    A `private` graph was made for this op, and is steered as it is. Any other is copied for each pass. With
    `keeps_state`, the copy of a stage that may remember something shares its attributes with the original.
    """

    name, written = "datapipe", ""

    def __init__(self, pipe: IterDataPipe[Any], sees: Sees, private: bool = False, keeps_state: bool = False) -> None:
        self.pipe, self.sees, self.private, self.keeps_state = pipe, sees, private, keeps_state
        nodes = graphs.nodes(pipe)
        self._trees = [node._tree for node in nodes if isinstance(node, graphs.Ours)]
        self.stages = [type(node).__name__ for node in nodes if not isinstance(node, graphs.Ours)]
        self.unseen_code = f"another library's {self.stages[0]}"
        seeded = [node for node in nodes if graphs.has_method(node, "set_seed")]
        self.shuffles, self._enabled = len(seeded), [torch_private.is_enabled(node) for node in seeded]
        self.reorders = any(graphs.has_method(node, "set_shuffle") for node in seeded) and any(self._enabled)

    def node(self) -> Node:
        return Node(self, *self._trees)

    def varies(self, node: Node) -> bool:
        return bool(self.shuffles) or super().varies(node)

    def is_endless(self, node: Node) -> bool:
        return graphs.never_ends(self.pipe)  # Any other may end where its inputs do not.

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        whole = self.sees is Sees.WHOLE
        records = joined(map(partial(self._steered, node, counting=False), [shard.whole() if whole else shard]))
        if whole and graphs.is_opaque(self.pipe):  # If it knew its worker, it might divide its records too.
            records = torch_private.outside_worker(records)
        return node.share_of(records, shard) if whole else records

    def counts(self, node: Node, shards: Sequence[ShardSpec]) -> list[int]:
        if self.sees is Sees.WHOLE:
            return node.shares_of(len(self._steered(node, ShardSpec.of(), counting=True)), shards)
        lengths = [len(self._steered(node, ShardSpec.of(0, None, one.count, one.number), True)) for one in shards]
        # A length that was declared is the same for any shard, and stands for all of this rank's records.
        declares = any(
            stock_name(each) in ("", "LengthSetter") for each in graphs.nodes(self.pipe) if not _is_ours(each)
        )
        is_declared = declares and len(shards) > 1 and {*lengths} == {len(self._steered(node, ShardSpec.of(), True))}
        return lengths[:1] if is_declared else lengths

    def is_striped(self, node: Node, shard: ShardSpec) -> bool:
        takes_turns = any("Multiplexer" in stock_name(each) for each in graphs.nodes(self.pipe))
        return takes_turns or super().is_striped(node, shard)

    def recipe(self) -> Mapping[str, Any]:
        return {"classes": self.stages}

    def describe(self, inputs: Sequence[str]) -> str:
        return f"{inputs[0]}.{self.written}" if self.written and inputs else self.stages[0]

    def seeds_as_torch(self, node: Node, draws: Iterable[int], ours_alike: int | None) -> dict[object, int]:
        """What torch would give each stage. With `ours_alike`, each pipe of ours has that seed in place of its draw."""
        stages = [each for each in graphs.nodes(self.pipe) if graphs.has_method(each, "set_seed") or _is_ours(each)]
        pairs = list(zip(stages, draws, strict=False))
        theirs = enumerate(seed for stage, seed in pairs if not _is_ours(stage))
        return {
            **{(node, number): seed for number, seed in theirs},
            **{(node, stage._tree): ours_alike or seed for stage, seed in pairs if _is_ours(stage)},
        }

    def _steered(self, node: Node, shard: ShardSpec, counting: bool) -> IterDataPipe[Any]:
        # A count is asked of a copy, so that a pass which is under way keeps its shard and its seeds.
        in_place, keeps_state = self.private and not counting, self.keeps_state and not counting
        # The branches of a fork must share one copy, unless they are read in different ways.
        copies = shard.copies.setdefault((shard.count, shard.shuffled), {})
        copies.pop(id(self.pipe), None)
        root: IterDataPipe[Any] = self.pipe if in_place else _copied(self.pipe, copies, keeps_state)
        stages, inputs = graphs.nodes(root), dict(zip(self._trees, node.inputs, strict=True))
        for stage in stages:
            if isinstance(stage, Port):
                tree = inputs.get(stage._tree, stage._tree)
                stage.assign(tree, _for_input(shard, shard.seeds.get((node, tree))))
            elif graphs.has_method(stage, "apply_sharding"):
                torch_private.reshard(stage, shard.count, shard.number)
        for number, stage in enumerate(each for each in stages if graphs.has_method(each, "set_seed")):
            seed = shard.seed_always(node, number)
            stage.set_seed(seed)
            if not (keeps_state and _may_remember(stage)):
                stage.reset = _Reseeding(stage, seed)
            if graphs.has_method(stage, "set_shuffle"):
                enabled = self._enabled[number] if self.private else torch_private.is_enabled(stage)
                stage.set_shuffle(shard.shuffled or (enabled and shard.epoch.seed is not None))
        return root


def _is_ours(stage: object) -> bool:
    return isinstance(stage, graphs.Ours)


def _for_input(shard: ShardSpec, seed: int | None) -> ShardSpec:
    """With a seed of its own, an input has an epoch of its own."""
    if seed is None:
        return shard
    epoch = Epoch(None if shard.epoch.seed is None else pass_seed(seed), shard.epoch.run)
    return replace(shard, seed=pass_seed(seed), epoch=epoch, seeds={})


class _Reseeding:
    """Seeds a stage for each of its later passes. A seed lasts for one, and then each worker would draw its own."""

    def __init__(self, stage: Any, seed: int) -> None:
        self._stage, self._seed, self._passes = stage, seed, 0

    def __call__(self) -> None:
        """It stands for `reset`, which torch calls as each pass starts."""
        if self._passes:
            self._stage.set_seed(derive_seed(self._seed, self._passes) >> 1)
        self._passes += 1
        type(self._stage).reset(self._stage)


def _may_remember(stage: object) -> bool:
    return stock_name(stage) in ("", "InMemoryCacheHolder")


def _copied(stage: Any, copies: dict[int, Any], keeps_state: bool) -> Any:
    if _is_ours(stage):
        return Port(stage._tree, stage if isinstance(stage, BasePipe) else None)  # Each counts its own passes.
    if _may_remember(stage) and not graphs.is_steered(stage):
        return stage
    if id(stage) not in copies:
        copy = graphs.sharing_state if keeps_state and _may_remember(stage) else graphs.with_inputs
        copies[id(stage)] = copy(stage, partial(_copied, copies=copies, keeps_state=keeps_state))
    return copies[id(stage)]


def made_exact(
    stage: Any, as_pipe: Callable[[Node], IterDataPipe[Any]], private: bool = False, keeps_state: bool = False
) -> Any:
    """A graph with the same records, which a loader can shard and shuffle. The original is left as it is."""
    if graphs.shards_exactly(stage):
        return stage
    if stock_name(stage) == "InMemoryCacheHolder" and graphs.is_sharded(stage):
        # Its one cache cannot serve several shards. Ours has one for each.
        return as_pipe(Node(MemoryCache(stage.size and stage.size // 8), tree_of(stage.source_dp, private)))
    inputs = {id(pipe) for pipe in graphs.inputs_to_shard(stage)}
    if not graphs.passes_shards_on(stage) or not inputs:
        if inputs and graphs.is_opaque(stage) and graphs.divides_by_rank(stage):
            raise CorpusError(
                f"{type(stage).__name__} asks for its rank, and the loader divides its records too, so some "
                "would be lost. Leave the dividing to the loader, and give the class per_record = True."
            )
        return as_pipe(Foreign(stage, Sees.WHOLE, private, keeps_state).node())
    exact = partial(made_exact, as_pipe=as_pipe, private=private, keeps_state=keeps_state)
    return graphs.with_inputs(stage, lambda pipe: exact(pipe) if id(pipe) in inputs else pipe)


def tree_of(pipe: object, private: bool = False, keeps_state: bool = False) -> Node:
    if not isinstance(pipe, IterDataPipe):
        raise TypeError(f"Expected an IterDataPipe, not {type(pipe).__name__}. Wrap it in IterableWrapper.")
    exact = made_exact(pipe, Port, private, keeps_state)
    return exact._tree if isinstance(exact, graphs.Ours) else Foreign(exact, Sees.GROUPS, private, keeps_state).node()


def opaque_stage(tree: Node) -> str | None:
    """The name of a user's stage that a loader's shard would have gone through, had it said `per_record`."""
    for node in tree.walk(lambda node: () if node.seeks or node.op.sees is Sees.WHOLE else node.inputs):
        if isinstance(op := node.op, Foreign) and graphs.is_opaque(op.pipe) and graphs.inputs_to_shard(op.pipe):
            return op.stages[0]
    return None


def same_everywhere(items: Iterable[T]) -> Iterable[T]:
    """Items that positions will refer to. Every worker and rank needs all of them, in one order."""
    # Our file stages have been through here, and walking their graph again would slow every dataset's opening.
    if not isinstance(items, IterDataPipe) or hasattr(type(items), "_files") or not graphs.is_steered(items):
        return items
    return FixedOrder(items._tree if isinstance(items, graphs.Ours) else Foreign(items, Sees.GROUPS).node())
