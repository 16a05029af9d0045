"""A loopback HTTP/1.1 server with byte ranges and conditions. Tests script its faults, and benchmarks add delay."""

import re
import time
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from tests.helpers import md5
from tests.server import Handler, Server


class RangeHandler(Handler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.name, self.sent = unquote(urlsplit(self.path).path).lstrip("/"), 0
        seen = {"name": self.name, "path": self.path, "headers": self.headers}
        self.server.requests.append(seen)
        time.sleep(self.server.delay)
        script = self.server.scripts[self.name]
        (script.pop(0) if script else self.server.usually)(self)

    def reply(self, status, body=b"", headers=(), cut_at=None):
        self.server.sizes.append(len(body[:cut_at]))
        self.close_connection = cut_at is not None or dict(headers).get("Content-Length", 0) is None
        super().reply(status, body, headers, cut_at)

    def serve(self, cut_at=None, ranges=True, conditions=True, headers=(), shift=0):
        data = self.server.files.get(self.name)
        if data is None:
            return self.reply(404)
        headers = {"ETag": self.server.etag(data)} | dict(headers)
        if conditions and self.headers.get("If-Match") not in (None, headers["ETag"]):
            return self.reply(412)
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (asked and ranges):
            return self.reply(200, memoryview(data), headers, cut_at)
        start, stop = int(asked[1]) + shift, min(int(asked[2] or len(data)) + 1, len(data))
        if start >= len(data):
            return self.reply(416, headers={"Content-Range": f"bytes */{len(data)}"})
        extent = {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}
        return self.reply(206, memoryview(data)[start:stop], extent | headers, cut_at)


class RangeServer(Server):
    request_queue_size = 256

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass, self.usually = RangeHandler, RangeHandler.serve
        self.delay, self.sizes, self._etags = 0, [], {}

    def etag(self, data):
        if data not in self._etags:
            self._etags[data] = f'"{md5(data)}"'
        return self._etags[data]

    def forget(self):
        self.requests.clear()
        self.sizes.clear()


def serving(**how):
    return lambda handler: handler.serve(**how)


def replying(status, body=b"", **headers):
    return lambda handler: handler.reply(status, body, {name.replace("_", "-"): v for name, v in headers.items()})
