"""The commands that show and free the cache."""

import argparse
import os
import sys
from pathlib import Path

from corpuspipes._arguments import byte_count
from corpuspipes._errors import printable
from corpuspipes._storage.cache import OWN_FOLDER, Held, Kind, delete, held_in, surplus
from corpuspipes._storage.files import absolute, default_root

_COLUMNS = {
    "downloads": {Kind.DOWNLOAD},
    "copies": {Kind.COPY},
    "indexes": {Kind.INDEX, Kind.NOTE, Kind.SELECTION},
    "temporary": {Kind.LEFTOVER, Kind.UNFINISHED},
    "total": set(Kind),
}


def run_cache(arguments: argparse.Namespace) -> None:
    rows = {str(folder): held for folder in _folders(arguments) if (held := held_in(folder))}
    rows["(all)"] = [item for held in rows.values() for item in held]
    print(*(f"{title:>10}" for title in _COLUMNS), " folder")
    for name, held in rows.items():
        sizes = (sum(item.size for item in held if item.kind in kinds) for kinds in _COLUMNS.values())
        print(*(f"{size if arguments.bytes else _readable(size):>10}" for size in sizes), "", printable(name))


def run_prune(arguments: argparse.Namespace) -> None:
    size = byte_count("--to", arguments.to)
    held = [item for folder in _folders(arguments) for item in held_in(folder)]
    kinds = set(Kind) - {Kind.UNFINISHED, *[Kind.DOWNLOAD] * (not arguments.downloads)}
    counted = [item for item in held if item.kind is not Kind.DOWNLOAD or arguments.downloads]
    chosen = list(surplus(counted, size, kinds))
    if arguments.dry_run:
        print(*(f"{printable(str(item.path))}\n" for item in chosen), f"would free {_total(chosen)}", sep="")
        return
    kept = {item for item in chosen if not delete(item)}
    print(f"freed {_total([item for item in chosen if item not in kept])}")
    if kept:
        print(f"corpuspipes: left {_total([*kept])} that is being written, read-only or edited", file=sys.stderr)
    if downloads := [item for item in held if item.kind is Kind.DOWNLOAD and not arguments.downloads]:
        print(f"corpuspipes: kept {_total(downloads)} of downloads, which --downloads frees too", file=sys.stderr)


def _folders(arguments: argparse.Namespace) -> list[Path]:
    """Each folder that has one of ours in it, once."""
    given = arguments.index_dir or arguments.root
    top = absolute(given) if given else default_root()
    if given and not top.is_dir():
        raise FileNotFoundError(f"There is no folder {top}. Check --root or --index-dir.")
    keyed = "[0-9a-f]" * 16 + "/"
    places = ["", keyed] if arguments.index_dir else ["", keyed, "files/", "datasets/*/", "downloads/*/"]
    found = sorted(own.parent for place in places for own in top.glob(place + OWN_FOLDER))
    return list({os.path.realpath(folder): folder for folder in found}.values())


def _total(held: list[Held]) -> str:
    return _readable(sum(item.size for item in held))


def _readable(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 5)
    return f"{size / 1000**power:.1f} {' kMGTP'[power]}B" if power else f"{size} B"
