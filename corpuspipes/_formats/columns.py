"""How a wanted column is found among a header's names or an object's keys."""

from collections.abc import Collection

from corpuspipes._formats.base import Fault


def name_among(names: Collection[str], wanted: str) -> str | None:
    """`wanted` itself, or else the one name that differs from it only in letter case."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    if len(alike) > 1:
        raise Fault(0, f"the column {wanted!r} could be any of {alike}. Spell it exactly in columns=.")
    return alike[0] if alike else None
