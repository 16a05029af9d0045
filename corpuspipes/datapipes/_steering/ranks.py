"""Checks that the ranks see one corpus."""

from collections import Counter

from corpuspipes._errors import FileChanged
from corpuspipes._hashing import digest
from corpuspipes.datapipes._steering import insides

_occasions = Counter[str]()


def agree(occasion: object, outline: object) -> None:
    """Raise if another rank gave another outline for this occasion. It never waits: the first rank to come sets it."""
    name = digest(occasion)
    _occasions[name] += 1
    ours = digest(outline)
    if insides.first_value(f"corpuspipes/{name}/{_occasions[name]}", ours) != ours:
        raise FileChanged(
            f"Rank {insides.world()[1]} finds other files or another number of records than another rank, so "
            "records would be lost and repeated. Give every rank the same files, and add none while they start. "
            "A shuffle by blocks also needs the same num_workers on every rank."
        )
