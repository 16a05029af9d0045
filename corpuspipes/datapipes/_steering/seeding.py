"""Makes a DataLoader's order depend on the epoch, and not on torch's global generator, which a resume cannot rewind.

As it starts an epoch, a DataLoader draws one `_shared_seed`, seeds its graph from that, and hands it to its workers.
Persistent workers hear nothing else. So that seed is the one to replace.
"""

from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.graph_settings import apply_random_seed

from corpuspipes._hashing import derive_seed
from corpuspipes.datapipes._steering import trainers

_CHOSEN, _OLDER = "_corpuspipes_seed", "_corpuspipes_older"
_OURS = 1 << 63  # A drawn seed never has this bit.


def is_stateful(loader: DataLoader[Any]) -> bool:
    return "next_iter_state" in vars(loader)


def _stored_seed(loader: DataLoader[Any]) -> int | None:
    """That of the state which a StatefulDataLoader is about to replay. It would replay with a new one."""
    state = vars(loader).get("next_iter_state")
    return state.get("_snapshot", {}).get("_main_snapshot", state)["_shared_seed"] if state else None


def replays_older_state(loader: DataLoader[Any]) -> bool:
    """Whether a StatefulDataLoader has had a state from before there were runs. It then goes on without them."""
    if (stored := _stored_seed(loader)) is not None:
        vars(loader)[_OLDER] = stored < _OURS
    return bool(vars(loader).get(_OLDER))


def _shared(*parts: int | str) -> int:
    return derive_seed(*parts) | _OURS


def _first_draw(shared: int) -> int:
    """The seed that a DataLoader gives the first pipe of its graph."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=torch.Generator().manual_seed(shared)))


def seed_of_epoch(seed: int, epoch: int) -> int:
    """What `settled_seed` comes to, for a reader that no DataLoader seeds."""
    return _first_draw(_shared(seed, epoch))


def settled_seed(loader: DataLoader[Any], iterator: Any, seed: int | None, epoch: int | None) -> int | None:
    """The pipe's seed for the epoch that `iterator` is starting, or None to take the one that the loader drew."""
    if iterator._shared_seed != vars(iterator).get(_CHOSEN):
        chosen = _choose(loader, iterator, seed, epoch)
        if chosen is None:
            return None
        chosen = chosen % _OURS if replays_older_state(loader) else chosen
        iterator._shared_seed = vars(iterator)[_CHOSEN] = vars(loader)[_CHOSEN] = chosen
        apply_random_seed(iterator._dataset, torch.Generator().manual_seed(chosen))  # For foreign shufflers.
    return _first_draw(iterator._shared_seed)


def _choose(loader: DataLoader[Any], iterator: Any, seed: int | None, epoch: int | None) -> int | None:
    if (stored := _stored_seed(loader)) is not None:
        return stored
    if (turn := trainers.turn_of(loader)) is not None:
        return _shared(turn.seed if seed is None else seed, max(turn.epoch, epoch or 0))
    if epoch is not None:
        return _shared(seed or 0, epoch)
    if not is_stateful(loader):
        return None
    # Each of its seeds follows from the last, so that a state also decides the epochs after its own.
    if _CHOSEN in vars(iterator) and trainers.is_being_made(iterator):
        return int(vars(iterator)[_CHOSEN])  # It draws again after its workers have got their seed.
    return _shared(vars(loader).get(_CHOSEN, iterator._shared_seed), "next")
