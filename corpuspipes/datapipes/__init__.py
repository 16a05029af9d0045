"""The datapipes: download, cache, decompress and parse, and what makes use of their checkpoints."""

from corpuspipes._storage.sources import Source
from corpuspipes.datapipes._batches import LengthBucketer
from corpuspipes.datapipes._converter import IterToMapConverter
from corpuspipes.datapipes._files import Cacher, Downloader, Unpacker
from corpuspipes.datapipes._parsers import ConllParser, CsvParser, JsonlParser, LineParser
from corpuspipes.datapipes._records import Records
from corpuspipes.datapipes._skipping import OffsetSkipper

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
