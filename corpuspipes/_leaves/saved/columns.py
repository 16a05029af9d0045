"""Records as an Arrow array and back, with every type as it was.

Arrow's own inference will not do: it turns 1 into 1.0 beside a float, a tuple into a list and a missing key into None.
Here values that are all alike get Arrow's type for them, and any others are kept as JSON text.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise, repeat
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from corpuspipes._index.flat import Block, Flat, records_of
from corpuspipes._index.iterators import infallible
from corpuspipes._index.tokens import IDS
from corpuspipes._leaves.saved import tagged

Kind = Literal["none", "str", "bytes", "bool", "int", "float", "list", "array", "tuple", "dict", "json"]

_DEEPEST = 24  # Arrow refuses to write types that are nested much deeper.
_SCALARS = {"str": pa.large_string(), "bytes": pa.large_binary(), "bool": pa.bool_(), "float": pa.float64()}
_KINDS: dict[type, Any] = {kind: kind.__name__ for kind in (str, bytes, bool, int, float, list, tuple, dict)}
_KINDS[np.ndarray] = "array"


class Shape(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the values of a column are in Python. Any of them may be None."""

    kind: Kind = "none"
    dtype: str = ""  # Of integers, how they are stored. Of arrays, what they come back as.
    keys: tuple[str, ...] = ()
    items: tuple["Shape", ...] = ()


Encoded = tuple[Shape, Any]


class _Unlike(Exception):
    """The values have no Arrow type in common."""


def encode(values: Sequence[Any], earlier: Shape, depth: int = 0, narrow: bool = False) -> Encoded:
    """The array of `values`, and its shape: `earlier` if that holds them, and otherwise one that holds both."""
    types = set(map(type, values))
    if type(None) in types:
        there = np.array([value is not None for value in values])
        shape, array = encode([value for value in values if value is not None], earlier, depth, narrow)
        return shape, array.take(pa.array(np.cumsum(there) - 1, mask=~there))
    kinds = ({_KINDS.get(tagged.stored_type(kind), "json") for kind in types} | {earlier.kind}) - {"none"}
    if not kinds:
        return earlier, pa.nulls(0)
    if len(kinds) == 1 and "json" not in kinds and depth < _DEEPEST:
        try:
            return _encode_alike(kinds.pop(), values, earlier, depth + 1, narrow)
        except (_Unlike, OverflowError, UnicodeEncodeError):
            pass
    return Shape("json"), pa.array([tagged.dumps(value) for value in values], pa.large_string())


def encode_block(block: Block, earlier: Shape) -> Encoded:
    """What `encode` makes of its records, with no Python object for a token."""
    if isinstance(block, Flat):
        (inner,) = earlier.items or (Shape(),)
        if not len(block.values) or earlier.kind not in ("none", "list") or inner.kind not in ("none", "int"):
            return encode(block.lists(), earlier)
        inner, flat = _narrowed(block.values, inner)
        return Shape("list", items=(inner,)), pa.LargeListArray.from_arrays(block.offsets, flat)
    keys, items = tuple(block), earlier.items or [Shape()] * len(block)
    if not all(map(tagged.is_text, keys)):
        return encode(list(records_of(block)), earlier)
    columns = zip(block.values(), items, strict=True)
    encoded = (encode_block(one, shape) if isinstance(one, Flat) else encode(one, shape, 1) for one, shape in columns)
    shapes, arrays = zip(*encoded, strict=True)
    return Shape("dict", keys=keys, items=shapes), pa.StructArray.from_arrays(arrays, keys)


def _encode_alike(kind: Kind, values: Sequence[Any], earlier: Shape, depth: int, narrow: bool) -> Encoded:
    if kind in _SCALARS:
        return Shape(kind), pa.array(values, _SCALARS[kind])
    if kind == "int":
        numbers = np.fromiter(values, np.int64, len(values))
        return _narrowed(numbers, earlier) if narrow else (Shape("int", "int64"), pa.array(numbers))
    if kind in ("tuple", "dict"):
        return _encode_fields(kind, values, earlier, depth)
    (inner,), dtype = earlier.items or (Shape(),), ""
    if kind == "list":
        inner, flat = encode(list(chain.from_iterable(values)), inner, depth, narrow=True)
    else:
        dtype = _common(array.dtype.name if _is_simple(array) else "" for array in values) or earlier.dtype
        if earlier.dtype not in ("", dtype):
            raise _Unlike
        numbers = np.concatenate([np.empty(0, dtype), *values])
        inner, flat = _narrowed(numbers, inner) if numbers.dtype.kind in "iu" else (inner, pa.array(numbers))
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
    return Shape(kind, dtype, items=(inner,)), pa.LargeListArray.from_arrays(offsets, flat)


def _is_simple(array: Any) -> bool:
    return bool(array.ndim == 1 and array.dtype.kind in "biuf" and array.dtype.isnative and array.itemsize <= 8)


def _common(traits: Iterable[Any]) -> Any:
    """What all the values share, which must not be empty. None if there are no values."""
    found = set(traits)
    if len(found) > 1 or not all(found):
        raise _Unlike
    return next(iter(found), None)


def _encode_fields(kind: Kind, values: Sequence[Any], earlier: Shape, depth: int) -> Encoded:
    if kind == "dict":
        keys = _common(map(tuple, values)) or earlier.keys
        values = [value.values() for value in values]
    else:
        keys = tuple(map(str, range(_common(map(len, values)) or len(earlier.keys))))
    if earlier.keys not in ((), keys) or not all(map(tagged.is_text, keys)):
        raise _Unlike
    columns = zip(*values, strict=True) if values else repeat(())
    shapes, arrays = zip(*map(encode, columns, earlier.items or [Shape()] * len(keys), repeat(depth)), strict=True)
    return Shape(kind, keys=keys, items=shapes), pa.StructArray.from_arrays(arrays, keys)


def _narrowed(numbers: Any, earlier: Shape) -> Encoded:
    low, high = int(numbers.min(initial=0)), int(numbers.max(initial=0))
    dtype = np.min_scalar_type(min(low, -high - 1) if low < 0 else high)
    dtype = np.promote_types(dtype, earlier.dtype or dtype)
    if dtype.kind == "f":  # numpy's answer to uint64 beside a signed type. Both came from int64.
        dtype = np.dtype(np.int64)
    return Shape("int", dtype.name), pa.array(numbers.astype(dtype))


def decode(array: Any, shape: Shape) -> list[Any]:
    if array.null_count:
        if array.null_count == len(array):
            return [None] * len(array)
        present = iter(decode(array.drop_null(), shape))
        return [next(present) if there else None for there in array.is_valid().to_pylist()]
    if shape.kind in ("tuple", "dict"):
        return list(rows(array, shape))
    if shape.kind in ("list", "array"):
        offsets = array.offsets.to_numpy()
        spans = pairwise((offsets - offsets[0]).tolist())
        if shape.kind == "list":
            items = decode(array.flatten(), shape.items[0])
            return [items[start:stop] for start, stop in spans]
        numbers = array.flatten().to_numpy(zero_copy_only=False)
        return [numbers[start:stop].astype(shape.dtype) for start, stop in spans]
    values: list[Any] = array.to_numpy(zero_copy_only=False).tolist()
    return list(map(tagged.loads, values)) if shape.kind == "json" else values


def rows(array: Any, shape: Shape) -> Iterable[Any]:
    """As `decode`, but each tuple or dict is put together as it is taken. A list of them would wake the collector."""
    if array.null_count or shape.kind not in ("tuple", "dict"):
        return decode(array, shape)
    fields = zip(*map(decode, array.flatten(), shape.items), strict=True)
    return infallible(fields if shape.kind == "tuple" else map(dict, map(zip, repeat(shape.keys), fields)))


def count_tokens(array: Any, shape: Shape) -> int | None:
    """How many integers the records hold, if each is a list or an array of them, or has one as its ids."""
    if shape.kind == "dict" and IDS in shape.keys and not array.null_count:
        array, shape = array.field(IDS), shape.items[shape.keys.index(IDS)]
    if shape.kind not in ("list", "array") or array.null_count:
        return None
    flat = array.flatten()
    return len(flat) if not len(flat) or (shape.items[0].kind == "int" and not flat.null_count) else None


def field_types(array: Any) -> dict[str, str | None]:
    """For dicts that have ids, each field's type. It is None unless the field has one number for each of them."""

    def type_of(field: Any) -> str | None:
        if not pa.types.is_large_list(field.type) or field.null_count or not field.offsets.equals(ids.offsets):
            return None
        kind = pa.uint8() if pa.types.is_null(field.values.type) and not len(field.values) else field.values.type
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
        return (
            pa.array([], kind).to_numpy(zero_copy_only=False).dtype.name
            if is_number and not field.values.null_count
            else None
        )

    ids = array.field(IDS)
    return {field.name: type_of(array.field(field.name)) for field in array.type}
