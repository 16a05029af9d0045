import gzip
import json
import os
import re
import shlex
import subprocess
import sys

import pytest

import corpuspipes as cp
from corpuspipes._cli import main
from corpuspipes.datasets import DATASETS
from tests.made_up import serve


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        """Return stdout, or for a failure stderr."""
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


def test_list_and_info_fetch_nothing(run, mirror, torch_home):
    assert [line.split()[0] for line in run("list").splitlines()] == list(DATASETS)
    assert all("not cached" in run(f"info {name}") for name in DATASETS)
    info = run("info dbpedia")
    for fact in ("560,000 records", "14 WrittenWork", "CC BY-SA 3.0", "drive.google.com", " 0 bytes"):
        assert fact in info
    assert not mirror.requests
    assert not torch_home.exists()


def test_fetch_then_work_offline(run, mirror, monkeypatch):
    records = serve("Multi30k", mirror, monkeypatch)
    serve("QQP", mirror, monkeypatch)
    assert run("fetch Multi30k QQP --root r").splitlines()[2:] == ["Multi30k\ttest\t70", "QQP\ttrain\t70"]
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    assert "not cached" not in run("info Multi30k --root r")
    lines = run("head Multi30k --root r --split valid --language-pair en de --offset 68 -n 5").splitlines()
    assert [tuple(json.loads(line))[::-1] for line in lines] == records["valid"][68:]


def test_verify_reads_every_byte(run, mirror, monkeypatch, torch_home):
    serve("DBpedia", mirror, monkeypatch)
    assert "fetch DBpedia" in run("verify DBpedia", 1)
    run("fetch DBpedia")
    (table,), (archive,) = torch_home.rglob("*test.csv"), torch_home.rglob("*.tar.gz")
    good = table.read_bytes()
    table.write_bytes(good.replace(b"body", b"edit"))
    assert run("verify DBpedia") == "DBpedia\ttrain\tok\t70\nDBpedia\ttest\tok\t70\n"
    assert table.read_bytes() == good
    archive.write_bytes(b"other")
    assert "--no-verify" in run("verify DBpedia", 1)


def test_index_builds_what_python_then_uses(run, file, tmp_path):
    for name in "ab":
        file("x;y\n1;caf\xe9\n", f"{name}.csv")
    assert run("index '*.csv' --workers 2 --header --delimiter ';' --index-dir idx") == "2\n"
    built = sorted((tmp_path / "idx").rglob("*"))
    assert len(cp.files("*.csv", index_dir="idx").read_csv(header=True, delimiter=";")) == 2
    assert sorted((tmp_path / "idx").rglob("*")) == built
    assert run("head a.csv --header --delimiter ';'") == '{"x": "1", "y": "caf\xe9"}\n'
    assert run("head a.csv --format lines --offset 1") == '"1;caf\xe9"\n'


@pytest.mark.filterwarnings("ignore:.*do not parse")
@pytest.mark.parametrize(
    ("name", "text", "flags", "records"),
    [
        ("a.json", '[{"a": 1, "7": 2}]', "--columns 7", [2]),
        ("a.json", '{"a": 1}\n', "", ['{"a": 1}']),
        ("a.jsonl", '{"a": 1, "b": 2, "c": 3}\n{\n', "--columns b,a --on-error skip --max-bad 1", [{"b": 2, "a": 1}]),
        ("a.jsonl", "1\n{\n", "--on-error skip --max-bad 0.5", [1]),
        ("a.txt", "a\nb\n\nc", "--format paragraphs", ["a\nb", "c"]),
        ("a.txt", b"a\n\xff", "--format text --errors replace", ["a\n\ufffd"]),
        ("a", gzip.compress(b"a\n"), "--compression gzip", ["a"]),
        ("a.csv", '1, "a\\"b"\n', "--escapechar '\\' --skipinitialspace --columns 1", ['a"b']),
        ("a.conll", "-DOCSTART- O\na O\n", "--words-only", [[["a"], ["O"]]]),
    ],
)
def test_the_readers_options_as_flags(run, file, name, text, flags, records):
    file(text, name)
    assert list(map(json.loads, run(f"head {name} {flags}").splitlines())) == records
    assert run(f"index {name} {flags}") == f"{len(records)}\n"


def test_verify_lists_the_bad_places_of_every_file(run, file, capsys, tmp_path):
    file(b"1\n" + b"{\n" * 150 + b'2\n"\xff"\n', "a.jsonl"), file("1\n", "b.json"), file("[1, 2]", "c.json")
    file(gzip.compress(b'1,a\n2,"b\n3,c\n'), "d.csv.gz"), file(gzip.compress(b"a"), "e.txt")
    assert run("verify b.json c.json") == f"{tmp_path}/b.json\tok\t1\n{tmp_path}/c.json\tok\t2\n"
    assert main(["verify", "a.jsonl", "e.txt", "d.csv.gz", "c.json"]) == 1
    out, err = capsys.readouterr()
    places = re.findall(r"/([\w.]+), line (\d+): ", out)
    assert places == [*(("a.jsonl", f"{line}") for line in (*range(2, 152), 153)), ("d.csv.gz", "2")]
    assert all(part in out for part in ("a.jsonl\t151 bad\t2\n", '--compression="gzip"', "c.json\tok\t2\n"))
    assert "3 of 4 files" in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info AGNEWS", "Did you mean AG_NEWS?"),
        ("fetch CC100", "needs --language-code"),
        ("fetch IMDB --split dev", "train, test"),
        ("fetch IMDB --language-code en", "takes no --language-code"),
        ("fetch Multi30k --language-pair de fr", "'de', 'en'"),
        ("fetch IMDB", "HTTP 404"),
        ("head absent.txt", "No file matches"),
        ("head a.csv --header --delimiter ,", "Set --delimiter=';'"),
        ("head a.csv --offset -1", "at least 0"),
        ("head a.csv --encoding nope", "unknown encoding"),
        ("head a.csv --format lines --header", "--header"),
        ("head a.csv --split test", "--split"),
        ("head IMDB --header", "--header"),
        ("index a.csv b.jsonl", "--format"),
        ("index a.csv --workers 0", "at least 1"),
    ],
)
def test_a_mistake_gives_one_message(run, file, mirror, line, message):
    file("x;y\n", "a.csv")
    error = run(line, 1)
    assert error.startswith("corpuspipes: ")
    assert message in error


def test_a_closed_pipe_is_quiet_and_any_text_prints(file, tmp_path):
    file('"\\ud800\u20ac"\n' * 200_000, "a.jsonl")
    command = [sys.executable, "-m", "corpuspipes", "head", tmp_path / "a.jsonl", "-n", "200000"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        assert json.loads(process.stdout.readline()) == "\ud800\u20ac"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
