"""A loader's pipe as a run sees it: sources by name, which are mixed or else are one, and the stages after them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import msgspec

from corpuspipes._errors import StateError
from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.graph import fingerprint
from corpuspipes._index.packing import NothingLeft
from corpuspipes._index.shuffling import within_fences
from corpuspipes._loaders.plans import Files, Name, Phase, Plan, Plans, Source, called, differences
from corpuspipes._ops import growing
from corpuspipes._ops.base import Node, Op, Permute, Sees
from corpuspipes._ops.cutting import EvenShards
from corpuspipes._ops.mixing import Mix, Passes, renews
from corpuspipes._ops.ordering import SetShuffle, Shuffle
from corpuspipes._ops.shard import Epoch, Run
from corpuspipes._ops.sources import Load, Read

_BURIED = ". It holds a mix, which can change only where no cut, pack, zip, seeded shuffle or other mix follows it"


class Program:
    def __init__(self, tree: Node, shuffle: bool | None, seed: int) -> None:
        self.tree, self.shuffle, self.seed = tree, shuffle, seed
        self.permute: Permute | None = within_fences if shuffle else None
        node, self.after = tree, list[Op]()
        while len(node.inputs) == 1 and not isinstance(node.op, Mix) and _keeps_turns(node.op):
            self.after.insert(0, node.op)
            node = node.inputs[0]
        self.mix = node.op if isinstance(node.op, Mix) else None
        self.sources: dict[Name, Node] = {0: tree}
        if self.mix:
            self.sources = {self.mix.key(number): node.inputs[number] for number in self.mix.drawn()}
            own = (op.permuted for op in reversed(self.after) if isinstance(op, Shuffle | SetShuffle))
            self.permute = None if shuffle is False else self.permute or next(own, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.tree, self.shuffle, self.seed)

    def epoch(self, number: int) -> Epoch:
        return Epoch(None if self.shuffle is False else derive_seed(self.seed, number), Run(self.seed, number))

    def open(self, tree: Node, epoch: int) -> Index[Any]:
        return tree.open(self.epoch(epoch), within_fences if self.shuffle else None)

    def passes(self, name: Name, tree: Node) -> Passes:
        """Of a source of the mix, or of some of its files."""
        epoch = self.epoch(0)
        seed = epoch.lasting_seed_for(self, self.permute) if self.permute or tree.varies else None
        return Passes(tree, self.permute, seed, name, epoch)

    def finished(self, mixed: Index[Any]) -> Index[Any]:
        stages = [op for op in self.after if op.sees is Sees.EACH] if self.mix else []
        return reduce(lambda index, op: op.index(index), stages, mixed)

    def described(self, name: Name, tree: Node) -> tuple[Source, Index[Any]]:
        index = tree.open(Epoch(None if self.shuffle is False else 0), self.permute if self.mix else None)
        is_shuffled = self.shuffle is not False and bool(self.permute or tree.varies)
        return Source(name, fingerprint(index.identity()), len(index), is_shuffled, renews(tree)), index

    @cached_property
    def _described(self) -> list[tuple[Source, Index[Any]]]:
        return [self.described(*source) for source in self.sources.items()]

    @cached_property
    def plan(self) -> Plan:
        phases: list[Phase] | None = None
        if mix := self.mix:
            stated: Sequence[Any] = mix.phases or [(None, mix.weights)]
            phases = [(length, weights and [str(weights[n]) for n in mix.drawn()]) for length, weights in stated]
        sources, is_laned = [source for source, _ in self._described], self.open(self.tree, 0).laned
        reads = (op for op in growing.listings(self.tree) if isinstance(op, Read))
        return Plan(sources, phases, is_laned, commits=dict(pair for op in reads for pair in op.commits().items()))

    @cached_property
    def files(self) -> dict[Name, list[list[str]]]:
        return {name: [op.file_marks() for op in growing.listings(tree)] for name, tree in self.sources.items()}

    def as_first(self) -> Plans:
        listed = [Files(name, marks, [0] * len(marks)) for name, lists in self.files.items() for marks in lists]
        return Plans([self.plan], listed)

    def over_files(self, plans: Plans, name: Name, number: int, only_new: bool = False) -> Node | None:
        """A source as that plan had it, or what was new in it then. None if it is not there."""
        if (tree := self.sources.get(name)) is None:
            return None
        since = (one.since for one in plans.files if one.source == name)
        lists: dict[Op, list[int]] = dict(zip(growing.listings(tree), since, strict=False))

        def chosen(numbers: range) -> dict[Op, list[int]]:
            return {op: [place for place, first in enumerate(own) if first in numbers] for op, own in lists.items()}

        if only_new:
            return growing.added_by(tree, chosen(range(number)), chosen(range(number, number + 1)))
        earlier = {op: places for op, places in chosen(range(number + 1)).items() if len(places) < len(lists[op])}
        return growing.as_before(tree, earlier)

    def after_plans(self, plans: Plans) -> tuple[Plans, list[str]]:
        """Those and then this one, and what it changes. Raises a StateError if no run can go on that way."""
        old, number = plans.plans[-1], len(plans.plans)
        if (old.phases is None) != (self.mix is None):
            raise StateError("it was a mix, and is none" if self.mix is None else "it was no mix, and is one")
        if old.is_laned and any(index.fences() for _, index in self._described):
            raise StateError("a source has phases of its own, and is shuffled by blocks")
        self._refuse_renamed(plans)
        files = [listed for listed in plans.files if listed.source not in self.sources]
        changes, sources = list(differences(old, self.plan)), []
        for name in self.sources:
            files += self._matched(name, plans, number)
        known = Plans(plans.plans, files, plans.older)
        for source in self.plan.sources:
            if (before := plans.latest(source.name)) is not None:
                more = sum(one.since.count(number) for one in files if one.source == source.name)
                source = self._since(before, source, known, more)
                changes += [f"{called(source.name, old)} has {self._files(source.name, more, 'more ')}"] * bool(more)
            sources.append(source)
        return Plans([*plans.plans, msgspec.structs.replace(self.plan, sources=sources)], files, plans.older), changes

    def _refuse_renamed(self, plans: Plans) -> None:
        """Under another name a source would begin again."""
        had = defaultdict[Name, set[str]](set)
        for listed in plans.files:
            had[listed.source].update(listed.marks)
        has = {name: set[str]().union(*lists) for name, lists in self.files.items()}
        for old in [plans.latest(name) for name, marks in had.items() if not marks <= has.get(name, set())]:
            assert old
            for new in self.plan.sources:
                is_same = new.mark == old.mark or had[old.name] < has[new.name]
                if is_same and not had[old.name] <= had.get(new.name, set()):
                    raise StateError(
                        f"{called(new.name, self.plan)} is what {called(old.name, self.plan)} was, and a source is "
                        f"known by its name or its place in a list. In a dict, give it the key {old.name!r}"
                    )

    def _matched(self, name: Name, plans: Plans, number: int) -> Iterator[Files]:
        """Each old file must be there still, and in its order. New ones may stand anywhere among them."""
        earlier, lists = [one for one in plans.files if one.source == name], self.files[name]
        if plans.latest(name) is None:
            earlier = [Files(name, [], [])] * len(lists)
        if len(earlier) != len(lists):
            raise StateError(f"{called(name, self.plan)} is made in another way")
        for old, marks in zip(earlier, lists, strict=True):
            if (places := growing.new_places(old.marks, marks)) is None:
                lost = len(set(old.marks) - set(marks))
                fate = (
                    f"has {self._files(name, lost)} that changed or vanished"
                    if lost
                    else "has its files in another order"
                )
                raise StateError(f"{called(name, self.plan)} {fate}")
            new, since = set(places), iter(old.since)
            yield Files(name, marks, [number if place in new else next(since) for place in range(len(marks))])

    def _since(self, before: Source, now: Source, plans: Plans, more: int) -> Source:
        name, number, who = now.name, len(plans.plans), called(now.name, self.plan)
        older = self.over_files(plans, name, number - 1) if more else None
        same = self.described(name, older)[0] if older else now
        if same.mark != before.mark:
            sizes = f"had {before.size:,} records and has {same.size:,}"
            problem = f"{who} {sizes if same.size != before.size else 'has other stages or options'}"
            is_buried = any(isinstance(node.op, Mix) for node in self.sources[name].walk())
            raise StateError(problem + _BURIED * is_buried)
        try:
            new = self.over_files(plans, name, number, only_new=True) if more else None
        except StateError as error:
            raise StateError(f"{who} has {self._files(name, more, 'more ')}, and {error}") from None
        return msgspec.structs.replace(now, added=_length(new) if new else 0)

    def _files(self, name: Name, count: int, kind: str = "") -> str:
        is_saved = all(isinstance(op, Load) for op in growing.listings(self.sources[name]))
        return f"{count:,} {kind}{'saved part' if is_saved else 'file'}{'s' * (count != 1)}"


def _keeps_turns(op: Op) -> bool:
    """Whether a mix's records stay in their places after it, but for a shuffle of its sources."""
    return op.sees is Sees.EACH or isinstance(op, EvenShards) or (isinstance(op, Shuffle | SetShuffle) and op.reorders)


def _length(tree: Node) -> int:
    try:
        return len(tree.open(Epoch(0)))
    except NothingLeft:  # Too few tokens for a row are left out, as the user has asked.
        return 0
