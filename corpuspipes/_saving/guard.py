"""What a stored result needs before it may stand for a chain that has users' functions."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._ops.spelling import Speller

T = TypeVar("T")

_SAMPLED_JOBS = 8


def require_version(task: str, speller: Speller, version: object) -> None:
    if not isinstance(version, str | int | float | None):
        raise TypeError(f'version must be a string such as "1", not {version!r}')
    if speller.unknown and version is None:
        raise CorpusError(
            f"This chain holds something that {task} cannot fully compare between runs ({speller.unknown[0]}). "
            'Give version="1", and change that whenever it changes.'
        )


def to_sample(jobs: Sequence[T]) -> list[T]:
    """The few whose start is computed again."""
    return [jobs[place] for place in np.linspace(0, len(jobs) - 1, min(len(jobs), _SAMPLED_JOBS)).round().astype(int)]
