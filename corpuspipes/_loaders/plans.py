"""What a state says of a run's data: each source and its files, the weights, and every change to them."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Annotated

import msgspec

from corpuspipes._migrations import OlderEpoch

Name = str | int
Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 56)]
Weight = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,400}(/[1-9][0-9]{0,400})?$")]
# Its records, unless it ends with a source. Its weights, or else the sizes.
Phase = tuple[Count | None, list[Weight] | None]

_MOST_GROWTH, _ALWAYS_ALLOWED = 20, 16 << 20  # As it is decompressed. Real ones grow about threefold.


class Source(msgspec.Struct, frozen=True, array_like=True):
    name: Name
    mark: str  # A hash of its records and their order.
    size: Count
    is_shuffled: bool
    renews: bool  # As `renews` says.
    added: Count = 0  # The records that its new files gave, if it had grown.


class Plan(msgspec.Struct, frozen=True, array_like=True):
    """A program, from `start` in an epoch on. It was `made` there, or earlier if it changed only what lay ahead."""

    sources: list[Source]
    phases: list[Phase] | None  # None for a pipe that is no mix.
    is_laned: bool
    epoch: Count = 0
    start: Count = 0
    made: Count = 0
    commits: dict[str, str] = {}  # Of its repositories on the Hub.

    def __post_init__(self) -> None:
        lists = [weights for _, weights in self.phases or () if weights is not None]
        if not self.sources or self.phases == [] or any(len(weights) != len(self.sources) for weights in lists):
            raise ValueError("A plan needs sources, and a weight for each")

    def source(self, name: Name) -> Source | None:
        return next((source for source in self.sources if source.name == name), None)

    def weights(self, phase: Phase) -> list[Fraction]:
        return [Fraction(weight) for weight in phase[1] or [str(source.size) for source in self.sources]]


class Files(msgspec.Struct, frozen=True, array_like=True):
    """Those of one listing in a source, in order."""

    source: Name
    marks: list[str]
    since: list[Count]  # The number of the first plan that had each.


class Plans(msgspec.Struct, frozen=True, array_like=True):
    plans: list[Plan]
    files: list[Files]
    older: OlderEpoch | None = None

    def _follow_each_other(self) -> bool:
        places = [(plan.epoch, plan.start) for plan in self.plans]
        are_paired = all(len(listed.marks) == len(listed.since) for listed in self.files)
        return places[:1] == [(0, 0)] and places == sorted(places) and are_paired

    def latest(self, name: Name) -> Source | None:
        return next(filter(None, (plan.source(name) for plan in reversed(self.plans))), None)

    def until(self, epoch: int, position: int) -> "Plans":
        """Without the plans that begin later."""
        count = max(sum((plan.epoch, plan.start) <= (epoch, position) for plan in self.plans), 1)
        names, files = {source.name for plan in self.plans[:count] for source in plan.sources}, []
        for listed in self.files:
            kept = [place for place, since in enumerate(listed.since) if since < count]
            if listed.source in names:
                files.append(Files(listed.source, [listed.marks[i] for i in kept], [listed.since[i] for i in kept]))
        return Plans(self.plans[:count], files, self.older)

    def text(self) -> str:
        return base64.b64encode(zlib.compress(msgspec.json.encode(self))).decode()

    @classmethod
    def parsed(cls, text: str) -> "Plans | None":
        """None if it is damaged."""
        try:
            most = max(_MOST_GROWTH * len(text), _ALWAYS_ALLOWED)
            data = (stream := zlib.decompressobj()).decompress(base64.b64decode(text), most)
            found = msgspec.json.decode(data, type=cls)
        except (ValueError, zlib.error):
            return None
        return found if stream.eof and found._follow_each_other() else None


def called(name: Name, plan: Plan) -> str:
    return "the data" if plan.phases is None else f"source {name}" if isinstance(name, int) else repr(name)


def differences(old: Plan, new: Plan) -> Iterator[str]:
    """Of the sources' names, the weights and the lengths, in the user's words."""
    then, now = ([source.name for source in plan.sources] for plan in (old, new))
    yield from (f"{called(name, new)} was added" for name in now if name not in then)
    yield from (f"{called(name, old)} was removed, or has the weight 0" for name in then if name not in now)
    if [name for name in then if name in now] != [name for name in now if name in then]:
        yield "the sources are listed in another order"
    before, after = old.phases or [], new.phases or []
    if len(before) != len(after):
        yield f"the number of phases was {len(before)} and is {len(after)}"
    for number, (first, second) in enumerate(zip(before, after, strict=False), 1):
        where = f" in phase {number}" * (max(len(before), len(after)) > 1)
        if first[0] != second[0]:
            what = f"the number of records{where}" if where else "the total"
            yield f"{what} was {_shown(first[0])} and is {_shown(second[0])}"
        for name in [name for name in now if name in then]:
            if (was := _weight(first, then, name)) != (weight := _weight(second, now, name)):
                yield f"the weight of {called(name, new)}{where} was {was} and is {weight}"


def _shown(length: int | None) -> str:
    return "not set" if length is None else f"{length:,}"


def _weight(phase: Phase, names: Sequence[Name], name: Name) -> str:
    return "its length" if phase[1] is None else str(float(Fraction(phase[1][names.index(name)]))).removesuffix(".0")
