"""A tree over only some of its files: those that it had earlier in a run, or those that are new."""

from collections.abc import Mapping, Sequence

from corpuspipes._errors import StateError
from corpuspipes._ops import batching, cutting, joining, ordering
from corpuspipes._ops.base import Node, Op, Sees
from corpuspipes._ops.packing import Pack
from corpuspipes._ops.sources import Load, Read, Some

Chosen = Mapping[Op, Sequence[int]]  # For each source, the numbers of some of its files.

# Over more files, these give what they gave and what they make of the new ones. `pack` then cuts other rows of them.
_ADDING = ordering.KeepsAll | cutting.EvenShards | joining.Cycle | batching.Bucket | Pack


def listings(tree: Node) -> list[Read | Load]:
    return list(dict.fromkeys(node.op for node in tree.walk() if isinstance(node.op, Read | Load)))


def new_places(before: Sequence[str], now: Sequence[str]) -> list[int] | None:
    """Where `now` has files that `before` lacks. None unless all the old ones are there still, in their order."""
    found, new = 0, []
    for place, mark in enumerate(now):
        if found < len(before) and mark == before[found]:
            found += 1
        else:
            new.append(place)
    return new if found == len(before) else None


def as_before(tree: Node, chosen: Chosen) -> Node:
    """Sources that `chosen` leaves out are whole."""
    found: dict[Node, Node] = {}
    for node in tree.walk():
        if isinstance(node.op, Read | Load) and node.op in chosen:
            found[node] = Node(Some(node.op, chosen[node.op]))
        elif any(each in found for each in node.inputs):
            found[node] = node.over(found.get(each, each) for each in node.inputs)
    return found.get(tree, tree)


def added_by(tree: Node, before: Chosen, new: Chosen) -> Node | None:
    """The records that the `new` files add to those that it had `before`."""
    found: dict[Node, Node] = {}
    for node in tree.walk():
        op, inputs = node.op, [found[each] for each in node.inputs if each in found]
        if isinstance(op, Read | Load) and new.get(op):
            found[node] = Node(Some(op, new[op]))
        elif inputs and (op.sees is Sees.EACH or isinstance(op, _ADDING)):
            found[node] = Node(op, *inputs)
        elif inputs and not _cuts_only_old(node, before, new):
            raise StateError(f"{op.name}() would now choose or pair other records of those that it had")
        elif inputs and isinstance(op, cutting.Skip):
            found[node] = inputs[0]
    return found.get(tree)


def _cuts_only_old(node: Node, before: Chosen, new: Chosen) -> bool:
    """As for a held-out start of a folder that has been appended to."""
    if not isinstance(node.op, cutting.Window):
        return False
    (source, *later), (start, stop) = node.inputs[0].walk(), node.op.bounds()
    if not all(each.op.sees is Sees.EACH and len(each.inputs) == 1 for each in later):
        return False
    had, is_appended = as_before(source, before).count(), max(before[source.op], default=-1) < min(new[source.op])
    return is_appended and had >= (start if isinstance(node.op, cutting.Skip) else had + 1 if stop is None else stop)
