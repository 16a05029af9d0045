"""`report()` and `corpuspipes stats`."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest

import corpuspipes as cp
from corpuspipes._cli import main
from tests.helpers import ROOT
from tests.selecting.texts import crawl, firsts, read, write


def flows(pipe):
    return [(row["stage"].partition("(")[0], row["took"], row["gave"]) for row in pipe.report()["stages"]]


def is_odd(number):
    return number % 2 == 1


def lengths_of(text):
    return [len(word) for word in text.split() if word < "m"]


def test_a_saved_corpus_reports_stages_lengths_and_files(tmp_path):
    files = {name: write(tmp_path, name, crawl(n, 100, 150)) for n, name in enumerate(["a.jsonl", "b.jsonl.gz"])}
    records = [record for each in files.values() for record in each]
    passed = [record for record in records if record["url"] > "site2"]
    clean = read(tmp_path).filter(lambda record: record["url"] > "site2").unique("text", version="1")
    clean = clean.decontaminate([passed[0]["text"]], "text").tokenize(lengths_of, text="text")
    clean.save(tmp_path / "saved", version="1", workers=2)
    saved, kept = cp.load(tmp_path / "saved"), firsts(passed)[1:]
    assert (
        flows(saved)
        == flows(clean)
        == [
            ("read_jsonl", None, 200),
            ("filter", 200, len(passed)),
            ("unique", len(passed), len(kept) + 1),
            ("decontaminate", len(kept) + 1, len(kept)),
            ("tokenize", len(kept), len(kept)),
        ]
    )
    report, lengths = saved.report(), np.array([len(lengths_of(record["text"])) for record in kept])
    assert json.loads(json.dumps(report)) == report == clean.report()
    assert (report["records"], report["unit"], report["tokens"]) == (len(kept), "tokens", lengths.sum())
    shares = [0, 1, 10, 25, 50, 75, 90, 99, 100]
    assert list(report["quantiles"].values()) == np.percentile(lengths, shares, method="inverted_cdf").tolist()
    assert sum(row["records"] for row in report["histogram"]) == len(kept)
    assert all(
        ((row["from"] <= lengths) & (lengths <= row["to"])).sum() == row["records"] for row in report["histogram"]
    )
    for row, (name, own) in zip(report["files"], files.items(), strict=True):
        tokens = lengths[[record in own for record in kept]]
        assert list(row.values()) == [str(tmp_path / name), len(tokens), tokens.sum(), tokens.sum() / lengths.sum()]
    assert f"{len(kept)} records, {lengths.sum():,} tokens" in str(report)
    assert flows(saved.take(3))[-2:] == [("tokenize", len(kept), len(kept)), ("take", len(kept), 3)]


SOURCE = [("read_lines", None, 600), ("map", 600, 600)]


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        (lambda p: p.filter(is_odd).batch(7), [("filter", 600, 300), ("batch", 300, 43)]),
        (
            lambda p: p.skip(9).shuffle(seed=1).filter(bool),
            [("skip", 600, 591), ("shuffle", 591, 591), ("filter", 591, 591)],
        ),
        (lambda p: p.shuffle().take(50), [("shuffle", 600, 600), ("take", 600, 50)]),
        (lambda p: p.flatmap(range).skip(5), [("flatmap", 600, 179_700), ("skip", 179_700, 179_695)]),
        (lambda p: p.stream().filter(is_odd), [("stream", 600, 600), ("filter", 600, 300)]),
        (
            lambda p: p.skip(100).random_split({0: 1, 1: 4}, 0, target=0, stratify=is_odd),
            [("skip", 600, 500), ("random_split", 500, 100)],
        ),
    ],
)
def test_each_stage_is_counted_once_however_the_jobs_are_cut(file, tmp_path, chain, expected):
    pipe = chain(file("".join(f"{number:300}\n" for number in range(600))).read_lines().map(int))
    assert flows(pipe.save(tmp_path / "saved", version="1")) == SOURCE + expected


def test_two_branches_of_one_source_and_an_append(file, tmp_path):
    def save():
        lines = cp.files(tmp_path / "*.txt").read_lines()
        return (lines.filter(str.isdigit) + lines.filter(str.isalpha)).save(tmp_path / "saved", append=True)

    file("1\n2\na\n", "a.txt")
    assert flows(save()) == [("read_lines", None, 6), ("filter", 3, 2), ("filter", 3, 1)]
    file("b\n", "b.txt")
    assert flows(save()) == [("read_lines", None, 8), ("filter", 4, 2), ("filter", 4, 2)]


def test_a_folder_of_an_earlier_release_has_all_but_the_stages():
    folders = [path.parent for path in (ROOT / "tests/stored/saved-1").rglob("manifest.json")]
    for saved in map(cp.load, folders):
        assert flows(saved) == [("load", None, len(saved))] and saved.report()["records"] == len(saved)
    assert folders


def test_names_stay_text(file):
    name = "<img src=x onerror=a>&amp;$x$\x1b[2J\n.txt"
    report = file("a\n", name.replace("[", "(")).read_lines().filter(lambda line: True).report()

    class Page(HTMLParser):
        tags, texts = set(), []

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)

        def handle_data(self, text):
            self.texts.append(text)

    Page().feed(report._repr_html_())
    assert Page.tags == {"div", "p", "table", "tr", "th", "td"} and "filter(<lambda>)" in Page.texts
    for shown in (" ".join(Page.texts), str(report)):
        assert "<img src=x onerror=a>&amp;$x$\\x1b(2J\\n.txt" in shown
    assert report["files"][0]["file"].endswith("\x1b(2J\n.txt")


def test_stats_of_files_and_folders(tmp_path, capsys, file):
    def stats(*arguments):
        assert main(["stats", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    for number in range(30):
        write(tmp_path, f"{number:02}.jsonl", [{"id": "xyz", "text": "a" * number}])
    files = tmp_path / "*.jsonl"
    assert json.loads(stats(files, "--json"))["characters"] == 435 + 90
    assert json.loads(stats(files, "--json", "--text", "text"))["characters"] == 435
    assert "(10 other files)" in stats(files)
    saved = read(tmp_path).save(tmp_path / "saved")
    assert stats(tmp_path / "saved") == f"{saved.report()}\n"
    file("", "empty.txt")
    assert stats(tmp_path / "empty.txt").startswith("0 records")
