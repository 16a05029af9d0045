"""What a leaf of token documents offers beside its records. `documents.py` carries it through the views."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]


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

    def mapped(self) -> Integers | None:
        """All the tokens as a view of their file, if there can be one. Each call checks that it has not changed."""
        return None
