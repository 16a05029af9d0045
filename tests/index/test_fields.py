"""Documents that are dicts: how they are stored, packed and bucketed, and their columns."""

import json
import random
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import corpuspipes as cp
from tests.chains import flat
from tests.helpers import on_ranks
from tests.tokens import numbered, plain

DOCUMENTS = numbered(random.Random(0).choices(range(30), k=3000))


def labelled(ids):
    return {
        "input_ids": ids,
        "labels": [token if token % 3 else -100 for token in ids],
        "weights": [token / 2 for token in ids],
        "is_odd": [token % 2 == 1 for token in ids],
    }


@pytest.fixture
def documents(file):
    return file("".join(json.dumps(labelled(ids)) + "\n" for ids in DOCUMENTS), "documents.jsonl").read_jsonl()


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("way", ["saved", "shuffled", "read", "a stream"])
def test_pack_keeps_every_field_aligned(documents, tmp_path, way, whole):
    saved = documents.save(tmp_path / "saved")
    source = {"saved": saved, "shuffled": saved.shuffle(seed=1), "read": documents}.get(way, documents.filter(bool))
    source = source.to_map_dataset().to_iter_datapipe() if whole and way == "a stream" else source
    rows = source.pack(16, whole=whole, pad=7)
    bare = source.map(lambda document: document["input_ids"]).pack(16, whole=whole, pad=7)
    for row, expected in zip(map(plain, rows), map(plain, bare), strict=True):
        padding = expected["attention_mask"].count(0)
        fields = labelled(expected["input_ids"][: 16 - padding])
        assert (
            row == {name: values + [-100 * (name == "labels")] * padding for name, values in fields.items()} | expected
        )
    batch = cp.collate_packed(some := list(islice(rows, 9)))
    assert batch["labels"].tolist() == [np.where(row["position_ids"] > 0, row["labels"], -100).tolist() for row in some]


def test_what_cannot_be_packed_is_named(documents, tmp_path):
    for change, name in [({"label": 1}, "label"), ({"labels": [1]}, "labels"), ({"text": "abc"}, "text")]:
        changed = documents.take(9).map(lambda document, change=change: document | change)
        for source in (changed, changed.filter(bool), changed.save(tmp_path / name, version="1")):
            with pytest.raises(cp.CorpusError, match=f"the field '{name}' has not one number for each token"):
                list(source.pack(8))
            assert source.num_tokens == sum(map(len, DOCUMENTS[:9]))
    saved, bare = (
        documents.save(tmp_path / "saved"),
        documents.map(lambda one: one["input_ids"]).save(tmp_path / "bare", "1"),
    )
    for joined in (saved + bare, (saved + bare).filter(bool)):
        with pytest.raises(cp.CorpusError, match="Pack each kind"):
            list(joined.pack(8))
    batch = cp.collate_packed(list(cp.mix([bare.pack(8), saved.pack(8)], [1, 1], total=2)))
    assert (batch["labels"] == -100).sum(1).tolist() == [1, 3]


def test_ids_and_labels_are_stored_narrow(documents, tmp_path):
    documents.save(tmp_path / "saved")
    kind = pa.ipc.open_file(max((tmp_path / "saved").glob("*.arrow"))).schema.field("record").type
    assert [kind.field(name).type.value_type for name in ("input_ids", "labels")] == ["uint16", "int32"]


def test_buckets_of_saved_dicts_resume_on_two_ranks(documents, tmp_path):
    buckets = documents.save(tmp_path / "saved").bucket_by_length(max_tokens=200)

    def read():
        first, second = (
            cp.ResumableLoader(buckets, None, True, even=None, collate_fn=cp.collate_padded()) for _ in "12"
        )
        batches = list(islice(first, 5))
        second.load_state_dict(first.state_dict())
        batches += second
        assert max(batch["labels"].numel() for batch in batches) <= 200
        return flat(batch["input_ids"][batch["attention_mask"] == 1].tolist() for batch in batches)

    assert sorted(flat(on_ranks(2, read))) == flat(DOCUMENTS)


ROWS = [{"n": n, "score": n / 4, "name": f"r{n}", "ids": [n] * (n % 3), "some": n or None} for n in range(3000)]


@pytest.fixture(params=["saved", "parquet"])
def table(request, file, tmp_path):
    if request.param == "saved":
        return file("".join(json.dumps(row) + "\n" for row in ROWS), "rows.jsonl").read_jsonl().save(tmp_path / "saved")
    for start in (0, 2000):
        pq.write_table(pa.Table.from_pylist(ROWS[start : start + 2000]), tmp_path / f"{start}.parquet", 700)
    return cp.files(tmp_path / "*.parquet").read_parquet()


def test_a_column_follows_the_pipe_and_a_mask_selects(table):
    for pipe in (table, table.shuffle(seed=1).skip(2900) + table.take(3), table.take(0)):
        for name in ROWS[0]:
            assert pipe.column(name).tolist() == [row[name] for row in pipe]
    assert (table.column("n").dtype, table.column("score").dtype) == (np.int64, np.float64)
    assert list(table.select((table.column("score") > 749) | (table.column("name") == "r7"))) == [ROWS[7], *ROWS[2997:]]
    with pytest.raises(ValueError, match="mask of 2 values for 3,000"):
        table.select([True, False])
    for pipe, name, problem in [(table, "m", "'m'"), (table.map(dict), "n", "no map"), (table.shuffle(), "n", "seed=")]:
        with pytest.raises(cp.CorpusError, match=problem):
            pipe.column(name)


def test_a_column_of_parquet_reads_no_other(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.Table.from_pylist(ROWS), path)
    start = pq.read_metadata(path).row_group(0).column(2).data_page_offset
    path.write_bytes((data := path.read_bytes())[:start] + b"\xff" * 50 + data[start + 50 :])
    assert cp.files(path).read_parquet().column("n").tolist() == list(range(3000))
    with pytest.raises(cp.CorpusError):
        list(cp.files(path).read_parquet())


@pytest.mark.needs("datasets")
def test_a_hugging_face_dataset_lies_over_the_saved_files(documents, tmp_path):
    saved = documents.save(tmp_path / "saved")
    before, dataset = pa.total_allocated_bytes(), saved.to_hf_dataset()
    assert pa.total_allocated_bytes() - before < saved.num_tokens * 4  # Only the first parts' integers are widened.
    assert dataset.to_list() == list(saved)
    some = saved.shuffle(seed=0).take(50) + saved.take(1)
    assert list(some.to_hf_dataset()) == list(some)
    assert (
        saved.take(9).map(lambda one: one["input_ids"]).save(tmp_path / "ids", "1").to_hf_dataset()["input_ids"]
        == DOCUMENTS[:9]
    )
    both = saved.take(3).save(tmp_path / "narrow") + saved
    assert list(both.to_hf_dataset()) == list(both)
    unlike = saved.take(9).map(lambda one: {"a": one["input_ids"][0] if one["input_ids"][0] % 2 else "x"})
    for pipe, problem in (
        (unlike, "after the last map"),
        (unlike.save(tmp_path / "unlike", "1"), "'a' are not all alike"),
    ):
        with pytest.raises(cp.CorpusError, match=problem):
            pipe.to_hf_dataset()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("fields", [["input_ids"], ["input_ids", "labels"], ["input_ids", "labels", "is_odd"]])
def test_the_loaders_own_way_to_packed_batches_gives_those_of_the_rows(
    documents, tmp_path, monkeypatch, fields, workers
):
    monkeypatch.setattr("corpuspipes._index.tables._TOKENS_AT_ONCE", 2000)
    saved = documents.map(lambda one: {name: one[name] for name in fields}).save(tmp_path / "saved", version="1")
    rows = cp.mix(
        [saved.pack(50, pad=70_000), saved.take(99).shuffle().pack(50), saved.skip(2900).pack(50, drop_last=True)]
    )
    for options in ({"shuffle": True}, {"rank": 2, "world_size": 3, "even": "pad"}):
        quick, plainly = (
            cp.ResumableLoader(rows, 7, collate_fn=collate, num_workers=workers, **options)
            for collate in (cp.collate_packed, partial(cp.collate_packed))
        )
        for batch, expected in zip(quick, plainly, strict=True):
            assert list(batch) == list(expected)
            torch.testing.assert_close(batch, expected, rtol=0, atol=0)
