"""Calls of torchtext's names on made-up files. It knows nothing of corpuspipes.

`python -m tests.compat.torchtext_cases`, run where torchtext 0.18's compiled part loads (conda-forge builds one),
records the answers in tests/stored/torchtext. test_answers.py makes the same calls after `install()`.
"""

import gzip
import json
import os
import random
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import torch

from tests.helpers import ROOT, tar_of, zip_of

RECORDED = ROOT / "tests/stored/torchtext"
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
LETTERS = [*map(chr, PRINTABLE), *map(chr, range(256, 256 + 256 - len(PRINTABLE)))]
MERGES = ["r e", "re d", "k i", "ki t", "kit e", "Ġ kite", "Ġ Ġ", "' s", "Â ł", "Ã ©", "Ġ '", "1 2"]
CLIP_MERGES = ["r e", "re d</w>", "k i", "ki t", "kit e</w>", "' s</w>", "Ã ©</w>", "! !</w>"]
CLIP_TOKENS = [*LETTERS, *(f"{x}</w>" for x in LETTERS), *(merge.replace(" ", "") for merge in CLIP_MERGES[:6])]
PIECES = "[PAD] [UNK] [CLS] red Red kite ##s ! ' s e é ##e ##é 東 12 ##12 [ ] cl ##red ##kite".split()  # noqa: SIM905
BITS = ["red", "Red", " kite", "s", " ", "  ", "\n", "\t", "\v", "'s", "é", "É", "東", "12", "!", "\xa0", "[CLS]"]
MARKUP = [
    *("[[", "]]", "[", "]", "{{", "}}", "{", "}", "|", "<", ">", "&lt;", "&gt;", "&amp;", "&nbsp;", "ref", "/ref", ":"),
    *("image:", "category:", "de:", "http:", "|thumb", "|left", "|20px", "Kite", "7", " ", "\n", "é", "#REDIRECT"),
]


def vector_text(tokens, width):
    return "".join(f"{t} {' '.join(str((i * 7 + j) % 11 / 7) for j in range(width))}\n" for i, t in enumerate(tokens))


FILES = {
    "encoder.json": json.dumps({t: n for n, t in enumerate([*LETTERS, *(m.replace(" ", "") for m in MERGES), "<e>"])}),
    "merges.txt": "\n".join(["#version: 0.2", *MERGES, ""]),
    "clip.json": json.dumps({t: n for n, t in enumerate(["<|startoftext|>", "<|endoftext|>", *CLIP_TOKENS])}),
    "clip.txt": "\n".join(["#version: 0.2", *CLIP_MERGES]),
    "vocab.txt": "\n".join([*PIECES, ""]),
    "labels.txt": "pos\n\n neg \n",
    "plain.vec": vector_text(["red", "Kite", "a\xa0b", "red", "\u2028", "7"], 3),
    "titled.vec.gz": gzip.compress(("2 3\n" + vector_text(["red", "kite"], 3).replace("\n", " \n")).encode()),
    ".vector_cache/glove.6B.50d.txt": vector_text(["the", "red"], 50),
    ".vector_cache/wiki.simple.vec": "2 3\n" + vector_text(["the", "red"], 3),
    ".vector_cache/charNgram.txt": vector_text(["2gram-#BEGIN#t", "3gram-the", "4gram-red#END#", "2gram-re"], 100),
    "birds.zip": zip_of({"birds/names.txt": "kite\n"}),
    "birds.tar.gz": tar_of({"a/b.txt": "b", "c.txt": "c"}),
    "birds.txt.gz": gzip.compress(b"red kite\n"),
}


def write_files():
    Path(".vector_cache").mkdir()
    for name, content in FILES.items():
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def strings(bits, count, longest):
    generator = random.Random(0)
    return ["".join(generator.choices(bits, k=generator.randint(0, longest))) for _ in range(count)]


def answer(function, *arguments):
    """What a call gives, or which built-in error, as JSON would hold it."""
    try:
        value = function(*arguments)
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return json.loads(
        json.dumps(value, default=lambda x: [str(x.dtype), x.tolist()] if torch.is_tensor(x) else list(x))
    )


def transforms():
    from torchtext import functional as F
    from torchtext import transforms as T
    from torchtext.vocab import vocab

    words = vocab({"7": 1, "8": 1})
    inputs = [
        [],
        [[]],
        [7, 8, 9],
        ["7", "8"],
        [[7], [8, 9, 1]],
        [[7], [8]],
        [["8"], [], ["7", "7"]],
        ["x"],
        "7",
        (7,),
        7,
    ]
    made = {
        "to_tensor": partial(F.to_tensor, padding_value=-1, dtype=torch.int32),
        "truncate": partial(F.truncate, max_seq_len=2),
        "add_token": partial(F.add_token, token_id="x", begin=False),
        "str_to_int": F.str_to_int,
        "Sequential": T.Sequential(T.VocabTransform(words), T.Truncate(1), T.AddToken(5), T.ToTensor(9)),
        "VocabTransform": T.VocabTransform(words),
        "ToTensor": T.ToTensor(),
        "LabelToIndex": T.LabelToIndex(["8", "7"]),
        "Truncate": T.Truncate(-1),
        "AddToken": T.AddToken(token=0, begin=False),
        "StrToIntTransform": T.StrToIntTransform(),
        "PadTransform": T.Sequential(T.ToTensor(0), T.PadTransform(max_length=2, pad_value=4)),
    }
    for name, transform in made.items():
        yield name, [answer(transform, value) for value in inputs]
    options = [{"label_path": "labels.txt"}, {"label_path": "labels.txt", "sort_names": True}, {}]
    yield "label_names", [answer(lambda given: T.LabelToIndex(**given).label_names, given) for given in options]


def tokenizers():
    from torchtext import transforms as T

    texts = strings(BITS, 150, 5)
    rules = [
        (r"\'", " ' "),
        (r"(\pL)!", r"\1 \0"),
        (r"\s+", " "),
        ("[[:digit:]]+$", "N"),
        (r"\w\b", r"\0_"),
        ("ed", ""),
    ]
    made = {
        "RegexTokenizer": T.RegexTokenizer(patterns_list=rules),
        "BERTTokenizer": T.BERTTokenizer("vocab.txt"),
        "BERTTokenizer, cased": T.BERTTokenizer("vocab.txt", do_lower_case=False, return_tokens=True),
        "BERTTokenizer, never_split": T.BERTTokenizer("vocab.txt", False, True, never_split=["[CLS]", "s!"]),
        "GPT2BPETokenizer": T.GPT2BPETokenizer("encoder.json", "merges.txt"),
        "CLIPTokenizer": T.CLIPTokenizer("clip.txt"),
        "CLIPTokenizer, num_merges": T.CLIPTokenizer("clip.txt", num_merges=3, return_tokens=True),
        "CLIPTokenizer, encoder": T.CLIPTokenizer("clip.txt", "clip.json"),
    }
    for name, tokenizer in made.items():
        yield name, [answer(tokenizer, text) for text in [*texts, "red <|endoftext|> <|startoftext|>", 7]]
    yield "a batch", answer(made["BERTTokenizer"], texts[:9])
    # Last, because torchtext's special tokens hold for the whole process.
    gpt2 = T.GPT2BPETokenizer("encoder.json", "merges.txt")
    added = gpt2.add_special_tokens(
        {"additional_special_tokens": ["Red", "東"], "cls_token": "[CLS]", "eos_token": "<e>"}
    )
    texts += ["red <e>  kite"]
    yield "add_special_tokens", [added, answer(gpt2.add_special_tokens, {"other": "x"}), gpt2(texts)]
    yield "decode", [gpt2.decode(numbers) for numbers in gpt2(texts)]


def data():
    from torchtext import data
    from torchtext.data import functional, metrics, utils

    lines = strings(BITS, 20, 6)
    yield "custom_replace", answer(functional.custom_replace([(r"(\w)e", r"\1\1"), (r"\s+", "_")]), lines)
    yield "simple_space_split", answer(functional.simple_space_split, lines)
    numbered = partial(functional.numericalize_tokens_from_iterator, {"a": 1, "b": 2}, [["a", "b"], [], ["b"]])
    yield "numericalize_tokens_from_iterator", [answer(numbered), answer(numbered, ["b"])]
    pages = [
        *strings(MARKUP, 300, 9),
        "[[category:Birds|K]] [[image:a.png|thumb|A kite]] [[de:Milan]] [[a|b]] {{c}} {d}",
    ]
    yield "filter_wikipedia_xml", [answer(data.filter_wikipedia_xml, [page]) for page in pages]
    yield "interleave_keys", [utils.interleave_keys(*pair) for pair in product([0, 5, 1000, 65535], repeat=2)]
    sentences = [list(text) for text in strings("abc", 120, 12)]
    corpora = [(sentences[i : i + 3], [sentences[j : j + 1 + j % 3] for j in range(i + 3, i + 6)]) for i in range(100)]
    yield "bleu_score", [round(metrics.bleu_score(*corpus), 4) for corpus in corpora]
    yield "bleu_score, weights", [round(data.bleu_score(*corpus, 2, [0.3, 0.7]), 4) for corpus in corpora]
    yield "bleu_score, wrong", [answer(data.bleu_score, [], [[]]), answer(data.bleu_score, [], [], 2)]


def vocabularies():
    from torchtext.vocab import CharNGram, FastText, GloVe, Vectors, Vocab, pretrained_aliases, vocab

    words = vocab({"a": 1, "b": 1}, specials=["<unk>"])
    words.set_default_index(0)
    inner = words.vocab
    yield (
        "Vocab",
        [words.is_jitable, inner.itos_, inner.default_index_, inner.get_stoi(), Vocab(vocab=inner)(["b", "x"])],
    )
    scripted = torch.jit.script(words)
    calls = [("forward", ["b", "x"]), ("lookup_tokens", [2]), ("lookup_token", 1), ("get_stoi",), ("get_itos",)]
    yield "Vocab, scripted", [answer(getattr(scripted, name), *rest) for name, *rest in calls]
    yield "Vocab, scripted operators", [len(scripted), "a" in scripted, scripted["x"], scripted.get_default_index()]
    made = {
        "Vectors": Vectors("plain.vec"),
        "Vectors, options": Vectors("plain.vec", cache="other", unk_init=torch.ones_like, max_vectors=2),
        "Vectors, a header": Vectors("titled.vec.gz"),
        "GloVe": GloVe(name="6B", dim=50),
        "FastText": FastText(language="simple"),
        "pretrained_aliases, called": pretrained_aliases["fasttext.simple.300d"](max_vectors=1),
    }
    for name, vectors in made.items():
        found = [answer(vectors.get_vecs_by_tokens, *given) for given in (["RED"], [["RED", "Kite"], True])]
        yield (
            name,
            [vectors.itos, vectors.stoi, vectors.dim, len(vectors), "red" in vectors, answer(vectors.vectors.clone)],
        )
        yield f"{name}: get_vecs_by_tokens", found
    runs = CharNGram()
    yield "CharNGram", [(runs[token] * 1000).round()[:, :5].tolist() for token in ("the", "tred", "x", "<unk>")]
    yield "pretrained_aliases", sorted(pretrained_aliases)
    yield "Vectors, absent", answer(Vectors, "absent.vec")


def utilities():
    from torchtext.utils import extract_archive

    for arguments in (["birds.zip"], ["birds.tar.gz", "out"], ["birds.txt.gz", "out"]):
        yield f"extract_archive{arguments}", {name: Path(name).read_text() for name in extract_archive(*arguments)}
    yield "extract_archive, no archive", answer(extract_archive, "labels.txt")


GROUPS = {group.__name__: group for group in (transforms, tokenizers, data, vocabularies, utilities)}

if __name__ == "__main__":
    from torchtext.vocab import vocab

    RECORDED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_files()
        rows = [json.dumps([title, name, value]) for title, group in GROUPS.items() for name, value in group()]
        (RECORDED / "answers.jsonl").write_text("\n".join(rows) + "\n")
        (RECORDED / "plain.vec.pt").write_bytes(Path(".vector_cache/plain.vec.pt").read_bytes())
    saved = vocab({"red": 2, "kite": 1}, specials=["<unk>"])
    saved.set_default_index(0)
    torch.save(saved, RECORDED / "vocab.pt")
