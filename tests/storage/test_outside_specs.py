"""HTTPS on loopback, and what Google's and Azure's stores say of their files."""

import io
import socket
import ssl
from importlib import import_module

import pytest

import corpuspipes as cp
from tests.server import Server


class Secure(Server):
    """It closes its first `drops` connections in the handshake."""

    drops = 0

    def get_request(self):
        connection, address = super().get_request()
        if self.drops:
            self.drops -= 1
            connection.recv(1 << 16)
            connection.shutdown(socket.SHUT_RDWR)
            connection.close()
            raise OSError
        return self.context.wrap_socket(connection, server_side=True), address


@pytest.mark.needs("trustme")
@pytest.mark.parametrize("stage", [cp.files, lambda url: cp.datapipes.Downloader([url])])
def test_https(stage, tmp_path, monkeypatch):
    import trustme

    with Secure() as server:
        authority, server.context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(server.context)
        server.files["a.txt"], url = b"a\n", server.url("a.txt").replace("http", "https")
        with pytest.raises(cp.DownloadError, match=r"not trusted.*REQUESTS_CA_BUNDLE"):
            list(stage(url).read_lines())
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        server.drops = 1
        assert list(stage(url).read_lines()) == ["a"] and not server.drops


@pytest.fixture
def store(monkeypatch):
    """Stands in for gcsfs and adlfs. Each file is its bytes and what the store says of it."""
    fsspec = import_module("fsspec")
    files = {}

    class Store(fsspec.AbstractFileSystem):
        cachable = False

        def __init__(self, account_name="", connection_string="", **options):
            super().__init__()
            self.account = account_name + connection_string

        def info(self, path):
            data, facts = files[self.account, path.rpartition("://")[2]]
            return {"name": path, "type": "file", "size": len(data), **facts}

        def _open(self, path, *arguments, **options):
            return io.BytesIO(files[self.account, path.rpartition("://")[2]][0])

        def cat_file(self, path, start, end):
            return self._open(path).read()[start:end]

    for scheme in ("gs", "abfs", "az"):
        monkeypatch.setitem(import_module("fsspec.registry")._registry, scheme, Store)
    return files


@pytest.mark.needs("fsspec")
def test_googles_generation_tells_a_change(store):
    store["", "b/a.txt"] = b"a\n" * 99_999, {"generation": "1", "etag": "x"}
    lines = cp.files("gs://b/a.txt").read_lines().to_map_dataset()
    assert lines[0] == "a"
    store["", "b/a.txt"][1]["etag"] = "new metadata"
    assert lines[99_998] == "a"
    store["", "b/a.txt"][1]["generation"] = "2"
    with pytest.raises(cp.FileChanged):
        lines[88_888]


@pytest.mark.needs("fsspec")
@pytest.mark.parametrize(
    ("url", "option", "value"),
    [
        ("abfs://{}@account.dfs.core.windows.net/a.txt", "account_name", ""),
        ("az://container/a.txt", "account_name", "{}"),
        ("az://container/a.txt", "connection_string", "AccountName={};AccountKey=made-up"),
    ],
)
def test_azures_containers_and_accounts_are_cached_apart(store, url, option, value):
    for name, data in [("one", b"a\nb\n"), ("two", b"abc\n")]:
        store[value.format(name), url.format(name).partition("://")[2]] = data, {"etag": "alike"}
        lines = cp.files(url.format(name), storage_options={option: value.format(name)}).read_lines()
        assert lines.to_map_dataset()[:] == data.decode().split()
