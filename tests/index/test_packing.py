"""`pack`, `collate_packed` and the seekable `bucket_by_length`, against plain lists."""

import json
import pickle
import random
from collections import Counter
from itertools import count, islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests import tokens
from tests.helpers import added_memory, assert_records
from tests.tokens import numbered, pieces_in, plain, stored


def random_documents(seed, folder):
    """A random chain of views over a few files, its documents, their origins, and whether their lengths are stored."""
    pick, pipes, expected = random.Random(seed), [], []
    for number in range(pick.randint(1, 3)):
        lengths = [pick.choice([0, 1, 2, 3, 5, 8, 9, 30]) for _ in range(pick.choice([0, 1, 7, 25]))]
        documents = numbered(lengths, 1 + 40_000 * number)
        pipe = stored(folder / f"{seed}-{number}", documents, "int32" if number else "uint16")
        pipes.append(pipe.save(folder / f"saved-{number}", workers=1) if pick.random() < 0.3 else pipe)
        expected.append([(doc, (str(folder / f"{seed}-{number}.bin"), i)) for i, doc in enumerate(documents)])
    pipe, held = pipes[0].concat(*pipes[1:]), [pair for pairs in expected for pair in pairs]
    twin = cp.mix([cp.datapipes.IterToMapConverter(held)])  # The same views over a plain list.
    for _ in range(pick.randint(0, 3)):
        n = pick.randint(0, 20)
        step = pick.choice(
            [
                lambda p, n=n: p.skip(n // 4),
                lambda p, n=n: p.take(n * 2),
                lambda p, n=n: p.shuffle(seed=n),
                lambda p, n=n: p + p.take(n),
                lambda p, n=n: cp.mix([p, p.skip(n // 4)], [2, 1]) if len(p) > n // 4 else p,
                lambda p, n=n: cp.mix([p], total=n * 2 * bool(len(p))),
                lambda p, n=n: p.select(range(len(p))[::-2]),
                lambda p: p.cycle(2),
            ]
        )
        pipe, twin = step(pipe), step(twin)
    held, as_stored = list(twin), pick.random() < 0.8
    pipe = pipe if as_stored else pipe.take(3) + pipe.skip(3).map(list)
    return pipe, [document for document, _ in held], [origin for _, origin in held], as_stored


@pytest.mark.parametrize("seed", range(60))
def test_windows_are_the_tokens_end_to_end(seed, tmp_path):
    pipe, documents, origins, _ = random_documents(seed, tmp_path)
    size, pad = random.Random(seed).choice([1, 4, 8, 13]), [None, 0, -1][seed % 3]
    rows, held = tokens.windows(documents, size, pad)
    options = {"drop_last": True} if pad is None else {"pad": pad or None}
    packed = pipe.pack(size, **options)
    if pad is None and any(documents) and not rows:
        for read in (packed.__len__, lambda: list(pipe.filter(lambda _: True).pack(size, **options))):
            with pytest.raises(cp.CorpusError, match="nothing is left"):
                read()
        return
    assert_records(packed.map(plain), rows)
    assert [packed.locate(i) for i in range(len(rows))] == [[origins[i] for i in numbers] for numbers in held]
    assert list(map(plain, pipe.filter(lambda _: True).pack(size, **options))) == rows


@pytest.mark.parametrize("seed", range(45))
@pytest.mark.filterwarnings("ignore:.*which loses")
def test_whole_documents_are_placed_by_best_fit(seed, tmp_path):
    pipe, documents, origins, _ = random_documents(seed, tmp_path)
    size, overflow = random.Random(seed).choice([1, 8, 12, 32]), ["split", "truncate", "drop"][seed % 3]
    pieces = [
        (tuple(document[start : start + size]), origin)
        for document, origin in zip(documents, origins, strict=True)
        for start in range(0, len(document), size)
        if overflow == "split" or (start == 0 and (overflow == "truncate" or len(document) <= size))
    ]
    packed = pipe.pack(size, whole=True, overflow=overflow, pad=7 if seed % 2 else None)
    rows = list(map(plain, packed))
    assert_records(packed.map(plain), rows)
    found = [zip(map(tuple, pieces_in(row)), packed.locate(i), strict=True) for i, row in enumerate(rows)]
    assert Counter(pair for pairs in found for pair in pairs) == Counter(pieces)
    assert sorted(sum(row["attention_mask"]) for row in rows) == tokens.best_fit([len(p) for p, _ in pieces], size)
    for row in rows:
        used = sum(row["attention_mask"])
        padding = {"input_ids": 7 if seed % 2 else 0, "position_ids": 0, "attention_mask": 0}
        assert {key: row[key][used:] for key in row} == {key: [padding[key]] * (size - used) for key in padding}


@pytest.mark.parametrize("seed", range(30))
def test_seekable_buckets_are_those_of_the_stream(seed, tmp_path):
    pipe, documents, origins, stored_lengths = random_documents(seed, tmp_path)
    options = [{"batch_size": 3}, {"max_tokens": 16}, {"batch_size": 4, "max_tokens": 10}][seed % 3]
    options |= {"pool_size": [7, 4096][seed % 2], "shuffle": False}
    held = list(zip(documents, origins, strict=True))
    expected = list(cp.datapipes.LengthBucketer(held, length=lambda pair: len(pair[0]), **options))
    batches = pipe.bucket_by_length(**options)
    assert list(batches) == [[document for document, _ in batch] for batch in expected]
    assert isinstance(batches, cp.Records) == stored_lengths
    if isinstance(batches, cp.Records):
        assert_records(batches, list(batches))
        assert [batches.locate(i) for i in range(len(batches))] == [[at for _, at in batch] for batch in expected]


@pytest.fixture
def documents():
    return numbered([random.Random(i).randint(1, 60) for i in range(400)])


@pytest.fixture
def corpus(documents, tmp_path):
    return stored(tmp_path / "a", documents[:150]) + stored(tmp_path / "b", documents[150:])


def test_fitted_rows_are_not_sorted_by_length(corpus):
    longest = [max(map(len, pieces_in(plain(row)))) for row in corpus.pack(64, whole=True)]
    assert abs(np.corrcoef(longest, range(len(longest)))[0, 1]) < 0.25


@pytest.mark.parametrize("whole", [False, True])
def test_shuffled_documents_make_new_rows_each_epoch_and_resume(corpus, documents, whole):
    def loader(rank, ranks, **options):
        rows = corpus.shuffle().pack(64, pad=0, whole=whole)
        return cp.ResumableLoader(rows, 2, True, rank=rank, world_size=ranks, even=None, collate_fn=list, **options)

    def rows_in(batches):
        return [tuple(row["input_ids"].tolist()) for batch in batches for row in batch]

    one = loader(0, 1)
    first, second = rows_in(one), rows_in(one)
    assert len(first) == len(second) and set(first) != set(second)
    assert sorted(filter(None, sum(second, ()))) == [token for document in documents for token in document]
    loader_at = loader(0, 1)
    head = rows_in(islice(loader_at, 5))
    for rank in range(2):
        resumed = loader(rank, 2, num_workers=2 * rank)
        resumed.load_state_dict(json.loads(json.dumps(loader_at.state_dict())))
        head += rows_in(resumed)
    assert sorted(head) == sorted(first)


@pytest.mark.parametrize("seeks", [True, False])
def test_workers_give_the_rows_of_a_plain_reading(corpus, documents, seeks):
    rows = (corpus if seeks else corpus.filter(bool)).pack(50)
    batches = DataLoader(rows, 4, num_workers=2, collate_fn=cp.collate_packed)
    found = [row for batch in batches for row in batch["input_ids"].tolist()]
    assert sorted(found) == [row["input_ids"] for row in tokens.windows(documents, 50)[0]]


@pytest.mark.parametrize("shuffled", [False, True])
def test_token_budgets_give_every_rank_as_many_steps_in_every_epoch(corpus, documents, shuffled):
    batches = (corpus.shuffle() if shuffled else corpus).bucket_by_length(max_tokens=128, pool_size=100)
    loaders = [cp.ResumableLoader(batches, None, rank=rank, world_size=3, collate_fn=list) for rank in range(3)]
    epochs = [[list(loader) for loader in loaders] for _ in range(3)]
    assert epochs[0] != epochs[1]
    for ranks in epochs:
        assert {len(steps) for steps in ranks} == {len(loaders[0])}
        seen = [steps[i] for i in range(len(ranks[0])) for steps in ranks][: len(batches)]
        assert sorted(document for batch in seen for document in batch) == documents
        assert all(len(batch) * max(map(len, batch)) <= 128 for batch in seen)


def test_phases_of_documents_stay_in_order_through_packing_and_bucketing(tmp_path):
    early, late = (stored(tmp_path / f"{n}", [[n] * (1 + i % 7) for i in range(70)]) for n in (1, 2))
    mixed = cp.mix([early, late], phases=[(70, [1, 0]), (70, [0, 1])])
    for pipe in (mixed.pack(8), mixed.pack(8, whole=True), mixed.bucket_by_length(max_tokens=8)):
        loader = cp.ResumableLoader(pipe, None, shuffle=True, collate_fn=lambda record: record)
        phases = [int(record["input_ids"][0] if isinstance(record, dict) else record[0][0]) for record in loader]
        assert phases == sorted(phases) and set(phases) == {1, 2}


def test_a_length_that_would_change_each_epoch_is_refused(corpus):
    for pipe in (cp.mix([corpus.shuffle()], total=9), cp.mix([corpus.shuffle(), corpus], [1, 2])):
        with pytest.raises(cp.CorpusError, match="seed="):
            pipe.pack(8)
        assert not isinstance(pipe.bucket_by_length(max_tokens=99), cp.Records)
    cut = corpus.shuffle().take(9)
    assert len(cut.pack(1)) == len(list(cut.pack(1))) == sum(map(len, cut))
    assert len(cp.mix([corpus.shuffle(), corpus]).pack(1)) == 2 * len(corpus.pack(1))


def test_errors_name_the_record_and_the_remedy(corpus, file):
    with pytest.raises(cp.CorpusError, match=r"Record 0 of .*a\.bin has 55 tokens.*overflow="):
        len(corpus.pack(54, whole=True, overflow="error"))
    for read in (len, lambda pipe: next(iter(pipe))):
        with pytest.raises(cp.CorpusError, match=r"Record 1 of .*data\.txt is 'two'.*tokenize"):
            read(file("one\ntwo\n").read_lines().skip(1).pack(4))
    sizes = count(1)
    with pytest.raises(cp.CorpusError, match=r"another length.*save"):
        corpus.map(lambda _: [1] * (1 + 500 // next(sizes))).pack(4).to_map_dataset()[0]
    with pytest.raises(cp.CorpusError, match="save"):
        corpus.filter(bool).pack(4, whole=True)
    for options in ({"overflow": "drop"}, {"whole": True, "overflow": "cut"}, {"pad": True}, {"length": 0}):
        with pytest.raises((ValueError, TypeError), match=[*options][-1]):
            corpus.pack(**{"length": 4} | options)


def test_a_state_belongs_to_one_packing(corpus):
    state = cp.ResumableLoader(corpus.pack(64, pad=0)).state_dict()
    with pytest.raises(cp.StateError):
        cp.ResumableLoader(corpus.pack(64, pad=1)).load_state_dict(state)


def test_rows_are_narrow_and_writable_and_pickles_are_small(corpus):
    for rows in (corpus.pack(64), corpus.pack(64, whole=True)):
        row = rows.to_map_dataset()[0]
        assert all(value.itemsize <= 4 and value.flags.writeable for value in row.values())
        assert np.where(False, row["input_ids"], -100)[0] == -100
        assert len(data := pickle.dumps(rows)) < 6000
        assert plain(next(iter(pickle.loads(data)))) == plain(row)


def test_memory_does_not_grow_with_the_tokens(tmp_path):
    with open(tmp_path / "large.bin", "wb") as file:
        file.truncate(2**33)
    rows = cp.files(tmp_path / "large.bin").read_tokens(dtype="uint16").pack(1024)
    assert len(rows) == 2**22
    assert added_memory(lambda: sum(1 for _ in rows.shuffle().take(20_000))) < 5e6


def test_labels_ignore_padding_and_each_documents_first_token(tmp_path):
    corpus = stored(tmp_path / "a", [[9, 8, 0], [7, 0]])
    for rows in (corpus.pack(7, pad=0), corpus.pack(7, whole=True)):
        for workers in (0, 1):
            (batch,) = DataLoader(rows, num_workers=workers, collate_fn=cp.collate_packed)
            types = [*[torch.int64] * 3, torch.bool, *[torch.int32] * 2, *[torch.int64] * 2]
            assert type(batch) is dict and [tensor.to("cpu").dtype for tensor in batch.values()] == types
            assert plain(batch) == {
                "input_ids": [[9, 8, 0, 7, 0, 0, 0]],
                "position_ids": [[0, 1, 2, 0, 1, 0, 0]],
                "labels": [[-100, 8, 0, -100, 0, -100, -100]],
                "use_cache": False,
                **{name: [0, 3, 5, 6, 7] for name in ("cu_seq_lens_q", "cu_seq_lens_k")},
                **dict.fromkeys(["max_length_q", "max_length_k"], 3),
            }
    with pytest.raises(ValueError, match="same length"):
        cp.collate_packed([*corpus.pack(2), *corpus.pack(3)])


def test_what_a_user_adds_to_rows_and_batches_survives_a_worker(tmp_path):
    def collate(rows):
        batch = cp.collate_packed(rows)
        batch["input_ids"] += 2**40
        return batch

    rows = stored(tmp_path / "a", [[1, 2, 3]]).pack(3).map(lambda row: row | {"weight": 0.5, "labels": [4, 5, 6]})
    (batch,) = DataLoader(rows, num_workers=1, collate_fn=collate)
    assert (batch["input_ids"] - 2**40).tolist() == [[1, 2, 3]]
    assert (batch["labels"].tolist(), batch["weight"].tolist()) == ([[-100, 5, 6]], [0.5])


@pytest.mark.parametrize(
    ("overflow", "told"), [("drop", "left out, which loses 12"), ("truncate", "short, which loses 4")]
)
def test_overflow_says_how_much_is_lost(tmp_path, overflow, told):
    with pytest.warns(UserWarning, match=f"2 documents are .*{told} tokens"):
        len(stored(tmp_path / "a", [[1] * 5, [2], [3] * 7]).pack(4, whole=True, overflow=overflow))
