"""Copies members of an archive into the cache, chosen by name or by a glob."""

import glob
import json
import shutil
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO, TypeVar

from corpuspipes._errors import ArchiveError
from corpuspipes._storage import signatures
from corpuspipes._storage.archives import Name, Parts, Unreadable, entries, reporting_damage, zip_parts
from corpuspipes._storage.atomic import beside, publish, temporary
from corpuspipes._storage.files import Derived, File
from corpuspipes._storage.globs import as_written, natural
from corpuspipes._storage.receipts import Receipt, renew

T = TypeVar("T")


def unpacked(archive: File, member: str, within: str | None, max_expansion: int, natural_sort: bool) -> list[Derived]:
    """The member of that name or, for a glob, those that match. Only a glob fetches anything."""
    spread = _Spread(member, within, max_expansion, archive, natural_sort)
    if glob.escape(member) == member or spread.file_for(member).receipt():
        return [spread.file_for(member)]
    descriptor, _ = spread.listing().fetch().open()
    with open(descriptor, "rb") as file:
        sizes = {tuple(parts): size for parts, size in json.load(file)["members"]}
    # Members that are missing later come back together: as many to a pass as the cache has room for.
    batches: list[list[Parts]] = []
    room = -1.0
    for parts in sorted(sizes, key=spread.order):
        room -= sizes[parts]
        if room < 0:
            batches.append([])
            room = spread.room() - sizes[parts]
        batches[-1].append(parts)
    return [
        _Member(file.name, file.folder, file.inputs, file.step, replace(spread, between=(batch[0], batch[-1])))
        for batch in batches
        for file in (spread.file_for(_joined(parts)) for parts in batch)
    ]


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
    """Lists the members that match a glob, and caches each on the way, where `Extract` would put it."""

    archive: File
    natural_sort: bool
    between: tuple[Parts, Parts] | None = None  # The first and the last that are to be cached.

    def key(self) -> object:
        return ("members", self.member, self.within, self.between)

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
            return next((i for i, pattern in enumerate(patterns) if _fits(parts, pattern)), None)

        def take(parts: Parts, stream: IO[bytes]) -> tuple[int, tuple[Path, Path] | None]:
            nonlocal room
            file = self.file_for(_joined(parts))
            first, last = map(self.order, self.between or (parts, parts))
            if not first <= self.order(parts) <= last or (room <= 0 and not self.between) or file.receipt():
                return sum(map(len, iter(lambda: stream.read(1 << 20), b""))), None
            target = file.own_path()
            with temporaries.enter_context(temporary(target, file.users_paths())) as copy:
                shutil.copyfileobj(stream, copy, 1 << 20)
                room -= copy.tell()
                return copy.tell(), (Path(copy.name), target)

        with ExitStack() as temporaries:
            matches = self._choose(path, rank, take)
            if len(dict(matches)) < len(matches):  # One name in two inner archives.
                raise self._ambiguous(path, matches)
            # Only now has the archive passed its checksum.
            for size, (copy, target) in ((size, paths) for _, (size, paths) in matches if paths):
                Receipt.issue(copy, origin).save(beside(target, ".json"), copy)
                self.archive.make_room(target, size)
                publish(copy, target)
                renew(beside(target, ".json"))
        listed = [] if self.between else [(parts, size) for parts, (size, _) in matches]
        output.write(json.dumps({"version": 1, "members": listed}).encode())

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


def _fits(parts: Parts, pattern: Parts) -> bool:
    """As in a shell, `*` passes over names that start with a dot, such as the `._` files that macOS adds."""
    if not parts or not pattern:
        return not parts and not pattern
    visible = not parts[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        return _fits(parts, pattern[1:] or ("*",)) or (visible and _fits(parts[1:], pattern))
    return visible and fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])
