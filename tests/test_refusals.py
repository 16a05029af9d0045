"""Small inputs that would take all the memory. Each is read under a real cap of 1 GB."""

import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corpuspipes as cp
from tests import absurd
from tests.helpers import Child, capped


def refusal(function):
    def run():
        with capped(), pytest.raises(cp.CorpusError) as caught:
            function()
        return str(caught.value)

    return Child(run).result()


@pytest.mark.parametrize(
    "pattern", ["{0..99999}{0..99999}", "{0..99999999999}", "{a,b}" * 40, "http://127.0.0.1/{0..99999}{0..99999}"]
)
def test_braces_for_billions_of_names(pattern):
    assert "max_names=" in refusal(lambda: len(cp.files(pattern).read_lines()))


def test_max_names_is_the_limit(file, tmp_path):
    for name in "012":
        file(name, name)
    assert "over 2 names" in refusal(lambda: list(cp.files(tmp_path / "{0..2}", max_names=2)))
    assert len(cp.files(tmp_path / "{0..2}", max_names=3).read_lines()) == 3


def zeros(count):
    """They take no memory until they are touched."""
    return pa.py_buffer(np.zeros(count, np.uint8))


def cell(size, others=0):
    offsets = pa.py_buffer(np.array([0] * (others + 1) + [size], np.int32))
    return pa.Array.from_buffers(pa.binary(), others + 1, [None, offsets, zeros(size)])


def parquet(column, **options):
    pq.write_table(pa.table({"x": column}), data := io.BytesIO(), compression="zstd", write_statistics=False, **options)
    return data.getvalue()


def arrow(column, writer):
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with writer(data := io.BytesIO(), (table := pa.table({"x": column})).schema, options=options) as output:
        output.write(table)
    return data.getvalue()


def lying(data):
    """The footer of a Parquet file, with its first column's size as nearly nothing."""
    stated = pq.read_metadata(io.BytesIO(data)).row_group(0).column(0).total_uncompressed_size * 2
    varint = bytes([stated >> 7 * place & 127 | 128 * (place < 4) for place in range(5)])
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    assert varint in data[start:]
    return data[:start] + data[start:].replace(varint, b"\x82\x80\x80\x80\x00")


@pytest.fixture(scope="module")
def bombs():
    def make():
        huge = parquet(cell(600_000_000, 999), use_dictionary=False)
        repeats = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int8), cell(1 << 20))
        return {
            "cell.parquet": huge,
            "lying.parquet": lying(huge),
            "list.parquet": parquet(pa.ListArray.from_arrays([0, 70_000_000], pa.nulls(70_000_000, pa.int8()))),
            "repeats.parquet": parquet(repeats, store_schema=False, dictionary_pagesize_limit=1 << 22),
            "file.arrow": arrow(cell(300_000_000), pa.ipc.new_file),
            "stream.arrow.gz": gzip.compress(arrow(cell(300_000_000), pa.ipc.new_stream)),
            "nulls.arrow": arrow(pa.Array.from_buffers(pa.null(), 2**31 - 1, [None]), pa.ipc.new_stream),
        }

    return Child(make).result()


def test_small_files_that_expand(bombs, file):
    for name, data in bombs.items():
        read = getattr(file(data, name), "read_parquet" if "parquet" in name else "read_arrow")
        for way in (lambda pipe: sum(1 for _ in pipe), lambda pipe: pipe.to_map_dataset()[::7]):
            message = refusal(lambda way=way, read=read: way(read()))
            assert len(data) < 30_000 and name in message and "max_expansion=" in message, name


def test_a_huge_cell_in_a_file_that_may_expand(bombs, file):
    for name in ("cell.parquet", "lying.parquet", "list.parquet", "file.arrow", "stream.arrow.gz"):
        read = getattr(file(bombs[name], name), "read_parquet" if "parquet" in name else "read_arrow")
        message = refusal(lambda read=read: list(iter(read(max_expansion=10**9))))
        assert name in message and "max_record_bytes=" in message


def test_max_record_bytes_holds_for_every_reader(file):
    texts = pa.array([b"a"] * 40 + [b"b" * 5000] + [b"c"] * 9)
    readers = [
        file(parquet(texts), "a.parquet").read_parquet,
        file(arrow(texts, pa.ipc.new_file), "a.arrow").read_arrow,
        file(gzip.compress(arrow(texts, pa.ipc.new_stream)), "b.arrow.gz").read_arrow,
        lambda **limit: file(bytes(40) + b"b" * 4999 + bytes(10), "a.bin").read_tokens(dtype="uint8", eos=0, **limit),
    ]
    for read in readers:
        assert len(list(iter(read(max_record_bytes=5100)))) == 50
        with pytest.raises(cp.ParseError, match=r"Record 40 of .*max_record_bytes="):
            list(iter(read(max_record_bytes=4900)))


@pytest.mark.parametrize("dealt", ["0,0,100000000,1,1,0", "0,0,10000,10000,1,0", f"0,0,1,1,{10**19},0"])
def test_a_state_with_absurd_lanes(numbers, dealt):
    loader = cp.ResumableLoader(numbers(50).shuffle(by="blocks"), 2)
    state = loader.state_dict()
    state |= {"position": 4, "data": state["data"].replace(" plans", f" dealt={dealt} plans")}
    assert "1,048,576 workers" in refusal(lambda: loader.load_state_dict(state))
    older = {"version": 1, "data": "0", "lanes": [list(map(int, dealt.split(",")))[1:]]}
    assert "1,048,576 workers" in refusal(lambda: loader.load_state_dict(state | older))


@pytest.mark.parametrize("name", absurd.READERS)
def test_absurd_numbers_are_refused_or_harmless(name, tmp_path):
    assert 10 < Child(absurd.check, name, tmp_path, range(60)).result() < 60
