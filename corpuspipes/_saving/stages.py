"""How many records each stage took in and gave."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from operator import itemgetter
from typing import Any

from corpuspipes._leaves.saved.manifest import Stage
from corpuspipes._ops.base import Node, Op, Sees
from corpuspipes._ops.joining import Concat
from corpuspipes._ops.keeping import Flow, Selection, selections_in
from corpuspipes._ops.mapping import Alias
from corpuspipes._ops.sources import Read

Flows = Mapping[int, Flow]  # By the stages' numbers.


class _Counter(Op):
    sees = Sees.EACH

    def __init__(self) -> None:
        self.numbers = count()

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        return map(itemgetter(0), zip(records, self.numbers, strict=False))


class Counting:
    """For one job. Streams are counted as they pass, and stages that seek by their lengths."""

    def __init__(self, numbers: Mapping[Op, int], is_indexed: bool) -> None:
        """`is_indexed` is whether the lengths are known to cost nothing."""
        self._numbers, self._is_indexed = numbers, is_indexed
        self._took: dict[int, _Counter] = defaultdict(_Counter)
        self._gave: dict[int, _Counter] = defaultdict(_Counter)

    def taking(self, op: Op, source: Node) -> Node:
        return Node(self._took[self._numbers[op]], source) if op in self._numbers else source

    def giving(self, op: Op, result: Node) -> Node:
        return Node(self._gave[self._numbers[op]], result) if op in self._numbers else result

    def flows(self, sources: Iterable[Node]) -> Flows:
        """It can be asked once. `sources` are the seekable trees that were read."""
        took, gave = ({n: next(each.numbers) for n, each in side.items()} for side in (self._took, self._gave))
        found: list[Flows] = [{number: (took.get(number), gave[number]) for number in gave}]
        for source in sources:
            nodes = source.walk()
            if self._is_indexed or all(node.op.is_indexed() for node in nodes if isinstance(node.op, Read)):
                inside = flows_by_length(node for node in nodes[:-1] if node.op in self._numbers)
                found.append({self._numbers[op]: flow for op, flow in inside.items()})
        return summed(found)


def flows_by_length(nodes: Iterable[Node]) -> dict[Op, Flow]:
    found: dict[Op, Flow] = {}
    for node in nodes:
        with suppress(TypeError):  # It has another in each epoch.
            found[node.op] = None, node.count()
    return found


def summed(flows: Iterable[Flows]) -> Flows:
    total: dict[int, Flow] = {}
    for number, flow in (item for each in flows for item in each.items()):
        took, gave = (
            b if a is None else a + (b or 0) for a, b in zip(total.get(number, (None, None)), flow, strict=True)
        )
        total[number] = took, gave
    return total


def written_stages(tree: Node) -> list[Node]:
    """A stage's number is its place here."""
    return [node for node in tree.as_written() if not isinstance(node.op, Concat)]


def stages_of(tree: Node, flows: Flows) -> tuple[Stage, ...]:
    nodes = written_stages(tree)
    known: dict[Op, Flow] = {nodes[number].op: flow for number, flow in flows.items()}
    for selection in reversed(selections_in(tree)):  # Later stages see only what it kept of those before it.
        known |= {**selection.flows, selection: selection.sizes}
    for node in tree.as_written():
        op, (took, gave) = node.op, known.get(node.op, (None, None))
        given = [known[each.op][1] for each in op.written_inputs(node)]
        is_unsure = took is None or (isinstance(op, Alias) and not isinstance(op, Selection))
        if is_unsure:
            took = sum(filter(None, given)) if given and None not in given else None
        known[op] = took, took if isinstance(op, Concat) else gave
    return tuple(Stage(_title(node), *known[node.op]) for node in nodes)


def _title(node: Node) -> str:
    """A source's description would hold its paths."""
    inputs = node.op.written_inputs(node)
    return node.op.describe([""] + ["..."] * (len(inputs) - 1)).removeprefix(".") if inputs else node.op.name
