"""An imitation of the Hugging Face Hub on loopback, after what huggingface_hub asks of the real one."""

import hashlib
import json
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE = 1000


def sha(data):
    return hashlib.sha1(data).hexdigest()


class Commit:
    def __init__(self, files, configs):
        self.files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        if configs:  # JSON is YAML too.
            self.files["README.md"] = f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
        self.oids, self.configs = {path: sha(data) for path, data in sorted(self.files.items())}, configs
        self.name, self.under = sha(repr(self.oids).encode()), cache(self._under)

    def entry(self, path):
        if path not in self.files:
            return {"type": "directory", "path": path, "oid": sha(path.encode()), "size": 0}
        return {"type": "file", "path": path, "oid": self.oids[path], "size": len(self.files[path])}

    def _under(self, folder, recursive):
        start = f"{folder}/" * bool(folder)
        paths = [path[len(start) :].split("/") for path in self.oids if path.startswith(start)]
        depths = ((parts, range(1, len(parts) + 1) if recursive else [1]) for parts in paths)
        return sorted({start + "/".join(parts[:depth]) for parts, some in depths for depth in some})


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        self.query = {name: values[-1] for name, values in parse_qs(url.query).items()}
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        kind = "cdn" if self.server is hub.cdn else "api" if url.path.startswith("/api/") else "resolve"
        with hub.guard:
            hub.requests[kind] += 1
            hub.logins.add((kind, self.headers.get("Authorization")))
            fault = hub.faults[kind].pop(0) if hub.faults[kind] else None
        time.sleep(hub.delay)
        with suppress(ConnectionError):
            self.reply(fault, headers={"Retry-After": "0.01"}) if fault else getattr(self, kind)(hub, url.path)

    do_HEAD = do_POST = do_GET

    def reply(self, status, body=b"", headers=()):
        body = body if isinstance(body, bytes | memoryview) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def commit(self, hub, name, revision, for_files):
        is_let_in = self.headers.get("Authorization") == f"Bearer {hub.gated.get(name)}"
        if name not in hub.repositories:
            return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if for_files and name in hub.gated and not is_let_in:
            return self.reply(403 if "Authorization" in self.headers else 401, headers={"X-Error-Code": "GatedRepo"})
        found = hub.repositories[name].get(unquote(revision or "main"))
        return found or self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})

    def api(self, hub, path):
        match = re.fullmatch(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?", path)
        if not match or not (commit := self.commit(hub, match[1], match[3], False)):
            return match or self.reply(404)
        if match[2] == "paths-info":
            asked = parse_qs(self.body)["paths"]
            return self.reply(200, [commit.entry(one) for one in asked if one in commit.files or commit.under(one, 0)])
        if match[2] != "tree":
            card = {"cardData": {"configs": commit.configs}} if commit.configs else {}
            return self.reply(200, {"id": match[1], "sha": commit.name, **card})
        if not (paths := commit.under(unquote(match[4]), self.query["recursive"].lower() == "true")):
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        start = int(self.query.get("cursor", 0))
        following = f"{hub.url}{path}?recursive={self.query['recursive']}&cursor={start + PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if start + PAGE < len(paths) else {}
        return self.reply(200, list(map(commit.entry, paths[start : start + PAGE])), link)

    def resolve(self, hub, path):
        match = re.fullmatch(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if not match or not (commit := self.commit(hub, match[1], match[2], True)):
            return match or self.reply(404)
        facts = {"X-Repo-Commit": commit.name}
        if (name := unquote(match[3])) not in commit.files:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound", **facts})
        if name == "README.md":  # A small file is in git itself, and comes with no redirect.
            return self.serve(hub, commit.files[name], {"ETag": f'"{commit.oids[name]}"', **facts})
        hub.blobs[commit.oids[name]] = commit.files[name]
        signed = f"http://127.0.0.1:{hub.cdn.server_port}/{commit.oids[name]}?Signature={hub.signature}&f={quote(name)}"
        return self.reply(302, headers={"Location": signed, "X-Linked-Size": len(commit.files[name]), **facts})

    def cdn(self, hub, path):
        if self.query["Signature"] != str(hub.signature):
            return self.reply(403)
        return self.serve(hub, hub.blobs[path[1:]], {"ETag": f'"cdn-{path[1:]}"'})

    def serve(self, hub, data, headers):
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))) if asked else (0, len(data))
        if asked and start >= len(data):
            return self.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
        with hub.guard:
            hub.sent += (stop - start) * (self.command != "HEAD")
        extent = {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"} if asked else {}
        return self.reply(206 if asked else 200, memoryview(data)[start:stop], headers | extent)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments):
        pass  # A client that drops a kept connection.


class Hub:
    """Files are served by a second server, behind URLs that expire when `signature` changes."""

    def __init__(self, delay=0):
        self.repositories, self.gated, self.blobs, self.signature, self.delay = {}, {}, {}, 1, delay
        self.requests, self.logins, self.sent, self.guard = Counter(), set(), 0, threading.Lock()
        self.faults = {"api": [], "resolve": [], "cdn": []}  # The statuses of the next replies, or None for none.
        self.front, self.cdn = (_Server(("127.0.0.1", 0), Handler) for _ in range(2))
        self.url = f"http://127.0.0.1:{self.front.server_port}"

    def push(self, name, files, configs=None, branch="main"):
        commit = Commit(files, configs)
        self.repositories.setdefault(name, {}).update({branch: commit, commit.name: commit})
        return commit.name

    def __enter__(self):
        for server in (self.front, self.cdn):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        for server in (self.front, self.cdn):
            server.shutdown()
            server.server_close()
