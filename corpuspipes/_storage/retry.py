"""Which failures are tried again, and after how long."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

T = TypeVar("T")

RETRIES = 4
# 520 to 524 are Cloudflare's words for 502 and 504.
TRANSIENT = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
NOT_THE_FILE = "the reply is an HTML page, not the file"
_BACKOFF_SECONDS = 0.25
_MAX_WAIT_SECONDS = 310  # Hugging Face counts requests in windows of five minutes.


class Refused(Exception):
    """This source has not given the file. The message is the cause, and `status` that of an HTTP reply."""

    def __init__(self, cause: str, status: int | None = None, wait: float = 0) -> None:
        super().__init__(cause)
        self.status, self.wait = status, wait


class Again(Refused):
    """Another request may do better, after `wait` seconds if the server named some."""


def persistently(attempt: Callable[[], Iterator[T]], progress: Callable[[], int], retries: int) -> Iterator[T]:
    """What each attempt yields, until one ends well. A long transfer may be cut any number of times as it gets on."""
    failures, furthest = 0, progress()
    while True:
        try:
            yield from attempt()
            return
        except Again as error:
            failures, furthest = (0, progress()) if progress() > furthest else (failures + 1, furthest)
            if failures > retries:
                raise
            wait = error.wait or (failures > 1) * min(_BACKOFF_SECONDS * 2**failures, _MAX_WAIT_SECONDS)
        if wait:
            time.sleep(wait)


def offline() -> bool:
    return os.environ.get("CORPUSPIPES_OFFLINE", "").lower() not in ("", "0", "false", "no")


def wait_asked(headers: Mapping[str, str]) -> float:
    """The seconds that a reply asks us to wait, or 0."""
    return max(min(_retry_after(headers) or _until_quota_returns(headers), _MAX_WAIT_SECONDS), 0)


def http_date(text: str | None) -> int | None:
    """The seconds since 1970, or None if `text` is no date."""
    with suppress(ValueError, OverflowError):
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    return None


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]*\.?[0-9]+", value):
        return float(value)
    date = http_date(value)
    return 0 if date is None else date - (http_date(headers.get("Date")) or time.time())  # By the server's clock.


def _until_quota_returns(headers: Mapping[str, str]) -> float:
    """From `RateLimit: "api";r=0;t=55`, where r is what remains of a quota and t the seconds until it is renewed."""
    quotas = (dict(re.findall(r";\s*([rt])\s*=\s*([0-9]+)", item)) for item in headers.get("RateLimit", "").split(","))
    # t is rounded, perhaps down.
    return max((float(quota["t"]) + 1 for quota in quotas if quota.get("r") == "0" and "t" in quota), default=0)
