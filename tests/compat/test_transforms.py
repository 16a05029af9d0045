"""What the recorded answers do not show: pickles, workers, users' files and errors."""

import pickle
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests.compat.torchtext_cases import FILES, RECORDED
from tests.helpers import Child

pytest_plugins = ["tests.compat.torchtext_fixture"]
needs_sentencepiece, needs_tokenizers = pytest.mark.needs("sentencepiece"), pytest.mark.needs("tokenizers")


@pytest.fixture
def T(torchtext):
    return torchtext.transforms


@needs_sentencepiece
@needs_tokenizers
def test_every_transform_pickles_and_runs_in_the_workers_of_two_ranks(torchtext, T, birds_model, file):
    words = torchtext.vocab.vocab({"red": 1, "kite": 1})
    words.set_default_index(9)
    gpt2 = T.GPT2BPETokenizer("encoder.json", "merges.txt")
    gpt2.add_special_tokens({"eos_token": "kite"})
    chains = [
        T.Sequential(T.RegexTokenizer([(r"\d", "")]), T.VocabTransform(words), T.Truncate(1), T.AddToken(5)),
        T.Sequential(T.BERTTokenizer("vocab.txt"), T.StrToIntTransform(), T.ToTensor(), T.PadTransform(9, 0)),
        T.LabelToIndex([f"red kite {i}" for i in range(8)]),
        T.CLIPTokenizer("clip.txt"),
        T.SentencePieceTokenizer(birds_model),
        gpt2,
    ]

    def results(chains, text):
        return repr([chain(text) for chain in chains])

    texts = [f"red kite {i}" for i in range(8)]
    expected, pickled = [results(chains, text) for text in texts], pickle.dumps(chains)
    lines = file("\n".join(texts)).read_lines()
    for name in ("vocab.txt", "encoder.json", "merges.txt", "clip.txt", birds_model):
        Path(name).unlink()
    assert b"torchtext" not in pickled  # So a spawned worker needs no install().
    copies = pickle.loads(pickled)
    pipe = lines.map(lambda text: results(copies, text))
    ranks = [cp.ResumableLoader(pipe, 2, rank=rank, world_size=2, num_workers=2) for rank in range(2)]
    assert sorted(row for loader in ranks for batch in loader for row in batch) == sorted(expected)
    assert list(DataLoader(lines.map(copies[2]), None, num_workers=1)) == list(range(8))


@needs_sentencepiece
def test_sentencepiece_gives_the_librarys_results(torchtext, T, birds_model):
    import sentencepiece

    functional, texts = torchtext.data.functional, ["the red owl", "", "Zebra"]
    theirs = sentencepiece.SentencePieceProcessor(model_file=birds_model)
    with open(birds_model, "rb") as file:
        model = functional.load_sp_model(file)
    pieces, numbers = pickle.loads(
        pickle.dumps([functional.sentencepiece_tokenizer(model), functional.sentencepiece_numericalizer(model)])
    )
    assert list(pieces(texts)) == T.SentencePieceTokenizer(birds_model)(texts) == theirs.encode(texts, out_type=str)
    assert list(numbers(texts)) == theirs.encode(texts)
    assert (model.GetPieceSize(), model.Encode("the")) == (26, theirs.encode("the", out_type=str))
    with pytest.raises(cp.ParseError, match=r"birds\.vocab is not a SentencePiece model"):
        functional.load_sp_model("birds.vocab")
    with pytest.raises(TypeError, match="'rb'"):
        functional.load_sp_model(7)


@needs_tokenizers
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.rstrip("\n"),
        lambda text: text.rstrip("\n") + "\n\n",
        lambda text: text.removeprefix("#version: 0.2\n"),
    ],
    ids=["BOM and CRLF", "no last newline", "a blank line", "no title"],
)
def test_files_as_users_save_them(T, resave):
    def results():
        made = [T.BERTTokenizer("vocab.txt", never_split=["[PAD]"]), T.GPT2BPETokenizer("encoder.json", "merges.txt")]
        numbers = [each("[PAD] red kite 12 redkite <|endoftext|>") for each in (*made, T.CLIPTokenizer("clip.txt"))]
        return numbers, T.LabelToIndex(label_path="labels.txt").label_names

    expected = results()
    for name in ("vocab.txt", "encoder.json", "merges.txt", "clip.txt", "labels.txt"):
        Path(name).write_bytes(resave(FILES[name]).encode())
    assert results() == expected


@needs_tokenizers
def test_two_urls_with_one_file_name(T, server):
    server.files.update({"a/vocab.txt": b"[UNK]\nred\n", "b/vocab.txt": b"red\n[UNK]\n"})
    assert [T.BERTTokenizer(server.url(f"{name}/vocab.txt"))("red") for name in "aba"] == [["1"], ["0"], ["1"]]
    assert len(server.requests) == 2


@needs_tokenizers
def test_strip_accents_false_keeps_them(T):
    assert T.BERTTokenizer("vocab.txt", strip_accents=False, return_tokens=True)("É") == ["é"]


@needs_tokenizers
def test_wrong_files_and_numbers_are_errors(T):
    for make, message in [
        (lambda: T.GPT2BPETokenizer("merges.txt", "encoder.json"), "not JSON"),
        (lambda: T.GPT2BPETokenizer("encoder.json", "clip.txt"), "has no number"),
        (lambda: T.CLIPTokenizer("vocab.txt"), "two tokens a line"),
        (lambda: T.CLIPTokenizer("birds.txt.gz"), "not UTF-8"),
        (lambda: T.BERTTokenizer("labels.txt"), "UNK"),
    ]:
        with pytest.raises(cp.ParseError, match=message):
            make()
    with pytest.raises(FileNotFoundError, match="absent"):
        T.BERTTokenizer("absent.txt")
    with pytest.raises(IndexError, match="no token 999"):
        T.GPT2BPETokenizer("encoder.json", "merges.txt").decode(["1", "999"])
    Path("few.json").write_text('{"a": 0}'), Path("none.txt").write_text("#version: 0.2\n")
    with pytest.raises(Exception, match="a letter with no number"):
        T.GPT2BPETokenizer("few.json", "none.txt")("ab")


def test_a_pattern_that_re2_lacks_fails_at_once(T):
    with pytest.raises(ValueError, match="RE2"):
        T.RegexTokenizer([("a(?=b)", "")])


def test_a_missing_extra_gives_the_command(T, monkeypatch):
    needs = {"SentencePieceTokenizer": "sentencepiece", "BERTTokenizer": "tokenizers", "CLIPTokenizer": "tokenizers"}
    for name, extra in needs.items():
        monkeypatch.setitem(sys.modules, extra, None)
        with pytest.raises(ImportError, match=rf'pip install "corpuspipes\[{extra}\]"'):
            getattr(T, name)("vocab.txt")


@needs_tokenizers
def test_version_1_of_tokenizers_gives_the_command(T, monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(ImportError, match=r'before version 1.*pip install "corpuspipes\[tokenizers\]"'):
        T.BERTTokenizer("vocab.txt")


def test_a_vocabulary_that_torchtext_saved_loads(torchtext, T, server):
    server.files["vocab.pt"] = (RECORDED / "vocab.pt").read_bytes()
    fetched = torch.hub.load_state_dict_from_url(server.url("vocab.pt"), progress=False)  # As the XLM-R tutorial does.
    for words in (torch.load(RECORDED / "vocab.pt"), fetched):
        assert T.VocabTransform(words)(["kite", "dodo", "red"]) == [2, 0, 1]
    torch.save(fetched, "again.pt")
    assert Child(lambda: torch.load("again.pt").get_itos()).result() == ["<unk>", "red", "kite"]
