"""Which of how many ranks a loader reads for, and what the ranks must agree on."""

from collections import Counter
from typing import Any

import torch.distributed

from corpuspipes._arguments import at_least
from corpuspipes._errors import CorpusError, FileChanged
from corpuspipes._hashing import digest
from corpuspipes.datapipes._base import random_seed
from corpuspipes.datapipes._torch_private import first_value, is_alone, world

_occasions = Counter[str]()


_OTHER_DATA = (
    "finds other files or another number of records",
    "Give every rank the same files, and add none while they start. A shuffle by blocks also needs the same "
    "num_workers on every rank.",
)
OTHER_SEED = "has another seed or epoch", "Give every rank the same. Each gets other records by itself."


def agree(occasion: object, outline: object, fault: tuple[str, str] = _OTHER_DATA) -> None:
    """Raise if another rank gave another outline for this occasion. It never waits: the first rank to come sets it."""
    name = digest(occasion)
    _occasions[name] += 1
    ours = digest(outline)
    if first_value(f"corpuspipes/{name}/{_occasions[name]}", ours) != ours:
        kind = FileChanged if fault is _OTHER_DATA else CorpusError
        raise kind(f"Rank {world()[1]} {fault[0]} than another rank, so records would be lost and repeated. {fault[1]}")


def shared_seed(generator: torch.Generator | None) -> int:
    """The seed that rank 0 draws, as a DataLoader shares it for a datapipe. Every rank must ask."""
    seed = torch.tensor(random_seed(generator), device="cpu")
    if not is_alone():
        group: Any = torch.distributed.new_group(backend="gloo")
        torch.distributed.broadcast(seed, 0, group)
    return int(seed)


class Ranks:
    """What the user leaves open is looked up at each use, because trainers start the process group late."""

    def __init__(self, world_size: int | None, rank: int | None, process_group: Any) -> None:
        self._members: list[int] | None = None
        if process_group is not None:
            if world_size is not None or rank is not None:
                raise ValueError("process_group= gives the rank and the world size. Leave out rank= and world_size=.")
            self._members = _members_of(process_group)
            world_size, rank = len(self._members), self._members.index(world()[1])
        self._rank = None if rank is None else at_least(0, "rank", rank)
        self.chosen = None if world_size is None else _checked(at_least(1, "world_size", world_size), self._rank)
        self.now()

    def now(self) -> tuple[int, int]:
        """The number of ranks, and ours."""
        if self.chosen:
            return self.chosen
        size, rank = world()
        if self._rank not in (None, rank):
            raise ValueError(
                f"rank={self._rank} needs a world_size too, because this process is rank {rank} of {size}. "
                "Pass the number of ranks that read different records, or pass their process_group= in place of both."
            )
        return size, rank

    def agree(self, pipe: object, occasion: object, value: int, fault: tuple[str, str] = _OTHER_DATA) -> None:
        """Raise if another rank has other data. Ranks that were given as numbers may not be processes at all."""
        if self.now()[0] > 1 and (self._members or not self.chosen):
            agree((repr(pipe), occasion, self._members), value, fault)


def _checked(size: int, rank: int | None) -> tuple[int, int]:
    known_size, known_rank = world()
    if rank is None and size != known_size:
        raise ValueError(f"world_size={size} needs a rank too, or every process would take rank {known_rank}'s records")
    rank = known_rank if rank is None else rank
    if rank >= size:
        raise ValueError(f"rank must be below world_size, and they are {rank} and {size}")
    return size, rank


def _members_of(group: Any) -> list[int]:
    if isinstance(group, torch.distributed.device_mesh.DeviceMesh):
        if group.ndim != 1:
            raise ValueError(
                f"process_group= needs a mesh of one dimension, and this has {group.ndim}. "
                "Pass the dimension along which the data differs, such as mesh['dp']."
            )
        if group.get_coordinate() is not None:
            return _members_of(group.get_group())
    elif isinstance(group, torch.distributed.ProcessGroup):
        return torch.distributed.get_process_group_ranks(group)
    elif group != torch.distributed.GroupMember.NON_GROUP_MEMBER:
        raise TypeError(f"process_group= needs a ProcessGroup or a DeviceMesh, not {type(group).__name__}")
    raise ValueError("This process is not in the process_group= that it was given. Pass each process its own group.")
