import gzip
import os
import random
import re
import socket
import sys
import termios
import time
import traceback
import zlib
from email.utils import formatdate
from pathlib import Path

import pytest
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from corpuspipes.datapipes import Downloader, Source
from tests.guard.sitecustomize import ForbiddenAddress
from tests.helpers import Child, files_in, md5
from tests.storage.test_archives import zstd

DATA = random.Random(0).randbytes(200_000)
HTML = {"Content-Type": "text/html; charset=utf-8"}


@pytest.fixture
def get(server, tmp_path):
    """Download `file` from the server, and return the cached bytes."""
    server.files["file"] = DATA

    def get(urls=None, name="file", **options):
        source = Source(name, {server.url(url): value for url, value in (urls or {"file": md5(DATA)}).items()})
        (path,) = Downloader([source], **{"retries": 2} | options).cache(tmp_path / "Set")
        assert path == str(tmp_path / "Set" / name)
        assert not list(tmp_path.rglob("*.part*"))
        return (tmp_path / "Set" / name).read_bytes()

    return get


def ranges(server):
    return [request.headers.get("Range") for request in server.requests]


def cut(at, **options):
    return lambda request: request.serve(cut_at=at, **options)


def test_the_guard_refuses_other_hosts():
    # Only the audit event is raised. No socket is involved.
    with pytest.raises(BaseException, match="only reach loopback") as caught:
        sys.audit("socket.getaddrinfo", "example.invalid", 80, 0, 0, 0)
    assert caught.type.__name__ == ForbiddenAddress.__name__


def test_a_second_run_makes_no_request(get, server):
    assert get() == get() == DATA
    assert len(server.requests) == 1


def test_the_stages_chain_with_torchs_own(server, tmp_path):
    server.files.update({"a b.txt.gz": gzip.compress(b"1\n"), "c.txt": b"2\n"})
    files = IterableWrapper([server.url("a%20b.txt.gz"), server.url("c.txt")]).download().cache(tmp_path).unpack()
    assert [stream.read() for _, stream in files.open_files()] == ["1\n", "2\n"]
    assert list(files.filter(lambda path: "c.txt" in path).read_lines()) == ["2"]


def test_two_urls_of_one_name_do_not_collide(server, tmp_path):
    server.files.update({"a/x.txt": b"1\n", "b/x.txt": b"2\n"})
    downloads = Downloader([server.url("a/x.txt"), server.url("b/x.txt")])
    assert list(downloads.read_lines()) == ["1", "2"]
    assert list(downloads.cache(tmp_path).read_lines()) == ["1", "2"]
    with pytest.raises(ValueError, match="Two downloads"):
        list(Downloader([Source("x.txt", {server.url(f"{name}/x.txt"): None}) for name in "ab"]).cache(tmp_path))


@pytest.mark.parametrize("first", ["a URL", "a URL, before there were claims", "a Source", "an unverified Source"])
def test_a_second_url_of_one_name_gets_a_path_of_its_own(server, tmp_path, first):
    server.files.update({"a/x.txt": b"1\n", "b/x.txt": b"2\n"})
    source = Source("x.txt", {server.url("a/x.txt"): md5(b"1\n" if first == "a Source" else b"")})
    a = Downloader(source if "Source" in first else server.url("a/x.txt"), verify=False).cache(tmp_path)
    b = Downloader(server.url("b/x.txt")).cache(tmp_path)
    assert list(a) == [str(tmp_path / "x.txt")]
    if "claims" in first:
        next(tmp_path.rglob("*.owner")).unlink()
    for _ in range(2):
        paths = [*b, *a]
        assert [Path(path).read_text() for path in paths] == ["2\n", "1\n"]
        assert [list(files.read_lines()) for files in (b, a)] == [["2"], ["1"]]
    assert len(server.requests) == 2


def test_a_url_without_a_hash_is_not_served_anothers_copy(server, tmp_path):
    server.files.update({"v1/x.txt": b"1\n", "v2/x.txt": b"2\n"})
    for version in "12":
        assert list(Downloader([server.url(f"v{version}/x.txt")]).cache(tmp_path).read_lines()) == [version]


def test_cut_connections_resume_for_as_long_as_they_advance(get, server):
    server.scripts["file"] = [cut(20_000)] * 6
    assert get() == DATA
    assert ranges(server) == [None, *(f"bytes={20_000 * i}-" for i in range(1, 7))]


def test_a_stall_resumes(get, server):
    server.scripts["file"] = [lambda request: (request.serve(cut_at=500), time.sleep(3))]
    assert get(timeout=0.5) == DATA
    assert ranges(server) == [None, "bytes=500-"]


def test_the_next_run_continues_a_failed_download(get, server):
    server.scripts["file"] = [cut(1000), cut(0)]
    with pytest.raises(cp.DownloadError, match="broke off after 1,000 bytes"):
        get(retries=0)
    assert get() == DATA
    assert ranges(server)[-1] == "bytes=1000-"


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed(get, server, status):
    times = []
    server.scripts["file"] = [
        lambda request: (times.append(time.monotonic()), request.reply(status, headers={"Retry-After": 1})),
        lambda request: (times.append(time.monotonic()), request.serve()),
    ]
    assert get() == DATA
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("status", "headers", "waits"),
    [
        (429, {"Retry-After": "1.5"}, [1.5]),
        (429, {"Retry-After": "soon"}, []),
        (503, {"Retry-After": "9" * 400}, [310]),
        (503, {"Retry-After": "Mon, 01 Jan 2024 00:00:00 GMT"}, []),
        (429, {"RateLimit": '"api";r=0;t=55'}, [56]),
        (429, {"RateLimit": '"day";r=7;t=9000, "resolvers"; t=299; r=0'}, [300]),
        (429, {"RateLimit": '"api";r=0;t=55', "Retry-After": 2}, [2]),
        (500, {"RateLimit": '"api";r=12;t=55'}, []),
        *((status, {}, []) for status in range(520, 525)),
    ],
)
def test_a_request_is_repeated_after_the_wait_that_is_asked_for(get, server, monkeypatch, status, headers, waits):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    server.scripts["file"] = [lambda request: request.reply(status, headers=headers)]
    assert get() == DATA
    assert slept == waits


BAD_REPLIES = {
    "HTTP 403": lambda request: request.reply(403),
    "HTTP 500": lambda request: request.reply(500),
    r"\(0 bytes": lambda request: request.reply(200),
    r"\(100 bytes": lambda request: request.reply(200, DATA[:100], {"Content-Length": None}),
    f"has md5 {md5(DATA[::-1])}, expected {md5(DATA)}": lambda request: request.reply(200, DATA[::-1]),
    "reply is an HTML page": lambda request: request.reply(200, b"<p>Sign in", HTML),
    "is an HTML page": lambda request: request.reply(200, b"\n<!DOCTYPE html><p>Sign in"),
    "redirects": lambda request: request.reply(302, headers={"Location": "/bad"}),
    "HTTP 206": lambda request: request.reply(206, DATA[5:], {"Content-Range": "bytes 5-199999/200000"}),
}


@pytest.mark.parametrize("cause", BAD_REPLIES)
def test_a_bad_source_is_reported_or_passed_over(get, server, tmp_path, cause):
    server.scripts["bad"] = [BAD_REPLIES[cause]] * 100
    with pytest.raises(cp.DownloadError) as caught:
        get({"bad": md5(DATA), "absent": md5(DATA)}, retries=0)
    assert re.search(f"/bad: .*{cause}.*\n.*/absent: HTTP 404", str(caught.value))
    assert str(caught.value).endswith(str(tmp_path / "Set/file"))
    assert [path.suffix for path in files_in(tmp_path)] == [".lock"]
    assert get({"bad": md5(b"another packing"), "file": md5(DATA)}, retries=0) == DATA


@pytest.mark.parametrize("body", [b"", b"<html><body>Quota"])
def test_nothing_and_html_are_refused_even_unverified(get, server, body):
    server.files["file"] = body
    with pytest.raises(cp.CorruptDownload):
        get(verify=False)


def test_each_source_is_held_to_its_own_hash(get, server):
    server.files["other"] = b"another packing"
    assert get({"absent": md5(DATA), "other": md5(b"another packing")}) == b"another packing"
    with pytest.raises(cp.CorruptDownload):
        get({"file": md5(b"x"), "absent": md5(DATA)}, name="second")


@pytest.mark.parametrize(
    "second",
    [
        lambda request: request.serve(ranges=False),
        lambda request: request.reply(416),
        lambda request: request.reply(206, DATA[7:], {"Content-Range": "bytes 7-199999/200000"}),
        lambda request: request.reply(206, DATA[1000:2000], {"Content-Range": "bytes 1000-1999/200000"}),
    ],
    ids=["ignored", "416", "another range", "a shorter range"],
)
def test_odd_answers_to_a_range_with_no_hash_to_help(get, server, second):
    server.scripts["file"] = [cut(1000), second]
    assert get({"file": None}) == DATA


@pytest.mark.parametrize("hashed", [True, False])
@pytest.mark.parametrize(
    "behaviour",
    [{}, {"if_range": False}, {"headers": {"ETag": None}}, {"headers": {"ETag": 'W/"weak"'}}],
    ids=["If-Range", "If-Range ignored", "no validator", "weak validator"],
)
def test_a_file_that_changes_between_parts_is_not_spliced(get, server, behaviour, hashed):
    def old_version(request):
        server.files["file"] = DATA[::-1]
        request.serve(cut_at=1000, **behaviour)
        server.files["file"] = DATA

    server.scripts["file"] = [old_version, *[cut(None, **behaviour)] * 3]
    assert get({"file": md5(DATA) if hashed else None}) == DATA


@pytest.mark.parametrize("status", [400, 403, 412, 416, 500, 501])
def test_a_server_that_refuses_ranges_is_asked_without_one(get, server, status):
    def refusing(request):
        return request.reply(status) if "Range" in request.headers else request.serve()

    server.scripts["file"] = [cut(1000), refusing, refusing]
    assert get(retries=0) == DATA
    assert ranges(server) == [None, "bytes=1000-", None]


@pytest.mark.parametrize("reply", [(404,), (503,), (200, b"<p>Sign in", HTML)])
def test_a_refusal_of_the_whole_file_keeps_the_part(get, server, reply):
    server.scripts["file"] = [cut(1000), *[lambda request: request.reply(*reply)] * 2]
    with pytest.raises(cp.DownloadError):
        get(retries=0)
    server.scripts.clear()
    assert get() == DATA
    assert server.requests[-1].sent == len(DATA) - 1000


@pytest.mark.parametrize("hashed", [True, False])
def test_a_fresh_date_is_no_validator(get, server, hashed):
    headers = {"ETag": None, "Last-Modified": formatdate(usegmt=True)}

    def old_version(request):
        request.reply(200, DATA[::-1], headers, cut_at=1000)

    server.scripts["file"] = [old_version, *[cut(None, headers=headers)] * 2]
    assert get({"file": md5(DATA) if hashed else None}) == DATA
    assert not any("If-Range" in request.headers for request in server.requests)


def test_a_date_serves_as_the_validator(get, server):
    headers = {"ETag": None, "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    server.scripts["file"] = [cut(1000, headers=headers), cut(None, headers=headers)]
    assert get({"file": None}) == DATA
    assert [request.sent for request in server.requests] == [1000, len(DATA) - 1000]


@pytest.mark.parametrize(("name", "layers"), [("file.gz", 0), ("file.gz", 1), ("file.txt", 1)])
def test_content_encoding(get, server, name, layers):
    content = gzip.compress(DATA) if name.endswith(".gz") else DATA
    server.files["file"] = gzip.compress(content) if layers else content
    server.scripts["file"] = [cut(at, headers={"Content-Encoding": "gzip"}) for at in (1000, None)]
    assert get({"file": md5(content)}, name) == content


CODED = {
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "zstd": zstd.compress,
    "x-gzip": gzip.compress,
    "deflate, gzip": lambda data: gzip.compress(zlib.compress(data)),
    "identity": bytes,
    "UTF-8": bytes,
}


@pytest.mark.parametrize("hashed", [True, False])
@pytest.mark.parametrize("coding", CODED)
def test_every_coding_is_undone(get, server, coding, hashed):
    content = DATA + bytes(3_000_000)
    server.files["file"] = CODED[coding](content)
    server.scripts["file"] = [cut(at, headers={"Content-Encoding": coding}) for at in (1000, None)]
    assert get({"file": md5(content) if hashed else None}) == content


@pytest.mark.parametrize(
    ("coding", "body"),
    [("br", DATA), ("deflate", zlib.compress(DATA)[:-3]), ("deflate", zlib.compress(DATA) + b"x")],
    ids=["unknown", "cut", "overlong"],
)
def test_a_coding_that_is_not_undone_is_refused_unless_the_hash_matches(get, server, tmp_path, coding, body):
    server.scripts["file"] = [lambda request: request.reply(200, body, {"Content-Encoding": coding})] * 2
    with pytest.raises(cp.DownloadError, match=coding):
        get({"file": None})
    assert [path.suffix for path in files_in(tmp_path)] == [".lock"]
    assert get({"file": md5(body)}) == body


@pytest.mark.parametrize(("name", "hash_of"), [("a.gz", "stored"), ("a", "stored"), ("a.txt", "text"), ("a.gz", None)])
def test_an_object_that_google_cloud_storage_would_unpack(get, server, name, hash_of):
    contents = {"stored": gzip.compress(DATA), "text": DATA}

    def storage(request):
        headers = {"x-goog-stored-content-encoding": "gzip"}
        if "gzip" in request.headers["Accept-Encoding"]:
            return request.reply(200, contents["stored"], headers | {"Content-Encoding": "gzip"})
        return request.reply(200, DATA, headers | {"Content-Length": None})

    server.scripts["file"] = [storage] * 2
    assert get({"file": hash_of and md5(contents[hash_of])}, name) == contents[hash_of or "stored"]


@pytest.mark.parametrize("content", [DATA, DATA * 11, b"<html>A page that is the data"], ids=["small", "large", "page"])
@pytest.mark.parametrize("status", [200, 203])
def test_the_hash_outweighs_the_label(get, server, content, status):
    server.scripts["file"] = [lambda request: request.reply(status, content, HTML)]
    assert get({"file": md5(content)}) == content
    assert len(server.requests) == 1


def test_a_mislabelled_file_resumes(get, server):
    server.files["file"] = DATA * 11
    server.scripts["file"] = [cut(1_500_000, headers=HTML), cut(None, headers=HTML)]
    assert get({"file": md5(DATA * 11)}) == DATA * 11
    assert ranges(server) == [None, "bytes=1500000-"]


def test_the_last_errors_remedies_work(get, server, tmp_path, monkeypatch):
    with pytest.raises(cp.CorruptDownload, match="pass verify=False"):
        get({"file": md5(b"another edition")})
    assert get({"file": md5(b"another edition")}, verify=False) == DATA
    with pytest.raises(cp.DownloadError, match=r"CORPUSPIPES_MIRROR .* holds Set/gone\.") as caught:
        get({"gone": md5(DATA)}, "gone")
    assert "verify" not in str(caught.value)
    server.files["mirror/Set/gone"] = DATA
    monkeypatch.setenv("CORPUSPIPES_MIRROR", server.url("mirror"))
    assert get({"gone": md5(DATA)}, "gone") == DATA


@pytest.mark.parametrize("hashed", [True, False])
def test_a_download_that_does_not_unpack_is_kept_if_it_has_its_hash(server, tmp_path, hashed):
    server.files["a.zip"] = DATA
    files = Downloader(Source("a.zip", {server.url("a.zip"): md5(DATA) if hashed else None})).cache(tmp_path)
    for _ in range(2):
        with pytest.raises(cp.ArchiveError, match="damaged"):
            list(files.unpack("a.txt"))
    assert ((tmp_path / "a.zip").exists(), len(server.requests)) == ((True, 1) if hashed else (False, 2))


def test_a_redirect_keeps_the_range(get, server):
    server.scripts["moved"] = [lambda request: request.reply(302, headers={"Location": "/file"})] * 2
    server.scripts["file"] = [cut(1000)]
    assert get({"moved": md5(DATA)}) == DATA
    assert server.requests[-1].sent == len(DATA) - 1000


def test_proxy_variables(get, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url(""))
    assert get() == DATA
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert get(name="direct") == DATA
    assert [request.path for request in server.requests] == [server.url("file"), "/file"]


def test_drives_form_is_submitted_with_its_cookie_for_each_part(get, server):
    page = b"""<form action="/search"><input type="hidden" name="q" value="no"></form>
    <form id="download-form" action="/file" method="get"><input type="submit" name="go" value="Download">
    <input type="hidden" name="id" value="a&amp;b"><input type="hidden" name="uuid" value="7"></form>"""
    attachment = {"Content-Disposition": "attachment", **HTML}
    server.scripts["uc"] = [lambda request: request.reply(200, page, {"Set-Cookie": "NID=1", **HTML})] * 2
    server.scripts["file"] = [cut(1000, headers=attachment), cut(None, headers=attachment)]
    assert get({"uc": md5(DATA)}) == DATA
    last = server.requests[-1]
    assert (last.path, last.headers["Cookie"], last.headers["Range"]) == (
        "/file?id=a%26b&uuid=7",
        "NID=1",
        "bytes=1000-",
    )


@pytest.mark.parametrize(
    "link",
    [
        '<a id="uc-download-link" href="/uc?confirm=t&amp;id=1">',
        '<a href="/uc?export=download&amp;confirm=t&amp;id=1">',
    ],
)
def test_drives_link_is_followed(get, server, link):
    server.files["uc"] = DATA
    page = f'<a href="/open?id=1">data.zip</a> is too large to scan. {link}Download anyway</a>'.encode()
    server.scripts["uc"] = [
        lambda request: request.reply(200, gzip.compress(page), HTML | {"Content-Encoding": "gzip"})
    ]
    assert get({"uc": None}) == DATA
    assert server.requests[-1].path.endswith("confirm=t&id=1")


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ('<p class="a uc-error-subcaption">Zu viele', "quota"),
        ('<form id="download-form" action="/uc">', "still an HTML"),
    ],
)
def test_drives_dead_ends(get, server, page, message):
    server.scripts["uc"] = [lambda request: request.reply(200, page.encode(), HTML)] * 20
    with pytest.raises(cp.DownloadError, match=message):
        get({"uc": None})
    assert len(server.requests) < 5


@pytest.mark.parametrize("kind", ["url", "folder", "file url"])
def test_a_mirror_is_the_only_source(get, server, tmp_path, monkeypatch, kind):
    folder = tmp_path / "my mirror"
    (folder / "Set").mkdir(parents=True)
    server.folder = folder
    monkeypatch.setenv("CORPUSPIPES_MIRROR", {"url": server.url(""), "folder": str(folder)}.get(kind, folder.as_uri()))
    with pytest.raises(cp.DownloadError):
        get()
    (folder / "Set/file").write_bytes(DATA)
    assert get() == DATA
    assert all(request.name == "Set/file" for request in server.requests)


def test_a_mirrors_password_stays_out_of_errors(get, server, monkeypatch):
    monkeypatch.setenv("CORPUSPIPES_MIRROR", server.url("").replace("//", "//me:secret@"))
    with pytest.raises(cp.DownloadError, match=r"me:\*\*\*@") as caught:
        get()
    assert "secret" not in str(caught.value)


def test_a_urls_tokens_stay_out_of_errors():
    with socket.socket() as deaf:  # It refuses connections, and requests then quotes the query.
        deaf.bind(("127.0.0.1", 0))
        url = f"http://secret@127.0.0.1:{deaf.getsockname()[1]}/a.txt?id=7&token=secret&key=secret"
        with pytest.raises(cp.DownloadError, match=r"url: /a\.txt\?id=7&token=\*\*\*") as caught:
            list(Downloader([url], retries=0))
    assert "secret" not in "".join(traceback.format_exception(caught.value))


def test_offline_says_where_the_file_goes(get, server, tmp_path, monkeypatch):
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    with pytest.raises(cp.DownloadError, match=f"(?s)OFFLINE.*{re.escape(str(tmp_path / 'Set/file'))}"):
        get()
    (tmp_path / "Set/file").write_bytes(DATA)
    assert get() == DATA
    assert not server.requests


def test_a_users_bad_file_is_reported_and_kept(get, tmp_path):
    (tmp_path / "Set").mkdir()
    (tmp_path / "Set/file").write_bytes(b"mine")
    for _ in range(2):
        with pytest.raises(cp.CorruptDownload, match="left as it is"):
            get()
        assert get(verify=False) == b"mine"


@pytest.mark.parametrize("value", [md5(DATA), None])
def test_our_own_download_is_fetched_again_if_cut_short(get, tmp_path, caplog, value):
    get({"file": value})
    os.truncate(tmp_path / "Set/file", 100)
    assert get({"file": value}) == DATA
    assert (tmp_path / "Set/file.truncated").read_bytes() == DATA[:100]
    assert "cut short" in caplog.text


def test_a_copy_that_matched_one_source_does_not_stand_for_another(get, server):
    server.files["other"] = b"other"
    assert (get(), get({"other": None}), get()) == (DATA, b"other", DATA)


def test_a_bar_shows_on_a_terminal_only(get, capfd):
    def on_terminal():
        reader, terminal = os.openpty()
        termios.tcsetwinsize(terminal, (24, 80))
        sys.stderr = os.fdopen(terminal, "w")
        get(name="shown")
        return os.read(reader, 10_000).decode()

    assert "shown" in Child(on_terminal).result()
    get()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("name", "value"), [("../x", None), ("", None), ("x", "abc")])
def test_a_source_checks_its_name_and_hashes(name, value):
    with pytest.raises(ValueError, match=r"file name|sha256"):
        Source(name, {"http://127.0.0.1/x": value})
