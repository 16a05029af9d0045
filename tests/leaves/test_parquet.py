import datetime
import decimal
import random

import pyarrow as pa
import pytest

import corpuspipes as cp
from corpuspipes._cli import main
from corpuspipes._leaves.parquet import groups
from tests.corpora import PACK, assert_seeks, parquet, rows
from tests.helpers import Child, assert_records

ROWS = rows(250)


def test_columns(file):
    files = file(parquet(ROWS), "a.parquet")
    assert_records(files.read_parquet(), ROWS)
    assert_records(files.read_parquet(columns="text"), [row["text"] for row in ROWS])
    assert_records(files.read_parquet(columns=["id"]), [{"id": row["id"]} for row in ROWS])
    assert list(next(iter(files.read_parquet(columns=["text", "id"])))) == ["text", "id"]
    with pytest.raises(cp.ParseError, match=r"has no column 'body'. Set columns= to some of \['id', 'text'\]"):
        len(files.read_parquet(columns="body"))
    with pytest.raises(ValueError, match="columns is empty"):
        files.read_parquet(columns=[])
    with pytest.raises(TypeError, match="a name or a list of names"):
        files.read_parquet(columns=0)


def test_the_command_line(file, tmp_path, capsys):
    file(parquet(ROWS), "a.parquet")
    main(["head", str(tmp_path / "a.parquet"), "--columns", "id", "--offset", "120", "-n", "2"])
    assert capsys.readouterr().out == "120\n121\n"


def test_values_keep_their_types(file):
    full = {"a": {"b": 1}, "a.b": "x", "list": [1, None], "bytes": b"\xff", "day": datetime.date(2020, 1, 2)}
    full |= {"price": decimal.Decimal("1.50"), "big": 2**62 + 1, "kind": "k", "view": "v"}
    records = [full, dict.fromkeys(full)] * 10
    table = pa.Table.from_pylist(records)
    table = table.set_column(7, "kind", table["kind"].dictionary_encode())
    files = file(parquet(table.set_column(8, "view", table["view"].cast(pa.string_view())), 7), "a.parquet")
    assert_records(files.read_parquet(), records)
    for name in ("a", "a.b"):
        assert_records(files.read_parquet(columns=name), [record[name] for record in records])


def test_empty_files_and_a_compressed_one(file, tmp_path):
    empty = parquet(pa.Table.from_pylist(ROWS)[:0])
    for name, data in (("0.parquet", empty), ("1.parquet.gz", PACK["gz"](parquet(ROWS))), ("2.parquet", empty)):
        file(data, name)
    assert_seeks(cp.files(tmp_path / "*.parquet*", keep="compressed").read_parquet(), ROWS)


@pytest.mark.parametrize("giant", [False, True])
def test_a_group_of_many_batches(file, monkeypatch, giant):
    monkeypatch.setattr(groups, "_BATCH_ROWS", 16)
    monkeypatch.setattr(groups, "LARGEST_FETCHED_WHOLE", 10 if giant else 1 << 20)
    assert_records(file(parquet(ROWS, 200, data_page_size=500), "a.parquet").read_parquet(), ROWS)


def test_memory_is_bounded_on_one_giant_row_group(big_folder):
    def write():
        text = pa.array([random.Random(0).randbytes(500).hex()] * 100_000)
        data = parquet(pa.table({"text": text}), 100_000, compression="none", use_dictionary=False)
        (big_folder / "a.parquet").write_bytes(data)

    def peak():
        pipe = cp.files(big_folder / "a.parquet").read_parquet(columns="text")
        before, most = pa.total_allocated_bytes(), 0
        for records in (pipe, pipe.skip(99_000)):
            for count, _ in enumerate(records):
                most = max(most, pa.total_allocated_bytes() - before) if count % 500 == 0 else most
        return most

    Child(write).result()
    assert 0 < Child(peak).result() < 25e6


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (parquet(ROWS)[:-100], "was cut short"),
        (b"", "is not a Parquet file"),
        (b'{"text": "not Parquet"}\n', "is not a Parquet file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (parquet(ROWS)[:-400] + bytes(392) + parquet(ROWS)[-8:], "its footer cannot be read"),
        (
            parquet(ROWS, compression="none", write_page_checksum=True).replace(
                ROWS[120]["text"][:9].encode(), b"x" * 9
            ),
            "row group 1 cannot be read",
        ),
    ],
    ids=["cut", "empty", "text", "pointer", "footer", "page"],
)
def test_a_broken_file_is_named(file, data, message):
    with pytest.raises(cp.ParseError, match=rf"a\.parquet.*{message}"):
        list(file(data, "a.parquet").read_parquet())
