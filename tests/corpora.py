"""Made-up shards for the tests of compressed, remote and Parquet corpora."""

import bz2
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq

from corpuspipes._storage.compression import zstd
from tests.helpers import files_in

_CHECKED = {zstd.CompressionParameter.checksum_flag: 1}
PACK = {
    "gz": lambda data: gzip.compress(data, 1, mtime=0),
    "zst": lambda data: zstd.compress(data, options=_CHECKED),
    "xz": lambda data: lzma.compress(data, preset=0),
    "bz2": lambda data: bz2.compress(data, 1),
}


def rows(count, first=0, width=60):
    generator = random.Random(first)
    return [{"id": i, "text": generator.randbytes(width // 2).hex() + "é"} for i in range(first, first + count)]


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def parquet(records, group=100, **options):
    buffer = io.BytesIO()
    pq.write_table(
        records if isinstance(records, pa.Table) else pa.Table.from_pylist(records), buffer, group, **options
    )
    return buffer.getvalue()


def encode(records, suffix):
    """As `.jsonl`, as `.parquet`, or as JSON lines with that compression."""
    return parquet(records) if suffix == "parquet" else PACK.get(suffix, bytes)(jsonl(records))


def read(files, suffix):
    return files.read_parquet() if suffix == "parquet" else files.read_jsonl()


def stored(folder):
    """The files of a cache that hold anything more than a note."""
    return [
        path for path in files_in(folder) if path.stat().st_size and path.suffix not in (".json", ".known", ".lock")
    ]


def assert_seeks(pipe, expected):
    """A quicker `assert_records`, for more records."""
    assert len(pipe) == len(expected)
    middle, mapped = len(expected) // 2, pipe.to_map_dataset()
    assert list(iter(pipe.skip(middle + 1))) == expected[middle + 1 :]
    assert list(iter(pipe.skip(3).take(middle))) == expected[3 : middle + 3]
    assert [mapped[i] for i in (0, middle, -1)] == [expected[i] for i in (0, middle, -1)]
    scattered = random.Random(0).choices(range(len(expected)), k=60)
    assert mapped.__getitems__(scattered) == [expected[i] for i in scattered]
    assert list(iter(pipe)) == expected
