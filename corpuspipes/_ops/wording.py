"""How `repr` shows a stage."""

import reprlib
from collections.abc import Sequence

from corpuspipes._storage.stores import is_url, shown

_LONGEST = 400


def call(name: str, /, *args: object, first: Sequence[str] = (), **kwargs: object) -> str:
    """A call as it was written. `first` are arguments that are text already. Keywords that are None are left out."""
    named = (f"{key}={_brief(value)}" for key, value in kwargs.items() if value is not None)
    return f"{name}({', '.join([*first, *map(_brief, args), *named])})"


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 + 5 :]}"


def _brief(value: object) -> str:
    if isinstance(value, str):
        return repr(shown(value) if is_url(value) else value)
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    return reprlib.repr(value)
