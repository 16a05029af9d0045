"""Mixing seekable pipes."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

from corpuspipes._index.mixing import mixed
from corpuspipes._index.plans import View
from corpuspipes.datapipes._chains import Chain, call
from corpuspipes.datapipes._converter import IterToMapConverter
from corpuspipes.datapipes._records import Records

T = TypeVar("T")


def mix(pipes: Sequence[Records[T] | IterToMapConverter[T]], weights: Sequence[float] | None = None) -> Records[T]:
    """Interleave seekable pipes evenly, in proportion to `weights`.

    No record repeats: the mix ends at the first turn of a pipe that has run out. Without weights, each pipe
    counts by its length, so that every record appears.
    """
    sources = [pipe._as_records() if isinstance(pipe, IterToMapConverter) else pipe for pipe in pipes]
    if not sources or not all(isinstance(pipe, Records) for pipe in sources):
        raise TypeError(
            "mix needs a list of one or more seekable pipes. Call to_map_dataset() on one that cannot seek."
        )
    shares = None
    if weights is not None:
        if len(weights) != len(sources) or not all(0 <= weight < math.inf for weight in weights) or not any(weights):
            raise ValueError(f"mix needs {len(sources)} weights, none negative and not all zero, and got {weights!r}")
        shares = [Fraction(str(float(weight))) for weight in weights]  # Through str, so that 0.1 is one tenth.
    result = Records(View(mixed, *(pipe._plan for pipe in sources), weights=shares), *sources)
    result._chain = Chain(call("mix", sources, weights=weights), result._chain.cuts)
    return result
