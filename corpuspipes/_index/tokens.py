"""What a leaf of token documents offers beside its records. `documents.py` carries it through the views."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]
IDS = "input_ids"


class Tokens(ABC):
    """An index's documents laid end to end."""

    @property
    @abstractmethod
    def total(self) -> int:
        """How many tokens there are. Every part is asked before the first batch, so this should open none."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """The type that `read` gives. As cheap as `total`."""

    @property
    @abstractmethod
    def offsets(self) -> Integers:
        """Where each document starts, from 0, and then `total`. It may be a map of a file, so ask anew for each use."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Integers:
        """A range of tokens, which may cross documents. The caller does not write to it."""

    @property
    def types(self) -> Mapping[str, np.dtype[Any] | None]:
        """Of documents that are dicts, each field's. None where it has not one number for each token."""
        return {IDS: self.dtype}

    def fields(self, start: int, stop: int, names: Sequence[str]) -> Sequence[Integers]:
        """`read` for each of these fields."""
        return (self.read(start, stop),)

    def mapped(self, name: str = IDS) -> Integers | None:
        """All of a field as a view of its file, if there can be one. Each call checks that it has not changed."""
        return None
