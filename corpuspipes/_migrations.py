"""All that exists only to open older stored formats. Nothing else knows of them.

Version 1 of recipes spelled out private classes, and version 1 of loader states and trainers' checkpoints stands for
orders that some chains no longer have. So this file turns a tree into what it was then, and spells that out as then.
Its words are frozen: tests/stored/stages-1 has a sample for every stage.
"""

import copy
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import msgspec
import numpy as np

from corpuspipes._errors import StateError
from corpuspipes._index.base import Index
from corpuspipes._index.blocks import PLAIN_BLOCK, Blocks, BlockShuffled, block_shuffled, blocks_of
from corpuspipes._index.columns import holders
from corpuspipes._index.documents import types_of
from corpuspipes._index.flat import Flat
from corpuspipes._index.mixing import Mix, Phases
from corpuspipes._index.one_to_one import Transformed
from corpuspipes._index.packing import Windows
from corpuspipes._index.shuffling import Permuted
from corpuspipes._index.views import Absent, Selected
from corpuspipes._ops import batching, cutting, joining, mapping, mixing, ordering
from corpuspipes._ops.base import Node, Op, Sees
from corpuspipes._ops.by_files import ByFiles
from corpuspipes._ops.fixed_order import FixedOrder
from corpuspipes._ops.freezing import Frozen
from corpuspipes._ops.packing import Pack
from corpuspipes._ops.shard import CHOSEN, Epoch
from corpuspipes._ops.sources import Load, Read, Spool
from corpuspipes._ops.spelling import Spelled, Speller, name_of
from corpuspipes._ops.tokenizing import Encoder, Texts, Tokenize
from corpuspipes._storage.files import File

FilesOf = Callable[[Read], Sequence[File]]

_STREAMED_ONCE = {"header", "enumerate", "cycle", "random_split"}
_STREAMED_AFTER_THOSE = {"skip", "take", "map", "map_batches", "tokenize", "shuffle", "concat", "zip"}
_NOT_IN_RECIPES = {"even", "former", "inputs", "max_record_bytes", "spacing"}


def older_recipe(version: int, tree: Node) -> tuple[Node, Callable[[FilesOf], list[str]]] | None:
    """For a folder with an older recipe: the tree that its jobs were cut from, and what makes its steps."""
    if version != 1:
        return None
    older = _as_it_was(tree)
    return older, lambda files_of: _Recipe1(files_of).steps(older)


def older_tree(tree: Node, is_map: bool) -> Node:
    """What the same program gave a loader when states had version 1. A map's tree seeks."""
    older = _as_it_was(tree)
    return _spooled(older) if is_map and not older.seeks else older


def older_orders(tree: Node, is_map: bool) -> Iterator[Node]:
    """The seekable trees that a ResumableLoader's state of version 1 may come from."""
    if (older := older_tree(tree, is_map)).seeks:
        yield older
        if is_map and _with_counting_streamed(older) is not older:
            yield _spooled(older)


def upgraded_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """A ResumableLoader's state in the words of version 2. Version 1 had a key of its own for each of them."""
    if state.get("version") != 1:
        return state
    lanes = [[state.get("epoch"), *(lane if isinstance(lane, list) else [lane])] for lane in state.get("lanes", [])]
    words = [str(state.get("data")), "older", *["runs"] * bool(state.get("runs"))]
    words += ["dealt=" + ",".join(str(int(n) if isinstance(n, bool) else n) for n in lane) for lane in lanes]
    return {**state, "version": 2, "data": " ".join(words)}


def predates_runs(seed: int | None) -> bool:
    """Whether a StatefulDataLoader's state has torch's own seed. Its workers then took every n-th record, not runs."""
    return seed is not None and seed < CHOSEN


class OlderEpoch(msgspec.Struct, frozen=True, array_like=True):
    """What it takes to change a run inside an epoch that has an order of version 1, when that program is gone."""

    epoch: int
    is_laned: bool
    sizes: list[int]
    shuffles: list[int] | None  # Of each source of a mix. None if they shared one.

    @classmethod
    def of(cls, epoch: int, order: Index[Any], sources: Sequence[Node] | None) -> "OlderEpoch":
        """`sources` are those of a mix."""
        older, epochs = [_as_it_was(tree) for tree in sources or ()], [_Seeded() for _ in sources or ()]
        sizes = [len(tree.open(own)) for tree, own in zip(older, epochs, strict=True)] if sources else [len(order)]
        shuffles = [len(own.asked) for own in epochs]
        _as_it_was(Node(joining.Concat(), *sources or ())).open(shared := _Seeded())
        return cls(epoch, order.laned, sizes, shuffles if sum(shuffles) == len(shared.asked) else None)


class _Seeded(Epoch):
    """Gives its shuffles these seeds in turn."""

    def __init__(self, seeds: Sequence[int | None] = ()) -> None:
        super().__init__(next(iter(seeds), 0))
        self._seeds, self.asked = seeds, dict[object, int]()

    def seed_for(self, shuffle: object) -> int | None:
        number = self.asked.setdefault(shuffle, len(self.asked))
        return self._seeds[number] if self._seeds else 0


class _StandIn(Op):
    """For a source of an older mix, which may have been removed. It takes as many seeds as that did."""

    name, sees = "a source", Sees.WHOLE

    def __init__(self, tree: Node | None, size: int, shuffles: int) -> None:
        self.tree, self.size, self.shuffles = tree, size, shuffles

    def varies(self, node: Node) -> bool:
        return self.shuffles > 0

    def open(self, node: Node, epoch: Epoch) -> Index[Any]:
        return _Pass(self, tuple(epoch.seed_for((self, number)) for number in range(self.shuffles)))

    def records(self, seeds: Sequence[int | None]) -> Index[Any]:
        if self.tree is None:
            return Absent(self.size, "A source has been removed")
        return _as_it_was(self.tree).open(_Seeded(seeds))

    def chosen(self, seeds: Sequence[int | None], places: Any, permute: bool) -> Index[Any]:
        chosen = Selected(self.records(seeds), places)
        return Permuted(chosen, len(places)) if permute else chosen


class _Pass(Transformed[Any]):
    def __init__(self, source: _StandIn, seeds: tuple[int | None, ...]) -> None:
        super().__init__(source.records(seeds), iter)
        self.key = source, seeds


class OlderMix:
    """A mix that was shuffled as a whole has left no source in one piece. So what was seen is counted one by one."""

    def __init__(
        self,
        epoch: OlderEpoch,
        phases: Sequence[tuple[int | None, list[Fraction]]],
        trees: Sequence[Node | None],
        after: Sequence[Op],
        open: Callable[[Node], Index[Any]],
    ) -> None:
        if epoch.shuffles is None:
            raise StateError("its sources share a shuffle, and this epoch began under an earlier release")
        self._sources = [_StandIn(*each) for each in zip(trees, epoch.sizes, epoch.shuffles, strict=True)]
        counted: Any = None if phases[0][0] is None else list(phases)
        tree = Node(mixing.Mix(list(range(len(trees))), phases[0][1], counted), *map(Node, self._sources))
        shuffles = [op for op in after if op.reorders]
        self.records = open(_as_it_was(reduce(lambda node, op: Node(op, node), shuffles, tree)))
        self.bounds = [0, *self.records.fences(), len(self.records)]
        self._is_permuted = not isinstance(self.records, Mix | Phases)

    def left_after(self, seen: Sequence[tuple[int, int]]) -> Iterator[tuple[int, list[tuple[Any, int]]]]:
        """For each source: how many records it has given, and for the rest of each pass its opener and length."""
        times: dict[tuple[_StandIn, tuple[int | None, ...]], Any] = {}
        for start, stop in seen:
            for first in range(start, stop, 1 << 20):
                for leaf, _, places in holders(self.records, np.arange(first, min(first + (1 << 20), stop))):
                    assert isinstance(leaf, _Pass)
                    np.add.at(times.setdefault(leaf.key, np.zeros(len(leaf), np.uint32)), places, 1)
        for source in self._sources:
            own = {seeds: counts for (owner, seeds), counts in times.items() if owner is source}
            # A source with no shuffle has one order for all its passes.
            rests = [(seeds, np.flatnonzero(c <= n)) for seeds, c in own.items() for n in range(c.min(), c.max())]
            orders = [(partial(source.chosen, seeds, rest, self._is_permuted), len(rest)) for seeds, rest in rests]
            yield sum(int(counts.sum()) for counts in own.values()), orders


def _rewritten(tree: Node, rewrite: Callable[[Node, list[Node]], Node]) -> Node:
    new: dict[Node, Node] = {}
    for node in tree.walk():
        new[node] = rewrite(node, [new[each] for each in node.inputs])
    return new[tree]


def _over(node: Node, inputs: list[Node], streams: bool = False, **changes: object) -> Node:
    if inputs == list(node.inputs) and not streams and not changes:
        return node
    op = copy.copy(node.op)
    vars(op).update(changes)
    return Node(op, *inputs, streams=streams or not node.seeks)


def _spooled(stream: Node) -> Node:
    return Node(Spool(FixedOrder(_with_counting_streamed(stream)), repr(stream)))


def _as_it_was(tree: Node) -> Node:
    """A cut froze nothing, a stream's shuffle always drew from a buffer, and some ops had another meaning.

    A `map` over columns and `rows2columnar` were foreign stages, which neither sought nor were cut into jobs.
    """

    def rewrite(node: Node, inputs: list[Node]) -> Node:
        if isinstance(node.op, Frozen):
            node = Node(node.op.cut, *node.inputs)
        elif older := _older_op(node.op):
            node = Node(older, *node.inputs, streams=not node.seeks)
        if isinstance(node.op, mixing.Mix) and node.op.phases:
            inputs = [Node(joining.Cycle(1), each) for each in inputs]
        if isinstance(node.op, ordering.Shuffle) and node.op.source is not None:
            return _over(node, inputs, source=None)
        op, now_streams = node.op, node.seeks and not all(each.seeks for each in inputs)
        if isinstance(op, batching.RowsToColumns) or (isinstance(op, mapping.Map) and op.input_col is not None):
            return _over(node, inputs, streams=True, sees=Sees.GROUPS)
        if isinstance(op, Spool) and op.tree is not None:
            source = _as_it_was(op.tree)
            return node if _with_counting_streamed(source) is op.tree else _spooled(source)
        if now_streams and isinstance(op, ordering.AsMap):
            return Node(op, _spooled(inputs[0]))
        if now_streams and _only_seeks(op):
            return node  # No older program had this chain.
        if now_streams and isinstance(op, cutting.Split) and op.draws.total is None:
            draws = copy.copy(op.draws)
            draws.total = inputs[0].count()
            return _over(node, inputs, draws=draws)
        return _over(node, inputs)

    return _rewritten(tree, rewrite)


def _older_op(op: Any) -> Op | None:
    if type(op) is Tokenize and isinstance(op.fn, Texts) and op.fn.is_plain:
        return Tokenize(_UncheckedTexts(op.fn))
    if type(op) is Pack:
        return _UnmaskedPack(op.size, op.pad, op.whole, op.overflow, op.pad is None, op.stored)
    if type(op) is mixing.Mix:
        return _MixedAnew(op.names, op.weights, op.phases)
    if type(op) is ordering.Shuffle and op.by == "blocks":
        return _ShuffleByStorage(op.seed, op.by, op.window)
    if isinstance(op, Read) and op.holds_tokens:
        older = copy.copy(op)
        older.seals = False  # A state knew a token file by a sample.
        return older
    return None


class _MixedAnew(mixing.Mix):
    """Each epoch began each source again, and a shuffle permuted the mix's own records. With phases, it has cycles."""

    passes_epoch, varies, shuffling_inputs = True, Op.varies, Op.shuffling_inputs

    def open(self, node: Node, epoch: Epoch) -> Any:
        if not self.phases:
            return Mix(*(each.open(epoch) for each in node.inputs), weights=self.weights)
        cycled = [each.inputs[0] for each in node.inputs]
        sources = [each.open(epoch) for each in cycled]

        def supply(number: int, count: int) -> Index[Any]:
            passes = -(-count // len(sources[number]))
            return sources[number] if passes == 1 else joining.Cycle(passes).open(node.inputs[number], epoch)

        return Phases(sources, self.phases, self.names, supply)


class _ShuffleByStorage(ordering.Shuffle):
    """Only compressed, remote and Parquet files were finished one by one."""

    def permuted(self, source: Index[Any], seed: int) -> Index[Any]:
        return block_shuffled(source, seed, self.window, _BlocksByStorage)


def _blocks_as_they_were(index: Any) -> Blocks:
    """Those of tokens had one number of records, whatever their size."""
    has_tokens = isinstance(index, Windows) or index.tokens() is not None
    starts = np.arange(0, len(index), PLAIN_BLOCK) if has_tokens else index.block_starts()
    return starts, ((starts == 0) | (not getattr(index, "is_slow_to_seek", False))).astype(np.int64)


class _BlocksByStorage(BlockShuffled[Any]):
    def __init__(self, source: Index[Any], seed: int, window: int, blocks: object) -> None:
        super().__init__(source, seed, window, partial(blocks_of, own=_blocks_as_they_were))

    def identity(self) -> object:
        return ("blocks", self.seed, self.window, len(self.layout.starts), self.source.identity())


class _UncheckedTexts(Encoder):
    """It parsed special tokens unasked, and added `eos` whatever stood before it."""

    name = "tokenize"

    def __init__(self, now: Texts) -> None:
        self.kind, self.adapter, self.options, self._eos = now.kind, now.adapter, {"eos": now.eos}, now.eos

    def __call__(self, records: list[Any]) -> Flat:
        return self.adapter.encode(records).framed([], [] if self._eos is None else [self._eos])


class _UnmaskedPack(Pack):
    """Its ids had their stored type, only rows of whole documents had a mask, and no shuffle had spans."""

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        return self._as_they_were(super().stream(records), np.dtype(np.int64))

    def open(self, node: Node, epoch: Epoch) -> Index[Any]:
        rows = self.rows_of(source := node.inputs[0].open(epoch), node)
        return Transformed(rows, lambda some: self._as_they_were(some, types_of(source)["input_ids"]))

    def _as_they_were(self, rows: Iterator[Any], dtype: np.dtype[Any]) -> Iterator[Any]:
        fits = np.iinfo(dtype).min <= (self.pad or 0) <= np.iinfo(dtype).max
        for row in rows:
            kept = {key: value for key, value in row.items() if self.whole or key != "attention_mask"}
            yield kept | {"input_ids": row["input_ids"].astype(dtype if fits else np.int64)}


def _only_seeks(op: Op) -> bool:
    kinds = cutting.Select | cutting.ContiguousPart | cutting.EvenShards | mixing.Mix
    return isinstance(op, kinds) or getattr(op, "by", "") == "blocks" or getattr(op, "whole", False)


def _with_counting_streamed(tree: Node) -> Node:
    """As it was written to a spool. `header` and its like gave streams, so a shuffle after them drew from a buffer."""

    def rewrite(node: Node, inputs: list[Node]) -> Node:
        op, after_one = node.op, inputs != list(node.inputs)
        if not node.seeks:
            return _over(node, inputs)
        if op.name not in _STREAMED_ONCE and not (after_one and op.name in _STREAMED_AFTER_THOSE):
            return node
        is_fixed = isinstance(op, ordering.Shuffle) and (op.seed is not None or op.by == "blocks")
        if is_fixed or (isinstance(op, cutting.Split) and not op.draws.total):  # No stream could do these.
            return Node(mapping.Alias(op.name, {}), node, streams=True)
        return _over(node, inputs, streams=True)

    return _rewritten(tree, rewrite)


def _ended_with_shortest(zipped: Node) -> bool:
    before = zipped.walk(lambda node: node.inputs if node.op.name in _STREAMED_AFTER_THOSE else ())
    return any(node.op.name in _STREAMED_ONCE for node in before)


class _Recipe1(Speller):
    def __init__(self, files_of: FilesOf) -> None:
        super().__init__()
        self._files_of, self._lines, self._count = files_of, list[str](), 0
        self._names: dict[Node, Spelled] = {}
        self._before_stream: set[Node] = set()  # There a `header` became a `take`.

    def steps(self, tree: Node) -> list[str]:
        self._before_stream.update(*(node.walk() for node in tree.walk() if node.op.name == "stream"))
        for node in tree.walk():
            if node not in self._names:
                inputs = [self._names[each] for each in node.inputs]
                spell = self._seeking if node.seeks else self._streaming
                self._names[node] = inputs[0] if isinstance(node.op, mapping.Alias) else spell(node, *inputs)
        return self._lines

    def instance(self, value: Any) -> str:
        if dataclasses.is_dataclass(value):
            options = {}
            for field in dataclasses.fields(value):
                item = getattr(value, field.name)
                is_default = type(item) is type(field.default) and item == field.default
                if field.compare and not is_default and field.name not in _NOT_IN_RECIPES:
                    options[field.name] = "None" if item is None and field.default is not dataclasses.MISSING else item
        else:
            options = dict(getattr(value, "__dict__", {}))
            if not callable(value):
                options = {key: item for key, item in options.items() if key[0] != "_" and key not in _NOT_IN_RECIPES}
        return self.call(name_of(type(value)), [], options)

    def _line(self, name: str, /, *arguments: object, **options: object) -> Spelled:
        self._count += 1
        self._lines.append(f"#{self._count} = {self.call(name, arguments, options)}")
        return Spelled(f"#{self._count}")

    def _seeking(self, node: Node, *inputs: Spelled) -> Spelled:
        def view(make: str, kind: str = "View", /, **options: object) -> Spelled:
            return self._line(kind, Spelled(make), *inputs, **options)

        match op := node.op:
            case Read():
                lines = self.file_lines(files := self._files_of(op))
                self._lines += [re.sub(r"(:crc \d+), all \d+", r"\1", line) for line in lines]  # Of a remote file.
                return self._line("read", op.reader, files=len(files))
            case Load():
                return self._line("Saved", ["saved", op.content])
            case Spool():
                return self._line("spooled", op.index().identity())
            case mapping.Map():
                return view("Mapped", function=op.fn, input_col=op.input_col)
            case mapping.MapOneToOne():
                return view("Transformed", transform=self._one_to_one(op))
            case mapping.Enumerate():
                return view("Enumerated", start=op.starting_index)
            case cutting.Window():
                return view("Slice", start=op.bounds()[0], stop=op.bounds()[1])
            case cutting.Select():
                return view("Selected", positions=op.positions)
            case cutting.ContiguousPart():
                return view("contiguous_part", count=op.count, number=op.number)
            case cutting.Split():
                return view("selected", "SplitPlan", draws=op.draws, part=op.part)
            case ordering.Shuffle():
                make, window = ("Permuted", None) if op.by == "records" else ("block_shuffled", op.window)
                return view(make, "Reshuffled" if op.seed is None else "View", seed=op.seed, window=window)
            case ordering.SetShuffle():
                return view("within_fences", "Reshuffled") if op.shuffle else self._line("Settled", *inputs)
            case ordering.AsMap():
                return self._line("Settled", *inputs, seed=0)
            case joining.Concat():
                return view("Concat", "Joined")
            case joining.Zip():
                return (
                    view("zip_shortest") if _ended_with_shortest(node) else view("Zip", strict=type(op) is joining.Zip)
                )
            case joining.Cycle():
                return self._line("Cycled", *inputs, count=op.count)
            case mixing.Mix() if op.phases:
                return view("Phases", phases=op.phases, names=op.names)
            case mixing.Mix():
                return view("Mix", weights=op.weights)
            case Pack() if op.whole:
                return view("whole_documents", "Regrouping", size=op.size, pad=op.pad or 0, overflow=op.overflow)
            case Pack():
                return view("Windows", "Regrouping", size=op.size, pad=op.pad, stored=op.stored)
            case batching.Bucket():
                sizes = {"batch_size": op.batch_size, "max_tokens": op.max_tokens, "pool_size": op.pool(node.inputs[0])}
                buckets = view("Buckets", "Regrouping", **sizes)
                return self._line("Reshuffled", Spelled("within_pools"), buckets) if op.shuffle else buckets
        return self._line(op.name, *inputs)  # A newer stage, which no such recipe has.

    def _streaming(self, node: Node, *inputs: Spelled) -> Spelled:
        def stage(name: str, /, **options: object) -> Spelled:
            kind = "Counted" if op.sees is Sees.WHOLE else "Piped"
            return self._line(kind, *inputs, stage=self.call(name, [], options))

        match op := node.op:
            case ByFiles():
                self.steps(op.source)
                return self._line("ByFiles", plan=self._names[op.source])
            case mapping.Map() if op.input_col is None:
                return stage("Map", function=op.fn)
            case mapping.Map():
                return self._line("foreign", ["MapperIterDataPipe"], *inputs)
            case mapping.Filter():
                return stage("Filter", function=op.filter_fn, columns=op.input_col)
            case mapping.FlatMap():
                return stage("FlatMap", function=op.fn, columns=op.input_col)
            case mapping.MapOneToOne():
                return self._line("Piped", *inputs, stage=self._one_to_one(op))
            case mapping.MapBatches():
                return stage("MapBatches", function=op.fn, size=op.batch_size, columns=op.input_col, one_to_one=False)
            case mapping.Enumerate():
                return stage("Enumerate", start=op.starting_index)
            case cutting.Window():
                (start, stop), is_header = op.bounds(), op.name == "header" and node not in self._before_stream
                return stage("Header" if is_header else "Window", start=start or None, stop=stop)
            case cutting.Split():
                return stage("Split", draws=op.draws, part=op.part)
            case ordering.Shuffle():
                permute = Spelled("pool_shuffled" if isinstance(op, ordering.PoolShuffle) else "buffer_shuffled")
                permute = self.call("partial", [permute], {"size": op.buffer_size})
                return self._line("Shuffled", *inputs, permute=permute, seed=op.seed)
            case ordering.SetShuffle():
                return self._line("Reseeded", *inputs, shuffle=op.shuffle)
            case ordering.SetLength():
                return self._line("Declared", *inputs, length=op.size)
            case ordering.MemoryCache():
                return self._line("Remembered", *inputs, most=op.most)
            case joining.Concat():
                return self._line("Chained", *inputs)
            case joining.Zip():
                return stage("Pair")
            case joining.Cycle():
                return self._line("Looped", *inputs, times=op.count)
            case Pack():
                return stage("Pack", size=op.size, pad=op.pad, whole=op.whole, overflow=op.overflow)
            case batching.Batch():
                wrapper = None if self.text(op.wrapper_class) == "DataChunk" else op.wrapper_class
                drop_last = None if op.drop_last is False else op.drop_last
                return stage("Batch", size=op.batch_size, drop_last=drop_last, wrapper=wrapper)
            case batching.TokenBatches():
                limits = {"budget": op.max_token_count, "shortest": op.min_len, "longest": op.longest}
                return stage(
                    "TokenBatches", function=op.len_fn, buffer_size=op.buffer_size, padded=op.include_padding, **limits
                )
            case batching.Bucket():
                return self._line("foreign", ["LengthBucketer"], *inputs)
            case batching.RowsToColumns():
                return self._line("foreign", ["RowsToColumns"], *inputs)
        foreign = self._line("foreign", op.recipe().get("classes", op.name), *inputs)
        return self._line("Counted", foreign, stage=Spelled("Unchanged()")) if op.sees is Sees.WHOLE else foreign

    def _one_to_one(self, op: mapping.MapOneToOne) -> Spelled:
        function = self.call("Tokenize", [op.recipe()], {}) if isinstance(op, Tokenize) else op.fn
        return self.call("OneToOne", [function], {"columns": op.input_col})
