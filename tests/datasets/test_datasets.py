import hashlib
import inspect
import json
import lzma
import pickle
import re
from urllib.parse import urlsplit

import pytest
from torch.utils.data.datapipes.iter import ShardingFilter, Shuffler
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

import corpuspipes as cp
from benchmarks import torchtext_peer
from corpuspipes import datapipes, datasets
from corpuspipes.datasets import AG_NEWS, CC100, DATASETS, IMDB, IWSLT2016, IWSLT2017, DBpedia, Multi30k
from tests.helpers import REAL_DATA, ROOT, assert_records, files_in, md5, python, tar_of
from tests.made_up import made_up, serve, trust

CASES = [(name, split) for name, function in DATASETS.items() for split in function.splits]
PARSERS = (datapipes.LineParser, datapipes.CsvParser, datapipes.JsonlParser, datapipes.ConllParser)
NOT_ARCHIVES = {"AG_NEWS", "MRPC", "PennTreebank", "QQP", "SQuAD1", "SQuAD2"}
CONVERTED_FROM_THE_ARCHIVE = {"CNNDM", "IMDB"}


def open_split(name, split, *root, **options):
    takes_split = "split" in inspect.signature(DATASETS[name]).parameters
    return DATASETS[name](*root, **({"split": split} if takes_split else {}), **options)


def nodes(pipe):
    return get_all_graph_pipes(traverse_dps(pipe))


def sources(pipe):
    return [source for node in nodes(pipe) if isinstance(node, datapipes.Downloader) for source in node.source_datapipe]


def test_there_are_31():
    assert len(DATASETS) == 31
    assert DATASETS.keys() == datasets.URLS.keys() == datasets.MD5.keys() == datasets.NUM_LINES.keys()


@pytest.mark.parametrize(("name", "split"), CASES)
def test_every_split(name, split, mirror, monkeypatch, torch_home):
    expected = serve(name, mirror, monkeypatch)[split]
    pipe = open_split(name, split)
    graph = nodes(pipe)
    assert not mirror.requests
    assert not torch_home.exists()

    stages = [datapipes.Downloader, datapipes.Cacher, PARSERS]
    if name not in NOT_ARCHIVES | CONVERTED_FROM_THE_ARCHIVE:
        stages.append(datapipes.Unpacker)
    assert all(any(isinstance(node, stage) for node in graph) for stage in stages)
    assert [sum(isinstance(node, kind) for node in graph) for kind in (Shuffler, ShardingFilter)] == [1, 1]

    assert_records(pipe, expected)
    asked = len(mirror.requests)
    assert list(open_split(name, split, offset=33)) == expected[33:]
    assert list(open_split(name, split, offset={split: 50})) == expected[50:]
    assert list(pickle.loads(pickle.dumps(pipe))) == expected
    pickled = pickle.dumps(pipe.to_map_dataset())
    assert pickle.loads(pickled)[-1] == expected[-1]
    assert len(pickled) < 6000
    assert len(mirror.requests) == asked


@pytest.mark.torchdata09
@pytest.mark.needs("torchtext")
@pytest.mark.parametrize(("name", "split"), CASES)
def test_torchtext_gives_the_same(name, split, mirror, monkeypatch, tmp_path):
    serve(name, mirror, monkeypatch)
    theirs, ours = torchtext_peer.load(f"torchtext.datasets.{name.lower()}"), list(open_split(name, split))
    trust(theirs, name, monkeypatch)
    folder = tmp_path / "theirs" / "datasets" / name
    folder.mkdir(parents=True)
    for file, data in made_up(name)[0].items():
        (folder / file).write_bytes(data)
    for key, url in getattr(theirs, "SPLIT_LIST", {}).items():
        monkeypatch.setitem(theirs.SPLIT_LIST, key, mirror.url(f"{name}/{url.rsplit('/')[-1]}"))
    arguments = {"split": split} if len(DATASETS[name].splits) > 1 else {}
    pipe = getattr(theirs, name)(str(tmp_path / "theirs"), **arguments)

    if (name, split) == ("Multi30k", "test"):
        with pytest.raises(UnicodeDecodeError):
            list(pipe)
    elif name == "Multi30k":
        assert list(pipe) == [*ours, ("", "")]
    else:
        assert list(pipe) == ours[name == "CoLA" :]


@pytest.mark.torchdata09
@pytest.mark.needs("torchtext")
def test_the_constants_are_torchtexts():
    theirs = torchtext_peer.load("torchtext.datasets")
    assert (datasets.MD5, datasets.NUM_LINES) == (theirs.MD5, theirs.NUM_LINES)
    assert theirs.URLS | {"CC100": theirs.URLS["CC100"].replace("http:", "https:")} == datasets.URLS


@pytest.mark.real_data
@pytest.mark.parametrize("name", DATASETS)
def test_real_data(name, real_mirror):
    rows = [row for row in json.loads((REAL_DATA / "expected.json").read_text()) if row["dataset"] == name]
    assert rows
    for row in rows:
        arguments = row["arguments"] | {"verify": row["original_file"]}
        pipe = DATASETS[name](**arguments)
        records = list(iter(pipe))
        assert hashlib.sha256("\n".join(map(ascii, records)).encode()).hexdigest() == row["sha256"]
        assert len(pipe) == row["count"]
        asked = len(real_mirror.requests)
        mapped = DATASETS[name](**arguments).to_map_dataset()
        assert [mapped[i] for i in range(len(mapped))] == records
        for offset, expected in row["md5_at"].items():
            rest = list(DATASETS[name](**arguments, offset=int(offset)))
            assert md5(ascii(rest[0]).encode()) == expected
            assert rest == records[int(offset) :]
        assert len(real_mirror.requests) == asked


def hashes_in(place):
    return {place[algorithm] for algorithm in ("md5", "sha1", "sha256") if place.get(algorithm)}


# These are newer than the catalogue.
WITH_OWNERS = {
    "datasets/cnn_dailymail/": "datasets/abisee/cnn_dailymail/",
    "datasets/iwslt2017/": "datasets/IWSLT/iwslt2017/",
}
FAST_AI_AMAZON = "https://s3.amazonaws.com/fast-ai-nlp/amazon_review_full_csv.tgz"


@pytest.mark.real_data
def test_every_source_and_label_is_a_published_one():
    catalogue = json.loads((REAL_DATA.parent / "catalogue.json").read_text())
    for name, split in CASES:
        entry = catalogue[name]
        listed = {place["url"]: place for place in entry["other_sources"] + entry["files"]}
        listed |= {url.replace(old, new): place for url, place in listed.items() for old, new in WITH_OWNERS.items()}
        listed.setdefault(FAST_AI_AMAZON, {"relation": "repacked", "md5": "289723722b64d337a40f809edd29d0f0"})
        for source in sources(open_split(name, split)):
            if name == "CC100" or source.name.endswith("_urls.txt"):  # No hashes are published.
                assert all(url.startswith("https://") for url, _ in source.urls)
                continue
            (original,) = (file for file in entry["files"] if source.hashes[0] in hashes_in(file))
            assert original.get("key", split) in (split, source.name.partition("_")[0])
            for url, expected in source.urls:
                place, own = listed[url], hashes_in(listed[url])
                if place is original or place["relation"] == "identical" or not own:
                    assert expected in own | hashes_in(original)
                    others = [file for file in entry["files"] if file is not original]
                    assert not any(own & hashes_in(file) for file in others), url
                else:
                    assert expected in own, url
        labels = entry.get("labels", {"names": [], "first": 0})
        assert DATASETS[name].labels == dict(enumerate(labels["names"], labels["first"]))
        assert DATASETS[name].homepage == entry["homepage"]
        assert (DATASETS[name].licence == "unknown") == entry["licence"].startswith("not found")


@pytest.mark.parametrize(("name", "split"), CASES)
def test_https_comes_first_and_drive_last(name, split):
    for source in sources(open_split(name, split)):
        urls = [urlsplit(url) for url, _ in source.urls]
        ranks = [2 if url.hostname == "drive.google.com" else url.scheme != "https" for url in urls]
        assert ranks == sorted(ranks)


def test_splits_as_in_torchtext(mirror, monkeypatch, tmp_path):
    records = serve("AG_NEWS", mirror, monkeypatch)
    train, test = AG_NEWS(offset={"train": 60})
    assert (list(train), list(test)) == (records["train"][60:], records["test"])
    (only,) = AG_NEWS(tmp_path / "root", ("test",))
    assert list(only) == list(AG_NEWS(str(tmp_path / "root"), "test")) == records["test"]
    assert (tmp_path / "root/datasets/AG_NEWS/test.csv").exists()
    assert (tmp_path / "torch/text/datasets/AG_NEWS/test.csv").exists()
    assert list(inspect.signature(Multi30k).parameters) == ["root", "split", "language_pair", "offset", "verify"]
    assert pickle.loads(pickle.dumps(AG_NEWS)) is AG_NEWS


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (AG_NEWS, {"split": "dev"}, TypeError, "'train', 'test'"),
        (AG_NEWS, {"split": ["train"]}, ValueError, "tuple"),
        (AG_NEWS, {"offset": -1}, ValueError, "offset"),
        (AG_NEWS, {"offset": {"trian": 1}}, ValueError, "'train', 'test'"),
        (AG_NEWS, {"language_pair": 1}, TypeError, "language_pair"),
        (CC100, {"language_code": "xx"}, ValueError, "af, am"),
        (Multi30k, {"language_pair": ("de", "fr")}, AssertionError, "'de', 'en'"),
        (IWSLT2016, {"language_pair": "de"}, ValueError, "tuple"),
        (IWSLT2016, {"language_pair": ("de",)}, AssertionError, "target"),
        (IWSLT2016, {"language_pair": ("xx", "en")}, ValueError, "'ar'"),
        (IWSLT2016, {"language_pair": ("cs", "en")}, ValueError, "tst2013"),
        (IWSLT2017, {"language_pair": ("de", "fr")}, ValueError, "'nl'"),
    ],
)
def test_wrong_arguments_list_the_right_ones(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(**arguments)


def test_a_script_may_change_the_url_and_hash(server, monkeypatch):
    server.files["other.tar.gz"] = data = tar_of({"val.de": "eins\n", "val.en": "one\n"})
    monkeypatch.setitem(datasets.multi30k.URL, "valid", server.url("other.tar.gz"))
    monkeypatch.setitem(datasets.multi30k.MD5, "valid", hashlib.sha256(data).hexdigest())
    assert list(Multi30k(split="valid", language_pair=("en", "de"))) == [("one", "eins")]


def test_a_changed_url_goes_before_the_listed_ones(server, monkeypatch):
    monkeypatch.setattr(datasets.dbpedia, "URL", server.url("mine"))
    (source,) = sources(DBpedia(split="test"))
    assert source.urls[0] == (server.url("mine"), datasets.dbpedia.MD5)
    assert len(source.urls) == 4


def test_torchtexts_download_is_reused_and_its_extracted_files_are_not(mirror, monkeypatch, torch_home):
    records = serve("IMDB", mirror, monkeypatch)
    folder = torch_home / "text/datasets/IMDB"
    (folder / "aclImdb_v1/train").mkdir(parents=True)
    (folder / "aclImdb_v1/train/neg").write_text("a damaged leftover\n")
    (folder / "aclImdb_v1.tar.gz").write_bytes(mirror.files["IMDB/aclImdb_v1.tar.gz"])
    next(iter(IMDB(split="train")))  # In torchtext, this leaves one label for good.
    assert list(IMDB(split="train")) == records["train"]
    assert not mirror.requests


def test_imdb_is_in_label_order_whatever_the_archives_order(mirror):
    members = {"aclImdb/test/pos/0.txt": "good", "aclImdb/test/neg/0.txt": "bad", "aclImdb/test/neg/._0.txt": b"\xff"}
    mirror.files["IMDB/aclImdb_v1.tar.gz"] = tar_of(members)
    assert list(IMDB(split="test", verify=False)) == [(1, "bad"), (2, "good")]


def test_iwslt2016_says_where_to_put_its_archive(torch_home):
    place = re.escape(str(torch_home / "text/datasets/IWSLT2016/2016-01.tgz"))
    with pytest.raises(cp.DownloadError, match=f"no known source.*{place}"):
        len(IWSLT2016(split="train"))


def test_iwslt2017_reads_the_source_that_serves_only_the_inner_tar(mirror):
    members = {f"DeEnItNlRo-DeEnItNlRo/train.tags.de-en.{side}": f"{side}\n" for side in ("de", "en")}
    mirror.files["IWSLT2017/2017-01-trnmted.tgz"] = tar_of(members)
    assert list(IWSLT2017(split="train", verify=False)) == [("de\n", "en\n")]


def test_xml_entities_do_not_expand(mirror):
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    xml = f'<!DOCTYPE m [<!ENTITY e0 "ha">{entities}]><m><set><doc><seg>&e10;</seg></doc></set></m>'
    members = {f"IWSLT17.TED.dev2010.de-en.{side}.xml": xml for side in ("de", "en")}
    mirror.files["IWSLT2017/2017-01-trnmted.tgz"] = tar_of(members)
    with pytest.raises(cp.ParseError, match="EntitiesForbidden"):
        len(IWSLT2017(split="valid", verify=False))


def test_unequal_sides_of_a_dataset_raise(mirror, monkeypatch):
    mirror.files["Multi30k/validation.tar.gz"] = data = tar_of({"val.de": "eins\nzwei\n", "val.en": "one\n"})
    monkeypatch.setitem(datasets.multi30k.MD5, "valid", md5(data))
    with pytest.raises(cp.ParseError, match=r"has 2.*has 1"):
        list(Multi30k(split="valid"))


def test_cc100_has_af_and_recovers_from_a_failed_xz_checksum(mirror, torch_home):
    good = lzma.compress(b"een\ntwee\n")
    mirror.files["CC100/af.txt.xz"] = good.replace(b"twee", b"drie")
    with pytest.raises(cp.ArchiveError, match="damaged"):
        len(CC100(language_code="af"))
    assert not [path for path in files_in(torch_home) if path.suffix in (".xz", ".txt")]
    mirror.files["CC100/af.txt.xz"] = good
    assert list(CC100(None, "af")) == [("af", "een"), ("af", "twee")]


@pytest.mark.needs("mypy")
def test_type_checkers_know_the_records(tmp_path):
    expected = {
        'AG_NEWS(split="test")': "Records[tuple[int, str]]",
        'AG_NEWS("root", "test", offset=3).skip(1).map(len)': "Records[int]",
        "STSB()": "tuple[Records[tuple[int, float, str, str]], ...]",
        'Multi30k(split="test", language_pair=("en", "de"))': "Records[tuple[str, str]]",
        'IWSLT2016(split="test", test_set="tst2010").to_map_dataset()[0]': "tuple[str, str]",
        'CC100(language_code="af")': "Records[tuple[str, str]]",
        "EnWik9()": "Records[str]",
        'cp.files("a").read_lines()': "Records[str]",
    }
    script = "import corpuspipes as cp\nfrom corpuspipes.datasets import *\n"
    (tmp_path / "script.py").write_text(script + "".join(f"reveal_type({call})\n" for call in expected))
    output = python("-m", "mypy", tmp_path / "script.py", cwd=ROOT).stdout  # There it has the project's cache.
    assert [re.sub(r"(\w+\.)+", "", found) for found in re.findall('type is "(.*)"', output)] == [*expected.values()]
