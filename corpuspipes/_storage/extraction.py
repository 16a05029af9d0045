"""Finds members of an archive by name or by a glob, and copies those that cannot be read where they lie."""

import glob
import json
import os
import shutil
import struct
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO, Literal, NamedTuple, TypeVar

from corpuspipes._errors import ArchiveError, changed
from corpuspipes._storage import signatures
from corpuspipes._storage.archives import Name, Parts, Unreadable, entries, reporting_damage, suffix, zip_parts
from corpuspipes._storage.atomic import beside, publish, temporary
from corpuspipes._storage.expansion import place_of
from corpuspipes._storage.files import Derived, File
from corpuspipes._storage.globs import as_written, fits, natural
from corpuspipes._storage.receipts import Receipt, renew
from corpuspipes._storage.stretches import Holder, Stretch

T = TypeVar("T")

_LARGEST_BUNDLED = 1 << 20
_LENGTH = struct.Struct("<Q")


class _Found(NamedTuple):
    size: int
    holder: Literal["archive", "here"] | None = None  # None for a file of its own.
    start: int = 0


def unpacked(archive: File, member: str, within: str | None, max_expansion: int, natural_sort: bool) -> list[Derived]:
    """The member of that name or, for a glob, those that match. Only a glob downloads anything."""
    spread = _Spread(member, within, max_expansion, archive, natural_sort)
    is_name, is_own_tar = glob.escape(member) == member, archive.users_version() and suffix(archive.name) == ".tar"
    if (is_name and not is_own_tar) or spread.file_for(member).receipt():
        return [spread.file_for(member)]
    listing = spread.listing().fetch()
    with open(listing.open()[0], "rb") as file:
        file.seek(-_LENGTH.size, os.SEEK_END)
        file.seek(-_LENGTH.size - (length := _LENGTH.unpack(file.read())[0]), os.SEEK_END)
        found = {tuple(parts): _Found(*facts) for parts, *facts in json.loads(file.read(length))["members"]}
    if is_name and len(found) > 1:
        return [spread.file_for(member)]  # Which names them all, as it fails.
    (origin,), label = json.loads(listing.origin), archive.label() if archive.users_paths() else archive.name
    holders = {"here": Holder(spread.listing(), listing, origin, label)}
    if any(one.holder == "archive" for one in found.values()):
        holders["archive"] = Holder(archive, archive.fetch(), origin, label)
        if holders["archive"].origin != origin:
            raise changed(label)

    def file_for(parts: Parts, batch: list[Parts]) -> Derived:
        (size, holder, start), file = found[parts], spread.file_for(member if is_name else _joined(parts))
        own = file.name, file.folder, file.inputs, file.step
        if holder:
            return Stretch(*own, holders[holder], _joined(parts), start, size)
        return _Member(*own, replace(spread, between=(batch[0], batch[-1])))

    sizes = {parts: 0 if one.holder else one.size for parts, one in found.items()}
    # Members that are missing later come back together: as many to a pass as the cache has room for.
    batches: list[list[Parts]] = []
    room = -1.0
    for parts in sorted(sizes, key=spread.order):
        room -= sizes[parts]
        if room < 0:
            batches.append([])
            room = spread.room() - sizes[parts]
        batches[-1].append(parts)
    return [file_for(parts, batch) for batch in batches for parts in batch]


def _joined(parts: Parts) -> str:
    return str(PurePosixPath(*parts))


@dataclass(frozen=True)
class _Choice:
    member: str
    within: str | None
    max_expansion: int

    def _choose(
        self, path: Path, rank: Callable[[Parts], int | None], take: Callable[[Parts, IO[bytes]], T]
    ) -> list[tuple[Parts, T]]:
        """The members of the lowest rank, with what `take` made of each. Of a name stored twice the last counts."""
        first_names: list[str] = []
        chosen: dict[Name, T | Unreadable] = {}
        best: int | None = None

        def wanted(parts: Parts) -> bool:
            if len(first_names) < 20:
                first_names.append("/".join(parts))
            return rank(parts) is not None

        with open(path, "rb") as file:
            signatures.refuse_pointer(file.read(signatures.HEAD_BYTES), path)
        with reporting_damage(path):
            for name, stream in entries(path, self.within, self.max_expansion, wanted):
                place = rank(name.parts) or 0
                if stream is None:
                    if name in chosen:
                        chosen[name] = Unreadable(f"{'/'.join(name.parts)} in {path} is a link. Name what it links to.")
                    continue
                if best is None or place < best:
                    best, chosen = place, {}
                try:
                    if place == best:
                        chosen[name] = take(name.parts, stream)
                except Unreadable as error:  # It matters only if no better match follows.
                    chosen[name] = error
        if not chosen:
            raise ArchiveError(f"{path} has no member {self.member!r}. Its first members are {first_names}.")
        taken = []
        for name, result in chosen.items():
            if isinstance(result, Unreadable):
                raise result
            taken.append((name.parts, result))
        return taken

    def _ambiguous(self, path: Path, matches: Sequence[tuple[Parts, object]]) -> ArchiveError:
        if twice := [parts for parts, count in Counter(parts for parts, _ in matches).items() if count > 1]:
            return ArchiveError(
                f"{self.member!r} matches {_joined(twice[0])} in two archives that {path} holds or was joined from. "
                "Read those one by one, or give more of the path in within=."
            )
        names = ["/".join(parts) for parts, _ in matches[:20]]
        return ArchiveError(f"{self.member!r} matches {names} in {path}. Give more of the member's path, or a glob.")

    def _spellings(self) -> list[Parts]:
        """As given, and as Windows and macOS may have stored it."""
        composed = (PurePosixPath(unicodedata.normalize(form, self.member)).parts for form in ("NFC", "NFD"))
        return list(dict.fromkeys([PurePosixPath(self.member).parts, zip_parts(self.member), *composed]))


@dataclass(frozen=True)
class Extract(_Choice):
    """Copies out the member whose whole name is `member` or, failing that, the only one that ends so."""

    def key(self) -> object:
        return ("extract", self.member, self.within)

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None:
        (path,), spellings = inputs, self._spellings()

        def rank(parts: Parts) -> int | None:
            forms = [*(parts for _ in spellings), *(parts[-len(wanted) :] for wanted in spellings)]
            return next((i for i, form in enumerate(forms) if form == spellings[i % len(spellings)]), None)

        def take(_: Parts, stream: IO[bytes]) -> None:
            output.seek(0)
            output.truncate()
            shutil.copyfileobj(stream, output, 1 << 20)

        if len(matches := self._choose(path, rank, take)) > 1:
            raise self._ambiguous(path, matches)


@dataclass(frozen=True)
class _Spread(_Choice):
    """Lists the members that match a glob, in one pass. Its output is the small ones, that list, and its length.

    Those in a plain tar stay there. Any others are cached on the way, where `Extract` would put them.
    """

    archive: File
    natural_sort: bool
    between: tuple[Parts, Parts] | None = None  # The first and the last that are to be cached.

    def key(self) -> object:
        return ("members", 2, self.member, self.within, self.between)

    def listing(self) -> Derived:
        return Derived("members", self.archive.folder, (self.archive,), self)

    def order(self, parts: Parts) -> list[Any]:
        return [*map(natural, parts)] if self.natural_sort else [*parts]

    def room(self) -> float:
        return float("inf") if self.archive.cache_limit is None else self.archive.cache_limit / 2

    def file_for(self, member: str) -> Derived:
        step = Extract(member, self.within, self.max_expansion)
        return Derived(PurePosixPath(member).name, self.archive.folder, (self.archive,), step)

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None:
        (path,), origin, patterns = inputs, json.dumps([self.archive.fetch().origin]), self._patterns()
        room = self.room()

        def rank(parts: Parts) -> int | None:
            return next((i for i, pattern in enumerate(patterns) if fits(parts, pattern)), None)

        def take(parts: Parts, stream: IO[bytes]) -> tuple[_Found, tuple[Path, Path] | None]:
            nonlocal room
            if place := place_of(stream):
                return _Found(place[1], "archive", place[0]), None
            head = stream.read(_LARGEST_BUNDLED + 1)
            # Under a limit they take a small share, since they can only be evicted together.
            if len(head) <= _LARGEST_BUNDLED and not self.between and output.tell() + len(head) < self.room() / 8:
                output.write(head)
                return _Found(len(head), "here", output.tell() - len(head)), None
            file, rest = self.file_for(_joined(parts)), iter(lambda: stream.read(1 << 20), b"")
            first, last = map(self.order, self.between or (parts, parts))
            if not first <= self.order(parts) <= last or (room <= 0 and not self.between) or file.receipt():
                return _Found(len(head) + sum(map(len, rest))), None
            target = file.own_path()
            with temporaries.enter_context(temporary(target, file.users_paths())) as copy:
                copy.writelines(chain([head], rest))
                room -= copy.tell()
                return _Found(copy.tell()), (Path(copy.name), target)

        with ExitStack() as temporaries:
            matches = self._choose(path, rank, take)
            if len(dict(matches)) < len(matches):  # One name in two inner or joined archives.
                raise self._ambiguous(path, matches)
            # Only now has the archive passed its checksum.
            for size, (copy, target) in ((found.size, paths) for _, (found, paths) in matches if paths):
                Receipt.issue(copy, origin).save(beside(target, ".json"), copy)
                self.archive.make_room(target, size)
                publish(copy, target)
                renew(beside(target, ".json"))
        listed = [] if self.between else [(parts, *found) for parts, (found, _) in matches]
        output.write(_LENGTH.pack(output.write(json.dumps({"version": 2, "members": listed}).encode())))

    def _patterns(self) -> list[Parts]:
        """Best first: brackets as themselves before brackets as wildcards, and whole names before their endings."""
        readings = (
            reading
            for parts in self._spellings()
            for reading in product(*(dict.fromkeys((as_written(part), part)) for part in parts))
        )
        return [pattern for reading in readings for pattern in (reading, ("**", *reading))]


@dataclass(frozen=True)
class _Member(Derived):
    batch: _Spread

    def _make(self, path: Path) -> Receipt:
        self.batch.listing().discard()
        self.batch.listing().fetch()
        return super()._make(path)
