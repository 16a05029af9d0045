"""Damage and edits that a file's size, time and sampled pieces do not show."""

import gzip
import os
import random
import time

import numpy as np
import pytest

import corpuspipes as cp
from tests.helpers import files_in, tar_of
from tests.range_server import RangeServer, serving

LINES = [f"line {number:06}" for number in range(40_000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
EDITED = [line.replace("line 003000", "LINE 003000") for line in LINES]


def edit(path, old=b"line 003000", new=b"LINE 003000"):
    """In place, and between the samples."""
    time.sleep(0.02)  # Some file systems' clocks tick slowly.
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(path.read_bytes().index(old))
        file.write(new)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_edited_file_in_the_cache_is_made_again(file, torch_home):
    archive = file(tar_of({"a.txt": TEXT}), "a.tar.gz")
    assert list(archive.unpack("a.txt").read_lines()) == LINES
    edit(next(path for path in files_in(torch_home) if path.stat().st_size == len(TEXT)))
    assert list(archive.unpack("a.txt").read_lines()) == LINES


@pytest.mark.parametrize("indexed", [False, True])
def test_an_edit_stops_a_read_and_a_new_mode_link_or_name_does_not(file, tmp_path, indexed):
    path, pipe = tmp_path / "data.txt", file(TEXT).read_lines()
    for change in (*[lambda: path.chmod(0o640)] * 2, lambda: os.link(path, tmp_path / "link")):
        records = iter(pipe.build_index() if indexed else pipe)
        first = next(records)
        time.sleep(0.02)
        change()
        assert [first, *records] == LINES
    next(records := iter(pipe))
    edit(path, b"line 039000", b"LINE 039000")
    with pytest.raises(cp.FileChanged):
        list(records)
    next(records := iter(cp.files(path).read_lines()))
    time.sleep(0.02)
    path.rename(tmp_path / "moved.txt")
    assert len(list(records)) == len(LINES) - 1


@pytest.mark.parametrize("noted_first", [False, True])
def test_a_copy_is_not_trusted_past_an_edit_that_no_note_saw(file, tmp_path, torch_home, noted_first):
    assert list(file(tar_of({"a.txt": TEXT}, ""), "a.tar").unpack("a.txt").read_lines()) == LINES
    for note in torch_home.rglob("*.known"):
        note.unlink()
    edit(tmp_path / "a.tar")
    pipe = cp.files(tmp_path / "a.tar").unpack("a.txt").read_lines()
    assert list(pipe.save(tmp_path / "saved") if noted_first else pipe) == EDITED


@pytest.mark.parametrize("eos", [None, 0])
def test_a_state_does_not_fit_an_edited_file_of_tokens(tmp_path, eos):
    def loader():
        return cp.ResumableLoader(cp.files(tmp_path / "a.bin").read_tokens(dtype="uint16", eos=eos).pack(8))

    np.arange(60_000, dtype="uint16").tofile(tmp_path / "a.bin")
    state = loader().state_dict()
    os.utime(tmp_path / "a.bin")
    loader().load_state_dict(state)
    edit(tmp_path / "a.bin", np.array([5000, 5001], "uint16").tobytes(), b"\1\1")
    with pytest.raises(cp.StateError):
        loader().load_state_dict(state)


def test_what_is_taken_from_a_damaged_gzip_is_not_saved(file, tmp_path):
    packed = gzip.compress(TEXT + random.Random(0).randbytes(2_000_000).hex().encode(), compresslevel=0)
    damaged = file(packed.replace(b"line 000002", b"lime 000002"), "a.gz").read_lines()
    for pipe in (damaged.take(5), damaged.filter(bool).take(5), damaged.stream().take(5)):
        with pytest.raises(cp.ArchiveError, match="damaged"):
            pipe.save(tmp_path / "saved", overwrite=True)
        assert not (tmp_path / "saved/manifest.json").exists()
    assert list(file(packed, "b.gz").read_lines().take(5).save(tmp_path / "saved", overwrite=True)) == LINES[:5]


def test_a_remote_file_with_no_version_is_known_by_all_its_bytes(tmp_path, monkeypatch):
    with RangeServer() as server:
        server.usually, server.files["a.txt"] = serving(headers={"ETag": None}), TEXT

        def lines():
            return cp.files(server.url("a.txt")).read_lines()

        assert list(lines().save(tmp_path / "saved")) == lines().to_map_dataset()[:] == LINES
        server.files["a.txt"] = TEXT.replace(b"line 003000", b"LINE 003000")
        with pytest.raises(cp.CorpusError, match="other sources"):
            lines().save(tmp_path / "saved")
        assert list(lines().save(tmp_path / "saved", overwrite=True)) == lines().to_map_dataset()[:] == EDITED
        monkeypatch.setattr("corpuspipes._storage.stores._READ_WHOLE", 1000)
        with pytest.raises(cp.CorpusError, match=r"no ETag.*version="):
            lines().save(tmp_path / "large")
