"""Compressed files: in order with no copy, and sought through a seekable copy."""

import fcntl
import json
import random
import resource
import signal
import struct

import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from corpuspipes._bytes import frames, handles, opening
from corpuspipes._storage.compression import zstd
from corpuspipes._storage.receipts import Receipt
from corpuspipes.datasets import CC100
from tests.corpora import PACK, assert_seeks, jsonl, rows, stored
from tests.helpers import Child, added_memory

ROWS = rows(4000)
TEXT = jsonl(ROWS)


@pytest.fixture
def shard(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(PACK["gz"](TEXT))
    return lambda keep="compressed": cp.files(tmp_path / "a.jsonl.gz", keep=keep).read_jsonl()


def copy_in(folder):
    (path,) = (path for path in stored(folder) if path.suffix == ".zst")
    return path


@pytest.mark.parametrize("suffix", PACK)
def test_reading_in_order_stores_nothing(file, torch_home, suffix):
    pipe = file(PACK[suffix](TEXT[:1001]) + PACK[suffix](TEXT[1001:]), f"a.jsonl.{suffix}").read_jsonl()
    assert list(zip(pipe, pipe, strict=True)) == [(row, row) for row in ROWS]
    assert stored(torch_home) == []


def test_a_header_and_another_encoding_stream_too(file, torch_home):
    text = "A title\r\nid,text\r\n" + "".join(f'{row["id"]},"a\n{row["text"]}"\r\n' for row in ROWS)
    files = file(PACK["gz"](text.encode("utf-16")), "a.csv.gz")
    pipe = files.read_csv(header=True, columns="text", skip_lines=1, encoding="utf-16")
    assert list(iter(pipe)) == [f"a\n{row['text']}" for row in ROWS]
    assert stored(torch_home) == []


def test_a_stream_takes_flat_memory(file):
    pipe = file(PACK["zst"]((b"x" * 1023 + b"\n") * 2**12) * 16, "a.zst").read_lines()
    assert added_memory(lambda: sum(1 for _ in pipe)) < 12e6


@pytest.mark.parametrize("suffix", PACK)
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damage_raises_by_the_end_and_again_and_nothing_is_published(tmp_path, torch_home, suffix, damage):
    data, path = bytearray(PACK[suffix](TEXT)), tmp_path / f"a.jsonl.{suffix}"
    data[len(data) * 3 // 4] ^= 0x10 * (damage == "flipped")
    path.write_bytes(data[:-5] if damage == "cut" else data)
    records = iter(cp.files(path).read_jsonl())
    for _ in range(2):
        with pytest.raises(cp.ArchiveError, match=r"is damaged.*already given from it may be wrong"):
            list(records)
    for keep in ("plain", "compressed"):
        with pytest.raises(cp.ArchiveError, match="is damaged"):
            len(cp.files(path, keep=keep).read_jsonl())
    assert stored(torch_home) == []


def test_a_file_that_changes_between_passes_is_refused(shard, tmp_path):
    pipe = shard()
    assert next(iter(pipe)) == ROWS[0]
    (tmp_path / "a.jsonl.gz").write_bytes(PACK["gz"](TEXT * 2))
    with pytest.raises(cp.FileChanged):
        next(iter(pipe))


def test_the_copy_is_seekable_zstd_in_frames_of_whole_records(shard, torch_home):
    assert_seeks(shard(), ROWS)
    assert sorted(path.suffix for path in stored(torch_home)) == [".checkpoints", ".zst"]
    data = copy_in(torch_home).read_bytes()
    assert zstd.decompress(data) == TEXT
    count, flags, magic = struct.unpack("<IBI", data[-9:])
    assert (flags, magic) == (0, 0x8F92EAB1) and count > 10
    offset = 0
    for packed, plain in struct.iter_unpack("<II", data[-9 - 8 * count : -9]):
        text = zstd.decompress(data[offset : (offset := offset + packed)])
        assert len(text) == plain and text[-1:] in (b"\n", b"")
    assert struct.unpack_from("<II", data, offset) == (0x184D2A5E, 8 * count + 9)


@pytest.mark.parametrize("text", [b"", b"a", b"\n\n", b"a\n" + b"b" * 5_000_000 + b"\nc"], ids=len)
def test_odd_files_seek_while_compressed(tmp_path, text):
    (tmp_path / "a.gz").write_bytes(PACK["gz"](text))
    lines = cp.files(tmp_path / "a.gz", keep="compressed").read_lines().to_map_dataset()
    assert [lines[i] for i in range(len(lines))] == text.decode().splitlines()


def test_a_run_of_records_decodes_its_frames_once(shard, monkeypatch):
    pipe, decoded, codec = shard().build_index(), [], frames._codec()

    class Counting:
        def decompress(self, data, size, asbytes):
            decoded.append(size)
            return codec.decompress(data, size, asbytes=asbytes)

    monkeypatch.setattr(frames, "_codec", Counting)
    assert list(iter(pipe.skip(1000).take(2000))) == ROWS[1000:3000]
    assert len(decoded) == 1 and decoded[0] < len(jsonl(ROWS[1000:3000])) + 3 * frames.FRAME_BYTES


def test_the_default_goes_by_the_size_of_the_corpus(tmp_path, monkeypatch):
    for i in range(3):
        (tmp_path / f"{i}.jsonl.gz").write_bytes(PACK["gz"](jsonl(rows(100, 100 * i))))
    monkeypatch.setattr(opening, "_LARGEST_KEPT_PLAIN", 2 * (tmp_path / "0.jsonl.gz").stat().st_size)
    for pattern, folder, suffix in (("0", "one", ".jsonl"), ("*", "all", ".zst")):
        len(cp.files(tmp_path / f"{pattern}.jsonl.gz", index_dir=tmp_path / folder).read_jsonl())
        assert {path.suffix for path in stored(tmp_path / folder)} - {".checkpoints", ".counts"} == {suffix}


def test_a_plain_copy_is_still_used_and_states_do_not_depend_on_the_copy(shard, torch_home):
    loader = cp.ResumableLoader(shard(), 8, shuffle=True, collate_fn=list)
    batches = iter(loader)
    next(batches)
    state, expected = loader.state_dict(), next(batches)
    resumed = cp.ResumableLoader(shard("plain"), 8, shuffle=True, collate_fn=list)
    resumed.load_state_dict(state)
    assert next(iter(resumed)) == expected
    copy_in(torch_home).unlink()
    before = stored(torch_home)
    assert_seeks(shard(), ROWS)
    assert stored(torch_home) == before


def test_keep_is_checked():
    with pytest.raises(ValueError, match='"plain", "compressed"'):
        cp.files("a.gz", keep="zstd")


def test_cc100_streams_and_keeps_compressed(mirror, torch_home):
    mirror.files["CC100/af.txt.xz"] = PACK["xz"](b"een\ntwee\n")
    assert list(iter(CC100(language_code="af"))) == [("af", "een"), ("af", "twee")]
    assert [path.suffix for path in stored(torch_home)] == [".xz"]
    assert CC100(language_code="af", keep="compressed").to_map_dataset()[1] == ("af", "twee")
    assert sorted(path.suffix for path in stored(torch_home)) == [".checkpoints", ".xz", ".zst"]


def test_fuzzing_the_copy_and_its_seek_table_never_gives_a_wrong_record(shard, torch_home):
    shard().build_index()
    path, generator = copy_in(torch_home), random.Random(0)
    good, receipt = path.read_bytes(), path.with_name(path.name + ".json")
    origin = json.loads(receipt.read_text())["origin"]
    for turn in range(60):
        data = bytearray(good)
        for _ in range(generator.choice([1, 1, 8])):
            data[-1 - generator.randrange(600 if turn % 3 else len(data))] ^= 1 << generator.randrange(8)
        path.unlink()
        path.write_bytes(data)
        # Damage that the receipt does not show, so that the copy's own checks must.
        Receipt.issue(path, origin).save(receipt, path)
        assert list(iter(shard().skip(1))) == ROWS[1:]


def test_a_copy_that_is_evicted_during_a_read_is_made_again(shard, numbers, torch_home, monkeypatch):
    monkeypatch.setattr(handles, "_MOST", 1)
    mapped = shard().to_map_dataset()
    for position in (5, 3000, 77):
        assert mapped[position] == ROWS[position]
        copy_in(torch_home).unlink()
        assert len(numbers(3)) == 3  # Another file takes the one descriptor.


@pytest.mark.parametrize("written", [1, 70_000])
def test_a_kill_while_the_copy_is_written_leaves_nothing_that_is_read(shard, torch_home, written):
    def killed():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (written, written))
        return len(shard())

    assert Child(killed).result() is None
    assert ".zst" not in {path.suffix for path in stored(torch_home)}
    assert_seeks(shard(), ROWS)


def test_a_race_with_locks_off(shard, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    monkeypatch.setattr("portalocker.lock", lambda *arguments: None)
    racers = [Child(lambda: list(iter(shard().skip(1)))) for _ in range(4)]
    assert [racer.result() for racer in racers] == [ROWS[1:]] * 4


def test_workers_on_a_cold_cache(shard):
    loader = DataLoader(shard(), 500, shuffle=True, num_workers=2, collate_fn=list)
    assert sorted(row["id"] for batch in loader for row in batch) == list(range(len(ROWS)))
