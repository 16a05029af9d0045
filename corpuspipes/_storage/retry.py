"""Which HTTP replies are asked for again, and after how long."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import requests

# 520 to 524 are Cloudflare's words for 502 and 504.
TRANSIENT = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
NOT_THE_FILE = "the reply is an HTML page, not the file"
_BACKOFF_SECONDS = 0.25
_MAX_WAIT_SECONDS = 310  # Hugging Face counts requests in windows of five minutes.


class Refused(Exception):
    """This source will not give the file, however often it is asked. The message is the cause."""


def retrying_session(retries: int) -> "requests.Session":
    """A session that repeats a request after a failed connection or a transient status. A cut body is the caller's."""
    import requests
    import urllib3

    class Retry(urllib3.Retry):
        def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
            return wait_asked(response.headers) or None

    retry = Retry(total=retries, backoff_factor=_BACKOFF_SECONDS, status_forcelist=TRANSIENT, raise_on_status=False)
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    session.headers["Accept-Encoding"] = "identity"  # Ranges and hashes count the file's own bytes.
    return session


def offline() -> bool:
    return os.environ.get("CORPUSPIPES_OFFLINE", "").lower() not in ("", "0", "false", "no")


def wait_asked(headers: Mapping[str, str]) -> float:
    """The seconds that a reply asks us to wait, or 0."""
    return max(min(_retry_after(headers) or _until_quota_returns(headers), _MAX_WAIT_SECONDS), 0)


def back_off(failures: int) -> None:
    """Wait after so many failures in a row."""
    time.sleep(min(_BACKOFF_SECONDS * (2**failures - 1), _MAX_WAIT_SECONDS))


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
