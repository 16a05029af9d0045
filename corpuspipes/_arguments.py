"""Checks on arguments that many pipes share."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, TypeVar

T = TypeVar("T")


def at_least(minimum: int, name: str, value: int) -> int:
    """Return `value` as a plain int. Takes numpy integers and refuses floats."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number


def checked_workers(workers: int | None, executor: object) -> int:
    if workers is not None and executor is not None:
        raise ValueError("Give workers= or executor=, and not both")
    return 1 if workers is None else at_least(1, "workers", workers)


def one_of(name: str, value: T, choices: Sequence[object]) -> T:
    if value not in choices:
        listed = ", ".join(map(repr, choices)).replace("'", '"')
        raise ValueError(f"{name} must be one of {listed}, not {value!r}")
    return value


def byte_count(name: str, value: float | str) -> int:
    """A number of bytes, or a string such as "200GB" (in powers of 1,000) or "1.5GiB" (of 1,024)."""
    match = re.fullmatch(r"([0-9]*\.?[0-9]+(?:e\+?[0-9]{1,2})?) *(?:([kmgtp])(i?))?b?", str(value).strip().lower())
    if not match:
        raise ValueError(f'{name} must be a number of bytes or a string such as "200GB", not {value!r}')
    number, prefix, binary = match.groups()
    return int(Decimal(number) * (1024 if binary else 1000) ** " kmgtp".index(prefix or " "))


def checked_function(name: str, function: Callable[..., T]) -> Callable[..., T]:
    if not callable(function):
        raise TypeError(f"{name} needs a function, not {function!r}")
    return function


def asserted(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)  # The exception type is torch's.


def chosen_columns(columns: Any) -> tuple[Any, tuple[Any, ...]]:
    """`columns` with a tuple for any collection, and the columns that it names."""
    if not isinstance(columns, Iterable) or isinstance(columns, str):
        return columns, () if columns is None else (columns,)
    if not (listed := tuple(columns)):
        raise ValueError("columns is empty. Leave it out to read every column.")
    return listed, listed
