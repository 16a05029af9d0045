import pickle
import re
from collections import OrderedDict

import pytest
import torch

from benchmarks import torchtext_peer
from corpuspipes.compat import build_vocab_from_iterator, get_tokenizer, ngrams_iterator, to_map_style_dataset, vocab
from corpuspipes.datapipes import IterToMapConverter
from corpuspipes.datasets import AG_NEWS
from tests.helpers import ROOT, python

pytest_plugins = ["tests.compat.torchtext_fixture"]


def test_tokenizers():
    basic = pickle.loads(pickle.dumps(get_tokenizer("basic_english")))
    assert basic('It\'s "OK";so<br />(Go,now)!') == ["it", "'", "s", "ok", "so", "(", "go", ",", "now", ")", "!"]
    assert get_tokenizer(None)(" A  b.") == ["A", "b."]
    assert get_tokenizer(list) is list
    assert list(ngrams_iterator(["a", "b", "c"], 4)) == ["a", "b", "c", "a b", "b c", "a b c"]
    for arguments in (["moses"], ["basic_english", "de"]):
        with pytest.raises(ValueError, match="basic_english"):
            get_tokenizer(*arguments)


@pytest.mark.needs("spacy")
def test_spacy(tmp_path):
    import spacy

    spacy.blank("en").to_disk(tmp_path / "pipeline")
    for language in ("en", str(tmp_path / "pipeline")):
        assert pickle.loads(pickle.dumps(get_tokenizer("spacy", language)))("Don't go.") == ["Do", "n't", "go", "."]


@pytest.mark.real_data
@pytest.mark.needs("torchtext")
def test_basic_english_is_torchtexts_on_real_news(real_mirror):
    theirs = torchtext_peer.load("torchtext.data.utils")
    texts = [text for _, text in AG_NEWS(split="test")] + ['<br "/>', "<br;/>", "<BR />\x85\u0130"]
    tokens = list(map(get_tokenizer("basic_english"), texts))
    assert tokens == list(map(theirs.get_tokenizer("basic_english"), texts))
    assert list(ngrams_iterator(tokens[0], 3)) == list(theirs.ngrams_iterator(tokens[0], 3))


def test_the_order_of_a_vocabulary():
    texts = [["b", "z", "a"], ["z", "<unk>", "B"]]
    assert build_vocab_from_iterator(texts, specials=["<unk>"]).get_itos() == ["<unk>", "z", "B", "a", "b"]
    assert build_vocab_from_iterator(texts, 2, ["<p>"], special_first=False).get_itos() == ["z", "<p>"]
    assert build_vocab_from_iterator(texts, specials=["<p>"], max_tokens=3).get_itos() == ["<p>", "z", "<unk>"]
    assert vocab(OrderedDict(b=1, c=0, a=5)).get_stoi() == {"b": 0, "a": 1}
    with pytest.raises(AssertionError):
        build_vocab_from_iterator(texts, specials=["<p>"], max_tokens=1)


def test_a_vocabularys_methods():
    words = vocab({"a": 1, "b": 1})
    words.insert_token("<unk>", 0)
    words.append_token("c")
    for call in (
        lambda: words["x"],
        lambda: words.append_token("a"),
        lambda: words.insert_token("x", 5),
        lambda: words.lookup_token(-1),
        lambda: words.lookup_tokens([4]),
    ):
        with pytest.raises(RuntimeError):
            call()
    words.set_default_index(0)
    words = pickle.loads(pickle.dumps(words))
    assert words(["c", "x", "a"]) == words.lookup_indices(["c", "x", "a"]) == [3, 0, 1]
    assert words.lookup_tokens(torch.tensor([2, 0])) == ["b", "<unk>"]
    assert (len(words), "b" in words, "x" in words, words.get_default_index()) == (4, True, False, 0)


def test_to_map_style_dataset_reads_its_source_at_once():
    source = [1, 2]
    dataset = to_map_style_dataset(source)
    source.clear()
    assert isinstance(dataset, IterToMapConverter)
    assert dataset[:] == [1, 2]


def test_rows2columnar(numbers):
    pairs = numbers(3).map(lambda i: (i, str(i))).batch(2).rows2columnar(["n", "text"])
    assert list(pairs) == [{"n": [0, 1], "text": ["0", "1"]}, {"n": [2], "text": ["2"]}]
    dicts = numbers(2).map(lambda i: {"n": i, "m": -i}).batch(2)
    assert list(dicts.rows2columnar()) == [{"n": [0, 1], "m": [0, -1]}]
    assert list(dicts.rows2columnar(["m"])) == [{"m": [0, -1]}]


@pytest.mark.torchdata09
def test_torchdatas_functional_forms(numbers):
    assert list(numbers(9).header(2)) == [0, 1]
    assert sorted(i for batch in numbers(9).bucketbatch(2, sort_key=sorted) for i in batch) == list(range(9))


def test_install():
    script = """if True:
        import corpuspipes as cp, corpuspipes.compat as compat
        import sys
        compat.install(), compat.install()
        assert "corpuspipes.compat._transforms" not in sys.modules
        import torchtext, torchtext.data.utils, torchtext.datasets.imdb
        from torchtext.data import get_tokenizer
        from torchtext.data.functional import to_map_style_dataset
        from torchtext.datasets import multi30k
        from torchtext.datasets.ag_news import AG_NEWS
        from torchtext.vocab import Vocab, build_vocab_from_iterator, vocab
        torchtext.disable_torchtext_deprecation_warning()
        assert (AG_NEWS, multi30k, Vocab) == (cp.datasets.AG_NEWS, cp.datasets.multi30k, compat.Vocab)
        assert torchtext.datasets.DATASETS is cp.datasets.DATASETS
        assert not hasattr(torchtext, "expit")
        from torchtext import transforms
        from torchtext.vocab import GloVe
        transforms.BERTTokenizer
        assert not {"sentencepiece", "tokenizers"} & set(sys.modules)
        lines = "import torchtext.models", "from torchtext import prototype", "from torchtext.nn import InProjContainer"
        for line in lines:
            try:
                exec(line)
            except ImportError as error:
                print(error)
    """
    refused = re.findall(r"(\S+) is out of scope", python("-c", script).stdout)
    assert refused == ["torchtext.models", "torchtext.prototype", "torchtext.nn"]


@pytest.mark.parametrize(
    "line",
    [
        *(f"from torchtext.data import {name}" for name in ("Field", "LabelField", "BucketIterator", "TabularDataset")),
        *(f"torchtext.data.{name}()" for name in ("Field", "LabelField", "BucketIterator", "TabularDataset")),
        "from torchtext.legacy.data import Field",
        "from torchtext import legacy",
        "torchtext.legacy.data",
        "from torchtext.data.field import Field",
        "from torchtext.datasets import TranslationDataset, Multi30k",
        "torchtext.datasets.SST.splits(1, 2)",
        "torchtext.datasets.Multi30k.splits(exts=('.de', '.en'), fields=(1, 2))",
        "torchtext.datasets.WikiText2.iters(batch_size=2)",
        "torchtext.vocab.Vocab({'a': 1}, specials=['<unk>'])",
        "torchtext.vocab.vocab({'a': 1}).stoi",
    ],
)
def test_the_old_api_points_to_the_recipe(torchtext, line):
    with pytest.raises(
        (ImportError, AttributeError, TypeError), match=r"Field, the old API.*docs/migrating\.md"
    ) as caught:
        exec(line, {"torchtext": torchtext})
    heading = re.search("under '(.*)'", str(caught.value))[1]
    assert f"# {heading}\n" in (ROOT / "docs/migrating.md").read_text()


def test_programs_may_probe_the_modules(torchtext):
    splits = torchtext.datasets.Multi30k.splits
    assert isinstance(splits, tuple)
    assert pickle.loads(pickle.dumps(splits)) == splits == ("train", "valid", "test")
    assert not any([hasattr(torchtext, "legacy"), hasattr(torchtext.data, "Field"), hasattr(torchtext.datasets, "x")])
    names = {}
    exec("from torchtext.transforms import *; from torchtext.vocab.vectors import *", names)
    assert {"ToTensor", "BERTTokenizer", "GloVe"} < set(names)
    assert torchtext.vocab.vocab is vocab


@pytest.mark.parametrize("line", ["from torchtext.models import XLMR_BASE_ENCODER", "torchtext.models.T5_BASE"])
def test_models_name_their_replacement(torchtext, line):
    with pytest.raises(ImportError, match=r"transformers.*xlm-roberta-base"):
        exec(line, {"torchtext": torchtext})
