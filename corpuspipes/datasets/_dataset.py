"""Turns the chain for one split into a function with torchtext's arguments."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from typing import Any, cast

from corpuspipes._arguments import at_least
from corpuspipes._ops.base import Node
from corpuspipes._ops.mapping import Alias
from corpuspipes._ops.wording import call
from corpuspipes._storage.files import absolute, default_root
from corpuspipes.datapipes import Records
from corpuspipes.datapipes._forms import only_ours
from corpuspipes.datasets._types import Decorator, Offset, Root

# What each argument of any dataset means, for the docstrings.
_ARGUMENTS = {
    "root": "The cache. The files go in `<root>/datasets/{name}`. By default it is `text` in torch's home.",
    "split": "A name, which gives one pipe, or a tuple of names, which gives a tuple of pipes. By default {splits}.",
    "language_code": "The language, one of `cc100.VALID_CODES`.",
    "language_pair": "The codes of the source and the target language.",
    "valid_set": 'The evaluation set that the split "valid" reads.',
    "test_set": 'The evaluation set that the split "test" reads.',
    "keep": 'How the cache holds the text for seeking: "plain" or "compressed". By default, plain if it is small.',
    "offset": "Records to skip: one number for every split, or a dict by split.",
    "verify": "With False, a copy with another hash is accepted.",
}


def dataset(
    splits: Iterable[str], *, homepage: str, licence: str = "unknown", labels: Mapping[int, str] | None = None
) -> Decorator:
    """Decorate `chain(root, verify, [split], ...)`, whose `root` is the dataset's own folder."""
    known = tuple(splits)

    def decorate(chain: Callable[..., Records[Any]]) -> Callable[..., Any]:
        name, signature = chain.__name__, _signature(chain, known)

        @functools.wraps(chain, assigned=("__module__", "__name__", "__qualname__"))
        def function(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = bound.arguments
            root, offsets = arguments.pop("root"), _offsets(name, arguments.pop("offset"), known)
            folder = (default_root() if root is None else absolute(root)) / "datasets" / name

            @only_ours()
            def pipe(split: str) -> Records[Any]:
                chosen = arguments | {"split": split} if "split" in arguments else arguments
                records = chain(folder, **chosen)
                options = {key: value for key, value in chosen.items() if key not in ("verify", "keep")}
                records._tree = Node(Alias(name, options, text=call(name, split=split)), records._tree)
                return records.skip(offsets[split]) if offsets.get(split) else records

            wanted = arguments.get("split", known[0])
            pipes = tuple(map(pipe, _checked_splits(name, wanted, known)))
            return pipes[0] if isinstance(wanted, str) else pipes

        function.__doc__ = _docstring(chain, signature, known)
        vars(function).update(
            __signature__=signature, splits=known, labels=dict(labels or {}), homepage=homepage, licence=licence
        )
        return function

    return cast(Decorator, decorate)


def _signature(chain: Callable[..., Any], splits: tuple[str, ...]) -> inspect.Signature:
    inner = inspect.signature(chain)
    root, verify, *own = inner.parameters.values()
    returns = inner.return_annotation
    if "split" in inner.parameters:
        own[0] = own[0].replace(default=splits, annotation=str | tuple[str, ...])
        returns = returns | tuple[returns, ...]  # type: ignore[valid-type]
    offset = Parameter("offset", Parameter.KEYWORD_ONLY, default=0, annotation=Offset)
    verify = verify.replace(kind=Parameter.KEYWORD_ONLY, default=True)
    return inspect.Signature(
        [root.replace(default=None, annotation=Root), *own, offset, verify], return_annotation=returns
    )


def _docstring(chain: Callable[..., Any], signature: inspect.Signature, splits: tuple[str, ...]) -> str:
    name, split = chain.__name__, f"split={splits[0]!r}, " if "split" in signature.parameters else ""
    return "\n".join(
        [
            chain.__doc__ or "",
            "",
            "Each split is a seekable pipe. It is downloaded, checked and cached at its first read.",
            "",
            "Args:",
            *(f"    {key}: {_ARGUMENTS[key].format(name=name, splits=splits)}" for key in signature.parameters),
            "",
            "Example:",
            f"    >>> from corpuspipes.datasets import {name}",
            f"    >>> records = {name}({split}offset=10)",
            "    >>> next(iter(records)) == records.to_map_dataset()[0]",
            "    True",
        ]
    )


def _checked_splits(name: str, wanted: object, known: tuple[str, ...]) -> tuple[str, ...]:
    # The exception types are torchtext's.
    splits = (wanted,) if isinstance(wanted, str) else wanted
    if not isinstance(splits, tuple):
        raise ValueError(f"split must be a string or a tuple, not {wanted!r}. {name} has {known}.")
    for split in splits:
        if split not in known:
            raise TypeError(f"{name} has no split {split!r}. Choose from {known}.")
    return splits


def _offsets(name: str, offset: Offset, known: tuple[str, ...]) -> dict[str, int]:
    offsets = offset if isinstance(offset, Mapping) else dict.fromkeys(known, offset)
    for split in offsets:
        if split not in known:
            raise ValueError(f"offset names the split {split!r}, and {name} has {known}.")
    return {split: at_least(0, "offset", count) for split, count in offsets.items()}
