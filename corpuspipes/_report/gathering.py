"""Takes the figures in one pass. Stored tokens are measured by their offsets, and are not read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index import documents
from corpuspipes._index.base import Array, grouped
from corpuspipes._index.lengths import Memo
from corpuspipes._index.origins import Origins, origins_if_kept
from corpuspipes._ops.base import Node
from corpuspipes._ops.packing import measurer_of, stores_lengths
from corpuspipes._ops.shard import ShardSpec
from corpuspipes._ops.sources import Load
from corpuspipes._ops.tokenizing import Field, column_of
from corpuspipes._report.showing import Report
from corpuspipes._saving.cutting import Pieces
from corpuspipes._saving.piece import Pace
from corpuspipes._saving.stages import Flows, flows_by_length, stages_of, written_stages

_QUANTILES = {"min": 0, "1%": 1, "10%": 10, "25%": 25, "50%": 50, "75%": 75, "90%": 90, "99%": 99, "max": 100}


class _Tally:
    def __init__(self) -> None:
        self.lengths, self.units = Counter[int](), set[str]()
        self.files: dict[str, Array] = defaultdict(lambda: np.zeros(2, np.int64))

    def add(self, lengths: Array, origins: Origins) -> None:
        """A record that was made of several counts for the file of the first."""
        self.lengths.update(dict(zip(*(each.tolist() for each in np.unique(lengths, return_counts=True)), strict=True)))
        asked, firsts = np.unique(origins.asked, return_index=True)
        labels = origins.files[firsts].tolist()
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        for _, which in grouped(np.fromiter(map(numbers.get, labels), np.int64)) if labels else ():
            self.files[labels[which[0]]] += len(which), lengths[asked[which]].sum()


def report_of(tree: Node, seed: int, text: Field | None) -> Report:
    if tree.op.is_endless(tree):
        raise CorpusError("cycle() with no count never ends, so it has no report. Ask the pipe before it.")
    tally = _Tally()
    is_stored = text is None and tree.seeks and stores_lengths(tree)
    flows = _measure_stored(tree, seed, tally) if is_stored else _measure_by_reading(tree, seed, text, tally)
    if len(tally.units) > 1:
        raise CorpusError("Some of these records are token ids, and some are texts. Report on each kind by itself.")
    nodes, unit = written_stages(tree), next(iter(tally.units), "characters")
    stages = [
        stage
        for node, own in zip(nodes, stages_of(tree, flows), strict=True)
        for stage in (isinstance(node.op, Load) and node.op.stages()) or [own]
    ]
    records, total = tally.lengths.total(), sum(length * count for length, count in tally.lengths.items())
    files = [
        {
            "file": file,
            "records": int(count),
            unit: int(length),
            "share": float(length / total if total else count / records),
        }
        for file, (count, length) in tally.files.items()
    ]
    return Report(
        {"records": records, "unit": unit, unit: total, "stages": msgspec.to_builtins(stages)},
        quantiles=_quantiles(tally.lengths),
        histogram=_histogram(tally.lengths),
        files=files,
    )


def _measure_stored(tree: Node, seed: int, tally: _Tally) -> Flows:
    index = tree.open(ShardSpec.of(seed).epoch)
    tally.units.add("tokens")
    for start, lengths in measurer_of(tree, Memo()).chunks(index):
        tally.add(lengths, origins_if_kept(index.locate, start + np.arange(len(lengths))))
    nodes = written_stages(tree)
    flows = flows_by_length(node for node in nodes if node.seeks)
    return {number: flows[node.op] for number, node in enumerate(nodes) if node.op in flows}


def _measure_by_reading(tree: Node, seed: int, text: Field | None, tally: _Tally) -> Flows:
    piece, pace = Pieces(tree, seed).whole(), Pace()
    tracer = piece.tracer("report", doubts=False)
    for records, trails in piece.blocks(tracer, pace):
        if text is not None:
            records = tracer.as_one(lambda some: column_of(some, text), records, trails)
        lengths = np.fromiter(_lengths(records, tally.units), np.int64)
        tally.add(lengths, tracer.origins(trails))
        pace.took(len(lengths), int(lengths.sum()))
    return tracer.flows()


def _lengths(records: Iterable[Any], units: set[str]) -> Iterator[int]:
    for record in records:
        ids = documents.ids_in(record)
        is_ids = isinstance(ids, list | np.ndarray) and len(ids) and isinstance(ids[0], int | np.integer)
        if length := len(ids) if is_ids else _characters(record):
            units.add("tokens" if is_ids else "characters")
        yield length


def _characters(value: object) -> int:
    if isinstance(value, str):
        return len(value)
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return sum(map(_characters, items))


def _quantiles(lengths: Counter[int]) -> dict[str, int]:
    """Each is the least length that so many of the records do not exceed."""
    values = sorted(lengths)
    reached = np.cumsum([lengths[value] for value in values]) * 100
    return {name: values[reached.searchsorted(share * lengths.total())] for name, share in _QUANTILES.items() if values}


def _histogram(lengths: Counter[int]) -> list[dict[str, int]]:
    """By powers of two."""
    counts = Counter[int]()
    for length, count in lengths.items():
        counts[length.bit_length()] += count
    bins = range(min(counts, default=1), max(counts, default=-1) + 2)
    return [{"from": (1 << bits) >> 1, "to": (1 << bits) - 1, "records": counts[bits]} for bits, _ in pairwise(bins)]
