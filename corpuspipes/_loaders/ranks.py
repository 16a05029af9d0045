"""Which of how many ranks a loader reads for."""

from typing import Any

import torch.distributed

from corpuspipes._arguments import at_least
from corpuspipes.datapipes._steering import insides
from corpuspipes.datapipes._steering.ranks import agree


class Ranks:
    """What the user leaves open is looked up at each use, because trainers start the process group late."""

    def __init__(self, world_size: int | None, rank: int | None, process_group: Any) -> None:
        self._members: list[int] | None = None
        if process_group is not None:
            if world_size is not None or rank is not None:
                raise ValueError("process_group= gives the rank and the world size. Leave out rank= and world_size=.")
            self._members = _members_of(process_group)
            world_size, rank = len(self._members), self._members.index(insides.world()[1])
        self._rank = None if rank is None else at_least(0, "rank", rank)
        self.chosen = None if world_size is None else _checked(at_least(1, "world_size", world_size), self._rank)
        self.now()

    def now(self) -> tuple[int, int]:
        """The number of ranks, and ours."""
        if self.chosen:
            return self.chosen
        size, rank = insides.world()
        if self._rank not in (None, rank):
            raise ValueError(
                f"rank={self._rank} needs a world_size too, because this process is rank {rank} of {size}. "
                "Pass the number of ranks that read different records, or pass their process_group= in place of both."
            )
        return size, rank

    def agree(self, occasion: object, length: int) -> None:
        """Raise if another rank has other data. Ranks that were given as numbers may not be processes at all."""
        if self.now()[0] > 1 and (self._members or not self.chosen):
            agree((occasion, self._members), length)


def _checked(size: int, rank: int | None) -> tuple[int, int]:
    known_size, known_rank = insides.world()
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
