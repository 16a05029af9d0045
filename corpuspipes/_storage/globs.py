"""Which local files a glob means."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath


def matches(pattern: str, start: Path) -> list[Path]:
    """The files that match, in no order. One that is reached through several linked folders is given once."""
    whole = PurePath(pattern)
    parts = whole.parts[1:] if whole.anchor else whole.parts
    found = [os.path.join(start, whole.anchor)]
    for part in (*parts, "*") if parts[-1:] == ("**",) else parts:
        found = [inner for folder in found for inner in _folders(folder)] if part == "**" else _children(found, part)
    by_folder: dict[str, list[str]] = {}
    for path in found:
        if not os.path.isdir(path):
            by_folder.setdefault(os.path.dirname(path), []).append(os.path.basename(path))
    ways: dict[str, str] = {}
    for folder in sorted(by_folder, key=lambda folder: (_links_in(Path(folder)), Path(folder).parts)):
        ways.setdefault(os.path.realpath(folder), folder)
    return [Path(folder, name) for folder in ways.values() for name in dict.fromkeys(by_folder[folder])]


def natural(name: str) -> tuple[list[str | int], str]:
    """A key that orders runs of digits by their value."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", name))], name


def _children(folders: list[str], part: str) -> list[str]:
    """Brackets and question marks stand for themselves where some name has them, as `run[3]` beside `run3` does."""
    as_written = "*".join(map(glob.escape, part.split("*")))
    for pattern in dict.fromkeys((as_written, part)):
        if found := [os.path.join(folder, name) for folder in folders for name in glob.glob(pattern, root_dir=folder)]:
            break
    return found


def _folders(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The folder and all under it that are not hidden. A link back to one of `above` would never end."""
    real = os.path.realpath(folder)
    if real not in above:
        yield folder
        for name in glob.glob("*/", root_dir=folder):
            yield from _folders(os.path.join(folder, name[:-1]), (*above, real))


def _links_in(folder: Path) -> int:
    return sum(path.is_symlink() for path in (folder, *folder.parents))
