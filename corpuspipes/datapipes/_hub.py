"""A dataset on the Hugging Face Hub, by its name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from corpuspipes._errors import CorpusError
from corpuspipes._ops.wording import call
from corpuspipes._storage import hub_layout
from corpuspipes._storage.caching import Caching, Keep
from corpuspipes._storage.files import File
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._paths import PathLike, opens_an_array
from corpuspipes.datapipes._pipe import Records

if TYPE_CHECKING:
    from corpuspipes._storage.hub import Repository

_CONVERTED = "refs/convert/parquet"  # It has no card, and a folder for each config and in that for each split.
# A card's settings that would change the records, and that are not followed here.
_UNFOLLOWED = {"field", "sample_by", "keep_linebreaks", "column_names", "names", "header", "skiprows", "usecols"}
_UNFOLLOWED |= {"quoting", "quotechar", "escapechar", "comment", "nrows", "skipfooter", "columns", "filters"}
_UNFOLLOWED |= {"skipinitialspace", "doublequote", "lineterminator", "index_col", "dialect", "on_bad_lines"}


def hub(
    name: str,
    config: str | None = None,
    split: str = "train",
    *,
    revision: str | None = None,
    columns: str | Sequence[str] | None = None,
    index_dir: PathLike | None = None,
    keep: Keep = None,
    cache_limit: float | str | None = None,
) -> Records[Any]:
    """A dataset on the Hugging Face Hub, as a seekable pipe of dicts over the files that `datasets` would choose.

    It reads Parquet, Arrow, JSON, CSV and text, at one commit, and runs no script. It needs `corpuspipes[hub]`.

    Args:
        name: The repository, as "owner/name".
        config: One of the configs on its card. By default the usual one.
        split: Such as "train" or "validation".
        revision: A branch, a tag or a commit. By default the main branch as it is now.
        columns: The names of the columns to keep. One, not in a list, gives that value alone.
        index_dir: As for `files`.
        keep: As for `files`.
        cache_limit: As for `files`.

    Example:
        >>> import corpuspipes as cp
        >>> cp.hub("example/birds", split="train", columns="text").to_map_dataset()[0]
        'red kite'
    """
    from corpuspipes._storage.hub import Repository  # It needs requests, which is slow to import.

    caching = Caching.of(index_dir, keep, cache_limit)
    repository = Repository(name, revision, caching.folder)
    settings = hub_layout.config_of(name, _configs(repository), config)
    if unfollowed := sorted(_UNFOLLOWED & {key for key, value in settings.items() if value or key == "header"}):
        raise CorpusError(
            f"The card of {name} sets {', '.join(unfollowed)}, which hub() cannot follow. Name its files with "
            f'cp.files("hf://datasets/{name}/..."), and give the reader such options.'
        )
    text = call("hub", name, *[config] * (config is not None), split=split, revision=revision)
    stage = _HubFiles(repository, settings, split, caching, text)
    _, _, kind, suffix = hub_layout.chosen(name, settings, split, repository.files)
    encoding = {"encoding": settings["encoding"]} if settings.get("encoding") else {}
    if kind in ("parquet", "arrow"):
        return (stage.read_parquet if kind == "parquet" else stage.read_arrow)(columns=columns)
    if kind == "csv":
        delimiter = settings.get("delimiter") or settings.get("sep")
        return stage.read_csv(delimiter=delimiter, header=True, columns=columns, **encoding)
    if kind == "json":
        read = stage.read_json if suffix == "json" and opens_an_array(next(stage._files())) else stage.read_jsonl
        return read(columns=columns, **encoding)
    if columns is not None and columns not in ("text", ["text"], ("text",)):
        raise ValueError(f"{name} is plain text, whose one column is 'text', and columns= is {columns!r}")
    return stage.read_lines(**encoding) if columns == "text" else stage.read_lines(**encoding).map(_as_row)


def _configs(repository: "Repository") -> Sequence[Mapping[str, Any]]:
    if repository.revision != _CONVERTED:
        return repository.head().configs
    splits: dict[str, dict[str, str]] = {}
    for config, split, _ in (parts for path in repository.files("") if len(parts := path.split("/")) == 3):
        splits.setdefault(config, {})[split] = f"{config}/{split}/*.parquet"
    return [{"config_name": config, "data_files": files} for config, files in splits.items()]


def _as_row(line: str) -> dict[str, str]:
    return {"text": line}


@dataclass(eq=False)
class _HubFiles(FileStage):
    repository: "Repository"
    settings: Mapping[str, Any]
    split: str
    caching: Caching
    text: str

    def __repr__(self) -> str:
        return self.text

    def _files(self) -> Iterator[File]:
        files = cache(self.repository.files)
        folder, paths, _, _ = hub_layout.chosen(self.repository.name, self.settings, self.split, files)
        listed = files(folder)
        return (self.caching.remote(path.rpartition("/")[2], listed[path]) for path in paths)
