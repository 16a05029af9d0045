"""What becomes of a state that other data has made: a changed order, or an error that says what differs."""

import logging
from collections.abc import Mapping
from typing import Any

from corpuspipes._errors import StateError
from corpuspipes._loaders.order import Order
from corpuspipes._loaders.plans import Plans
from corpuspipes._loaders.state import Cursor

log = logging.getLogger("corpuspipes")


def changed_order(
    now: Order, like: Order, settings: Mapping[str, Any], plans: Plans | None, cursor: Cursor, is_allowed: bool
) -> Order:
    """`now` is the program's own order, and `like` the one that the state would have had with it."""
    # A state says shuffle=None for False if nothing was there to switch off.
    was_plain = plans and not any(source.is_shuffled for source in plans.plans[-1].sources)
    if problem := like.difference(settings, ("seed",) if was_plain and not like.is_shuffled else ("seed", "shuffle")):
        raise StateError(f"{problem} Resume with the same seed and shuffle.")
    if plans is None:
        remedy = " A state of an earlier release can be changed once it has been resumed as it was."
        raise StateError(f"{like.difference(settings)} Resume with the same data.{remedy * is_allowed}")
    present = now.plans.plans[0].commits
    moved = [(name, then) for name, then in plans.plans[-1].commits.items() if present.get(name, then) != then]
    commits = "".join(f' It was made at revision="{then}" of {name}.' for name, then in moved)
    try:
        order, changes = now.changed(plans, cursor)
    except StateError as error:
        raise StateError(
            f"The state does not fit: {error}.{commits} Resume with the data as it was, or start anew."
        ) from None
    if not changes:
        raise StateError(f"{like.difference(settings)} Resume with the same data and stages.")
    if not is_allowed:
        raise StateError(
            f"The data has changed since this state: {'; '.join(changes)}.{commits} Resume with it as it was. "
            "Or give ResumableLoader allow_changes=True, and each source goes on where it stands."
        )
    log.warning("corpuspipes: from epoch %d, position %d on: %s", cursor.epoch, cursor.position, "; ".join(changes))
    return order
