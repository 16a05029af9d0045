"""The public signatures of the datasets, for type checkers."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar, overload

from corpuspipes._storage.caching import Keep
from corpuspipes.datapipes import Records

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Root = str | os.PathLike[str] | None
Offset = int | Mapping[str, int]
Pairs = Records[tuple[str, str]]


class Dataset(Protocol):
    """A dataset's function, with what is known of it."""

    __name__: str
    splits: tuple[str, ...]
    labels: dict[int, str]
    homepage: str
    licence: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Whole(Dataset, Protocol[T_co]):
    def __call__(self, root: Root = ..., *, offset: Offset = ..., verify: bool = ...) -> Records[T_co]: ...


class ByLanguage(Dataset, Protocol):
    def __call__(
        self, root: Root = ..., language_code: str = ..., *, keep: Keep = ..., offset: Offset = ..., verify: bool = ...
    ) -> Pairs: ...


class BySplit(Dataset, Protocol[T_co]):
    @overload
    def __call__(
        self, root: Root = ..., split: tuple[str, ...] = ..., *, offset: Offset = ..., verify: bool = ...
    ) -> tuple[Records[T_co], ...]: ...
    @overload
    def __call__(
        self, root: Root = ..., split: str = ..., *, offset: Offset = ..., verify: bool = ...
    ) -> Records[T_co]: ...


class ByPair(Dataset, Protocol):
    @overload
    def __call__(
        self, root: Root = ..., split: tuple[str, ...] = ..., language_pair: Sequence[str] = ..., *,
        offset: Offset = ..., verify: bool = ...,
    ) -> tuple[Pairs, ...]: ...  # fmt: skip
    @overload
    def __call__(
        self, root: Root = ..., split: str = ..., language_pair: Sequence[str] = ..., *,
        offset: Offset = ..., verify: bool = ...,
    ) -> Pairs: ...  # fmt: skip


class ByPairAndYear(Dataset, Protocol):
    @overload
    def __call__(
        self, root: Root = ..., split: tuple[str, ...] = ..., language_pair: Sequence[str] = ...,
        valid_set: str = ..., test_set: str = ..., *, offset: Offset = ..., verify: bool = ...,
    ) -> tuple[Pairs, ...]: ...  # fmt: skip
    @overload
    def __call__(
        self, root: Root = ..., split: str = ..., language_pair: Sequence[str] = ...,
        valid_set: str = ..., test_set: str = ..., *, offset: Offset = ..., verify: bool = ...,
    ) -> Pairs: ...  # fmt: skip


class Decorator(Protocol):
    """Which signature each shape of chain gets."""

    @overload
    def __call__(self, chain: Callable[[Path, bool, str, Sequence[str], str, str], Pairs]) -> ByPairAndYear: ...
    @overload
    def __call__(self, chain: Callable[[Path, bool, str, Sequence[str]], Pairs]) -> ByPair: ...
    @overload
    def __call__(self, chain: "_LanguageChain") -> ByLanguage: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, chain: Callable[[Path, bool, str], Records[T]]) -> BySplit[T]: ...
    @overload
    def __call__(self, chain: Callable[[Path, bool], Records[T]]) -> Whole[T]: ...


class _LanguageChain(Protocol):
    def __call__(self, root: Path, verify: bool, language_code: str = ...) -> Pairs: ...
