"""Values as JSON, exactly. One that JSON lacks becomes an object with a single key, such as {"$tuple": [1, 2]}."""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from importlib import import_module
from typing import Any

import msgspec
import numpy as np


class Unstorable(Exception):
    """A value would not come back equal."""


class Listed:
    """An array of integers that stands for their list, which may be too long to make."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def as_json(self) -> msgspec.Raw:
        parts = (self.array[at : at + (1 << 16)].tolist() for at in range(0, len(self.array), 1 << 16))
        return msgspec.Raw(b"[%b]" % b",".join(msgspec.json.encode(part)[1:-1] for part in parts))


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def _array_out(array: Any) -> object:
    if array.dtype.hasobject or array.dtype.names or not array.dtype.itemsize:
        raise Unstorable(f"it holds a numpy value of dtype {array.dtype}. Map that through .tolist()")
    return [array.dtype.str, list(array.shape), _text(array.tobytes())]


def _array_in(stored: Any) -> Any:
    dtype, shape, data = stored
    return np.frombuffer(b64decode(data), dtype).reshape(shape).copy()


def _from_pandas(name: str, stored: str) -> object:
    return getattr(import_module("pandas"), name)(stored)


def _items(values: Any) -> list[object]:
    return list(values) if set(map(type, values)) == {int} else [_plain(value) for value in values]


def _members(values: Any) -> list[object]:
    return sorted(_items(values), key=msgspec.json.encode)  # A set's own order differs between processes.


# Each type's way out and way back. A str, float or dict is tagged only where plain JSON would change it.
_WAYS: dict[type, tuple[Callable[[Any], object], Callable[[Any], object]]] = {
    tuple: (_items, tuple),
    set: (_members, set),
    frozenset: (_members, frozenset),
    dict: (lambda value: [_items(pair) for pair in value.items()], dict),
    bytes: (_text, b64decode),
    str: (
        lambda value: _text(value.encode(errors="surrogatepass")),
        lambda stored: b64decode(stored).decode(errors="surrogatepass"),
    ),
    float: (repr, float),
    Decimal: (str, Decimal),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda value: [value.days, value.seconds, value.microseconds], lambda stored: timedelta(*stored)),
    np.ndarray: (_array_out, _array_in),
    np.generic: (_array_out, lambda stored: _array_in(stored)[()]),
}
_WAYS_BACK = {f"${kind.__name__}": back for kind, (_, back) in _WAYS.items()}
# pyarrow gives these for times in nanoseconds. pandas is imported only to read them back.
_OF_PANDAS = ("Timestamp", "Timedelta")
_WAYS_BACK |= {f"$pandas.{name}": partial(_from_pandas, name) for name in _OF_PANDAS}


def stored_type(kind: type) -> type:
    """The type as which a value comes back. torch's `batch` gives a list of its own, which adds nothing."""
    return list if kind.__name__ == "DataChunk" and issubclass(kind, list) else kind


def is_text(value: object) -> bool:
    """Whether it is a str that UTF-8 can hold, which one with half of a surrogate pair is not."""
    try:
        return type(value) is str and (value.isascii() or bool(value.encode()))
    except UnicodeEncodeError:
        return False


def _plain(value: Any) -> object:
    kind = stored_type(type(value))
    if value is None or kind in (bool, int) or is_text(value) or (kind is float and math.isfinite(value)):
        return value
    if kind is Listed:
        return value.as_json()
    if kind is list:
        return _items(value)
    if kind is dict and all(map(is_text, value)) and not (len(value) == 1 and next(iter(value)) in _WAYS_BACK):
        return {key: _plain(item) for key, item in value.items()}
    if kind.__name__ in _OF_PANDAS and kind.__module__.startswith("pandas"):
        return {f"$pandas.{kind.__name__}": value.isoformat()}
    kind = np.generic if isinstance(value, np.generic) else kind
    if kind not in _WAYS:
        raise Unstorable(f"it holds a {kind.__qualname__}, which would not come back as one. {_remedy(value)}")
    return {f"${kind.__name__}": _WAYS[kind][0](value)}


def _remedy(value: object) -> str:
    if hasattr(value, "numpy"):
        return "Map it through .numpy() or .tolist()"
    if isinstance(value, Mapping | tuple):
        return f"Map it through {'dict' if isinstance(value, Mapping) else 'tuple'}()"
    return "Map it to dicts, lists, tuples, text, numbers or numpy arrays, and make the objects after loading"


def dumps(value: object) -> bytes:
    try:
        return msgspec.json.encode(_plain(value))
    except RecursionError:
        raise Unstorable("it holds itself, or is nested too deeply. Flatten it") from None


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_untagged) if '{"$' in text else msgspec.json.decode(text)


def _untagged(found: dict[str, Any]) -> object:
    if len(found) == 1:
        ((key, stored),) = found.items()
        if key in _WAYS_BACK:
            return _WAYS_BACK[key](stored)
    return found
