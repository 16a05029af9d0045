"""A flow is to a stream what a plan is to an index: it says how to read, pickles, and touches nothing until then.

A loader shuffles and shards what it is handed. A flow passes that on to its source if its stage treats each record
alone or only groups them. A stage that counts or pairs them reads all of its sources, and its result is dealt out.
"""

import random
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice, zip_longest
from typing import Any, Literal, Self

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.dealing import deal_stream, evened, read_dealt, under_loader
from corpuspipes._index.graph import inputs_first
from corpuspipes._index.iterators import joined
from corpuspipes._index.lanes import Layout, in_lanes
from corpuspipes._index.plans import Epoch, Plan
from corpuspipes.datapipes._stages import Header, Stage, buffer_shuffled

Evening = Literal["drop", "pad"]


@dataclass(frozen=True)
class Share:
    """What one reader is to get in one pass. Every reader of an epoch has the same seed."""

    seed: int
    epoch: Epoch  # Without a seed if the pipe's own unseeded shuffles are switched off.
    shuffled: bool = False
    shards: int = 1
    shard: int = 0
    passes: int = 0
    file_seed: int | None = None  # From a shuffle further on, for a source that can reorder only its files.
    seeds: dict[object, int] | None = None  # For a map, whose order is stored in loader states: each shuffle's seed.
    copies: dict[int, Any] = field(default_factory=dict)  # Of foreign pipes, made for this pass.

    @classmethod
    def of(cls, seed: int = 0, shuffle: bool | None = None, shards: int = 1, shard: int = 0) -> Self:
        return cls(seed, Epoch(None if shuffle is False else seed), bool(shuffle), shards, shard)

    def whole(self) -> Self:
        return replace(self, shuffled=False, shards=1, shard=0, file_seed=None)

    def again(self, number: int) -> Self:
        """For a flow that is read several times in this pass, the share for each reading."""
        if not number:
            return self
        seed = derive_seed(self.seed, "again", number)
        return replace(self, seed=seed, epoch=self.epoch.again(number), passes=self.passes + number, copies={})

    def seed_for(self, shuffle: object) -> int | None:
        """None if shuffles are switched off."""
        if self.seeds and shuffle in self.seeds:
            return self.seeds[shuffle] + self.passes
        return self.epoch.seed_for(shuffle)


class Flow(ABC):
    inputs: tuple["Flow", ...] = ()
    even: Evening | None = None

    @abstractmethod
    def read(self, share: Share) -> Iterator[Any]:
        """It is lazy: the work waits for the first record."""

    @abstractmethod
    def counts(self, shares: Sequence[Share]) -> list[int]:
        """The records of each of one rank's shares. Raises TypeError unless that is known exactly."""

    def is_random(self) -> bool:
        """Whether this flow, its inputs aside, needs a seed."""
        return False

    def is_striped(self, share: Share) -> bool:
        """As `Index.striped`."""
        return any(flow.is_striped(share) for flow in self.inputs)

    def pin(self) -> None:  # noqa: B027 - most flows read no files
        """As `Plan.pin`."""

    def outline(self) -> object:
        """Plain values that differ between ranks which see different corpora."""
        return None

    def every_flow(self) -> list["Flow"]:
        return inputs_first(self, lambda flow: flow.inputs)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # As a plan.


class Sought(Flow):
    """The records of a plan, which a loader shuffles and shards by position.

    `former` is the stream that the same chain was before all its stages could seek. Maps keep that order.
    """

    def __init__(self, plan: Plan[Any], even: Evening | None = None, former: Flow | None = None) -> None:
        self.plan, self.even, self.former = plan, even, former

    def read(self, share: Share) -> Iterator[Any]:
        if share.seeds is not None and self.former:
            return self.former.read(share)
        return joined(map(self._read, [share]))

    def _read(self, share: Share) -> Iterable[Any]:
        index = self._open(share)
        if share.shards == 1:
            return index
        index = in_lanes(index, [Layout(0, share.shards)])
        return read_dealt(index, range(evened(len(index), share.shards, self.even)), share.shards, share.shard)

    def _open(self, share: Share) -> Index[Any]:
        if share.seeds and self in share.seeds:
            return self.plan.open(Epoch(derive_seed(share.seeds[self], share.passes + 1)))
        return under_loader(self.plan, share.shuffled).open(share.epoch)

    def counts(self, shares: Sequence[Share]) -> list[int]:
        return _dealt_counts(len(self.plan.open(Epoch(None))), shares, self.even)

    def is_random(self) -> bool:
        return bool(self.plan.reshuffles())

    def is_striped(self, share: Share) -> bool:
        return self._open(share).striped

    def pin(self) -> None:
        for plan in self.plan.every_plan():
            plan.pin()

    def outline(self) -> object:
        return [len(plan.open(Epoch(None))) for plan in self.plan.every_plan() if not plan.inputs]


def _dealt_counts(length: int, shares: Sequence[Share], even: Evening | None) -> list[int]:
    return [len(range(share.shard, evened(length, share.shards, even), share.shards)) for share in shares]


class _Over(Flow):
    def __init__(self, *sources: Flow) -> None:
        self.inputs, self.even = sources, sources[0].even


class Piped(_Over):
    """A stage that treats each record alone, or only groups them."""

    def __init__(self, stage: Stage, source: Flow) -> None:
        super().__init__(source)
        self.stage = stage

    def read(self, share: Share) -> Iterator[Any]:
        return self.stage(self.inputs[0].read(share))

    def counts(self, shares: Sequence[Share]) -> list[int]:
        self.stage.length(0)  # Refuse before the source is indexed for nothing.
        return [self.stage.length(length) for length in self.inputs[0].counts(shares)]


class Counted(_Over):
    """A stage that counts or pairs records. Every reader runs it over all of them, and keeps its share."""

    def __init__(self, stage: Stage, *sources: Flow) -> None:
        super().__init__(*sources)
        self.stage = stage

    def read(self, share: Share) -> Iterator[Any]:
        records = self.stage(*(flow.read(share.whole()) for flow in self.inputs))
        if share.shuffled:
            records = buffer_shuffled(records, random.Random(share.seed_for(self)))
        if share.shards == 1:
            return records
        striped = not share.shuffled and self.is_striped(share.whole())
        return deal_stream(records, share.shards, share.shard, self.even, striped)

    def counts(self, shares: Sequence[Share]) -> list[int]:
        self.stage.length(0)
        try:
            length = self.stage.length(*(sum(flow.counts([shares[0].whole()])) for flow in self.inputs))
        except TypeError:
            if not isinstance(self.stage, Header) or self.stage.stop is None:
                raise
            warnings.warn("header() gives its limit as its length. The pipe may have fewer records.", stacklevel=3)
            length = self.stage.stop
        return _dealt_counts(length, shares, self.even)


class Chained(_Over):
    """One after another."""

    def __init__(self, first: Flow, *rest: Flow) -> None:
        super().__init__(*(first.inputs if isinstance(first, Chained) else [first]), *rest)

    def read(self, share: Share) -> Iterator[Any]:
        return joined(flow.read(share) for flow in self.inputs)

    def counts(self, shares: Sequence[Share]) -> list[int]:
        return list(map(sum, zip_longest(*(flow.counts(shares) for flow in self.inputs), fillvalue=0)))


class Shuffled(_Over):
    """Put in another order by `permute(records, generator)`: a new one each epoch or, with a `seed`, a fixed one."""

    def __init__(
        self, permute: Callable[[Iterator[Any], random.Random], Iterator[Any]], source: Flow, seed: int | None = None
    ) -> None:
        super().__init__(source)
        self.permute, self.seed = permute, seed

    def read(self, share: Share) -> Iterator[Any]:
        seed = share.seed_for(self) if self.seed is None else self.seed
        records = self.inputs[0].read(share if seed is None else replace(share, file_seed=seed))
        return records if seed is None else self.permute(records, random.Random(seed + (share.shard << 64)))

    def counts(self, shares: Sequence[Share]) -> list[int]:
        return self.inputs[0].counts(shares)

    def is_random(self) -> bool:
        return self.seed is None


class Reseeded(_Over):
    """With the unseeded shuffles of its source switched off, or with a shuffle as a loader would add."""

    def __init__(self, source: Flow, shuffle: bool) -> None:
        super().__init__(source)
        self.shuffle = shuffle

    def read(self, share: Share) -> Iterator[Any]:
        if self.shuffle:
            return self.inputs[0].read(replace(share, shuffled=share.epoch.seed is not None))
        return self.inputs[0].read(replace(share, epoch=share.epoch if share.shuffled else Epoch(None), seeds=None))

    def counts(self, shares: Sequence[Share]) -> list[int]:
        return self.inputs[0].counts(shares)

    def is_random(self) -> bool:
        return self.shuffle


class Looped(_Over):
    """Its source `times` times, or for ever."""

    def __init__(self, source: Flow, times: int | None) -> None:
        super().__init__(source)
        self.times = times

    def read(self, share: Share) -> Iterator[Any]:
        if self.times is None:
            return joined(self._for_ever(share))
        return joined(self.inputs[0].read(share.again(number)) for number in range(self.times))

    def _for_ever(self, share: Share) -> Iterator[Iterable[Any]]:
        for number in count():
            records = self.inputs[0].read(share.again(number))
            # A reader whose share is empty would spin, or leave the other ranks waiting. It borrows a record.
            first = list(islice(records, 1)) or list(islice(self.inputs[0].read(share.again(number).whole()), 1))
            if not first:
                return
            yield first
            yield records

    def counts(self, shares: Sequence[Share]) -> list[int]:
        if self.times is None:
            raise TypeError("cycle() with no count never ends, so it has no length")
        return [length * self.times for length in self.inputs[0].counts(shares)]


class Declared(_Over):
    """With the length that the user gave, which stands for all of one rank's records."""

    def __init__(self, source: Flow, length: int) -> None:
        super().__init__(source)
        self.length = length

    def read(self, share: Share) -> Iterator[Any]:
        return self.inputs[0].read(share)

    def counts(self, shares: Sequence[Share]) -> list[int]:
        return [self.length]


class Remembered(_Over):
    """Keeps a reader's last `most` records after one whole pass."""

    def __init__(self, source: Flow, most: int | None) -> None:
        super().__init__(source)
        self.most = most
        self._kept: dict[tuple[int, int, bool], tuple[int, deque[Any]]] = {}

    def read(self, share: Share) -> Iterator[Any]:
        records = self._read(share)
        return buffer_shuffled(records, random.Random(share.seed_for(self))) if share.shuffled else records

    def _read(self, share: Share) -> Iterator[Any]:
        # One order for every epoch: a reader that has its cache and one that has none must still not overlap.
        settled = share.epoch.seed is None
        fixed = replace(Share.of(0, False if settled else None, share.shards, share.shard), seeds=share.seeds)
        key, source = (share.shards, share.shard, settled), self.inputs[0]
        if key in self._kept:
            length, kept = self._kept[key]
            yield from islice(source.read(fixed), length - len(kept))
            yield from kept
            return
        length, kept = 0, deque(maxlen=self.most)
        for record in source.read(fixed):
            length += 1
            kept.append(record)
            yield record
        self._kept[key] = length, kept

    def counts(self, shares: Sequence[Share]) -> list[int]:
        # A shard's count after a filter depends on the loader's shuffle, which is not known here.
        if shares[0].shards == 1 and (whole := self._kept.get((1, 0, False))):
            return [whole[0]]
        return self.inputs[0].counts(shares)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kept": {}}
