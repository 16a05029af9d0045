"""The datapipes: download, cache, decompress and parse, and what makes use of their checkpoints."""

# First, because that installs the adapter, which imports files of this folder. None may be half imported then.
import torch  # noqa: F401

from corpuspipes._storage.sources import Source
from corpuspipes.datapipes._any_datapipe import OffsetSkipper
from corpuspipes.datapipes._bucketer import LengthBucketer
from corpuspipes.datapipes._files import Cacher, Downloader, Unpacker
from corpuspipes.datapipes._parsers import ConllParser, CsvParser, JsonlParser, LineParser
from corpuspipes.datapipes._pipe import IterToMapConverter, Records

__all__ = [
    "Cacher",
    "ConllParser",
    "CsvParser",
    "Downloader",
    "IterToMapConverter",
    "JsonlParser",
    "LengthBucketer",
    "LineParser",
    "OffsetSkipper",
    "Records",
    "Source",
    "Unpacker",
]
