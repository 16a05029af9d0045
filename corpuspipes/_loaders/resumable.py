"""A loader whose position can be saved. It fixes one global order for each epoch, and deals that out to the ranks."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from torch.utils.data import DataLoader, Dataset, default_collate, default_convert

from corpuspipes._arguments import at_least
from corpuspipes._errors import StateError
from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.dealing import Dealer, open_epoch, read_dealt
from corpuspipes._index.graph import fingerprint
from corpuspipes._index.iterators import steady
from corpuspipes._index.plans import Epoch, Plan
from corpuspipes.datapipes._converter import IterToMapConverter
from corpuspipes.datapipes._records import Records
from corpuspipes.datapipes._steering import insides

T = TypeVar("T")

_STATE_VERSION = 1


class _Task(NamedTuple):
    epoch: int
    step: range
    ranks: int
    rank: int


class _Batches(Dataset[Any]):
    """What a worker holds: it reads a whole batch for each task."""

    def __init__(self, plan: Plan[Any], shuffle: bool | None, seed: int, batched: bool) -> None:
        self._plan, self._shuffle, self._seed, self._batched = plan, shuffle, seed, batched
        self._opened: tuple[int, Index[Any]] | None = None

    def __getitem__(self, task: _Task) -> Any:
        if self._opened is None or self._opened[0] != task.epoch:
            self._opened = task.epoch, open_epoch(self._plan, self._shuffle, derive_seed(self._seed, task.epoch))
        records = list(read_dealt(self._opened[1], task.step, task.ranks, task.rank))
        return records if self._batched else records[0]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": None}


class _Tasks:
    """The sampler. The loader sets where it starts before each pass."""

    def __init__(self, dealer: Dealer) -> None:
        self.dealer, self.epoch, self.start, self.length = dealer, 0, 0, 0

    def __iter__(self) -> Iterator[_Task]:
        dealer, epoch = self.dealer, self.epoch
        return (_Task(epoch, step, dealer.ranks, dealer.rank) for step in dealer.steps(self.start, self.length))


def _place_in_world(world_size: int | None, rank: int | None) -> tuple[int, int]:
    known_size, known_rank = insides.world()
    size = known_size if world_size is None else at_least(1, "world_size", world_size)
    if rank is None and size != known_size:
        raise ValueError(f"world_size={size} needs a rank too, or every process would take rank {known_rank}'s records")
    rank = known_rank if rank is None else at_least(0, "rank", rank)
    if rank >= size:
        raise ValueError(f"rank must be below world_size, and they are {rank} and {size}")
    return size, rank


class ResumableLoader(Generic[T]):
    """A DataLoader over a seekable pipe, with `state_dict` and `load_state_dict`.

    Each `for` loop goes on from the last batch handed out, to the end of that epoch.

    Args:
        dataset: A seekable pipe, or the result of `to_map_dataset()` on any pipe.
        batch_size: Records in each rank's batch. None hands over single records.
        shuffle: True permutes each epoch anew. False also switches off the pipe's unseeded `shuffle()`.
        seed: Decides the order of every epoch. It must be the same on every rank.
        rank: By default torch.distributed's, or 0.
        world_size: By default torch.distributed's, or 1.
        even: How the ranks get the same number of batches. "share" spreads the last records over the last steps,
            and repeats some only when there are too few for that. "pad" repeats and "drop" drops the few that
            make the ranks' batches equal. None gives each record exactly once, and some ranks a batch less.
        drop_last: Drop the last global batch if it is short.
        collate_fn: As for DataLoader.
        **options: DataLoader's other arguments, such as `num_workers`, except for samplers and `in_order=False`.
    """

    def __init__(
        self,
        dataset: Records[T] | IterToMapConverter[T],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        even: Literal["share", "pad", "drop"] | None = "share",
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(dataset, Records | IterToMapConverter):
            raise TypeError(f"{type(dataset).__name__} cannot seek. Pass IterToMapConverter(dataset) in its place.")
        if options.pop("sampler", None) is not None or options.pop("batch_sampler", None) is not None:
            raise ValueError("ResumableLoader decides the order itself. Use shuffle= and seed= in place of a sampler.")
        if not options.get("in_order", True):
            raise ValueError("in_order=False would leave gaps before the saved position. Leave it out.")
        if even not in ("share", "pad", "drop", None):
            raise ValueError(f"even must be 'share', 'pad', 'drop' or None, not {even!r}")
        ranks, rank = _place_in_world(world_size, rank)
        if even == "share" and isinstance(dataset, Records):
            even = dataset._even or even
        size = 1 if batch_size is None else at_least(1, "batch_size", batch_size)

        self.dataset, self.batch_size = dataset, batch_size
        self._plan, self._seed = dataset._plan, operator.index(seed)
        self._shuffle = None if shuffle is None or (not shuffle and not self._plan.reshuffles()) else bool(shuffle)
        self._dealer = Dealer(size, ranks, rank, drop_last, even)
        self._tasks = _Tasks(self._dealer)
        self._loader = DataLoader(
            _Batches(self._plan, self._shuffle, self._seed, batched=batch_size is not None),
            batch_size=None,
            sampler=self._tasks,
            collate_fn=collate_fn or (default_convert if batch_size is None else default_collate),
            **options,
        )
        self._epoch = self._position = 0
        self._pass: object = None
        self._measured: tuple[int, str] | None = None

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, from 0."""
        return self._epoch

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._dealer.count(0, self._measure()[0])

    def __iter__(self) -> Iterator[Any]:
        tasks = self._tasks
        tasks.epoch, tasks.start, tasks.length = self._epoch, self._position, self._measure()[0]
        self._pass = object()
        return steady(self._hand_out(self._pass, tasks.epoch, tasks.start, tasks.length))

    def _hand_out(self, this_pass: object, epoch: int, start: int, length: int) -> Iterator[Any]:
        # The sampler runs ahead of the training loop, so the position is counted here.
        left = self._dealer.count(start, length)
        self._require_current(this_pass)
        if not left:
            self._epoch, self._position = epoch + 1, 0
        for step, batch in zip(self._dealer.steps(start, length), self._loader, strict=True):
            left -= 1
            self._epoch, self._position = (epoch, step.stop) if left else (epoch + 1, 0)
            yield batch
            if left:
                self._require_current(this_pass)
            elif self._pass is not this_pass:
                return

    def _require_current(self, this_pass: object) -> None:
        if self._pass is not this_pass:
            raise RuntimeError("This iterator was replaced by a newer one, or by load_state_dict. Iterate anew.")

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as a few JSON-ready values. Any rank's will do."""
        return {"version": _STATE_VERSION, **self._settings(), "epoch": self._epoch, "position": self._position}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved position. The ranks, workers and batch size may differ from those that saved it."""
        state = state_dict
        for key, ours in {"version": _STATE_VERSION, **self._settings()}.items():
            if key not in state or state[key] != ours:
                raise StateError(
                    f"The state has {key}={state.get(key)!r}, and this loader has {key}={ours!r}. "
                    "Resume with the same data, seed and shuffle, and with a release no older than the state."
                )
        epoch, position, length = state.get("epoch"), state.get("position"), self._measure()[0]
        if not (isinstance(epoch, int) and isinstance(position, int) and epoch >= 0 and 0 <= position <= length):
            raise StateError(f"The state is damaged: epoch={epoch!r}, position={position!r}. Load an earlier one.")
        # A larger batch with drop_last may find no step left. Ranks must agree on that, so ask as rank 0.
        finished = position > 0 and not replace(self._dealer, rank=0).count(position, length)
        self._epoch, self._position = (epoch + 1, 0) if finished else (epoch, position)
        self._pass = None

    def _settings(self) -> dict[str, Any]:
        records, data = self._measure()
        return {"records": records, "data": data, "seed": self._seed, "shuffle": self._shuffle}

    def _measure(self) -> tuple[int, str]:
        if self._measured is None:
            index = self._plan.open(Epoch(0))
            self._measured = len(index), fingerprint(index.identity())
        return self._measured
