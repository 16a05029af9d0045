"""`tokenize` on records, and `collate_padded`, against transformers' own calls and collators."""

import json
import pickle
import random
from itertools import pairwise

import pytest
import torch
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests import published
from tests.helpers import assert_records

pytestmark = pytest.mark.needs("transformers")

WORDS = ["The", "red", "kite", "unbelievably", "soared,", "café", "東京", "don't", "1,234", "\u200b", "\U0001f985"]


def made_up(count=40):
    pick = random.Random(0)
    for number in range(count):
        words = pick.choices(WORDS, k=pick.randint(1, 14))
        other, tags = " ".join(pick.choices(WORDS[:5], k=pick.randint(1, 9))), pick.choices(range(7), k=len(words))
        yield {"text": " ".join(words), "other": other, "words": words, "tags": tags, "label": number % 3}


ROWS = list(made_up())


@pytest.fixture
def rows(file):
    return file("".join(json.dumps(row) + "\n" for row in ROWS), "rows.jsonl").read_jsonl()


def classified(tokenizer, row, **cut):
    return {"input_ids": tokenizer(row["text"], **cut)["input_ids"], "label": row["label"]}


def paired(tokenizer, row, **cut):
    return {**tokenizer(row["text"], row["other"], return_attention_mask=False, **cut), "label": row["label"]}


def summarised(tokenizer, row, **cut):
    found = tokenizer(row["text"], text_target=row["other"], **cut)
    return {"input_ids": found["input_ids"], "labels": found["labels"]}


def tagged(tokenizer, row, **cut):
    whole, found = (tokenizer(row["words"], is_split_into_words=True, **options) for options in ({}, cut))
    words = pairwise([None, *whole.word_ids()])
    tags = [-100 if word == before else row["tags"][word] for before, word in words if word is not None]
    kept = len(found.word_ids()) - found.word_ids().count(None)
    tags = iter(tags[len(tags) - kept :] if tokenizer.truncation_side == "left" else tags)
    return {
        "input_ids": found["input_ids"],
        "labels": [-100 if word is None else next(tags) for word in found.word_ids()],
    }


TASKS = {
    classified: ({"text": "text", "keep": "label"}, "DataCollatorWithPadding"),
    paired: ({"text": ("text", "other"), "keep": "label"}, "DataCollatorWithPadding"),
    summarised: ({"text": "text", "target": "other"}, "DataCollatorForSeq2Seq"),
    tagged: ({"text": "words", "word_labels": "tags"}, "DataCollatorForTokenClassification"),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", ["gpt2", "bert", "roberta", "t5"])
def test_ids_labels_and_batches_are_transformers_own(rows, tmp_path, name, task):
    import transformers

    options, collator = TASKS[task]
    for most, side in ((None, "right"), (9, "right"), (9, "left")):
        tokenizer = published.changed(name, truncation_side=side, padding_side=side)
        cut = {} if most is None else {"truncation": True, "max_length": most}
        expected = [task(tokenizer, row, **cut) for row in ROWS]
        tokens = rows.tokenize(tokenizer, **options, max_length=most)
        assert list(tokens) == expected
        saved = tokens.save(tmp_path / f"{most}{side}")
        assert_records(saved, expected)
        if tokenizer.pad_token is not None:
            theirs = getattr(transformers, collator)(tokenizer, pad_to_multiple_of=most and 8)
            ours = cp.collate_padded(tokenizer.pad_token_id, side=side, multiple_of=8 if most else 1)
            batches = cp.ResumableLoader(saved, 16, collate_fn=ours, num_workers=int(side == "left"))
            for batch, own in zip(batches, DataLoader(expected, 16, collate_fn=theirs), strict=True):
                torch.testing.assert_close(batch, dict(own), rtol=0, atol=0)


def test_positions_eos_and_a_limit_for_each_side(rows, tmp_path):
    gpt2, t5 = published.tokenizer("gpt2"), published.tokenizer("t5")
    pairs = rows.map(lambda row: (row["label"], row["text"], row["other"]))
    tokens = pairs.tokenize(gpt2, 7, text=1, target=2, keep=0, max_length=(6, 3))
    expected = [
        {"input_ids": [*gpt2(text).input_ids[:5], 7], "labels": [*gpt2(other).input_ids[:2], 7], "label": label}
        for label, text, other in pairs
    ]
    assert list(tokens) == expected
    ended = rows.tokenize(t5, t5.eos_token_id, text="text", keep={"class": "label"}, max_length=4)
    assert list(pickle.loads(pickle.dumps(ended))) == [
        {"input_ids": t5(row["text"], truncation=True, max_length=4).input_ids, "class": row["label"]} for row in ROWS
    ]
    ended.save(tmp_path / "saved")
    with pytest.raises(cp.CorpusError, match="max_length=5"):
        rows.tokenize(t5, t5.eos_token_id, text="text", keep={"class": "label"}, max_length=5).save(tmp_path / "saved")
    with pytest.raises(ValueError, match="token_type_ids"):
        rows.tokenize(published.tokenizer("bert"), text=("text", "other"), keep={"token_type_ids": "label"})
    with pytest.raises(ValueError, match="leaves no room"):
        list(rows.tokenize(published.tokenizer("bert"), text="text", max_length=2))


def test_a_tokenizer_in_python_and_a_function(rows):
    from transformers import ByT5Tokenizer

    for task in (classified, paired, summarised):
        found = rows.tokenize(ByT5Tokenizer(), **TASKS[task][0], max_length=20)
        assert list(found) == [task(ByT5Tokenizer(), row, truncation=True, max_length=20) for row in ROWS]
    sentence = cp.datapipes.IterToMapConverter([(["ab", "", "c"], [4, 5, 6])]).to_iter_datapipe()
    (tagged,) = sentence.tokenize(str.encode, 0, text=0, word_labels=1)
    assert tagged == {"input_ids": [97, 98, 99, 0], "labels": [4, -100, 6, -100]}


def test_a_translation_models_targets_have_their_own_language(rows):
    from transformers import MBartTokenizer

    tokenizer = MBartTokenizer(src_lang="en_XX", tgt_lang="ro_RO")
    (found,) = rows.take(1).tokenize(tokenizer, text="text", target="other")
    assert found == summarised(tokenizer, ROWS[0]) and found["labels"][-1] != found["input_ids"][-1]


@pytest.mark.parametrize(
    ("change", "task", "problem"),
    [
        ({"text": None}, classified, "'text' to be a str, and got None"),
        ({"other": 3}, paired, "'other' to be a str, and got 3"),
        ({"other": "a\ud800"}, summarised, "surrogate"),
        ({"text": "[SEP]"}, classified, "special_tokens="),
        ({"tags": [1] * 99}, tagged, "words and 99 tags"),
        ({"words": ["a"], "tags": ["B-PER"]}, tagged, "must be numbers"),
        ({"words": "a"}, tagged, "lists of words"),
    ],
)
def test_a_bad_record_is_named_however_it_is_read(file, tmp_path, change, task, problem):
    records = [row | change if number == 31 else row for number, row in enumerate(ROWS)]
    rows = file("".join(json.dumps(row) + "\n" for row in records), "bad.jsonl").read_jsonl()

    def tokens(pipe):
        return pipe.tokenize(published.tokenizer("bert"), **TASKS[task][0])

    for read in (
        lambda: list(tokens(rows.skip(3))),
        lambda: list(cp.ResumableLoader(tokens(rows), 4, shuffle=True, collate_fn=list)),
        lambda: list(tokens(rows.filter(lambda row: row["label"] > 0))),
        lambda: list(DataLoader(tokens(rows.filter(bool)), None, shuffle=True, num_workers=2)),
        lambda: tokens(rows).save(tmp_path / "saved"),
    ):
        with pytest.raises(cp.CorpusError, match=rf"[Rr]ecord 31 of \S*bad\.jsonl.*{problem}"):
            read()


def test_wrong_arguments(rows):
    for options, problem in [
        ({"keep": "label"}, "need text="),
        ({"text": ("a", "b", "c")}, "pair"),
        ({"text": "a", "target": "b", "word_labels": "c"}, "both give"),
        ({"text": "a", "target": "b", "keep": "labels"}, "has its own"),
        ({"text": 0, "keep": [1, 2]}, "need names"),
    ]:
        with pytest.raises(ValueError, match=problem):
            rows.tokenize(str.encode, **options)
    for pipe, text in ((rows, "txet"), (rows.map(str), 0)):
        with pytest.raises(cp.CorpusError, match="no field"):
            list(pipe.tokenize(str.encode, text=text))
    with pytest.raises(TypeError, match="pad_token_id"):
        cp.collate_padded(None)
    for records, problem in [
        ([{"input_ids": [1], "label": "3"}], "must be numbers"),
        ([{"input_ids": [1], "labels": [1]}, {"input_ids": [1]}], "same fields"),
        ([[[1], [2]]], "batch_size=None"),
    ]:
        with pytest.raises(cp.CorpusError, match=problem):
            cp.collate_padded()(records)


def test_other_fields_of_a_padded_batch():
    records = [
        {"input_ids": [1, 2], "label": [0.0, 1.0], "weights": [0.5, 1.0], "id": "a", "score": 0.5},
        {"input_ids": [3], "label": [1.0, 0.0], "weights": [2.0], "id": "b", "score": 1.5},
    ]
    batch = cp.collate_padded(9)(records)
    assert batch.pop("id") == ["a", "b"] and batch["labels"].dtype == batch["score"].dtype == torch.float32
    assert {name: values.tolist() for name, values in batch.items()} == {
        "input_ids": [[1, 2], [3, 9]],
        "attention_mask": [[1, 1], [1, 0]],
        "labels": [[0, 1], [1, 0]],
        "weights": [[0.5, 1], [2, 0]],
        "score": [0.5, 1.5],
    }
    vectors = [{"input_ids": [1], "labels": [0.5, 1.0]}, {"input_ids": [2, 3, 4], "labels": [1.0, 0.0]}]
    assert cp.collate_padded(multiple_of=8)(vectors)["labels"].tolist() == [[0.5, 1], [1, 0]]
    assert cp.collate_padded()([[], [4]])["input_ids"].tolist() == [[0], [4]]
