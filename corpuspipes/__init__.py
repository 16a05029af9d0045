"""Datapipes for raw text datasets, which have a length, seek, shuffle globally, shard themselves and resume."""

from importlib import import_module
from typing import TYPE_CHECKING

from corpuspipes import _patching
from corpuspipes._errors import (
    ArchiveError,
    CacheError,
    CorpusError,
    CorruptDownload,
    DownloadError,
    FileChanged,
    ParseError,
    StateError,
)

__version__ = "0.3.0"

__all__ = [
    "ArchiveError",
    "CacheError",
    "CorpusError",
    "CorruptDownload",
    "DatasetReader",
    "DownloadError",
    "FileChanged",
    "ParseError",
    "Records",
    "ResumableLoader",
    "StateError",
    "collate_packed",
    "collate_padded",
    "datapipes",
    "datasets",
    "files",
    "hub",
    "load",
    "mix",
]

# These need torch, which takes seconds to import. They wait for their first use, so the command line starts at once.
_HOMES = {
    "DatasetReader": "_reader",
    "Records": "datapipes._pipe",
    "ResumableLoader": "_loaders.resumable",
    "collate_packed": "datapipes._collate",
    "collate_padded": "datapipes._padding",
    "datapipes": "datapipes",
    "datasets": "datasets",
    "files": "datapipes._listing",
    "hub": "datapipes._hub",
    "load": "datapipes._binary_readers",
    "mix": "datapipes._mix",
}

if TYPE_CHECKING:
    from corpuspipes import datapipes, datasets
    from corpuspipes._loaders.resumable import ResumableLoader
    from corpuspipes._reader import DatasetReader
    from corpuspipes.datapipes._binary_readers import load
    from corpuspipes.datapipes._collate import collate_packed
    from corpuspipes.datapipes._hub import hub
    from corpuspipes.datapipes._listing import files
    from corpuspipes.datapipes._mix import mix
    from corpuspipes.datapipes._padding import collate_padded
    from corpuspipes.datapipes._pipe import Records
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_HOMES[name]}")
        return globals().setdefault(name, module if name == _HOMES[name] else getattr(module, name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


_patching.install_adapters()
