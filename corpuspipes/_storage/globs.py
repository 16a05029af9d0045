"""Which files a glob means, and which names braces stand for."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePath

from corpuspipes._errors import CorpusError
from corpuspipes._storage.stores import is_url, shown

MAX_NAMES = 2_000_000
_BRACES = re.compile(r"\{(?:([0-9]+)\.\.([0-9]+)|([^{}]*,[^{}]*))\}")
# What Spark, Hadoop and Databricks write beside their output: markers, and work that is not finished.
_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_(vacuum)?\d+)|.*(_\$folder\$|\._COPYING_)")
_WORK_FOLDER = re.compile(r"_(temporary|spark_metadata|delta_log|_magic.*)")


def has_wildcard(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


def fixed_folder(patterns: Sequence[str]) -> str:
    """The deepest that holds all their matches."""
    folders = ["/".join(takewhile(lambda part: not has_wildcard(part), one.split("/")[:-1])) for one in patterns]
    return posixpath.commonpath(folders) if folders else ""


def passes_over(name: str, pattern: str, is_folder: bool) -> bool:
    """Whether this part of a glob leaves out a name that it matches: a hidden one, or a marker."""
    if name.startswith("."):
        return not pattern.startswith(".")
    is_theirs = bool((_WORK_FOLDER if is_folder else _MARKER).fullmatch(name))
    return is_theirs and pattern != name and not (name[0] == "_" and pattern.startswith("_"))


def hides(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """For a path that a glob has matched, where it is not known which part matched which."""
    named = ((name, number < len(parts)) for number, name in enumerate(parts, 1))
    return any(
        all(passes_over(name, one, is_folder) or not fnmatchcase(name, one) for one in ("*", *pattern))
        for name, is_folder in named
    )


def fits(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    is_seen = not passes_over(parts[0], pattern[0], len(parts) > 1)
    if pattern[0] == "**":
        return fits(parts, pattern[1:] or ("*",)) or (is_seen and fits(parts[1:], pattern))
    return is_seen and fnmatchcase(parts[0], pattern[0]) and fits(parts[1:], pattern[1:])


def matches(pattern: str, start: Path) -> list[str]:
    """The files that match, in no order. One that is reached through several linked folders is given once."""
    whole = PurePath(pattern)
    parts = whole.parts[1:] if whole.anchor else whole.parts
    found = [os.path.join(start, whole.anchor)]
    parts = (*parts, "*") if parts[-1:] == ("**",) else parts
    for number, part in enumerate(parts, 1):
        if part == "**":
            found = [inner for folder in found for inner in _folders(folder)]
        else:
            found = _children(found, part, number < len(parts))
    by_folder: dict[str, list[str]] = {}
    for path in found:
        if not os.path.isdir(path):
            folder, _, name = path.rpartition(os.sep)
            by_folder.setdefault(folder + os.sep, []).append(name)
    ways: dict[str, str] = {}
    for folder in sorted(by_folder, key=lambda folder: (_links_in(Path(folder)), Path(folder).parts)):
        ways.setdefault(os.path.realpath(folder), folder)
    starts = {folder: os.path.join(Path(folder), "") for folder in ways.values()}  # Strings: a Path each is slow.
    return [start + name for folder, start in starts.items() for name in dict.fromkeys(by_folder[folder])]


def expanded(pattern: str, most: int) -> list[str]:
    """What a shell makes of `{000..127}` and `{train,test}`. They are counted first."""
    count, rest = 1, pattern
    while count <= most and (match := _BRACES.search(rest)):
        count *= match[3].count(",") + 1 if match[3] else abs(int(match[1]) - int(match[2])) + 1
        rest = rest[: match.start()] + rest[match.end() :]
    if count > most:
        raise CorpusError(
            f"The braces in {shown(pattern) if is_url(pattern) else pattern} stand for over {most:,} names. "
            "Check their ranges. If there really are so many files, raise max_names=."
        )
    return _expanded(pattern)


def _expanded(pattern: str) -> list[str]:
    if not (match := _BRACES.search(pattern)):
        return [pattern]
    first, last, listed = match.groups()
    if listed:
        choices = listed.split(",")
    else:
        padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
        width, step = max(len(first), len(last)) * padded, 1 if int(first) <= int(last) else -1
        choices = [str(number).zfill(width) for number in range(int(first), int(last) + step, step)]
    before, after = pattern[: match.start()], pattern[match.end() :]
    return list(dict.fromkeys(name for choice in choices for name in _expanded(before + choice + after)))


def natural(name: str) -> tuple[list[str | int], str]:
    """A key that orders runs of digits by their value."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", name))], name


def as_written(part: str) -> str:
    """The pattern in which only `*` is special."""
    return "*".join(map(glob.escape, part.split("*")))


def _children(folders: list[str], part: str, are_folders: bool) -> list[str]:
    """Brackets and question marks stand for themselves where some name has them, as `run[3]` beside `run3` does."""
    for pattern in dict.fromkeys((as_written(part), part)):
        starts = (os.path.join(folder, "") for folder in folders)
        names = ((start, name) for start in starts for name in glob.glob(pattern, root_dir=start))
        if found := [start + name for start, name in names if not passes_over(name, part, are_folders)]:
            break
    return found


def _folders(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The folder and all under it that are not hidden. A link back to one of `above` would never end."""
    real = os.path.realpath(folder)
    if real not in above:
        yield folder
        for name in glob.glob("*/", root_dir=folder):
            if not passes_over(name[:-1], "*", True):
                yield from _folders(os.path.join(folder, name[:-1]), (*above, real))


def _links_in(folder: Path) -> int:
    return sum(path.is_symlink() for path in (folder, *folder.parents))
