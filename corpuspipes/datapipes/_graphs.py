"""Graphs of torch's datapipes. torch's own walk pickles every node with its data, and revisits shared ones."""

import copy
import inspect
import random
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count, cycle, islice
from typing import Any

from torch.utils.data import Dataset, IterDataPipe
from torch.utils.data.graph import traverse_dps

from corpuspipes._index.graph import inputs_first
from corpuspipes._ops.base import Node
from corpuspipes._ops.shard import ShardSpec
from corpuspipes.datapipes._torch_private import stock_name

_CONTAINERS = (list, tuple, dict, deque, set, frozenset)
_DEPTH = 2
_INPUTS = "_corpuspipes_inputs"  # Of a copy that `sharing_state` has made.
_LOOKED_AT = 8  # A container whose first items hold no pipe is data.

# The stages of torch and torchdata 0.9 whose records depend on which others they see. Both libraries are closed
# to new stages. `_ChildDataPipe` is a branch of fork, demux or unzip, and IterableWrapper copies its source.
_COUNTING = {
    *("Zipper", "ZipperLongest", "IterKeyZipper", "Multiplexer"),
    *("Header", "Enumerator", "IndexAdder", "Cycler", "SplitterIterator", "Sampler", "IterableWrapper"),
    *("_ChildDataPipe", "Grouper", "ParagraphAggregator", "WebDataset", "InMemoryCacheHolder"),
}
_JOINING = {"Concater", "MultiplexerLongest", "SampleMultiplexerDataPipe"}  # They give every record of every input.


class OurMap:
    """Marks a map of ours."""


class Ours:
    """Marks a pipe of ours, at which a walk ends."""

    _tree: Node
    _assigned: ShardSpec | None = None  # A loader's shard, for what a user's stage makes of its input as it runs.


def _found_in(value: object, kind: type, depth: int = _DEPTH) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif depth and isinstance(value, _CONTAINERS):
        items = value.items() if isinstance(value, dict) else value
        if any(True for item in islice(items, _LOOKED_AT) for _ in _found_in(item, kind, depth - 1)):
            yield from (found for item in items for found in _found_in(item, kind, depth - 1))


def inputs_of(node: object, kind: type = IterDataPipe) -> list[Any]:
    attributes = {} if isinstance(node, Ours) else {**getattr(node, "__dict__", {}), **getattr(type(node), _INPUTS, {})}
    return [found for value in attributes.values() for found in _found_in(value, kind)]


def nodes(root: object) -> list[Any]:
    """Each node once. In a plain chain that is torch's order: from the root to the source."""
    return inputs_first(root, lambda node: inputs_of(node)[::-1])[::-1]


def datasets_in(root: object) -> list[Any]:
    """Also those in maps and plain datasets."""
    return inputs_first(root, lambda node: inputs_of(node, Dataset))


def holds_ours(root: object) -> bool:
    return any(isinstance(node, Ours) for node in nodes(root))


def has_method(node: object, name: str) -> bool:
    """How loaders recognise the nodes that they steer."""
    return not isinstance(node, Ours) and inspect.ismethod(getattr(node, name, None))


def is_sharded(root: object) -> bool:
    """Whether a loader would shard any part of it."""
    return any(isinstance(node, Ours) or has_method(node, "apply_sharding") for node in nodes(root))


def is_steered(root: object) -> bool:
    return is_sharded(root) or any(has_method(node, "set_seed") for node in nodes(root))


def shards_twice(root: object) -> bool:
    """torch refuses such a graph, even for one reader."""
    return any(has_method(node, "apply_sharding") and not shards_exactly(node) for node in nodes(root))


def repeats_our_map(root: object) -> bool:
    """Whether every worker would iterate all of a map of ours. A user's class is not asked: it may shard itself."""
    stock = all(map(stock_name, nodes(root)))
    return stock and not is_sharded(root) and any(isinstance(node, OurMap) for node in datasets_in(root))


def passes_shards_on(node: object) -> bool:
    """Whether it may be given a shard of its inputs."""
    return stock_name(node) not in _COUNTING and not has_method(node, "apply_sharding") and not is_opaque(node)


def is_opaque(node: object) -> bool:
    """Whether it is a user's stage that may count or pair records, for all that we know."""
    if has_method(node, "apply_sharding"):
        return False
    author = next(kind.__module__ for kind in type(node).__mro__ if "__iter__" in vars(kind)).partition(".")[0]
    return author not in ("torch", "torchdata", "corpuspipes") and not getattr(node, "per_record", False)


def divides_by_rank(node: object) -> bool:
    """Whether a user's `__iter__` names what it would need for that."""
    code = getattr(inspect.unwrap(type(node).__iter__), "__code__", None)  # type: ignore[attr-defined]
    return code is not None and not {"get_rank", "get_world_size", "world_size"}.isdisjoint(code.co_names)


def never_ends(node: Any) -> bool:
    if stock_name(node) == "IterableWrapper":
        return isinstance(node.iterable, count | cycle)
    return stock_name(node) == "Cycler" and node.count is None


def inputs_to_shard(node: object) -> list[Any]:
    """All inputs of a stage that joins them. Any other stage may have an input that it needs whole, such as a table."""
    return [pipe for pipe in inputs_of(node) if stock_name(node) in _JOINING or is_sharded(pipe)]


def shards_exactly(node: object) -> bool:
    """Whether its records stay the same when a loader steers the nodes in it."""
    if isinstance(node, Ours):
        return True
    if has_method(node, "apply_sharding"):
        return not any(map(is_sharded, inputs_of(node)))
    inputs = inputs_to_shard(node)
    return passes_shards_on(node) and bool(inputs) and all(map(shards_exactly, inputs))


def needs_us(root: object) -> bool:
    """Whether a loader must leave its sharding to us."""
    return holds_ours(root) or repeats_our_map(root)


def hidden_pipe(root: Any) -> object:
    """A pipe of ours that torch's walk finds in a user's stage, and that ours does not. Or None."""
    known = {id(node): node for node in nodes(root)}
    if all(isinstance(node, Ours) or stock_name(node) for node in known.values()):
        return None
    graphs = [traverse_dps(root)]
    while graphs:
        for node, inputs in graphs.pop().values():
            if isinstance(node, Ours) and id(node) not in known:
                return node
            if isinstance(node, IterDataPipe) and not isinstance(node, Ours):  # What fills a map is read whole.
                graphs.append(inputs)
    return None


def with_inputs(node: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of one node, with `replace(input)` for each input. It has buffers of its own, and shares its data."""
    twin, depth = object.__new__(type(node)), _DEPTH if inputs_of(node) else 0
    vars(twin).update({name: _copied(value, replace, depth) for name, value in vars(node).items()})
    return twin


def sharing_state(node: Any, replace: Callable[[Any], Any]) -> Any:
    """The same, but whatever else the copy reads or writes is the original's: a counter, say, or an epoch."""
    holders = [name for name, value in vars(node).items() if list(_found_in(value, IterDataPipe))]
    inputs = {name: _copied(vars(node)[name], replace, _DEPTH) for name in holders}
    # A property goes before the instance's dict.
    members = {name: _entry(inputs, name) for name in inputs} | {_INPUTS: inputs, "__del__": lambda _: None}
    kind: Any = type(node)
    twin = object.__new__(type(kind)(kind.__name__, (kind,), members))
    twin.__dict__ = node.__dict__
    return twin


def _entry(inputs: dict[str, Any], name: str) -> property:
    def assign(stage: object, value: object) -> None:
        inputs[name] = vars(stage)[name] = value

    return property(lambda _: inputs[name], assign)


def _copied(value: Any, replace: Callable[[Any], Any], depth: int) -> Any:
    if isinstance(value, IterDataPipe):
        return replace(value)
    if isinstance(value, random.Random):
        return copy.copy(value)
    if not depth or type(value) not in _CONTAINERS:
        return value
    if isinstance(value, dict):
        return {_copied(key, replace, 0): _copied(item, replace, depth - 1) for key, item in value.items()}
    items = (_copied(item, replace, depth - 1) for item in value)
    return deque(items, value.maxlen) if isinstance(value, deque) else type(value)(items)
