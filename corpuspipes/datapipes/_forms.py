"""Functional forms: stages as methods of datapipes. We register none with torch, so a program's own always wins."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import update_wrapper
from types import MethodType
from typing import Any, TypeVar, cast

from torch.utils.data import IterDataPipe

from corpuspipes.datapipes._torch_private import registered_form

F = TypeVar("F", bound=Callable[..., Any])

_programs_win = ContextVar("programs_win", default=True)


def maker_of(name: str) -> str | None:
    """The package that registered a functional form."""
    registered = registered_form(name)
    module = getattr(getattr(registered, "__wrapped__", registered), "__module__", None) or ""
    return None if registered is None else module.partition(".")[0]


def is_programs(name: str) -> bool:
    return maker_of(name) not in (None, "corpuspipes", "torch", "torchdata") and _programs_win.get()


@contextmanager
def only_ours() -> Iterator[None]:
    """For the chains that we write ourselves."""
    token = _programs_win.set(False)
    try:
        yield
    finally:
        _programs_win.reset(token)


class Form:
    """`ours` as a method, unless the program has registered a form of its own under that name."""

    def __init__(self, ours: Callable[..., Any], name: str = "") -> None:
        self.ours, self.name = ours, name
        update_wrapper(cast(Any, self), ours, updated=())

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, pipe: object, owner: object = None) -> Any:
        if pipe is None:
            return self.ours
        return MethodType(registered_form(self.name) if is_programs(self.name) else self.ours, pipe)


def form(method: F) -> F:
    return cast(F, Form(method))


def on_any_datapipe(name: str) -> Callable[[F], F]:
    """Offers a class or function, whose first argument is a pipe, as a method of all torch's datapipes."""

    def offer(maker: F) -> F:
        setattr(IterDataPipe, name, Form(maker, name))
        return maker

    return offer
