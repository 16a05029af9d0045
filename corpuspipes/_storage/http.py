"""The one HTTP client, under downloads and remote reads: connections, redirects, retries and errors."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from http.cookiejar import DefaultCookiePolicy
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from corpuspipes._storage import hub_login
from corpuspipes._storage.retry import RETRIES, TRANSIENT, Again, Refused, persistently, wait_asked
from corpuspipes._storage.stores import CONNECTIONS

T = TypeVar("T")

WHOLE = (200, 203)  # 203 is a 200 that came through a proxy.
_MAX_REDIRECTS = 30
_UNTRUSTED = "its certificate is not trusted. For your own authority's, name that file in REQUESTS_CA_BUNDLE"


@cache
def _session(process: int) -> requests.Session:
    """One a process: a connection that is shared through a fork gives each side the other's replies."""
    session = requests.Session()
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))  # Or one pipe's login would serve another.
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=4 * CONNECTIONS))
    return session


class Client:
    """Asks for one file, and keeps the cookies that it is given meanwhile. `headers` go to the URL's own site alone."""

    def __init__(
        self, url: str, headers: Mapping[str, str] | None = None, timeout: float = 30, retries: int = RETRIES
    ) -> None:
        self.url, self.retries, self._private, self._timeout = url, retries, headers or {}, timeout
        self._cookies = requests.cookies.RequestsCookieJar()

    def persist(self, attempt: Callable[[], Iterator[T]], progress: Callable[[], int]) -> Iterator[T]:
        """As `persistently`, with the faults of a connection taken for what they are."""

        def classified() -> Iterator[T]:
            try:
                yield from attempt()
            except (ValueError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise Refused(f"{_UNTRUSTED} ({error})") from error
                is_tls_fault = isinstance(error, requests.exceptions.SSLError) and "EOF" not in str(error)
                hopeless = isinstance(error, ValueError) or is_tls_fault  # Such as a malformed header.
                raise (Refused if hopeless else Again)(str(error) or type(error).__name__) from error

        return persistently(classified, progress, self.retries)

    def get(self, headers: Mapping[str, str], url: str | None = None) -> requests.Response:
        """A reply with the file, a part of it, or 416. Any other status is `Refused`.

        It follows redirects itself, because requests would show another host every header but Authorization.
        """
        url, session = url or self.url, _session(os.getpid())
        for _ in range(_MAX_REDIRECTS):
            # Ranges and hashes count the file's own bytes.
            sent = {**self._private_for(url), "Accept-Encoding": "identity", **headers}
            options = {"cookies": self._cookies, "auth": self._login(url, sent), "timeout": self._timeout}
            response = session.get(url, headers=sent, stream=True, allow_redirects=False, **options)
            self._cookies.update(response.cookies)
            if (status := response.status_code) in (*WHOLE, 206, 416):
                return response
            response.close()
            if status in TRANSIENT:
                raise Again(f"HTTP {status}", status, wait_asked(response.headers))
            if not response.is_redirect:
                raise Refused(f"HTTP {status}", status)
            url = urljoin(url, session.get_redirect_target(response))
        raise Refused("too many redirects")

    def _private_for(self, url: str) -> Mapping[str, str]:
        own = self._private if self._trusts(url) else {}
        is_the_hub = _site(url) == _site(self.url) in (_site(hub_login.HUB), _site(hub_login.endpoint()))
        has_login = "authorization" in map(str.lower, own) or any(requests.utils.get_auth_from_url(self.url))
        return {**own, **hub_login.login()} if is_the_hub and not has_login else own

    def _trusts(self, url: str) -> bool:
        """Its own site, and the same one behind TLS."""
        scheme, host = _site(self.url)
        return _site(url) in ((scheme, host), ("https", host))

    def _login(self, url: str, headers: Mapping[str, str]) -> Any:
        if "authorization" in map(str.lower, headers):
            return lambda request: request  # Or requests would put what .netrc says in place of the user's header.
        login = requests.utils.get_auth_from_url(self.url)
        return login if any(login) and self._trusts(url) else None


def _site(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def extent(response: requests.Response) -> tuple[int | None, int | None]:
    """The offset of the reply's first byte and the size of the whole file, each where the reply tells it."""
    headers = response.headers
    if response.status_code in WHOLE:
        length = headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() and "Transfer-Encoding" not in headers else None
    match = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", headers.get("Content-Range", ""))
    first, size = (None if text is None else int(text) for text in (match.groups() if match else (None, None)))
    return first, size


def is_labelled_as_page(response: requests.Response) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith("text/html")
