"""`read_tokens`, on files as nanoGPT, llm.c, numpy and Megatron write them."""

import gzip
import json
import os
import pickle
import shutil
import struct

import numpy as np
import pytest

import corpuspipes as cp
from tests.helpers import ROOT, assert_records
from tests.tokens import megatron, numbered, plain, windows

DOCUMENTS = [[5, 6, 50256], [50256], [7, 8, 9, 10, 50256], [11]]
FLAT = np.array([token for document in DOCUMENTS for token in document], "uint16")


def llm_c(magic, version, dtype):
    return struct.pack("<256i", magic, version, len(FLAT), *[0] * 253) + FLAT.astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("name", "content", "dtype"),
    [
        ("train.bin", FLAT.tobytes(), "uint16"),
        ("train.bin", FLAT.astype(">u4").tobytes(), ">u4"),
        ("train.bin.gz", gzip.compress(FLAT.tobytes(), mtime=0), np.uint16),
        ("gpt2.bin", llm_c(20240520, 1, "<u2"), "uint16"),
        ("llama.bin", llm_c(20240801, 7, "<u4"), None),
        ("shard.npy", None, None),
    ],
    ids=["nanoGPT", "big-endian", "gzip", "llm.c", "llm.c wide", "npy"],
)
def test_flat_files(file, tmp_path, name, content, dtype):
    files = file(content or b"", name)
    if content is None:
        np.save(tmp_path / name, FLAT)
    assert_records(files.read_tokens(dtype=dtype), [FLAT.tolist()])
    documents = files.read_tokens(dtype=dtype, eos=50256)
    assert_records(documents, DOCUMENTS)
    assert list(map(plain, documents.pack(4))) == windows(DOCUMENTS, 4)[0]
    assert documents.locate(-1) == [(str(tmp_path / name), 3)]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64"])
@pytest.mark.parametrize("sentence", [None, 2])
def test_megatron_files(tmp_path, dtype, sentence):
    documents = numbered([3, 0, 5, 1, 0])
    megatron(tmp_path / "a_text_document", documents, dtype, sentence)
    megatron(tmp_path / "b_text_document", [], dtype)
    for pattern in ("*.bin", "*_text_document.*"):
        pipe = cp.files(tmp_path / pattern).read_tokens()
        assert_records(pipe, documents)
        assert list(pickle.loads(pickle.dumps(pipe))) == documents


def test_a_download_finds_its_index_among_the_files(tmp_path, server):
    path = megatron(tmp_path / "a", DOCUMENTS)
    server.folder = tmp_path
    urls = [server.url(path.name), server.url("a.idx")]
    assert list(cp.datapipes.Downloader(urls).read_tokens()) == DOCUMENTS


def test_a_flat_file_never_has_its_type_guessed(file):
    with pytest.raises(cp.ParseError, match="dtype="):
        len(file(FLAT.tobytes(), "a.bin").read_tokens())
    with pytest.raises(cp.ParseError, match="not whole tokens"):
        len(file(FLAT.tobytes()[:-1], "b.bin").read_tokens(dtype="uint16"))
    with pytest.raises(ValueError, match="integer"):
        file(b"", "c.bin").read_tokens(dtype="float32")
    for written, read, hint in (("uint32", "uint16", "wider"), ("uint16", "uint32", "narrower")):
        files = file(np.arange(1000, 9000, dtype=written).tobytes(), f"{hint}.bin")
        with pytest.raises(cp.ParseError, match=f"{hint}.*strict=False"):
            len(files.read_tokens(dtype=read))
        assert len(files.read_tokens(dtype=read, strict=False)) == 1


def test_files_that_do_not_fit_together_are_refused(tmp_path):
    path = megatron(tmp_path / "a", DOCUMENTS)
    data, index = path.read_bytes(), (tmp_path / "a.idx").read_bytes()
    with pytest.raises(cp.ParseError, match="holds uint16"):
        len(cp.files(path).read_tokens(dtype="int32"))
    with pytest.raises(cp.ParseError, match=r"Name its \.bin"):
        len(cp.files(tmp_path / "a.idx").read_tokens())
    for tokens, damaged, problem in [
        (data[:-2], index, "cut short"),
        (data + b"\0\0", index, "belong together"),
        (data, index[:-1], "cut short"),
        (data, b"", "too short"),
        (data, b"TNTIDX" + index[6:], "Megatron"),
        (data, index[:34] + b"\2" + index[35:], "gaps"),
        (data, index[:-8] + struct.pack("<q", 9), "out of order"),
    ]:
        path.write_bytes(tokens)
        (tmp_path / "a.idx").write_bytes(damaged)
        with pytest.raises(cp.ParseError, match=problem):
            len(cp.files(path).read_tokens())


def test_a_changed_file_is_an_error_and_then_read_anew(tmp_path):
    path = megatron(tmp_path / "a", DOCUMENTS)
    rows = cp.files(path).read_tokens().pack(2).to_map_dataset()
    assert plain(rows[0])["input_ids"] == [5, 6]
    megatron(tmp_path / "a", [[1], [2]])
    with pytest.raises(cp.FileChanged):
        rows[1]
    assert list(cp.files(path).read_tokens()) == [[1], [2]]


def test_a_document_too_long_for_a_list_names_the_remedy(file, tmp_path):
    files = file(b"", "large.bin")
    os.truncate(tmp_path / "large.bin", 2**30)
    with pytest.raises(cp.ParseError, match=r"pack\(\).*eos="):
        next(iter(files.read_tokens(dtype="uint16")))


def test_the_stored_offsets_and_states_keep_their_format(tmp_path):
    sample = shutil.copytree(ROOT / "tests/stored/tokens-1", tmp_path / "sample")
    documents = cp.files(sample / "documents.bin", index_dir=tmp_path).read_tokens()
    assert len(documents) == 40
    (made,) = (tmp_path / "corpuspipes").glob("*documents.bin")
    assert made.read_bytes() == (sample / "offsets.npy").read_bytes()
    for name, loader in stored_loaders(documents).items():
        saved = json.loads((sample / "states.json").read_text())[name]
        loader.load_state_dict(saved["state"])
        assert next(iter(loader)) == saved["next batch"]


def stored_loaders(documents):
    rows = documents.shuffle().pack(8).map(plain)
    pipes = {
        "windows": rows,
        "whole": documents.pack(8, whole=True).map(plain),
        "buckets": documents.bucket_by_length(max_tokens=16, pool_size=10),
        "phases": cp.mix([rows, rows.take(3)], phases=[(40, [3, 1]), (9, [1, 1])]),
    }
    return {name: cp.ResumableLoader(pipe, 2, shuffle=True, collate_fn=list) for name, pipe in pipes.items()}


def test_a_compressed_file_finds_the_index_beside_it(tmp_path):
    documents = [[1, 2], [3], [4, 5, 6]]
    megatron(tmp_path / "a.bin", documents)
    (tmp_path / "a.bin.gz").write_bytes(gzip.compress((tmp_path / "a.bin").read_bytes()))
    (tmp_path / "a.bin").unlink()
    assert list(cp.files(tmp_path / "a.bin.gz").read_tokens(dtype="uint16")) == documents


def test_an_eos_that_no_file_has_is_refused(file, tmp_path):
    with pytest.raises(cp.ParseError, match=r"has the token 9.*eos="):
        list(file(bytes([1, 2, 3]), "a.bin").read_tokens(dtype="uint8", eos=9))
    file(bytes([4, 9]), "b.bin")
    assert list(cp.files(tmp_path / "?.bin").read_tokens(dtype="uint8", eos=9)) == [[1, 2, 3], [4, 9]]
