"""The flags. Those for users' files come from the table of readers."""

import argparse
import re
from typing import Any, get_args

from corpuspipes.datapipes._file_stage import READERS

DATASET_OPTIONS = ("language_code", "language_pair", "valid_set", "test_set")
LISTING_OPTIONS = ("index_dir", "cache_limit", "natural_sort", "max_names")
FILE_OPTIONS = {name: kind for reader in READERS.values() for name, kind in reader.options().items()}


def with_flags(message: str) -> str:
    """Errors name Python's arguments. Here they are flags."""
    message = re.sub(r"\b(verify|quoting|strict|comments|skipinitialspace)=False", r"--no-\1", message)
    message = re.sub(
        r"\b(header|comments|quoting|skipinitialspace|words_only)=True", lambda match: flag(match[1]), message
    )
    message = re.sub(r"\b([Uu]se) read_(\w+)\(\)(\.map\(json\.loads\))?", r"\1 --format \2", message)
    message = message.replace("header=False", "no --header")
    return re.sub(rf"\b({'|'.join(FILE_OPTIONS)})=(?=(\W|\d))", lambda match: f"{flag(match[1])}=", message)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _unescaped(text: str) -> str:
    return {"\\t": "\t", "\\r": "\r", "\\n": "\n"}.get(text, text)


def _number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def _shard(text: str) -> slice:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"give I/N with I from 0 to N-1, such as 3/8, and not {text!r}")
    return slice(int(match[1]), None, int(match[2]))


def _parsing(name: str, kind: object) -> dict[str, Any]:
    """How argparse reads an option with this annotation."""
    if name == "columns":
        return {"metavar": "A[,B...]"}
    kinds = {kind, *get_args(kind)} - {type(None)}
    if bool in kinds:
        return {"action": argparse.BooleanOptionalAction}
    if float in kinds:
        return {"type": _number, "metavar": "N"}
    return {"type": int, "metavar": "N"} if int in kinds else {"type": _unescaped}


def parser() -> argparse.ArgumentParser:
    dataset = argparse.ArgumentParser(add_help=False)
    add = dataset.add_argument_group("for datasets").add_argument
    add("--root", help="the cache (default: text in torch's home)")
    add("--split", help="one split (default: all, and for head the first)")
    add("--no-verify", dest="verify", action="store_false", help="accept a copy with another hash")
    add("--language-code", help="for CC100")
    add("--language-pair", nargs=2, metavar=("SOURCE", "TARGET"), help="for Multi30k and IWSLT")
    add("--valid-set", help="for IWSLT2016")
    add("--test-set", help="for IWSLT2016")

    own = argparse.ArgumentParser(add_help=False)
    add = own.add_argument_group("for your own files (as the arguments of the read_* stages)").add_argument
    add("--format", choices=list(READERS), help="default: by the file's name, or else lines")
    add("--config", help="for a dataset on the Hub, named as hf://datasets/OWNER/NAME")
    add("--index-dir")
    add("--cache-limit", metavar="SIZE", help="the most to keep there, such as 200GB")
    add("--natural-sort", action="store_const", const=True, help="put shard2 before shard10")
    add("--max-names", type=int, metavar="N", help="the most names that braces may stand for")
    for name, kind in FILE_OPTIONS.items():
        add(flag(name), **_parsing(name, kind))

    parser = argparse.ArgumentParser(prog="corpuspipes", description="Fetch, index and look into text datasets.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, *parents: argparse.ArgumentParser) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary, parents=parents)
        sub.set_defaults(command=name)
        return sub.add_argument

    command("list", "name the datasets")
    command("info", "describe a dataset and what is cached of it", dataset)("name")
    command("fetch", "download, unpack and index datasets", dataset)("names", nargs="+", metavar="NAME")
    add = command("index", "index your own files, and print their number of records", own)
    add("files", nargs="+", metavar="FILE")
    add("--split", help="of a dataset on the Hub (default: train)")
    add("--workers", type=int, metavar="N", help="files at a time (default: the cores, at most 8)")
    add("--shard", type=_shard, metavar="I/N", help="for a job array: only every N-th file, from file I (0 to N-1)")
    add = command("head", "print records as JSON lines", dataset, own)
    add("target", metavar="NAME|FILE")
    add("--offset", type=int, default=0, metavar="N", help="records to skip")
    add("-n", type=int, default=10, metavar="K", help="records to print (default: 10)")
    add = command("stats", "report on your own files, or on a saved folder", own)
    add("files", nargs="+", metavar="FILE|FOLDER")
    add("--split", help="of a dataset on the Hub (default: train)")
    add("--text", metavar="FIELD", help="the field to measure (default: the token ids, or else all text)")
    add("--json", action="store_true", help="print the figures as JSON, and not as tables")
    add = command("verify", "list the bad places in your own files, or check what is cached of a dataset", dataset, own)
    add("targets", nargs="+", metavar="NAME|FILE")

    cache = argparse.ArgumentParser(add_help=False)
    add = cache.add_mutually_exclusive_group().add_argument
    add("--root", help="the cache (default: text in torch's home)")
    add("--index-dir", help="a folder that was given as index_dir")
    command("cache", "show what the cache holds", cache)("--bytes", action="store_true", help="print exact sizes")
    add = command("prune", "delete what was cached and can be made again", cache)
    add("--to", default="0", metavar="SIZE", help="stop when this much is left, such as 50GB (default: 0)")
    add("--downloads", action="store_true", help="also delete what only a server could give again")
    add("--dry-run", action="store_true", help="list what would go, and delete nothing")
    return parser
