"""Files behind HTTP, on a loopback server that misbehaves."""

import gzip
import json
import os
import signal
import threading
import time
import traceback
import warnings

import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from corpuspipes._storage import retry
from tests.corpora import assert_seeks, encode, jsonl, read, rows, stored
from tests.helpers import Child, files_in, on_ranks, zip_of
from tests.range_server import RangeServer, replying, serving

pytestmark = pytest.mark.filterwarnings("ignore:A global shuffle over remote files")

ROWS = rows(6000)
TEXT = jsonl(ROWS)
OTHER = TEXT.replace(b"a", b"b")
KINDS = ["jsonl", "gz", "parquet"]
SECRET = "s3cr3t-t0ken"


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(retry, "_BACKOFF_SECONDS", 0.001)
    with RangeServer() as server:
        server.files["a.jsonl"] = TEXT
        yield server


def pipe_of(web, name="a.jsonl", **options):
    return read(cp.files(web.url(name), **options), name.partition("?")[0].rpartition(".")[2])


def shards(web, suffix, size=2000):
    web.files.update({f"{i:02}.{suffix}": encode(ROWS[size * i : size * (i + 1)], suffix) for i in range(3)})
    return f"{{00..02}}.{suffix}"


@pytest.mark.parametrize("suffix", [*KINDS, "zst", "xz", "bz2"])
def test_every_kind_streams_with_no_copy_and_then_seeks(web, torch_home, suffix):
    name = shards(web, suffix, 700)
    assert list(iter(pipe_of(web, name))) == ROWS[:2100]
    assert {path.suffix for path in stored(torch_home)} <= {".footer"}
    assert suffix == "parquet" or len(web.requests) == 3
    assert_seeks(pipe_of(web, name, keep="compressed"), ROWS[:2100])
    kinds = {"jsonl": {".checkpoints"}, "parquet": {".footer"}}.get(suffix, {".checkpoints", ".zst"})
    assert {path.suffix for path in stored(torch_home)} == {".counts", *kinds}
    web.forget()
    assert len(pipe_of(web, name)) == 2100
    assert web.sizes == [1, 1, 1]


@pytest.mark.parametrize("suffix", KINDS)
def test_the_next_file_is_asked_for_only_once_half_of_this_one_is_read(web, suffix):
    records = iter(pipe_of(web, shards(web, suffix)))
    assert [next(records) for _ in range(900)] == ROWS[:900]
    assert {request["name"] for request in web.requests} == {f"00.{suffix}"}
    assert [next(records) for _ in range(1099)] == ROWS[900:1999]
    deadline = time.monotonic() + 60
    while f"01.{suffix}" not in {request["name"] for request in web.requests}:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_the_other_readers(web, suffix):
    texts = [row["text"] for row in ROWS[:3000]]
    cases = [
        ("read_json", {}, json.dumps(texts), texts),
        ("read_paragraphs", {}, "\r\n\r\n".join(texts), texts),
        ("read_lines", {}, "\r".join(texts), texts),
        ("read_csv", {"header": True, "columns": "text"}, "\ufefftext\n" + "\n".join(texts), texts),
        ("read_jsonl", {"on_error": "skip", "columns": "text"}, "{\n" + jsonl(ROWS[:3000]).decode(), texts),
    ]
    for reader, options, text, expected in cases:
        web.files[reader + suffix] = (gzip.compress if suffix else bytes)(text.encode())
        files = cp.files(web.url(reader + suffix), keep="compressed")
        with warnings.catch_warnings(action="ignore"):
            assert list(iter(getattr(files, reader)(**options))) == expected
            assert_seeks(getattr(files, reader)(**options), expected)
    assert list(cp.files(web.url(f"read_json{suffix}")).read_text()) == [json.dumps(texts)]


def test_a_member_of_a_remote_archive_is_unpacked_once(web, torch_home):
    web.files["a.zip"] = zip_of({"a.txt": "1\n2\n"})
    inodes = []
    for _ in range(2):
        assert list(cp.files(web.url("a.zip")).unpack("a.txt").read_lines()) == ["1", "2"]
        inodes.append({path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in stored(torch_home)})
    assert inodes[0] == inodes[1]


def test_a_shuffle_by_blocks_asks_for_a_window_at_once_and_does_not_warn(web):
    pipe = pipe_of(web, shards(web, "jsonl")).build_index()
    together = threading.Barrier(3, timeout=30)
    web.usually = lambda handler: (together.wait(), handler.serve())
    with warnings.catch_warnings(action="error"):
        assert sorted(row["id"] for row in pipe.shuffle(by="blocks")) == list(range(6000))


def test_a_run_of_records_is_one_request(web):
    pipe = pipe_of(web).build_index()
    web.forget()
    assert list(iter(pipe.skip(1000).take(4000))) == ROWS[1000:5000]
    assert web.sizes == [len(jsonl(ROWS[1000:5000]))]
    assert web.requests[0]["headers"]["If-Match"] == web.etag(TEXT)


def test_parquet_fetches_only_its_columns(web):
    web.files["a.parquet"] = data = encode(rows(1000, width=1000), "parquet")
    assert list(cp.files(web.url("a.parquet")).read_parquet(columns="id")) == list(range(1000))
    assert sum(web.sizes) < len(data) / 10


@pytest.mark.parametrize("suffix", KINDS)
def test_cuts_busy_replies_and_wrong_ranges_are_retried(web, suffix):
    name = f"a.{suffix}"
    web.files[name] = encode(ROWS, suffix)
    faults = [replying(503), serving(cut_at=70_000), replying(429, Retry_After="0.01"), serving(), serving(cut_at=0)]
    web.scripts[name] = [*faults, serving(), serving(shift=1), serving(), serving(), replying(500), serving()] * 2
    assert list(iter(pipe_of(web, name))) == ROWS
    assert_seeks(pipe_of(web, name), ROWS)


@pytest.mark.parametrize("how", [{}, {"ranges": False}, {"headers": {"ETag": None}}], ids=str)
def test_a_cut_stream_goes_on_where_it_was(web, how):
    web.usually, web.scripts["a.jsonl"] = serving(**how), [serving(cut_at=200_001, **how)]
    assert list(iter(pipe_of(web))) == ROWS


def test_a_stall_is_retried(web):
    web.scripts["a.jsonl"] = [lambda handler: time.sleep(1)]
    assert list(iter(pipe_of(web, storage_options={"timeout": 0.3}))) == ROWS


def test_a_server_that_keeps_failing_is_an_error_that_repeats(web):
    web.usually, web.scripts["a.jsonl"] = replying(503), [serving(cut_at=200_000)]
    records = iter(pipe_of(web))
    for _ in range(2):
        with pytest.raises(cp.DownloadError, match=r"a\.jsonl: HTTP 503"):
            list(records)


@pytest.mark.parametrize(
    "how",
    [{}, {"conditions": False}, {"headers": {"ETag": None}}, {"ranges": False}],
    ids=["If-Match", "ETag compared", "no validator", "no ranges"],
)
def test_a_file_that_changes_during_a_stream_is_never_spliced(web, how):
    def cut_and_change(handler):
        handler.serve(cut_at=200_000, **how)
        web.files["a.jsonl"] = TEXT[:50_000] + OTHER[50_000:]

    web.usually, web.scripts["a.jsonl"] = serving(**how), [cut_and_change]
    with pytest.raises(cp.FileChanged, match=r"a\.jsonl changed"):
        list(iter(pipe_of(web)))


@pytest.mark.parametrize("suffix", KINDS)
def test_a_changed_file_is_refused_by_its_pipe_and_read_anew_by_the_next(web, suffix):
    name = shards(web, suffix)
    pipe = pipe_of(web, name).build_index()
    web.files[f"01.{suffix}"] = encode(rows(10, 9000), suffix)
    if suffix == "gz":  # Its copy is whole, and of the version that was counted.
        assert pipe.to_map_dataset()[3999] == ROWS[3999]
    else:
        with pytest.raises(cp.FileChanged):
            pipe.to_map_dataset()[3999]
    assert_seeks(pipe_of(web, name), [*ROWS[:2000], *rows(10, 9000), *ROWS[4000:]])


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("at_first", [False, True], ids=["never", "only at first"])
def test_a_server_that_ignores_ranges_gets_one_download(web, suffix, at_first):
    name = f"a.{suffix}"
    web.files[name], web.usually = encode(ROWS, suffix), serving(ranges=False)
    web.scripts[name] = [serving()] * at_first
    for _ in range(2):
        assert_seeks(pipe_of(web, name), ROWS)
    assert len([request for request in web.requests if "Range" not in request["headers"]]) == 1
    assert len(web.requests) <= 4


@pytest.mark.parametrize(
    "headers",
    [{"ETag": None}, {"ETag": 'W/"1"'}, {"ETag": None, "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}],
    ids=["none", "weak", "a date"],
)
def test_other_validators(web, headers):
    web.usually = serving(headers=headers)
    assert_seeks(pipe_of(web), ROWS)
    web.files["a.jsonl"] = jsonl(ROWS[5:])
    assert_seeks(pipe_of(web), ROWS[5:])


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_content_coding(web, name):
    web.files[name], web.usually = gzip.compress(TEXT), serving(headers={"Content-Encoding": "gzip"})
    assert list(iter(pipe_of(web, name))) == ROWS
    assert_seeks(pipe_of(web, name), ROWS)


def test_a_body_of_no_stated_length_and_an_empty_file(web):
    web.files["empty.jsonl"] = b""
    assert list(pipe_of(web, "empty.jsonl")) == []
    web.files["a.gz"] = encode(ROWS, "gz")
    for name, ranges in (("a.jsonl", False), ("a.gz", True)):
        web.usually = serving(ranges=ranges, headers={"Content-Length": None})
        assert_seeks(pipe_of(web, name), ROWS)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (replying(404), "HTTP 404. Check the URL"),
        (replying(401), "HTTP 401.*storage_options"),
        (replying(200, b"<!DOCTYPE html><p>Sign in", Content_Type="text/html"), "an HTML page"),
        (replying(200, b"x", Content_Encoding="br"), "the coding 'br'"),
        (replying(302, Location=f"/a.jsonl?sig={SECRET}"), "too many redirects"),
        (lambda handler: setattr(handler, "close_connection", True), "Try again"),
    ],
    ids=["404", "401", "a page", "a coding", "a loop", "no reply"],
)
def test_errors_name_the_cause_and_no_secret(web, reply, message):
    web.usually = reply
    pipe = pipe_of(web, f"a.jsonl?sig={SECRET}", storage_options={"headers": {"X-Key": SECRET}})
    for work in (len, lambda pipe: next(iter(pipe))):
        with pytest.raises(cp.DownloadError, match=message) as caught:
            work(pipe)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
        assert caught.value.__context__ is None


def test_a_malformed_header_is_not_shown(web):
    with pytest.raises(cp.DownloadError, match="storage_options") as caught:
        len(pipe_of(web, storage_options={"headers": {"Authorization": f"Bearer {SECRET}\n"}}))
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("suffix", KINDS)
def test_secrets_reach_no_stored_file_and_no_other_host(web, torch_home, suffix):
    with RangeServer() as other:
        name = shards(other, suffix, 100)
        web.usually = lambda handler: handler.reply(302, headers={"Location": other.url(handler.name)})
        url = web.url(f"{name}?key={SECRET}").replace("//", f"//me:{SECRET}@")
        pipe = read(cp.files(url, storage_options={"headers": {"X-Key": SECRET, "Authorization": SECRET}}), suffix)
        assert_seeks(pipe, ROWS[:300])
        assert {(seen["headers"]["X-Key"], seen["headers"]["Authorization"]) for seen in web.requests} == {
            (SECRET,) * 2
        }
        assert not [
            seen for seen in other.requests if SECRET in str(seen["headers"]) or "Authorization" in seen["headers"]
        ]
    assert SECRET not in repr(pipe) + str(pipe.locate(0)) and f"00.{suffix}" in str(pipe.locate(0))
    assert not [path for path in files_in(torch_home) if SECRET.encode() in bytes(path) + path.read_bytes()]


def test_a_new_signature_keeps_the_index_and_another_query_does_not(web, torch_home):
    for query, indexes in (("X-Amz-Signature=1&id=1", 1), ("X-Amz-Signature=2&id=1", 1), ("id=2", 2)):
        assert len(pipe_of(web, f"a.jsonl?{query}")) == len(ROWS)
        assert len(stored(torch_home)) == indexes


def test_offline_asks_nobody_and_a_mirror_does_not_apply(web, mirror, monkeypatch):
    name = shards(web, "gz", 100)
    assert len(pipe_of(web, name, keep="compressed")) == 300
    web.forget()
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    assert_seeks(pipe_of(web, name), ROWS[:300])
    with pytest.raises(cp.DownloadError, match="CORPUSPIPES_OFFLINE"):
        len(pipe_of(web))
    assert web.requests == mirror.requests == []


def test_arguments_that_cannot_work_say_what_does(web):
    with pytest.raises(ValueError, match="Use braces"):
        cp.files(web.url("*.jsonl"))
    with pytest.raises(ValueError, match='inside "headers"'):
        cp.files(web.url("a.jsonl"), storage_options={"Authorization": SECRET})


@pytest.mark.parametrize("files", [1, 3])
def test_a_global_shuffle_stays_global_and_warns_once(web, file, files):
    pipe = pipe_of(web, shards(web, "jsonl") if files == 3 else "a.jsonl").map(dict).shuffle(seed=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert list(pipe) == list(pipe) == list(file(TEXT).read_jsonl().shuffle(seed=1))
    assert len([warning for warning in caught if 'shuffle(by="blocks")' in str(warning.message)]) == 1


def all_three(web):
    first, second, third = (pipe_of(web, shards(web, suffix, 300), keep="compressed") for suffix in KINDS)
    return first + second + third, sorted(list(range(900)) * 3)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_after_the_parent_has_used_the_connection(web, start):
    pipe, expected = all_three(web)
    assert len(pipe) == len(expected)
    loader = DataLoader(pipe, 300, shuffle=True, num_workers=2, collate_fn=list, multiprocessing_context=start)
    assert sorted(row["id"] for batch in loader for row in batch) == expected


def test_two_ranks_on_a_cold_cache(web):
    pipe, expected = all_three(web)

    def epoch(*rank):
        return [row["id"] for batch in cp.ResumableLoader(pipe, 150, shuffle=True, collate_fn=list) for row in batch]

    assert sorted(number for share in on_ranks(2, epoch) for number in share) == expected


@pytest.mark.parametrize("suffix", ["jsonl", "gz"])
def test_a_kill_in_the_middle_of_a_fetch(web, suffix):
    name, reached = f"a.{suffix}", threading.Event()
    web.files[name] = encode(ROWS, suffix)

    def stall(handler):
        if handler.headers["Range"] == "bytes=0-0" or int(handler.headers.get("Range", "-9999999").split("-")[1]) < 1e5:
            return handler.serve()
        handler.serve(cut_at=100_000)
        reached.set()
        return time.sleep(5)

    web.usually = stall
    child = Child(lambda: len(pipe_of(web, name, keep="compressed")))
    assert reached.wait(60)
    os.kill(child.process.pid, signal.SIGKILL)
    assert child.result() is None
    web.usually = serving()
    assert_seeks(pipe_of(web, name, keep="compressed"), ROWS)


@pytest.mark.needs("fsspec")
def test_a_zips_member_that_is_replaced_by_one_of_its_size_is_indexed_anew(tmp_path):
    for text in ("ab\ncd\n", "a\nbcd\n"):
        (tmp_path / "a.zip").write_bytes(zip_of({"a.txt": text.encode()}))
        lines = cp.files(f"zip://a.txt::{tmp_path}/a.zip").read_lines().to_map_dataset()
        assert [lines[0], lines[1]] == text.split()


@pytest.mark.needs("fsspec")
@pytest.mark.parametrize("name", ["a.txt", "*.txt"])
def test_a_store_that_tells_only_sizes_does_not_hide_a_change(tmp_path, name):
    from fsspec import register_implementation
    from fsspec.implementations.local import LocalFileSystem

    class Terse(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("terse://")

        def info(self, path, **options):
            facts = super().info(path, **options)
            return {key: facts[key] for key in ("name", "size", "type")}

    register_implementation("terse", Terse, clobber=True)
    for text in ("", "ab\ncd\n", "abcde\n", "a\nb\nc\n"):
        (tmp_path / "a.txt").write_text(text)
        lines = cp.files(f"terse://{tmp_path}/{name}").read_lines().to_map_dataset()
        assert [lines[i] for i in range(len(lines))] == text.split()
