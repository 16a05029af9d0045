"""The order of a run that has changed. From its plans it works out what each source had given at each change."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, cast

import msgspec
import numpy as np

from corpuspipes._errors import StateError
from corpuspipes._index.base import Array, Index, Routed
from corpuspipes._index.interleaving import Interleaving
from corpuspipes._index.lanes import dealt_before
from corpuspipes._index.mixing import Phases
from corpuspipes._index.supply import Ranges, Span, Supply
from corpuspipes._index.views import Absent
from corpuspipes._loaders.hosts import VARYING
from corpuspipes._loaders.plans import Name, Plan, Plans, Source
from corpuspipes._loaders.program import Program
from corpuspipes._loaders.state import History
from corpuspipes._migrations import OlderMix, older_tree
from corpuspipes._ops.mixing import pieces_of

Stage = tuple[int, list[Fraction]]


@dataclass(frozen=True)
class _Leg:
    """One plan in one epoch, from `start` to that epoch's end, with every source as it stood at `start`."""

    number: int
    plan: Plan
    epoch: int
    start: int
    supplies: dict[Name, Supply]
    room: dict[Name, int]  # For the sources that have given in this epoch, how many more they can without a repeat.
    used: Counter[Name]
    before: "_Leg | None" = None  # In this epoch.

    @cached_property
    def stages(self) -> list[Stage]:
        plan, phases = self.plan, self.plan.phases or [(None, None)]
        if phases[0][0] is None:
            room = [max(self.room.get(source.name, source.size), 0) for source in plan.sources]
            weights = plan.weights(phases[0]) if phases[0][1] else list(map(Fraction, room))
            return [(Interleaving(weights).limit(room.__getitem__), weights)]
        ends = accumulate(length or 0 for length, _ in phases)
        left = [(min(end - self.start, phase[0] or 0), phase) for end, phase in zip(ends, phases, strict=True)]
        return [(length, plan.weights(phase)) for length, phase in left if length > 0]

    @cached_property
    def bounds(self) -> list[int]:
        return list(accumulate((length for length, _ in self.stages), initial=self.start))

    @cached_property
    def _turns(self) -> list[Interleaving]:
        return [Interleaving(weights) for _, weights in self.stages]

    def counts(self, position: int) -> list[int]:
        """How many records each source has between its start and this position."""
        found = [0] * len(self.plan.sources)
        for (length, _), start, turns in zip(self.stages, self.bounds, self._turns, strict=False):
            if position > start:
                found = list(map(int.__add__, found, turns.counts(min(position - start, length))))
        return found

    def after(self, seen: Ranges) -> "_Leg":
        """Its sources once these positions have been read."""
        supplies, room, used = dict(self.supplies), dict(self.room), self.used.copy()
        ends = [(self.counts(start), self.counts(stop)) for start, stop in seen]
        for number, source in enumerate(self.plan.sources):
            own = [(first[number], last[number]) for first, last in ends if first[number] < last[number]]
            if count := sum(stop - start for start, stop in own):
                supplies[source.name] = supplies[source.name].without(own)
                room[source.name] = room.get(source.name, source.size) - count
                used[source.name] += count
        return replace(self, supplies=supplies, room=room, used=used)

    def shares(self) -> Iterator[tuple[int, list[tuple[Name, str, Fraction]]]]:
        """Where each stage ends, and the name, the mark and the share of each source in it."""
        for end, (_, weights) in zip(self.bounds[1:], self.stages, strict=True):
            pairs = zip(self.plan.sources, weights, strict=True)
            yield end, [(source.name, source.mark, weight / sum(weights)) for source, weight in pairs if weight]


class Course:
    def __init__(self, program: Program, plans: Plans, history: History) -> None:
        """`history` tells how the positions before each change were dealt."""
        self.program, self.plans, self._history = program, plans, history
        self._legs = list[_Leg]()  # The first changes, if they have been worked out already.

    def __reduce__(self) -> tuple[Any, ...]:
        return Course, (self.program, self.plans, self._history)

    def open(self, epoch: int, position: int | None = None) -> Index[Any]:
        """That epoch's order: as it is now, or as it was when this position was read."""
        return self.program.finished(self._index(self._leg_at(epoch, position)))

    def usage(self, epoch: int, position: int, history: History) -> dict[Name, tuple[int, float]]:
        """Each source's records, and its passes by the size that it had as it gave them."""
        now = self._read_until(self._leg_at(epoch, position), position, history)
        counts = [Counter[Name](), *(leg.used for leg in self._changes[: now.number]), now.used]
        passes = defaultdict[Name, Fraction](Fraction)
        for plan, (before, after) in zip(self.plans.plans, pairwise(counts), strict=False):
            for source in plan.sources:
                passes[source.name] += Fraction(after[source.name] - before[source.name], source.size or 1)
        return {name: (now.used[name], float(count)) for name, count in passes.items()}

    def then(self, plan: Plan, epoch: int, position: int) -> "Course":
        """The same, where that plan is made here."""
        plan = msgspec.structs.replace(
            plan, epoch=epoch, start=self._first_difference(plan, epoch, position), made=position
        )
        course = Course(
            self.program, msgspec.structs.replace(self.plans, plans=[*self.plans.plans, plan]), self._history
        )
        course._legs = self._changes
        return course

    def _first_difference(self, plan: Plan, epoch: int, position: int) -> int:
        """Up to where this epoch can go on as it is, if `plan` takes over here."""
        old = self._leg_at(epoch, position)
        is_counted = all(one.phases and one.phases[0][0] is not None for one in (old.plan, plan))
        if not is_counted or plan.is_laned != old.plan.is_laned or self._is_older(old):
            return position
        ahead, reached = list(replace(old, plan=plan, start=position).shares()), position
        for end, shares in old.shares():
            while reached < end and ahead and ahead[0][1] == shares:
                reached = min(end, ahead[0][0])
                ahead = ahead[reached == ahead[0][0] :]
            if reached < end:
                break
        # Lanes run from the start of a stage to its end, so one that ends elsewhere is dealt anew at once.
        return max([position, *(bound for bound in old.bounds if bound <= reached)]) if old.plan.is_laned else reached

    def _leg_at(self, epoch: int, position: int | None) -> _Leg:
        place = (epoch, float("inf") if position is None else position)
        reached = [leg for leg in self._changes if (leg.epoch, leg.start) <= place]
        return self._in_epoch(reached[-1], epoch) if reached else self._first(epoch)

    @cached_property
    def _changes(self) -> list[_Leg]:
        legs = self._legs.copy()
        for number, plan in list(enumerate(self.plans.plans))[len(legs) + 1 :]:
            before = self._in_epoch(legs[-1], plan.epoch) if legs else self._first(plan.epoch)
            then = self._read_until(before, plan.start, self._history)
            supplies, room = dict(then.supplies), dict(then.room)
            for source in plan.sources:
                name, supply = source.name, supplies.get(source.name)
                if supply is None or not (supply.next or supply.begun):
                    supplies[name] = _whole(source, number, plan, plan.epoch)
                elif source.added or source.size != supply.size:
                    supplies[name] = supply.grown((name, number), source.size, (name, number, "new"), source.added)
                    room |= {name: room[name] + source.added} if name in room else {}
                if plan.phases is None and not plan.start:
                    supplies[name] = _whole(source, number, plan, plan.epoch)
            legs.append(_Leg(number, plan, plan.epoch, plan.start, supplies, room, then.used, before))
        return legs

    def _first(self, epoch: int) -> _Leg:
        """As a run that has never changed has it."""
        plan, older = self.plans.plans[0], self.plans.older
        if older and older.epoch == epoch:
            sources = [
                Source(one.name, one.mark, size, one.is_shuffled, True)
                for one, size in zip(plan.sources, older.sizes, strict=True)
            ]
            plan = Plan(sources, plan.phases, older.is_laned)
        leg = _Leg(0, plan, epoch, 0, {}, {}, Counter())
        for source, count in zip(plan.sources, leg.counts(leg.bounds[-1]), strict=True):
            leg.used[source.name] = epoch * count
            whole = _whole(self.plans.plans[0].source(source.name) or source, 0, plan, epoch)
            if self._is_older(leg):
                spans = (Span(((source.name, 0, "older"), epoch), 0, source.size),)
                leg.supplies[source.name] = replace(whole, begun=((spans,),) if plan.phases is None else ())
            elif source.is_shuffled and plan.phases is not None and count:
                leg.supplies[source.name] = _going_on(whole, source, epoch, count)
            else:
                leg.supplies[source.name] = whole
        return leg

    def _in_epoch(self, leg: _Leg, epoch: int) -> _Leg:
        """At the start of a later epoch. A source that is not shuffled begins again there."""
        if epoch == leg.epoch:
            return leg
        ended = leg.after([(leg.start, leg.bounds[-1])])
        later = _Leg(leg.number, leg.plan, epoch, 0, {}, {}, ended.used)
        names = [source.name for source in leg.plan.sources]
        between = {
            name: count * (epoch - leg.epoch - 1)
            for name, count in zip(names, later.counts(later.bounds[-1]), strict=True)
        }
        later.used.update(between)
        for name, supply in ended.supplies.items():
            if leg.plan.phases is None or not supply.is_shuffled:
                later.supplies[name] = replace(supply, begun=(), next=epoch if leg.plan.phases is None else 0)
            else:
                later.supplies[name] = supply.without([(0, between.get(name, 0))])
        return later

    def _read_until(self, leg: _Leg, position: int, history: History) -> _Leg:
        seen: Ranges = [(leg.start, position)]
        bounds = self._older_mix(leg).bounds if self._is_older(leg) and leg.plan.phases else leg.bounds
        sizes = zip(leg.plan.sources, leg.counts(position), strict=True)
        if (leg.plan.is_laned and position > bounds[-1]) or any(count and not one.size for one, count in sizes):
            raise StateError("The state is damaged, for it has read records that its sources lack. Load an earlier one")
        if leg.plan.is_laned and position not in bounds:
            seen = dealt_before(history.layouts(leg.epoch), bounds, position)
        if not (self._is_older(leg) and leg.plan.phases):
            return leg.after(seen)
        supplies, room, used = dict(leg.supplies), dict[Name, int](), leg.used.copy()
        for source, (count, orders) in zip(leg.plan.sources, self._older_mix(leg).left_after(seen), strict=True):
            begun = tuple(((Span(order, 0, length),),) for order, length in orders)
            supplies[source.name] = replace(supplies[source.name], begun=begun, next=int(count > 0))
            room[source.name], used[source.name] = source.size - count, used[source.name] + count
        return replace(leg, supplies=supplies, room=room, used=used)

    def _is_older(self, leg: _Leg) -> bool:
        return not leg.number and self.plans.older is not None and self.plans.older.epoch == leg.epoch

    def _older_mix(self, leg: _Leg) -> OlderMix:
        assert self.plans.older
        assert leg.plan.phases
        trees = [self.program.over_files(self.plans, source.name, 0) for source in leg.plan.sources]
        phases = [(phase[0], leg.plan.weights(phase)) for phase in leg.plan.phases]
        return OlderMix(
            self.plans.older, phases, trees, self.program.after, partial(self.program.open, epoch=leg.epoch)
        )

    def _index(self, leg: _Leg) -> Index[Any]:
        if self._is_older(leg) and leg.plan.phases:
            return self._older_mix(leg).records
        plan, open = leg.plan, cache(self._opened)
        if plan.phases is None and not leg.start and not self._is_older(leg):
            return self.program.open(self.program.over_files(self.plans, 0, leg.number) or self.program.tree, leg.epoch)

        def supply(number: int, count: int) -> Index[Any]:
            return leg.supplies[plan.sources[number].name].index(count, open)

        rest: Index[Any] = supply(0, leg.stages[0][0]) if plan.phases is None else _mixed(leg, supply)
        head = self._index(leg.before) if leg.before and plan.made < leg.start else None
        return _From(leg.start, head, rest, plan.is_laned)

    def _opened(self, key: Any) -> Index[Any]:
        if callable(key):  # From an older epoch.
            return cast(Index[Any], key())
        (name, number, *kind), turn = key
        source = self.plans.plans[number].source(name)
        assert source
        tree = self.program.over_files(self.plans, name, number, only_new=kind == ["new"])
        size = source.added if kind == ["new"] else source.size
        if tree is None:
            return Absent(size, f"The source {name!r} has been removed")
        if kind == ["older"]:
            return self.program.open(older_tree(tree, is_map=False), turn)
        if kind == ["window"]:
            return self.program.passes(name, tree).window(size, *turn)
        index = self.program.passes(name, tree).open(turn) if self.program.mix else self.program.open(tree, turn)
        if len(index) != size:
            raise StateError(f"{tree!r} has another number of records in each pass, so it cannot be changed. {VARYING}")
        return index


def _whole(source: Source, number: int, plan: Plan, epoch: int) -> Supply:
    """The passes of a pipe that is no mix are its epochs."""
    return Supply((source.name, number), source.size, source.is_shuffled, epoch if plan.phases is None else 0)


def _going_on(whole: Supply, source: Source, epoch: int, count: int) -> Supply:
    """It begins with what `Passes.window` gives, and has the rest of that pass after it."""
    if count >= source.size or source.renews:
        return whole.without([(0, epoch * count)])
    passes, offset = [], 0
    for piece in pieces_of(source.size, epoch, count):
        taken = Span(((source.name, 0, "window"), (epoch, count)), offset, offset := offset + piece.stop - piece.start)
        rest = Span((whole.order, piece.order), piece.stop, source.size)
        passes.append(((taken, rest) if piece.stop < source.size else (taken,),))
    return replace(whole, next=piece.number + 1, begun=tuple(passes))


def _mixed(leg: _Leg, supply: Callable[[int, int], Index[Any]]) -> Index[Any]:
    sizes = [Absent(source.size, "") for source in leg.plan.sources]
    return Phases(sizes, leg.stages, [source.name for source in leg.plan.sources], supply)


class _From(Routed[Any]):
    """`rest`, from `start` on. With no `head`, only padding asks for what lies before, and gets some of the rest."""

    def __init__(self, start: int, head: Index[Any] | None, rest: Index[Any], laned: bool) -> None:
        self.made_from(rest, *[head] if head is not None else [])
        self.start, self.head, self.rest, self.fenced, self.laned = start, head, rest, True, laned

    def __len__(self) -> int:
        return self.start + len(self.rest)

    def identity(self) -> object:
        return ("from", self.start, self.rest.identity())

    def fences(self) -> Sequence[int]:
        before = [fence for fence in self.head.fences() if fence < self.start] if self.head is not None else []
        return sorted({*before, self.start, *(self.start + fence for fence in self.rest.fences())} - {0, len(self)})

    def route(self, positions: Array) -> tuple[Array | None, Array]:
        is_early = positions < self.start
        if self.head is None:
            return None, np.where(is_early, positions % max(len(self.rest), 1), positions - self.start)
        return is_early.astype(np.int64), np.where(is_early, positions, positions - self.start)
