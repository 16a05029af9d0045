import gzip
import io
import json
import os
import re
import shlex
import subprocess
import sys

import pytest

import corpuspipes as cp
from corpuspipes._cli import arguments, main
from corpuspipes._storage import progress
from corpuspipes.datapipes._file_stage import READERS
from corpuspipes.datasets import DATASETS
from tests.helpers import python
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


def test_the_files_of_a_glob_choose_its_format(run, file):
    file('{"a": 1}\n{"a": \n', "d/a.jsonl")
    assert run("head 'd/*' -n 1") == '{"a": 1}\n'
    run("verify 'd/*'", 1)
    file("notes", "d/notes.txt")
    assert "several formats (jsonl, lines)" in run("head 'd/*'", 1)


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
    file("1\n", "b.jsonl")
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


def test_the_quick_commands_import_no_torch():
    script = """
import contextlib, sys
from corpuspipes._cli import main
for line in ("--version", "-h", "head -h", "list", "cache", "prune"):
    with contextlib.suppress(SystemExit):
        assert main(line.split()) == 0
assert "torch" not in sys.modules
"""
    assert python("-c", script).stdout.startswith(f"corpuspipes {cp.__version__}\nusage")


def test_list_gives_each_datasets_summary(run):
    summaries = [[name, function.__doc__.splitlines()[0]] for name, function in DATASETS.items()]
    assert [line.split(maxsplit=1) for line in run("list").splitlines()] == summaries


def test_every_reader_and_option_has_a_flag_with_help():
    assert list(arguments.FORMATS) == list(READERS)
    assert set(arguments.FILE_OPTIONS) == {name for reader in READERS.values() for name in reader.options()}
    (commands,) = (action.choices for action in arguments.parser()._actions if isinstance(action.choices, dict))
    assert all(action.help for command in commands.values() for action in command._actions)


@pytest.mark.needs("tokenizers")
def test_a_saved_folder(run, file, tmp_path, capsys):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"red": 0, "kite": 1, "owl": 2}, "owl"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    rows = file("red kite,a\nowl,b\n", "a.csv").read_csv()
    rows.tokenize(tokenizer, text=0).save("prep"), rows.tokenize(tokenizer, text=0).pack(2).save("rows")
    assert run("head prep --offset 1") == '{"input_ids": [2]}\n'
    assert run("head prep -n 1 --tokenizer tokenizer.json") == run("head prep -n 1 --tokenizer .")
    assert json.loads(run("head rows -n 1 --tokenizer ."))["input_ids"] == "red kite"
    assert "decodes token ids" in run("head a.csv --tokenizer .", 1) and "takes no --header" in run(
        "head prep --header", 1
    )
    assert all(fact in run("info prep") for fact in ("records: 2", "tokens: 3", "  read_csv\n  tokenize("))
    (part,) = (tmp_path / "prep").glob("*.arrow")
    assert run("verify prep") == f"{part}\tok\t2\n"
    part.write_bytes(part.read_bytes().replace(b"a.csv", b"b.csv"))
    assert main(["verify", "prep"]) == 1 and f"{part}\t1 bad" in capsys.readouterr().out


def test_users_words_and_names_stay_as_they_are(run, file, capsys):
    name = "use read_csv() header=True \x1b(2J\n.jsonl"
    file("{\n", name)
    assert "/use read_csv() header=True \\x1b(2J\\n.jsonl, line 1" in run(shlex.join(["head", name]), 1)
    assert main(["verify", name]) == 1
    out = capsys.readouterr().out
    assert out.count("header=True \\x1b(2J\\n.jsonl") == len(out.splitlines()) == 2 and "\x1b" not in out
    file('"a\\u009b"\n', "b.jsonl")
    assert run("head b.jsonl") == '"a\\u009b"\n'


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_one_large_file_shows_its_bytes_and_the_time_left(file, tmp_path, monkeypatch, name):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "_WORTH_A_BAR", 1000)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_A_BAR", 0)
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    text = b"".join(b"%d\n" % number for number in range(20_000))
    lines = file(gzip.compress(text) if name.endswith("gz") else text, name).read_lines()
    assert sum(1 for _ in lines) == 20_000 and set(re.findall(r"(\w+) a\.txt", screen.getvalue())) <= {"Checking"}
    lines.save(tmp_path / "saved").to_map_dataset(), len(lines)
    for title in ("Indexing a.txt", "Saving", *["Saving a.txt.gz", "Unpacking a.txt.gz"] * name.endswith("gz")):
        assert re.search(rf"{title}: .*/[\d.]+k \[[\d:]+<.*B/s", screen.getvalue()), title
