"""Warns when different parts are cut from one unseeded shuffle. Its order is new at each pass, so they overlap."""

import warnings
from collections.abc import Iterable


class Cuts(tuple[set[str], ...]):
    """For each place where the order is new each epoch and was not cut since, the cuts that were made from it."""

    @classmethod
    def joined(cls, others: Iterable["Cuts"]) -> "Cuts":
        return cls({id(made): made for cuts in others for made in cuts}.values())

    def reshuffled(self) -> "Cuts":
        return Cuts([*self, set()])

    def cut(self, *kinds: str) -> "Cuts":
        for made in self:
            known = len(made)
            made.update(kinds)
            if known < 2 <= len(made):
                warnings.warn(
                    f"A shuffle() with no seed feeds {' and '.join(sorted(made))}. Its order is new at each pass, so "
                    "parts that are read apart will overlap. For a fixed split, use shuffle(seed=...).",
                    stacklevel=4,
                )
        return Cuts([set()] if self else [])
