"""Datapipes for raw text datasets, which have a length, seek, shuffle globally, shard themselves and resume."""

from corpuspipes import datapipes, datasets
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
from corpuspipes._loaders import adapters as _adapters  # noqa: F401 - importing it installs them
from corpuspipes._loaders.resumable import ResumableLoader
from corpuspipes._reader import DatasetReader
from corpuspipes.datapipes._binary_readers import load
from corpuspipes.datapipes._collate import collate_packed
from corpuspipes.datapipes._hub import hub
from corpuspipes.datapipes._listing import files
from corpuspipes.datapipes._mix import mix
from corpuspipes.datapipes._padding import collate_padded
from corpuspipes.datapipes._pipe import Records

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
