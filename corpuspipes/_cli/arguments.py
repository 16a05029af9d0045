"""The commands and their flags. It imports none of them, so that help comes at once."""

import argparse
import re
from typing import Any

from corpuspipes import __version__

FORMATS = ("lines", "paragraphs", "text", "csv", "jsonl", "json", "parquet", "arrow", "conll", "tokens")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _unescaped(text: str) -> str:
    return {"\\t": "\t", "\\r": "\r", "\\n": "\n"}.get(text, text)


def _share_or_count(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def _shard(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"give I/N with I from 0 to N-1, such as 3/8, and not {text!r}")
    return slice(int(match[1]), None, int(match[2]))


def _text(help: str, metavar: str = "TEXT") -> dict[str, Any]:
    return {"help": help, "type": _unescaped, "metavar": metavar}


def _number(help: str) -> dict[str, Any]:
    return {"help": help, "type": int, "metavar": "N"}


def _switch(help: str) -> dict[str, Any]:
    return {"help": help, "action": argparse.BooleanOptionalAction}


# Each stands for the Python argument of its name.
DATASET_OPTIONS = {
    "language_code": _text("the language, for CC100", "CODE"),
    "language_pair": {"help": "the languages, for Multi30k and IWSLT", "nargs": 2, "metavar": ("SOURCE", "TARGET")},
    "valid_set": _text("the set that the split valid reads, for IWSLT2016", "NAME"),
    "test_set": _text("the set that the split test reads, for IWSLT2016", "NAME"),
}
CACHE_OPTIONS = {
    "index_dir": _text("where indexes and copies go (default: the cache)", "FOLDER"),
    "cache_limit": _text("the most to keep there, such as 200GB", "SIZE"),
}
LISTING_OPTIONS = CACHE_OPTIONS | {
    "natural_sort": _switch("put shard2 before shard10"),
    "max_names": _number("the most names that braces may stand for"),
}
FILE_OPTIONS = {
    "columns": _text("the fields to keep, by name or, for CSV, by position", "A[,B...]"),
    "skip_lines": _number("lines to leave out at the top of each file"),
    "encoding": _text("of the text (default: utf-8)", "NAME"),
    "errors": _text("what becomes of bytes that are no text, such as replace", "HANDLER"),
    "newline": _text("what ends a line, if that is ambiguous: \\n or \\r", "END"),
    "compression": _text("gzip, zstd, xz, bz2 or none (default: by the file's name)", "KIND"),
    "on_error": _text("raise at a bad record, or skip it", "raise|skip"),
    "max_bad": _number("how many may be skipped, or their share") | {"type": _share_or_count},
    "spacing": _number("records between two checkpoints of the index"),
    "max_record_bytes": _number("the size of the largest record"),
    "max_expansion": _number("how many times its stored size a file may become"),
    "keep_newline": _switch("lines: leave each line's end on it"),
    "delimiter": _text("csv and conll: what parts the fields", "CHARACTER"),
    "header": _switch("csv: the first row names the fields"),
    "quoting": _switch("csv: quotes may enclose a field"),
    "strict": _switch("csv and tokens: raise at what looks wrong"),
    "escapechar": _text("csv: what takes the meaning from the next character", "CHARACTER"),
    "skipinitialspace": _switch("csv: drop the spaces after a delimiter"),
    "comments": _switch("conll: lines that start with # are comments"),
    "words_only": _switch("conll: leave out ranges, empty nodes and -DOCSTART-"),
    "dtype": _text("tokens: their type, such as uint16", "TYPE"),
    "eos": _number("tokens: the id that ends a document"),
    "bos": _number("tokens: the id that starts a document"),
}
OPTIONS = DATASET_OPTIONS | LISTING_OPTIONS | FILE_OPTIONS

_ROOT = _text("the cache (default: text in torch's home)", "FOLDER")
_FILE = "a path, a glob, a URL or hf://datasets/OWNER/NAME"
_ANY = f"a dataset's name, a saved folder, or {_FILE}"


def _group(title: str, options: dict[str, dict[str, Any]]) -> argparse.ArgumentParser:
    parent = argparse.ArgumentParser(add_help=False)
    group = parent.add_argument_group(title)
    for name, settings in options.items():
        group.add_argument(flag(name), **settings)
    return parent


def parser() -> argparse.ArgumentParser:
    verify = {"help": "accept a copy with another hash", "dest": "verify", "action": "store_false"}
    dataset = _group("for datasets", {"root": _ROOT, "no_verify": verify} | DATASET_OPTIONS)
    split = _group("for datasets and the Hub", {"split": _text("one split (default: all, or else the first)", "NAME")})
    format = {"help": "the reader (default: by the file's name, or else lines)", "choices": FORMATS}
    config = _text("of a dataset on the Hub", "NAME")
    own = _group("for your own files", {"format": format, "config": config} | LISTING_OPTIONS | FILE_OPTIONS)
    cache = argparse.ArgumentParser(add_help=False)
    add = cache.add_mutually_exclusive_group().add_argument
    add("--root", **_ROOT)
    add("--index-dir", **_text("a folder that was given as index_dir", "FOLDER"))

    parser = argparse.ArgumentParser(prog="corpuspipes", description="Fetch, index and look into text datasets.")
    parser.add_argument("--version", action="version", version=f"corpuspipes {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str, *parents: argparse.ArgumentParser) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary, parents=parents)
        sub.set_defaults(command=name, module=module)
        return sub.add_argument

    command("list", "catalogue", "name the datasets")
    add = command("info", "commands", "describe a dataset or a saved folder", split, dataset)
    add("target", metavar="NAME|FOLDER", help="a dataset's name, or a folder that save() wrote")
    add = command("fetch", "commands", "download, unpack and index datasets", split, dataset)
    add("names", nargs="+", metavar="NAME", help="as `corpuspipes list` gives it")
    add = command("index", "commands", "index your own files, and print their number of records", split, own)
    add("files", nargs="+", metavar="FILE", help=_FILE)
    add("--workers", **_number("files at a time (default: the cores, at most 8)"))
    add("--shard", type=_shard, metavar="I/N", help="for a job array: only every N-th file, from file I (0 to N-1)")
    add = command("head", "commands", "print records as JSON lines", split, dataset, own)
    add("target", metavar="NAME|FOLDER|FILE", help=_ANY)
    add("--offset", default=0, **_number("records to skip"))
    add("-n", default=10, **_number("records to print (default: 10)"))
    add("--tokenizer", **_text("decode token ids: a tokenizer.json, its folder, or its name on the Hub", "NAME"))
    add = command("stats", "commands", "report on your own files, or on a saved folder", split, own)
    add("files", nargs="+", metavar="FOLDER|FILE", help=f"a saved folder, or {_FILE}")
    add("--text", **_text("the field to measure (default: the token ids, or else all text)", "FIELD"))
    add("--json", action="store_true", help="print the figures as JSON, and not as tables")
    add = command("verify", "commands", "check every byte and record, and list the bad places", split, dataset, own)
    add("targets", nargs="+", metavar="NAME|FOLDER|FILE", help=_ANY)
    add = command("cache", "cache", "show what the cache holds", cache)
    add("--bytes", action="store_true", help="print exact sizes")
    add = command("prune", "cache", "delete what was cached and can be made again", cache)
    add("--to", default="0", **_text("stop when this much is left, such as 50GB (default: 0)", "SIZE"))
    add("--downloads", action="store_true", help="also delete what only a server could give again")
    add("--dry-run", action="store_true", help="list what would go, and delete nothing")
    return parser
