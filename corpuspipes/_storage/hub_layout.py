"""Which files of a repository on the Hub make a config's split. The rules are those of Hugging Face's `datasets`."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from corpuspipes._errors import CorpusError
from corpuspipes._storage import globs

Listed = Callable[[str], Iterable[str]]  # The paths of all files under a folder.

# By suffix. Of two that are equally many, the earlier wins.
_KINDS = {"parquet": "parquet", "arrow": "arrow", "jsonl": "json", "json": "json", "csv": "csv", "txt": "text"}
_KINDS |= {"tsv": "csv", "ndjson": "json", "gpq": "parquet", "geoparquet": "parquet"}
_OTHER_DATA = ["zip", "tar", "xml", "conll", "conllu", "h5", "hdf5", "lance", "pdf"]
_OTHER_DATA += ["jpg", "jpeg", "png", "webp", "tif", "tiff", "wav", "mp3", "flac", "ogg", "mp4"]
_NO_DATA = {
    "README.md",
    "config.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "dummy_data.zip",
}
_SHARDED = re.compile(r"data/([^/]+)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")
_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_GAP = "[-._ 0-9]"
_IN_FOLDERS = (r"(^|/)%s/", rf"(^|/)%s{_GAP}[^/]*/", rf"{_GAP}%s/", rf"{_GAP}%s{_GAP}[^/]*/")
_IN_NAMES = (rf"(^|/)%s{_GAP}[^/]*$", rf"{_GAP}%s{_GAP}[^/]*$")


class Chosen(NamedTuple):
    folder: str  # Whose listing has them.
    paths: list[str]
    kind: str
    suffix: str


def config_of(name: str, configs: Sequence[Mapping[str, Any]], wanted: str | None) -> Mapping[str, Any]:
    named = {str(one.get("config_name", "default")): one for one in configs} or {"default": {}}
    usual = [key for key, one in named.items() if len(named) == 1 or key == "default" or one.get("default")]
    if (key := usual[0] if wanted is None and len(usual) == 1 else wanted) not in named:
        problem = "has several configs" if wanted is None else f"has no config {wanted!r}"
        raise ValueError(f"{name} {problem}. Choose one of {list(named)}.")
    return named[str(key)]


def chosen(name: str, config: Mapping[str, Any], split: str, listed: Listed) -> Chosen:
    base, stated = posixpath.normpath(config.get("data_dir") or ".").strip("/"), _stated(config.get("data_files"))
    if stated is None:
        folder = "" if base == "." else base
        inside = [path.removeprefix(folder).lstrip("/") for path in sorted(listed(folder))]
        _refuse_script(name, inside)
        splits = _by_their_names([path for path in inside if _is_data(path, "**")])
        paths = [posixpath.join(folder, path) for path in _of_split(name, splits, split)]
    else:
        patterns = [posixpath.normpath(posixpath.join(base, one)) for one in _of_split(name, stated, split)]
        folder = globs.fixed_folder(patterns)
        paths = _matching(name, patterns, sorted(listed(folder)))
    return _of_one_kind(f"The split {split!r} of {name}", folder, paths, every=stated is not None)


def _stated(files: Any) -> dict[str, list[str]] | None:
    """The card's patterns, by split."""
    if files is None:
        return None
    if isinstance(files, list) and files and isinstance(files[0], Mapping):
        files = {one["split"]: one["path"] for one in files}
    splits = files if isinstance(files, Mapping) else {"train": files}
    return {str(split): [paths] if isinstance(paths, str) else list(paths) for split, paths in splits.items()}


def _of_split(name: str, splits: Mapping[str, list[str]], split: str) -> list[str]:
    if split not in splits:
        raise ValueError(f"{name} has no split {split!r}. Choose one of {list(splits)}, and cut it with take().")
    return splits[split]


def _refuse_script(name: str, paths: Sequence[str]) -> None:
    if (script := name.rpartition("/")[2] + ".py") in paths:
        raise CorpusError(
            f"{name} is made by the script {script}, which is never run. If the Hub has converted it, pass "
            f'revision="refs/convert/parquet". Or name its files, as in cp.files("hf://datasets/{name}/data/*.jsonl").'
        )


def _is_data(path: str, pattern: str) -> bool:
    parts, named = path.split("/"), pattern.split("/")
    is_special = any(part.startswith("__") and part not in named for part in parts[:-1])
    return not (is_special or globs.hides(parts, named) or (parts[-1] in _NO_DATA and parts[-1] != named[-1]))


def _matching(name: str, patterns: Sequence[str], paths: Sequence[str]) -> list[str]:
    found, present = list[str](), set(paths)
    for pattern in patterns:
        if pattern in present:
            found.append(pattern)
        elif not globs.has_wildcard(pattern):
            raise FileNotFoundError(f"The card of {name} names {pattern}, which is not there. Try another revision=.")
        elif any("**" in part != "**" for part in pattern.split("/")):
            raise CorpusError(f"The card of {name} has {pattern}, where ** must stand alone. Try another revision=.")
        else:
            parts = tuple(pattern.split("/"))
            found += [path for path in paths if globs.fits(tuple(path.split("/")), parts) and _is_data(path, pattern)]
    return list(dict.fromkeys(found))


def _by_their_names(paths: Sequence[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for match in filter(None, map(_SHARDED.fullmatch, paths)):
        splits.setdefault(match[1], []).append(match[0])
    for forms in () if splits else (_IN_FOLDERS, _IN_NAMES):
        for split, words in _WORDS.items():
            searches = [(word, re.compile(form % word).search) for word in words for form in forms]
            if found := [path for word, search in searches for path in paths if word in path and search(path)]:
                splits[split] = list(dict.fromkeys(found))
        if splits:
            break
    return splits or {"train": list(paths)}


def _suffix(path: str) -> str:
    suffixes = posixpath.basename(path).split(".")[1:]
    return next((one for one in reversed(suffixes) if one in _KINDS or one in _OTHER_DATA), "")


def _of_one_kind(what: str, folder: str, paths: Sequence[str], every: bool) -> Chosen:
    """Files of other kinds are left out, unless the card has asked for `every` one."""
    counts = Counter(filter(None, map(_suffix, paths)))
    suffix = max([*_KINDS, *_OTHER_DATA], key=counts.__getitem__)
    others = [one for one in counts if _KINDS.get(one) != _KINDS.get(suffix) and (every or one == "zip")]
    if not counts or suffix not in _KINDS or others:
        raise CorpusError(
            f"{what} is not all Parquet, Arrow, JSON, CSV or text: it has {dict(counts) or 'no data files'}. Name "
            'its files with cp.files("hf://datasets/..."), and open archives with unpack().'
        )
    return Chosen(
        folder, [path for path in paths if _KINDS.get(_suffix(path)) == _KINDS[suffix]], _KINDS[suffix], suffix
    )
