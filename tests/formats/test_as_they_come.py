"""Files as Spark, Hive, datasets, WebDataset, Pythia and llm.c write them."""

import gzip
import io
import lzma
import os
import pickle
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import corpuspipes as cp
from tests.chains import flat
from tests.corpora import assert_seeks
from tests.helpers import Child, added_memory, files_in, on_ranks, tar_of

pytestmark = pytest.mark.filterwarnings("ignore:A global shuffle over remote files")

BIRDS = ["red kite", "grey heron", "barn owl"]
ROWS = [{"id": number, "text": f"text {number}", "tags": [str(number)] * (number % 3)} for number in range(50)]


def parquet(columns, **options):
    pq.write_table(pa.table(columns), output := io.BytesIO(), **options)
    return output.getvalue()


def arrow(rows=ROWS, new=pa.ipc.new_stream, **options):
    table = pa.Table.from_pylist(rows)
    with new(output := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, 7)
    return output.getvalue()


@pytest.mark.parametrize("way", ["disk", "remote", "archive"])
def test_wildcards_pass_over_markers_and_over_no_file_of_a_users(file, tmp_path, way):
    own = ["_SUCCESS.txt", "_committed_notes", "_metadata/a", "_temporary.txt", "part-0"]
    others = [
        "_SUCCESS",
        "_committed_71",
        "_started_71",
        "b/_metadata",
        "__magic/a",
        "_temporary/0/part-0",
        ".part-0.crc",
        ".git/a",
    ]
    others += ["_delta_log/0.json", "sub_$folder$", "part-1._COPYING_"]
    for name in own + others:
        file(name, f"out/{name}")
    archive = file(tar_of({f"out/{name}": name for name in own + others}), "all.tar.gz")

    def found(pattern):
        start = f"{'file://' * (way == 'remote')}{tmp_path}"
        stage = archive.unpack(f"out/{pattern}") if way == "archive" else cp.files(f"{start}/out/{pattern}")
        return list(stage.read_text())

    assert found("**") == found("**/*") == own
    assert found("*") == [name for name in own if "/" not in name]
    assert found("_temporary/*/*") == ["_temporary/0/part-0"] and found("_SUCC*") == ["_SUCCESS", "_SUCCESS.txt"]


def test_hive_folders_are_columns(file, server, tmp_path):
    for folder in ("lang=de/day=007", "lang=en%2Fgb/day=__HIVE_DEFAULT_PARTITION__"):
        file(parquet({"text": BIRDS[:2]}), f"lr=1/hive/{folder}/0.parquet")
    stage = cp.files(tmp_path / "lr=1/hive/**/*.parquet")
    places = [{"lang": "de", "day": "007"}, {"lang": "en/gb", "day": None}]
    rows = [{"text": text, **place} for place in places for text in BIRDS[:2]]
    assert_seeks(stage.read_parquet(), rows)
    assert_seeks(stage.read_parquet(columns="lang"), ["de", "de", "en/gb", "en/gb"])
    assert stage.read_parquet(columns="text").column("day").tolist() == ["007", "007", None, None]
    server.folder = tmp_path / "lr=1/hive"
    assert list(cp.files(server.url("lang%3Dde/day=007/0.parquet")).read_parquet()) == rows[:2]
    assert list(file(parquet({"lang": ["own"]}), "lang=fr/0.parquet").read_parquet()) == [{"lang": "own"}]
    file(tar_of({"lang=it/0.parquet": parquet({"text": BIRDS[:1]})}), "a.tgz")
    for member, limit in [("**", None), ("**", 1000), ("lang=it/0.parquet", None)]:
        members = cp.files(tmp_path / "a.tgz", cache_limit=limit, index_dir=tmp_path / str(limit)).unpack(member)
        assert list(members.read_parquet(columns="lang")) == ["it"]
    stage.read_parquet().save(tmp_path / "saved")
    os.rename(tmp_path / "lr=1/hive/lang=de", tmp_path / "lr=1/hive/lang=at")
    with pytest.raises(cp.CorpusError, match="Then: file lang=de/day=007/0"):
        stage.read_parquet().save(tmp_path / "saved", check=False)


def test_parquet_under_other_names(file, tmp_path):
    data = parquet({"text": BIRDS})
    for name, content in [("a.parquet.gz", data), ("b.parquet.gz", gzip.compress(data)), ("c.parquet.zst", data)]:
        texts = file(content, name).read_parquet(columns="text")
        assert_seeks(texts, BIRDS)
        assert list(texts.take(1).save(tmp_path / name[0])) == BIRDS[:1]
    with pytest.raises(cp.ParseError, match=r"gzip bytes. Add \.gz"):
        list(file(gzip.compress(data), "wrapped.parquet").read_parquet())
    for stage, name in [
        (file(data, "a.arrow").read_arrow(), "parquet"),
        (file(arrow(), "b.pq").read_parquet(), "arrow"),
    ]:
        with pytest.raises(cp.ParseError, match=f"Use read_{name}"):
            list(stage)
    with pytest.raises(cp.ParseError, match="Use read_arrow"):
        list(file(arrow(), "c.arrow").read_jsonl())


@pytest.mark.needs("pandas")
def test_nanoseconds_are_saved(file, tmp_path):
    kinds = {"plain": pa.timestamp("ns"), "zoned": pa.timestamp("ns", "Asia/Tokyo"), "span": pa.duration("ns")}
    columns = {name: pa.array([1_700_000_000_123_456_789, -1, None], kind) for name, kind in kinds.items()}
    rows = file(parquet(columns), "a.parquet").read_parquet()
    saved = list(rows.save(tmp_path / "saved"))
    assert saved == list(rows) and {value.value for value in saved[0].values()} == {1_700_000_000_123_456_789}


@pytest.mark.parametrize("plain_footer", [False, True])
def test_encrypted_parquet_raises(file, plain_footer):
    from pyarrow.parquet import encryption

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return key.hex()

    settings = encryption.EncryptionConfiguration("a", column_keys={"b": ["text"]}, plaintext_footer=plain_footer)
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    rows = file(parquet({"text": BIRDS}, encryption_properties=properties), "a.parquet").read_parquet()

    def is_refused():
        with pytest.raises(cp.ParseError, match=r"a\.parquet is encrypted"):
            list(rows)
        return True

    assert Child(is_refused).result()


@pytest.mark.parametrize("nested", [False, True])
def test_a_long_string_that_is_repeated_takes_little_memory(file, nested):
    column = pa.DictionaryArray.from_arrays([1] * 2400, ["", "x" * (1 << 18)])
    column = pa.ListArray.from_arrays(range(0, 2401, 4), column) if nested else column
    stored = file(parquet({"text": column}, store_schema=False), "a.parquet")
    texts = stored.read_parquet(columns="text", max_expansion=10**6)

    def read():
        assert sum(sum(map(len, text)) if nested else len(text) for text in texts) == 2400 << 18

    assert added_memory(read) < 300e6


@pytest.mark.parametrize("name", ["a.arrow", "a.arrow.gz", "remote"])
@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_arrow(file, server, torch_home, name, new, compression):
    data = server.files["remote"] = arrow(new=new, compression=compression)
    stage = (
        cp.files(server.url(name)) if name == "remote" else file(gzip.compress(data) if "gz" in name else data, name)
    )
    assert list(iter(stage.read_arrow())) == ROWS
    assert new is pa.ipc.new_file or not files_in(torch_home)
    assert_seeks(stage.read_arrow(), ROWS)
    assert_seeks(stage.read_arrow(columns="text"), [row["text"] for row in ROWS])
    assert stage.read_arrow().column("id").tolist() == list(range(50))


def test_arrow_that_is_cut_joined_or_damaged(file, server):
    data = arrow()
    offsets = data.index(struct.pack("<3i", 0, 6, 12))
    for broken in (
        data[:-8],
        data[:-100],
        data + data,
        data[:offsets] + b"\0\0\0\0\xff\xff\xff\x7f" + data[offsets + 8 :],
    ):
        server.files["a.arrow"] = broken
        for stage in (file(broken, "a.arrow"), cp.files(server.url("a.arrow"))):
            with pytest.raises(cp.ParseError, match=r"a\.arrow is a damaged Arrow file"):
                list(iter(stage.read_arrow()))


@pytest.mark.needs("datasets")
def test_what_datasets_saves_is_read_on_two_ranks(tmp_path):
    import datasets

    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path / "saved", num_shards=3)
    rows = cp.files(tmp_path / "saved/*.arrow").read_arrow()
    shares = on_ranks(2, lambda: flat(cp.ResumableLoader(rows, 4, True, collate_fn=list, num_workers=2)))
    assert sorted(flat(shares), key=lambda row: row["id"]) == ROWS
    feather.write_feather(pa.Table.from_pylist(ROWS), tmp_path / "saved/cache-0123456789abcdef.arrow")
    with pytest.raises(cp.ParseError, match=r"would repeat records.*data-\*"):
        list(cp.files(tmp_path / "saved/*.arrow").read_arrow())


def plain_tar(members):
    return gzip.decompress(tar_of(members))


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_tars_that_are_joined_cut_or_damaged(file, suffix):
    first, second = plain_tar({"a.txt": "a", "b.txt": "b"}), plain_tar({"c.txt": "c"})

    def read(data, member="*.txt"):
        stage = file(gzip.compress(data) if "gz" in suffix else data, f"{len(data)}-{sum(data)}.{suffix}")
        return list(stage.unpack(member).read_text())

    assert read(first + second) == read(first + bytes(512) + second + b"?" * 512) == ["a", "b", "c"]
    oldest = bytearray(second[:257] + bytes(255) + second[512:])  # It has no "ustar".
    oldest[148:156] = b"%06o\0 " % (sum(oldest[:148] + oldest[156:512]) + 256)
    assert read(first + oldest) == ["a", "b", "c"]
    assert read(first + second, "c.txt") == ["c"]
    for broken, words in [
        (first[:1024], "has no end"),
        (first[:1100], "has no end"),
        (first[:1024] + b"?" + first[1025:], "header is not valid"),
        (first + second[:1024], "has no end"),
        (first + second[:200], "has no end"),
        (first + first, r"a\.txt in two archives"),
    ]:
        for member in ("*.txt", "a.txt"):
            with pytest.raises(cp.ArchiveError, match=words):
                read(broken, member)


def test_archives_inside_a_tar(file):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("c.txt", "c")
    inner = {"1_data.xz": lzma.compress(plain_tar({"a.txt": "a", "b.txt": "b"})), "2.bin": zipped.getvalue()}
    outer = file(plain_tar(inner), "outer.tar")
    for member, texts in [("*.xz", ["a", "b"]), ("*.bin", ["c"])]:
        with pytest.raises(cp.ParseError, match=r"outer\.tar/.*archive.*add a second"):
            list(outer.unpack(member).read_text())
        assert list(outer.unpack(member).unpack("*.txt").read_text()) == texts


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_many_members_make_few_files(file, torch_home, tmp_path, suffix):
    texts = {f"{number:04}.txt": f"text {number}" for number in range(300)}
    data = (tar_of if "gz" in suffix else plain_tar)(texts | {"0000.json": "{}"})
    members = file(data, f"shard.{suffix}").unpack("*.txt")
    assert_seeks(pipe := members.read_text(), list(texts.values()))
    assert pipe.locate(7) == [(f"{tmp_path}/shard.{suffix}/0007.txt", 0)]
    limited = cp.files(tmp_path / f"shard.{suffix}", cache_limit="1MB").unpack("*.txt")
    assert_seeks(limited.read_lines(), list(texts.values()))
    assert len(files_in(torch_home)) < 10
    assert list(pickle.loads(pickle.dumps(pipe)).save(tmp_path / "saved", workers=2)) == list(texts.values())
    with open(next(iter(members))) as copy:
        assert copy.read() == "text 0"


def test_a_plain_tar_is_read_where_it_lies(file, torch_home, tmp_path):
    lines = [f"line {number:90}" for number in range(30_000)]
    table = parquet({"text": BIRDS})
    archive = file(plain_tar({"a.parquet": table, "d/a.txt": "\n".join(lines), "z.txt": "z"}), "a.tar")
    rows = archive.unpack("a.txt").read_lines().to_map_dataset()
    assert [rows[29_999], *rows[3:900:7]] == [lines[-1], *lines[3:900:7]]
    assert_seeks(archive.unpack("*.parquet").read_parquet(columns="text"), BIRDS)
    assert sum(path.stat().st_size for path in files_in(torch_home)) < 200_000
    file(plain_tar({"a.txt": "other"}), "a.tar")
    with pytest.raises(cp.FileChanged):
        rows[7]
    assert list(archive.unpack("a.txt").read_lines()) == ["other"]


def test_pythias_pieces_are_one_file(file, tmp_path):
    documents = [list(range(number, number + 5)) for number in range(1000, 1100, 5)]
    data, sizes = np.array(documents, "<u2").tobytes(), np.full(20, 5, "<i4")
    index = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, 20, 21) + sizes.tobytes()
    file(index + np.arange(0, 200, 10).tobytes() + np.arange(21).tobytes(), "document.idx")
    for number, (start, stop) in enumerate([(0, 33), (33, 36), (36, 200)]):
        file(data[start:stop], f"document-{number:05}-of-00002.bin")
    for pattern in ("document-*.bin", "document*"):
        assert_seeks(tokens := cp.files(tmp_path / pattern).read_tokens(), documents)
    batches = cp.ResumableLoader(tokens.pack(4), 25, True, collate_fn=cp.collate_packed)
    assert sorted(next(iter(batches))["input_ids"].ravel().tolist()) == flat(documents)
    with pytest.raises(cp.ParseError, match="name every piece"):
        len(cp.files(tmp_path / "document-0000[02]*").read_tokens())
    with pytest.raises(cp.ParseError, match="in order"):
        len(cp.files([tmp_path / f"document-0000{number}-of-00002.bin" for number in (1, 0, 2)]).read_tokens())


def test_documents_that_start_with_a_mark(file, tmp_path):
    for name, tokens in [("1.bin", [9, 1, 2, 9, 9, 3]), ("2.bin", [4, 9, 5])]:
        file(struct.pack("<3i1012x", 20240520, 1, len(tokens)) + np.array(tokens, "<u2").tobytes(), name)
    stage = cp.files(tmp_path / "*.bin")
    assert_seeks(stage.read_tokens(bos=9), [[9, 1, 2], [9], [9, 3], [4], [9, 5]])
    assert list(stage.read_tokens(eos=9))[:2] == [[9], [1, 2, 9]]
    with pytest.raises(cp.ParseError, match=r"has the token 7\. Check bos="):
        len(stage.read_tokens(bos=7))
    with pytest.raises(ValueError, match="not both"):
        stage.read_tokens(bos=9, eos=9)
