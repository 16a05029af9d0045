"""The stages that hand records to a function, or number them."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Index
from corpuspipes._index.one_to_one import Enumerated, Transformed
from corpuspipes._ops.base import Node, Op, Origin, Sees
from corpuspipes._ops.generators import rewinding
from corpuspipes._ops.shard import ShardSpec
from corpuspipes._ops.wording import call

_ASKED_TWICE = 8


def in_lists(records: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(records, size)):
        yield batch


def _listed(columns: Any) -> Sequence[Any]:
    return columns if isinstance(columns, list | tuple) else [columns]


def _on_columns(function: Callable[..., Any], columns: Any) -> Callable[[Any], Any]:
    """torch's `input_col`: one column is the argument, and several are the arguments."""
    listed = _listed(columns)
    return function if columns is None else lambda record: function(*[record[column] for column in listed])


@dataclass(frozen=True, eq=False)
class Map(Op):
    fn: Callable[..., Any]
    input_col: Any = None
    output_col: Any = None
    name, sees, origin, run = "map", Sees.EACH, Origin.LATEST, 1

    def __post_init__(self) -> None:
        if self.output_col is not None and (self.input_col is None or len(_listed(self.output_col)) != 1):
            raise ValueError(f"output_col must be one column, and needs an input_col. It is {self.output_col!r}")

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        function = self._function()
        return (function(record) for record in records)

    def length(self, length: int) -> int:
        return length

    def index(self, source: Index[Any]) -> Index[Any]:
        return Transformed(source, self.stream, self._function())

    def _function(self) -> Callable[[Any], Any]:
        return self.fn if self.input_col is None else self._with_result

    def _with_result(self, record: Any) -> Any:
        """As in torch, the result takes the place of the input columns, or that of `output_col`, of which -1 is new."""
        first, *others = columns = _listed(self.input_col)
        result, (output,) = self.fn(*[record[column] for column in columns]), _listed(self.output_col)
        row = list(record) if isinstance(record, tuple) else copy.copy(record)
        if output == -1:
            row.append(result)
        else:
            row[first if output is None else output] = result
        for column in sorted(others, reverse=True) if output is None else ():
            del row[column]
        return tuple(row) if isinstance(record, tuple) else row


@dataclass(frozen=True, eq=False)
class Filter(Op):
    filter_fn: Callable[..., Any]
    input_col: Any = None
    name, sees, origin, keeps_ids = "filter", Sees.EACH, Origin.LATEST, True

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        return self._kept(records, _on_columns(self.filter_fn, self.input_col))

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        return (self.doubted() if shard.count > 1 else self).stream(node.inputs[0].read(shard))

    def doubted(self) -> "Filter":
        return _DoubtedFilter(self.filter_fn, self.input_col)

    def _kept(self, records: Iterator[Any], function: Callable[[Any], Any]) -> Iterator[Any]:
        for record in records:
            keep = function(record)
            # A function that forgot to return would otherwise drop every record.
            if keep is not True and keep is not False and not isinstance(keep, np.bool_):
                raise ValueError(f"filter's function must return True or False, and returned {keep!r}")
            if keep:
                yield record


class _DoubtedFilter(Filter):
    """For a reader that sees only some of the records, where a function that remembers would keep the wrong ones."""

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        function = _on_columns(self.filter_fn, self.input_col)

        def twice(record: Any) -> Any:
            with rewinding():
                first = function(record)
            if isinstance(second := function(record), bool | np.bool_) and first != second:
                raise CorpusError(
                    f"filter's function said {first} and then {second} of {record!r:.80}, so it remembers earlier "
                    "records, and here it sees only some. To drop duplicates, use unique(). Otherwise let it decide by "
                    "the record alone, or run it once in one process, with to_map_dataset() or an unbroken "
                    "save(check=False), and read the result."
                )
            return second

        yield from self._kept(islice(records, _ASKED_TWICE), twice)
        yield from self._kept(records, function)


@dataclass(frozen=True, eq=False)
class FlatMap(Op):
    fn: Callable[..., Iterable[Any]] | None
    input_col: Any = None
    name, sees, origin = "flatmap", Sees.EACH, Origin.LATEST

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        function = _on_columns(self.fn or (lambda first, *rest: (first, *rest) if rest else first), self.input_col)
        for record in records:
            yield from function(record)


@dataclass(frozen=True, eq=False)
class MapBatches(Op):
    fn: Callable[[list[Any]], Iterable[Any]]
    batch_size: int
    input_col: Any = None
    name, sees = "map_batches", Sees.GROUPS

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        columns = self.input_col
        for batch in in_lists(records, self.batch_size):
            if isinstance(columns, list | tuple):
                batch = [[record[column] for column in columns] for record in batch]
            elif columns is not None:
                batch = [record[columns] for record in batch]
            yield from self._results(batch)

    def _results(self, batch: list[Any]) -> Iterable[Any]:
        results = self.fn(batch)
        if isinstance(results, Mapping | str | bytes):  # Its keys or its letters would become the records.
            raise CorpusError(
                f"map_batches needs a list of records from its function, and got a {type(results).__name__}. Turn "
                "columns into rows, as in [dict(zip(columns, row)) for row in zip(*columns.values())]."
            )
        return results


class MapOneToOne(MapBatches):
    """The user has promised one result for each record, whatever its neighbours."""

    sees, origin = Sees.EACH, Origin.SAME_PLACE

    def _results(self, batch: list[Any]) -> Iterable[Any]:
        size, results = len(batch), list(super()._results(batch))
        if len(results) != size:
            raise ValueError(f"map_batches has one_to_one=True, but gave {len(results)} results for {size} records")
        return results

    def length(self, length: int) -> int:
        return length

    def index(self, source: Index[Any]) -> Index[Any]:
        return Transformed(source, self.stream)

    def recipe(self) -> Mapping[str, Any]:
        return {"fn": self.fn, "input_col": self.input_col, "one_to_one": True}


@dataclass(frozen=True, eq=False)
class Enumerate(Op):
    starting_index: int = 0
    name, sees, origin = "enumerate", Sees.WHOLE, Origin.LATEST

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        return enumerate(records, self.starting_index)

    def length(self, length: int) -> int:
        return length

    def index(self, source: Index[Any]) -> Index[Any]:
        return Enumerated(source, self.starting_index)


@dataclass(frozen=True, eq=False)
class Alias(Op):
    """Gives one public name to the stages between it and its `sources`, as a dataset does."""

    name: str = field()
    options: Mapping[str, Any]
    sources: Sequence[Node] = ()
    text: str | None = None  # For repr, if that is not the call with these options.
    unseen_code: str | None = None
    sees, origin, run = Sees.EACH, Origin.MOVED, 1

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        return records

    def length(self, length: int) -> int:
        return length

    def index(self, source: Index[Any]) -> Index[Any]:
        return source

    def arguments(self) -> dict[str, Any]:
        return dict(self.options)

    def written_inputs(self, node: Node) -> Sequence[Node]:
        return self.sources

    def describe(self, inputs: Sequence[str]) -> str:
        return ".".join([*inputs, self.text or call(self.name, **self.options)])
