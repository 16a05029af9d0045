"""What a pipe remembers of how it was made: the words for `repr`, and the unseeded shuffles that it is cut from."""

import reprlib
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch.utils.data import Dataset

from corpuspipes._storage.stores import is_url, shown
from corpuspipes.datapipes._steering.stack import users_level

_LONGEST = 400


def call(name: str, *args: object, **kwargs: object) -> str:
    """A step as it was written. Keyword arguments that are None are left out."""
    named = (f"{key}={_brief(value)}" for key, value in kwargs.items() if value is not None)
    return f"{name}({', '.join([*map(_brief, args), *named])})"


def _brief(value: object) -> str:
    if isinstance(value, str):
        return repr(shown(value) if is_url(value) else value)
    if isinstance(value, Dataset):
        return repr(value)
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    return "..." if value is ... else reprlib.repr(value)


@dataclass(frozen=True)
class Chain:
    text: str
    # For each place where the order is new each epoch and was not cut since, the cuts that were made from it.
    cuts: tuple[set[str], ...] = field(default=())

    def then(self, step: str, others: Iterable["Chain"] = ()) -> "Chain":
        text = f"{self.text}.{step}"
        if len(text) > _LONGEST:
            text = f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 + 5 :]}"
        cuts = {id(cuts): cuts for chain in (self, *others) for cuts in chain.cuts}
        return Chain(text, tuple(cuts.values()))

    def reshuffled(self) -> "Chain":
        return Chain(self.text, (*self.cuts, set()))

    def cut(self, *kinds: str) -> "Chain":
        """Note that a part is taken, and warn if a different part was: they do not fit together."""
        for cuts in self.cuts:
            known = len(cuts)
            cuts.update(kinds)
            if known < 2 <= len(cuts):
                warnings.warn(
                    f"A shuffle() with no seed feeds {' and '.join(sorted(cuts))}. Its order is new at each pass, so "
                    "parts that are read apart will overlap. For a fixed split, use shuffle(seed=...).",
                    stacklevel=users_level(),
                )
        return Chain(self.text, (set(),) if self.cuts else ())
