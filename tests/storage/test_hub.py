"""`cp.hub` and hf:// URLs, against an imitation of the Hub."""

import gzip
import io
import json
import pickle
import time
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from corpuspipes._cli import main
from tests.chains import flat
from tests.corpora import assert_seeks
from tests.helpers import Child, files_in, on_ranks

pytestmark = [pytest.mark.needs("huggingface_hub"), pytest.mark.filterwarnings("ignore:A global shuffle over remote")]

TOKEN = "hf_made_up_token"


def rows_of(*numbers):
    return [{"id": str(number), "text": f"text {number}"} for number in numbers]


def encoded(path, rows):
    table, output = pa.Table.from_pylist(rows), io.BytesIO()
    if path.endswith(".gz"):
        return gzip.compress(encoded(path[:-3], rows))
    if path.endswith(".parquet"):
        pq.write_table(table, output, row_group_size=3)
    elif path.endswith(".arrow"):
        with pa.ipc.new_stream(output, table.schema) as writer:
            writer.write_table(table, 3)
    elif path.endswith("sv"):
        lines = [list(rows[0]), *(row.values() for row in rows)]
        output.write("".join(",\t"[path.endswith("tsv")].join(line) + "\n" for line in lines).encode())
    else:
        text = json.dumps(rows, indent=1) if "array" in path else "\n".join(map(json.dumps, rows))
        output.write(text.encode())
    return output.getvalue()


def shards(count, size=10, suffix="parquet"):
    paths = [f"data/train-{number:05}-of-00099.{suffix}" for number in range(count)]
    return {path: encoded(path, rows_of(*range(n * size, (n + 1) * size))) for n, path in enumerate(paths)}


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "jsonl", "json", "array.json", "json.gz", "csv", "tsv"])
def test_each_kind_of_file(hub, suffix):
    hub.push("me/birds", shards(2, suffix=suffix) | {"README.md": "# Birds", ".gitattributes": "x"})
    assert_seeks(cp.hub("me/birds"), rows_of(*range(20)))
    texts = cp.hub("me/birds", columns="text")
    assert list(iter(texts))[11] == "text 11"
    assert texts.locate(11) == [(f"hf://datasets/me/birds/data/train-00001-of-00099.{suffix}", 1)]


def test_text_and_the_settings_of_a_card(hub, tmp_path):
    configs = [
        {"config_name": "lines", "data_files": "a b#.txt", "default": True},
        {"config_name": "table", "data_files": "*.csv", "sep": ";"},
        {"config_name": "paragraphs", "data_files": "*.txt", "sample_by": "paragraph"},
        {"config_name": "bare", "data_files": "*.csv", "header": None},
    ]
    hub.push("me/birds", {"a b#.txt": "kite\n\nowl\n", "a.csv": "x,y;z\n1,2;3\n"}, configs)
    assert list(cp.hub("me/birds").save(tmp_path / "saved")) == [{"text": "kite"}, {"text": ""}, {"text": "owl"}]
    assert list(cp.hub("me/birds", "lines", columns="text")) == ["kite", "", "owl"]
    assert list(cp.hub("me/birds", "table")) == [{"x,y": "1,2", "z": "3"}]
    for name, setting in [("paragraphs", "sample_by"), ("bare", "header")]:
        with pytest.raises(cp.CorpusError, match=f"sets {setting}"):
            cp.hub("me/birds", name)


def config(name, **settings):
    return {"config_name": name, **settings}


def by_split(**paths):
    return [{"split": split, "path": path} for split, path in paths.items()]


LAYOUTS = [
    ("a.csv b.csv sub/c.csv README.md dataset_info.json", None),
    ("train.csv test.csv other.csv", None),
    ("my_train_file.jsonl my-dev.jsonl x_test0.jsonl.gz trainer.jsonl", None),
    ("training.txt train.txt valid.txt validation.txt val_2.txt eval.txt testing.txt", None),
    ("train/a.txt train/deep/b.txt test/a.txt dev_set/a.txt c/my-val/a.txt test.txt", None),
    ("en/train/a.csv de/train-2/a.csv de/x.test/a.csv", None),
    ("data/train-00000-of-00002.parquet data/train-00001-of-00002-abc.parquet data/extra-00000-of-00001.parquet", None),
    ("data/train-00000-of-00001.parquet train.csv test/a.parquet", None),
    ("data/train-0-of-1.parquet data/test-0-of-1.parquet", None),
    ("a.parquet b.parquet c.csv notes.txt", None),
    ("a.parquet a.jsonl", None),
    ("a.json b.jsonl c.csv config.json .hidden.json .git/x.json __pycache__/x.json _mine/x.json", None),
    ("10.txt 9.txt B.txt a.txt a/z.txt", None),
    ("x.arrow y.arrow state.txt", None),
    ("a.csv b.csv", [config("default", data_files="b.csv")]),
    ("a.csv b.csv c.csv", [config("x", data_files=["c.csv", "a*"]), config("y", data_files="*.csv", default=True)]),
    ("d/1.csv d/2.csv t.csv", [config("x", data_files=by_split(train="d/*", held=["t.csv", "d/[2].csv"]))]),
    ("en/train.csv en/test.csv de/a.csv", [config("en", data_dir="en"), config("de", data_dir="de")]),
    ("en/a.csv en/b.csv b.csv", [config("en", data_dir="en", data_files="b.csv")]),
    ("d/a/1.jsonl d/b/c/2.jsonl d/.h/3.jsonl d/__x/4.jsonl d/5.jsonl", [config("default", data_files="d/**/*.jsonl")]),
    ("d/a/1.txt d/b/2.txt d/3.txt", [config("all", data_files="d/**"), config("two", data_files="d/*/*")]),
    (".data/a.csv b.csv", [config("default", data_files=".data/*.csv")]),
]


@pytest.mark.needs("datasets")
def test_the_files_are_those_that_datasets_chooses(hub, tmp_path):
    def theirs():
        import datasets

        found = {}
        for number, (_, configs) in enumerate(LAYOUTS):
            folder = tmp_path / str(number)
            for name in [None] if configs is None else [one["config_name"] for one in configs]:
                builder = datasets.load_dataset_builder(str(folder), name, cache_dir=tmp_path / "hf")
                for split, paths in builder.config.data_files.items():
                    found[number, name, str(split)] = [Path(path).relative_to(folder).as_posix() for path in paths]
        return found

    for number, (paths, configs) in enumerate(LAYOUTS):
        name = f"me/layout{number}"
        hub.push(name, {path: encoded(path, rows_of(1)) for path in paths.split() if path != "README.md"}, configs)
        for path, data in hub.repositories[name]["main"].files.items():
            (tmp_path / str(number) / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / str(number) / path).write_bytes(data)
    expected = Child(theirs).result()
    assert len(expected) > 35
    for (number, name, split), paths in expected.items():
        pipe = cp.hub(f"me/layout{number}", name, split)
        ours = [pipe.locate(position)[0][0].split("/", 5)[5] for position in range(len(pipe))]
        assert ours == paths, LAYOUTS[number]
        splits = [key[2] for key in expected if key[:2] == (number, name)]
        with pytest.raises(ValueError, match="has no split 'none'") as error:
            cp.hub(f"me/layout{number}", name, "none")
        assert sorted(str(error.value).partition("[")[2].partition("]")[0].split(", ")) == sorted(map(repr, splits))


def test_what_is_not_there_or_cannot_be_read(hub):
    hub.push("me/two", {"a.csv": "x\n"}, [config("a", data_files="a.csv"), config("b", data_files="b.csv")])
    hub.push("me/script", {"script.py": "raise SystemExit", "a.csv": "x\n"})
    hub.push("me/script", {"en/test/0000.parquet": encoded(".parquet", rows_of(1))}, branch="refs/convert/parquet")
    hub.push("me/pictures", {"1.jpg": "", "2.jpg": "", "labels.csv": "x\n"})
    hub.push("me/zipped", {"a.csv": "x\n", "b.csv": "x\n", "more.zip": ""})
    for arguments, options, words in [
        (["me/two"], {}, r"several configs. Choose one of \['a', 'b'\]"),
        (["me/two", "c"], {}, r"no config 'c'. Choose one of \['a', 'b'\]"),
        (["me/two", "b"], {}, "names b.csv, which is not there"),
        (["me/two", "a"], {"revision": "v9"}, "has no revision 'v9'"),
        (["me/none"], {}, "private, or does not exist"),
        (["me/script"], {}, "script.py, which is never run.*refs/convert/parquet"),
        (["me/pictures"], {}, "'jpg': 2"),
        (["me/zipped"], {}, "'zip': 1.*unpack"),
    ]:
        with pytest.raises((cp.CorpusError, ValueError, FileNotFoundError), match=words):
            cp.hub(*arguments, **options)
    assert list(cp.hub("me/script", "en", "test", revision="refs/convert/parquet")) == rows_of(1)


def test_the_token_opens_a_gate_and_goes_to_the_hub_alone(hub, server, monkeypatch, torch_home):
    hub.push("me/gated", shards(1, suffix="jsonl"))
    hub.gated["me/gated"], path = TOKEN, "data/train-00000-of-00099.jsonl"
    with pytest.raises(cp.DownloadError, match=f"accept its terms at {hub.url}/datasets/me/gated.*HF_TOKEN"):
        list(cp.hub("me/gated"))
    given = cp.files(f"hf://datasets/me/gated/{path}", storage_options={"token": TOKEN}).read_jsonl()
    assert len(given) == 10
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    pipes = [given, cp.hub("me/gated"), cp.files(f"{hub.url}/datasets/me/gated/resolve/main/{path}").read_jsonl()]
    assert [list(pipe) for pipe in pipes] == [rows_of(*range(10))] * 3
    assert {login for kind, login in hub.logins if kind == "cdn"} == {None}
    server.files["a.txt"] = b"a\n"
    assert list(cp.files(server.url("a.txt")).read_lines()) == ["a"]
    assert not any("Authorization" in request.headers for request in server.requests)
    stored = [pickle.dumps(pipes), *(path.read_bytes() for path in files_in(torch_home))]
    assert not any(secret in data for data in stored for secret in (TOKEN.encode(), b"Signature"))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_one_listing_at_one_commit(hub, method):
    hub.push("me/birds", shards(4) | {f"data/other-{number:05}-of-00001.txt": "" for number in range(1500)})
    pipe = cp.hub("me/birds", columns="id")
    hub.push("me/birds", shards(1, 3))
    batches = DataLoader(pipe, 5, num_workers=2, multiprocessing_context=method)
    assert sorted(map(int, flat(batches))) == list(range(40))
    assert hub.requests["api"] == 3 and len(pickle.dumps(pipe)) < 3000


def test_a_state_remembers_its_commit_on_two_ranks(hub):
    first = hub.push("me/birds", shards(3))

    def loader(state=None, allow_changes=False, **options):
        pipe = cp.hub("me/birds", columns="id", **options).shuffle(by="blocks", window=2)
        made = cp.ResumableLoader(pipe, 2, allow_changes=allow_changes)
        if state:
            made.load_state_dict(state)
        return made

    seen, state = flat(islice(begun := loader(), 4)), begun.state_dict()
    hub.push("me/birds", shards(4))
    with pytest.raises(cp.StateError, match=f'1 more file. It was made at revision="{first}" of me/birds'):
        loader(state)
    for count, options in [(30, {"revision": first}), (40, {"allow_changes": True})]:
        rest = flat(on_ranks(2, lambda options=options: flat(loader(state, **options))))
        assert sorted(map(int, seen + rest)) == list(range(count))


def test_a_known_commit_is_not_asked_for_again_and_serves_offline(hub, monkeypatch):
    commit = hub.push("me/birds", shards(2, suffix="json.gz"))
    assert len(cp.hub("me/birds")) == len(cp.hub("me/birds", revision=commit)) == 20
    hub.requests.clear()
    assert cp.hub("me/birds", revision=commit).to_map_dataset()[19] == rows_of(19)[0]
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    assert list(cp.hub("me/birds")) == rows_of(*range(20)) and not hub.requests
    with pytest.raises(cp.DownloadError, match="has not been listed yet"):
        cp.hub("me/other")


def test_faults_are_retried_and_a_signed_url_is_renewed(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    hub.push("me/birds", shards(1, 30))
    hub.faults.update(api=[429, 503, None, 429, 502], resolve=[429, 500], cdn=[503, None, 416])
    rows = cp.hub("me/birds").to_map_dataset()
    assert rows[0] == rows_of(0)[0] and not any(hub.faults.values())
    hub.requests.clear()
    assert rows[10] == rows_of(10)[0] and hub.requests.keys() == {"cdn"}
    hub.signature += 1
    assert rows[20] == rows_of(20)[0] and hub.requests["resolve"] == 1
    hub.faults["cdn"] = [416] * 99
    with pytest.raises(cp.DownloadError, match="HTTP 416"):
        rows[29]


def test_one_column_is_all_that_is_fetched(hub):
    wide = [row | {"padding": f"{number:x}" * 5000} for number, row in enumerate(rows_of(*range(30)), 10**9)]
    pq.write_table(pa.Table.from_pylist(wide), output := io.BytesIO(), row_group_size=10, compression="none")
    hub.push("me/birds", {"train.parquet": output.getvalue()})
    assert len(list(cp.hub("me/birds", columns="text"))) == 30
    assert hub.sent < len(output.getvalue()) / 100


def test_urls_and_the_command_line(hub, capsys):
    commit = hub.push("me/birds", shards(3) | {"data/.x.parquet": ""}, [config("all", data_files=by_split(test="*/*"))])
    hub.push("me/birds", shards(1), branch="refs/pr/1")
    for pattern, count in [
        ("/data/*.parquet", 30),
        ("/**/train-*", 30),
        (f"@{commit}/data/train-0000{{1..2}}-of-00099.parquet", 20),
        ("@refs/pr/1/data/*", 10),
        ("@refs%2Fpr%2F1/data/*", 10),
    ]:
        hub.requests.clear()
        assert len(list(cp.files(f"hf://datasets/me/birds{pattern}").read_parquet())) == count
        assert hub.requests["api"] <= 2
    with pytest.raises(FileNotFoundError, match="No file matches"):
        list(cp.files("hf://datasets/me/birds/none/*").read_parquet())
    chosen = ["--config", "all", "--split", "test", "--columns", "id"]
    assert main(["head", "hf://datasets/me/birds", *chosen, "-n", "1", "--offset", "25"]) == 0
    assert main(["index", "hf://datasets/me/birds/data/*1-of*.parquet"]) == 0
    assert capsys.readouterr().out == '"25"\n10\n'
