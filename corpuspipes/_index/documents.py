"""The tokens of any index of documents: from storage through the views that only route, and else from its records."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Array, Index, Routed, named
from corpuspipes._index.columns import holders
from corpuspipes._index.graph import inputs_first
from corpuspipes._index.tokens import IDS, Integers

Types = Mapping[str, np.dtype[Any]]  # Of the fields that have a number for each token, beginning with the ids.
Piece = Sequence[Integers]  # Some tokens of a document, in each of those fields.

IGNORED = -100  # The label that torch's cross entropy leaves out.


def pieces(index: Index[Any], positions: Array, starts: Array, sizes: Array, types: Types) -> list[Piece]:
    """For each i, `sizes[i]` tokens of the document at `positions[i]`, from its token `starts[i]` on."""
    found: list[Any] = [None] * len(positions)
    names = tuple(types)
    for holder, which, places in holders(index, positions):
        if (tokens := holder.tokens()) is not None:
            firsts = tokens.offsets[places] + starts[which]
            for i, first, size in zip(which.tolist(), firsts.tolist(), sizes[which].tolist(), strict=True):
                found[i] = tokens.fields(first, first + size, names)
            continue
        for i, each in zip(which.tolist(), decoded(holder, places), strict=True):
            found[i] = [values[starts[i] : starts[i] + sizes[i]] for values in as_piece(*each, types)]
            if len(found[i][0]) != sizes[i]:
                raise CorpusError(
                    f"{named(index, positions[i])} has another length each time that it is read. "
                    "If a function draws random numbers, call save() before pack()."
                )
    return found


def count_listed_tokens(documents: Iterable[Any]) -> int:
    total = 0
    for document in map(ids_in, documents):
        is_flat = isinstance(document, list | tuple | np.ndarray)
        if not is_flat or (len(document) and not isinstance(document[0], int | np.integer)):
            raise CorpusError(f"num_tokens needs lists of token ids, and got {document!r:.60}. Call tokenize() first.")
        total += len(document)
    return total


def types_of(index: Index[Any]) -> Types:
    """Types that hold the fields of any of its documents. Of those that are not stored, the first is read."""
    found: list[tuple[Index[Any], Mapping[str, np.dtype[Any] | None]]] = []
    for leaf in inputs_first(index, lambda each: each.parts if isinstance(each, Routed) else ()):
        if (tokens := leaf.tokens()) is not None:
            found.append((leaf, tokens.types))
        elif not isinstance(leaf, Routed) and len(leaf):
            found.append((leaf, types_in(leaf.get(0))))
    for leaf, types in found:
        if others := [name for name, dtype in types.items() if dtype is None]:
            raise _not_per_token(others[0], leaf.label())
        if types.keys() != found[0][1].keys():
            raise _other_fields(leaf.label(), types, found[0][1])
    names = dict.fromkeys([IDS, *(found[0][1] if found else ())])
    return {name: _common({types[name] for _, types in found}) for name in names}


def _common(types: set[Any]) -> np.dtype[Any]:
    common = np.result_type(*types or [np.uint8])
    is_wrong = common.kind == "f" and all(dtype.kind != "f" for dtype in types)  # As of uint64 and int64.
    return np.dtype(np.int64) if is_wrong else common


def types_in(record: Any) -> Types:
    """The types that a document like this one is packed in."""
    fields = {IDS: ()} | (dict(record) if isinstance(record, Mapping) else {})
    arrays = {name: _array(values) for name, values in fields.items()}
    keep = {name for name, array in arrays.items() if array.size and array.dtype.kind in "bf"} - {IDS}
    return {name: array.dtype if name in keep else np.dtype(np.int64) for name, array in arrays.items()}


def decoded(index: Index[Any], places: Array) -> Iterable[tuple[Any, Index[Any], int]]:
    """Neighbours are asked for as a range, which remote and compressed files read far better."""
    are_neighbours = len(places) > 0 and (np.diff(places) == 1).all()
    records = index.read(range(places[0], places[-1] + 1) if are_neighbours else places)
    return ((record, index, place) for place, record in zip(places, records, strict=True))


def ids_in(record: Any) -> Any:
    return record.get(IDS, record) if isinstance(record, Mapping) else record


def _array(values: Any) -> Any:
    try:
        return np.asarray(values)
    except ValueError:  # It is ragged.
        return np.asarray(None)


def as_ids(record: Any, source: object, position: int) -> Integers:
    document: Integers = _array(ids_in(record))
    if document.ndim != 1 or (len(document) and document.dtype.kind not in "iu"):
        raise CorpusError(
            f"{named(source, position)} is {record!r:.60}, and not a list of token ids. "
            "Call tokenize() first, or map() each record to its ids."
        )
    return document if len(document) else np.empty(0, np.int64)


def as_piece(record: Any, source: object, position: int, types: Types) -> Piece:
    ids, fields = as_ids(record, source, position), record if isinstance(record, Mapping) else {IDS: record}
    if fields.keys() != types.keys():
        raise _other_fields(named(source, position), fields, types)
    piece = [ids if name == IDS else _array(fields[name]) for name in types]
    for (name, dtype), values in zip(types.items(), piece, strict=True):
        if values.shape != ids.shape or (len(values) and values.dtype.kind not in "biuf"):
            raise _not_per_token(name, named(source, position))
        if len(values) and not np.can_cast(values.dtype, dtype, "same_kind"):
            raise CorpusError(f"{named(source, position)} has {values.dtype} in {name!r}, and others have {dtype}.")
    return piece


def _not_per_token(name: str, where: str) -> CorpusError:
    return CorpusError(
        f"{where}: the field {name!r} has not one number for each token, so it cannot be packed. Leave it out with "
        "map(), or pad the records with collate_padded in place of packing them."
    )


def _other_fields(where: str, found: Iterable[str], others: Iterable[str]) -> CorpusError:
    return CorpusError(
        f"{where} has the fields {list(found)}, and other documents have {list(others)}. Pack each kind by itself."
    )
