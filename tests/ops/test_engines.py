"""fastokens in place of the user's tokenizer, long documents, and forks."""

import json
import random
import sys
import types

import pytest

import corpuspipes as cp
from tests import published
from tests.helpers import ROOT, Child, python

pytestmark = [pytest.mark.needs("transformers"), pytest.mark.needs("fastokens")]

TEXTS = [text for text in (ROOT / "docs/your-files.md").read_text().split("\n\n") if "<|" not in text]


@pytest.fixture
def texts(file):
    return file("".join(json.dumps(text) + "\n" for text in TEXTS), "texts.jsonl").read_jsonl()


def engine(spoil):
    """Puts a fastokens in place that passes its texts through `spoil`, and returns the list of those."""
    import fastokens

    seen = []

    def from_json_str(settings):
        real = fastokens.Tokenizer.from_json_str(settings)

        def encode_batch_flat(texts, **options):
            seen.extend(texts)
            return real.encode_batch_flat(list(map(spoil, texts)), **options)

        return types.SimpleNamespace(encode_batch_flat=encode_batch_flat)

    sys.modules["fastokens"] = types.SimpleNamespace(Tokenizer=types.SimpleNamespace(from_json_str=from_json_str))
    return seen


def fresh_gpt2():
    """One that this process has not loaded yet."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(published.tokenizer("gpt2").backend_tokenizer.to_str())
    tokenizer.no_truncation()
    tokenizer.add_tokens([f"fresh{random.SystemRandom().random()}"])
    return tokenizer


def test_it_is_used_unasked_and_changes_neither_ids_nor_folder(texts, tmp_path):
    tokenizer = fresh_gpt2()
    expected = [encoding.ids for encoding in tokenizer.encode_batch(TEXTS)]

    def run():
        seen = engine(str)
        assert list(texts.tokenize(tokenizer, fast=False).save(tmp_path / "own")) == expected and not seen
        assert list(texts.tokenize(tokenizer).save(tmp_path / "fast")) == expected and set(seen) > set(TEXTS)
        return len(texts.tokenize(tokenizer).save(tmp_path / "own"))

    assert Child(run).result() == len(TEXTS)
    own, fast = (
        {path.name: path.read_bytes() for path in (tmp_path / name).glob("*.*") if path.is_file()}
        for name in ("own", "fast")
    )
    assert own == fast


def test_it_is_dropped_if_it_fails_the_first_check_and_raises_later(texts):
    published.tokenizer("gpt2")  # A child cannot skip.

    def run(spoil):
        tokenizer, seen = fresh_gpt2(), engine(spoil)
        try:
            is_right = list(texts.tokenize(tokenizer)) == [encoding.ids for encoding in tokenizer.encode_batch(TEXTS)]
        except cp.CorpusError as error:
            return str(error)
        return is_right, TEXTS[0] in seen

    assert Child(run, lambda text: text.replace("\r\n", "\n")).result() == (True, False)
    assert "fast=False" in Child(run, lambda text: text.replace(" file", " File")).result()


@pytest.mark.parametrize(("name", "fast"), [("gpt2", True), ("gpt2", False), ("bert", True), ("t5", True)])
def test_a_long_document_is_encoded_in_pieces_to_the_same_ids(file, name, fast, monkeypatch):
    monkeypatch.setattr("corpuspipes._tokenizers.rust._PIECE", 600)
    tokenizer, text = published.tokenizer(name), "\n\n".join(TEXTS) + "東京、大阪。" * 400
    assert list(file(text).read_text().tokenize(tokenizer, fast=fast)) == [tokenizer(text, verbose=False).input_ids]


_FORKS = """
import sys, corpuspipes as cp
from torch.utils.data import DataLoader
from tests import published

tokenizer, texts = published.tokenizer("gpt2"), cp.files(sys.argv[1]).read_jsonl().cycle(10)
tokenizer(list(texts), verbose=False)
for fast in (False, True):
    tokens = texts.tokenize(tokenizer, fast=fast)
    expected = list(tokens)
    assert list(tokens.save(f"{sys.argv[1]}-{fast}", workers=2)) == expected
    for kind in (DataLoader, cp.ResumableLoader):
        assert sorted(sum(kind(tokens, 200, num_workers=2, collate_fn=list, timeout=60), [])) == sorted(expected)
print("done")
"""


def test_workers_do_not_wait_for_threads_that_the_fork_lost(texts, tmp_path, monkeypatch):
    published.tokenizer("gpt2")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    assert python("-c", _FORKS, tmp_path / "texts.jsonl", cwd=ROOT).stdout == "done\n"


def test_a_text_that_only_the_users_tokenizer_takes(file):
    tokenizer, texts = published.tokenizer("chat"), ["a\x04b", "plain"]
    assert list(file(json.dumps(texts), "t.json").read_json().tokenize(tokenizer)) == tokenizer(texts)["input_ids"]
