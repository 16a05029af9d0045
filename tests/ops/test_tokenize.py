"""`tokenize` with each library's tokenizer, all of them made here."""

import io
import json
import pickle
from collections import defaultdict
from itertools import count

import numpy as np
import pyarrow as pa
import pytest

import corpuspipes as cp
from tests.helpers import assert_records

TEXTS = ["the red kite", "", "a grey heron <ends> stands in the café", "the barn owl and the red kite " * 30]


@pytest.fixture
def texts(file):
    return file("".join(f"{text}\n" for text in TEXTS)).read_lines()


def rust(merges=(("t", "h"), ("th", "e"), ("r", "e"), ("re", "d"))):
    """From JSON, which every version of tokenizers reads alike."""
    from tokenizers import Tokenizer

    specials = ["<unk>", "<start>", "<end>"]
    tokens = [*specials, *sorted(set("".join(TEXTS))), *map("".join, merges)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    model = {"vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges, "unk_token": "<unk>"}
    settings = {
        "version": "1.0",
        "model": {"type": "BPE", **model},
        "added_tokens": [{"id": n, "content": token, **flags} for n, token in enumerate(specials)],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["<start>", 1], "sep": ["<end>", 2]},
    }
    return Tokenizer.from_str(json.dumps(settings))


def compiled(tokenizer):
    """What encodes. Before version 1 of tokenizers, that is the tokenizer itself."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def of_tokenizers(other):
    tokenizer = rust(merges=[]) if other else rust()
    return tokenizer, lambda text: compiled(tokenizer).encode(text).ids


def of_tokenizers_compiled(other):
    tokenizer, encode = of_tokenizers(other)
    return compiled(tokenizer), encode


def of_transformers(other):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=rust(), model_max_length=8, split_special_tokens=other)
    return tokenizer, lambda text: tokenizer(text)["input_ids"]


def of_transformers_in_python(other):
    from transformers import ByT5Tokenizer

    tokenizer = ByT5Tokenizer(extra_ids=int(other), model_max_length=8)
    return tokenizer, lambda text: tokenizer(text)["input_ids"]


def of_tiktoken(other):
    import tiktoken

    ranks = {bytes([byte]): byte for byte in range(256)} | {b"re" if other else b"th": 256}
    encoding = tiktoken.Encoding("made up", pat_str=r"\s?\S+", mergeable_ranks=ranks, special_tokens={"<end>": 257})
    return encoding, encoding.encode_ordinary


def of_sentencepiece(other):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=30, model_type="bpe", minloglevel=2, num_threads=1
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue(), add_bos=not other)
    return processor, processor.encode


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(of_tokenizers, marks=pytest.mark.needs("tokenizers")),
        pytest.param(of_tokenizers_compiled, marks=pytest.mark.needs("tokenizers")),
        pytest.param(of_transformers, marks=pytest.mark.needs("transformers")),
        pytest.param(of_transformers_in_python, marks=pytest.mark.needs("transformers")),
        pytest.param(of_tiktoken, marks=pytest.mark.needs("tiktoken")),
        pytest.param(of_sentencepiece, marks=pytest.mark.needs("sentencepiece")),
    ],
)
def test_tokens_are_the_tokenizers_own_and_it_is_compared(make, texts, tmp_path):
    for other in (True, False):
        tokenizer, encode = make(other)
        tokens, expected = texts.tokenize(tokenizer, eos=5), [[*encode(text), 5] for text in TEXTS]
        assert_records(tokens, expected)
        assert list(pickle.loads(pickle.dumps(tokens))) == expected
    saved = tokens.save(tmp_path / "tokens")
    assert_records(saved, expected)
    assert saved.num_tokens == tokens.num_tokens == sum(map(len, expected))
    assert len(texts.tokenize(make(False)[0], eos=5).save(tmp_path / "tokens")) == len(TEXTS)
    for changed in (texts.tokenize(make(True)[0], eos=5), texts.tokenize(tokenizer, eos=1)):
        with pytest.raises(cp.CorpusError, match=r"Now: .*tokenize"):
            changed.save(tmp_path / "tokens", check=False)


@pytest.mark.parametrize(
    ("make", "token", "number"),
    [
        pytest.param(of_tokenizers, "<end>", 2, marks=pytest.mark.needs("tokenizers")),
        pytest.param(of_transformers, "<end>", 2, marks=pytest.mark.needs("transformers")),
        pytest.param(of_transformers_in_python, "</s>", 1, marks=pytest.mark.needs("transformers")),
    ],
)
def test_a_special_token_that_is_spelt_out_needs_a_choice(make, token, number, file):
    tokenizer, lines = make(False)[0], file(f"the <unk>\nthe {token} kite\n").read_lines()
    assert len(list(lines.take(1).tokenize(tokenizer))) == 1
    with pytest.raises(cp.CorpusError, match=f'{token}.*special_tokens="text"'):
        list(lines.tokenize(tokenizer))
    for spelt, inside in (("text", 0), ("parse", 1)):
        _, ids = lines.tokenize(tokenizer, eos=number, special_tokens=spelt)
        assert (ids[:-1].count(number), ids[-1]) == (inside, number)


@pytest.mark.needs("tokenizers")
def test_a_rendered_chat_starts_once_after_tokenizers(file):
    first, second = file("<start>the kite\nthe kite\n").read_lines().tokenize(rust(), special_tokens="parse")
    assert first == second and first.count(1) == 1


@pytest.mark.needs("tiktoken")
def test_tiktoken_parses_only_when_it_is_told(file):
    encoding, lines = of_tiktoken(False)[0], file("<end>\n").read_lines()
    assert list(lines.tokenize(encoding, special_tokens="parse")) == [[257]] != list(lines.tokenize(encoding))
    with pytest.raises(ValueError, match="special_tokens="):
        lines.tokenize(len, special_tokens="text")


@pytest.mark.needs("transformers")
def test_truncation_and_padding_are_ignored_and_left_on(texts, tmp_path):
    tokenizer, encode = of_transformers(False)
    expected = list(map(encode, TEXTS))
    texts.tokenize(tokenizer).save(tmp_path / "tokens")
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(3)
    backend.enable_padding(length=9)
    before = backend.to_str()
    assert list(texts.tokenize(tokenizer)) == list(texts.tokenize(backend)) == expected
    assert list(texts.tokenize(tokenizer).save(tmp_path / "tokens")) == expected
    assert list(texts.tokenize(backend, add_special_tokens=False)) == [tokens[1:-1] for tokens in expected]
    assert backend.to_str() == before


@pytest.mark.needs("tokenizers")
def test_settings_of_tokenizers_that_would_cut_a_text_are_ignored(texts):
    tokenizer, encode = of_tokenizers(False)
    cut = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    cutting = compiled(tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"truncation": cut})))
    assert len(cutting.encode(TEXTS[3]).ids) == 3
    assert list(texts.tokenize(cutting)) == list(map(encode, TEXTS))
    assert list(texts.tokenize(cutting, add_special_tokens=False)) == [encode(text)[1:-1] for text in TEXTS]


@pytest.mark.needs("tokenizers")
def test_workers_fork_after_tokenizers_has_used_its_threads(file, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    tokens = file(f"{TEXTS[3]}\n" * 40).read_lines().filter(bool).tokenize(rust())
    expected = list(iter(tokens))
    assert list(tokens.save(tmp_path / "tokens", workers=2)) == expected
    assert tokens.num_tokens == sum(map(len, expected))


def test_any_function_will_do_and_needs_a_version(texts, tmp_path):
    kept = [7]
    assert list(texts.tokenize(lambda text: kept, eos=0)) == [[7, 0]] * 4 and kept == [7]
    assert list(texts.take(1).tokenize(lambda text: np.array([len(text)]))) == [[12]]
    assert list(texts.take(1).tokenize(str.encode)) == [list(b"the red kite")]
    with pytest.raises(cp.CorpusError, match="version="):
        texts.tokenize(lambda text: [1]).save(tmp_path / "tokens")


def test_what_is_not_text_or_tokens_is_refused(texts, tmp_path):
    with pytest.raises(cp.CorpusError, match=r"record 0 of .*data\.txt.*needs each record to be a str"):
        texts.enumerate().tokenize(str.encode).save(tmp_path / "tokens")
    with pytest.raises(cp.CorpusError, match="must return a list of integers"):
        list(texts.tokenize(str.split))
    with pytest.raises(TypeError, match="loaded tokenizer"):
        texts.tokenize("gpt2")
    with pytest.raises(TypeError, match="eos must be"):
        texts.tokenize(str.encode, eos=True)
    for pipe in (texts, texts.filter(bool), texts.save(tmp_path / "texts")):
        with pytest.raises(cp.CorpusError, match=r"tokenize\(\)"):
            _ = pipe.num_tokens


@pytest.mark.parametrize(
    ("largest", "stored"), [(255, "uint8"), (50_256, "uint16"), (128_000, "uint32"), (-100, "int16")]
)
def test_stored_tokens_take_the_narrowest_type(largest, stored, file, tmp_path):
    documents = [[200] * 500] * 99 + [[largest] * 500]
    lines = file("".join(f"{number}\n" for number in range(100))).read_lines()
    saved = lines.tokenize(lambda line: documents[int(line)]).save(tmp_path / "tokens", version="1")
    (part,) = (tmp_path / "tokens").glob("*.arrow")
    assert pa.ipc.open_file(part).schema.field("record").type.value_type == stored
    assert part.stat().st_size < 50_000 * (np.dtype(stored).itemsize + 0.1)
    assert list(saved) == documents


def test_saved_tokens_are_counted_unopened_and_pack_across_parts(file, tmp_path):
    documents = [[number * 30] * (number % 7) for number in range(3000)]
    saved = file("\n".join(map(json.dumps, documents)), "ids.jsonl").read_jsonl().save(tmp_path / "tokens")
    flat = [token for document in documents for token in document]
    assert [token for row in saved.pack(6, drop_last=True) for token in row["input_ids"].tolist()] == flat[
        : len(flat) // 6 * 6
    ]
    assert saved.shuffle(seed=0).skip(5).num_tokens == sum(map(len, saved.shuffle(seed=0).skip(5)))
    rows = saved.pack(6).save(tmp_path / "rows")
    assert [rows.locate(i) for i in (0, 999)] == [saved.pack(6).locate(i) for i in (0, 999)]
    assert repr(rows.to_map_dataset()[999]) == repr(saved.pack(6).to_map_dataset()[999])
    streamed = saved.filter(lambda _: True).pack(6, pad=0).save(tmp_path / "streamed", version="1")
    for position in [*range(20), len(streamed) - 1]:
        assert streamed.locate(position) == saved.pack(6, pad=0).locate(position)
    for part in (tmp_path / "tokens").glob("*.arrow"):
        part.write_bytes(bytes(part.stat().st_size))
    assert cp.load(tmp_path / "tokens").num_tokens == len(flat)


@pytest.mark.real_data
@pytest.mark.parametrize(("split", "published"), [("valid", 217_646), ("test", 245_569)])
def test_wikitext2_has_its_published_number_of_tokens(split, published, real_mirror, tmp_path):
    vocabulary = defaultdict(count(1).__next__)
    lines = cp.datasets.WikiText2(split=split, verify=False)
    tokens = lines.tokenize(lambda line: [vocabulary[word] for word in line.split()], eos=0)
    assert tokens.save(tmp_path / "tokens", version="1").num_tokens == published


@pytest.mark.needs("transformers")
@pytest.mark.needs("tiktoken")
def test_sources_whose_ids_mean_other_tokens_cannot_be_joined(texts, tmp_path):
    import tiktoken
    from tokenizers import Tokenizer, models

    def saved(name, tokenizer):
        texts.tokenize(tokenizer).filter(bool).save(tmp_path / name, version="1")
        return cp.load(tmp_path / name)

    larger = rust()
    larger.add_special_tokens(["<pad>"])
    base, padded, other = saved("a", rust()), saved("b", larger), saved("c", rust(merges=[("r", "e")]))
    unknown = saved("d", lambda text: list(text.encode()))
    for sources in ([base, padded, unknown], [base, other.map(sorted)], [base + padded, texts.tokenize(rust())]):
        assert len(cp.mix(sources)) == sum(map(len, sources))
    for join in (
        lambda: cp.mix({"a": base.shuffle().pack(4), "c": other.pack(4)}),
        lambda: cp.mix([unknown, cp.mix([padded]), texts.tokenize(rust(merges=[("r", "e")]))]),
        lambda: base + other.take(1).save(tmp_path / "again"),
    ):
        with pytest.raises(cp.CorpusError, match=r"The id \d+ is one token in .* and another in"):
            join()
    ranks = {b" ": 0, b"\n": 1, "é".encode(): 2}
    encoding = tiktoken.Encoding("made up", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    same = Tokenizer(models.BPE({"Ġ": 0, "Ċ": 1, "Ã©": 2}, []))
    assert len(texts.tokenize(encoding) + texts.tokenize(same)) == 2 * len(TEXTS)
    with pytest.raises(cp.CorpusError, match="The id 0"):
        texts.tokenize(encoding) + base
