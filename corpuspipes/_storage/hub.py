"""A repository on the Hugging Face Hub, at one commit. Its API is asked only for listings, which are stored."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import quote, unquote

import msgspec
import requests

from corpuspipes._errors import CacheError, DownloadError
from corpuspipes._hashing import digest
from corpuspipes._storage import hub_login
from corpuspipes._storage.atomic import beside, locked, writing
from corpuspipes._storage.cache import place_for
from corpuspipes._storage.http import Client
from corpuspipes._storage.http_store import HttpFile
from corpuspipes._storage.retry import RETRIES, TRANSIENT, Again, Refused, offline, persistently, wait_asked
from corpuspipes._storage.stores import Version

T = TypeVar("T")

_URL = re.compile(
    r"hf://(?:(?P<kind>dataset|space|model)s/)?(?P<name>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)
_ACCESS = "Log in with `hf auth login`, or set HF_TOKEN"


class Head(msgspec.Struct):
    """What a revision stood for when it was last asked."""

    version: Literal[1] = msgspec.field(name="corpuspipes hub")
    commit: str
    configs: list[dict[str, Any]]  # From its card.


class _Tree(msgspec.Struct):
    version: Literal[1] = msgspec.field(name="corpuspipes hub")
    files: dict[str, tuple[int, str]]  # By its path, each one's size and the hash that git has for it.


@dataclass(eq=False)
class Repository:
    """A pickle of it keeps its commit."""

    name: str
    revision: str | None
    cache: Path
    kind: str = "dataset"
    endpoint: str = field(default_factory=hub_login.endpoint)

    @classmethod
    def parsed(cls, url: str, cache: Path, options: Mapping[str, Any]) -> tuple["Repository", str]:
        """Of an hf:// URL, and the path in it."""
        if not (parts := _URL.fullmatch(url)):
            raise ValueError(f"{url} names no repository. Write hf://datasets/owner/name/path.")
        revision = unquote(parts["revision"]) if parts["revision"] else options.get("revision")
        endpoint = (options.get("endpoint") or hub_login.endpoint()).rstrip("/")
        return cls(parts["name"], revision, cache, parts["kind"] or "model", endpoint), parts["path"] or ""

    def __repr__(self) -> str:
        return f"hf://{self.place}{f'@{self.revision}' * bool(self.revision)}"

    @property
    def place(self) -> str:
        return self.name if self.kind == "model" else f"{self.kind}s/{self.name}"

    def head(self, token: str | None = None) -> Head:
        def ask(api: Any) -> Head:
            found = api.repo_info(self.name, repo_type=self.kind, revision=self.revision, expand=["sha", "cardData"])
            return Head(1, found.sha, list((found.card_data or {}).get("configs") or ()))

        if "_head" not in vars(self):
            lasts = bool(re.fullmatch(r"[0-9a-f]{40}", self.revision or "")) or _is_offline()
            self._head = self._stored(Head, (self.revision,), lambda: self._asked(ask, token), lasts)
        return self._head

    def files(self, folder: str, token: str | None = None) -> dict[str, "HubFile"]:
        """All under that folder, by their paths."""
        from huggingface_hub.errors import EntryNotFoundError

        commit = self.head(token).commit

        def ask(api: Any) -> _Tree:
            with suppress(EntryNotFoundError):
                listed = api.list_repo_tree(self.name, folder, recursive=True, revision=commit, repo_type=self.kind)
                return _Tree(1, {one.path: (one.size, one.blob_id) for one in listed if hasattr(one, "blob_id")})
            return _Tree(1, {})

        tree = self._stored(_Tree, (commit, folder), lambda: self._asked(ask, token), lasts=True)
        options = {"headers": {"Authorization": f"Bearer {token}"}} if isinstance(token, str) else {}
        return {path: HubFile(self, path, Version(*facts, True), options) for path, facts in tree.files.items()}

    @cached_property
    def advice(self) -> str:
        return (
            f"If it is gated, accept its terms at {self.endpoint}/{self.place}. {_ACCESS} to a token that may read it."
        )

    def _stored(self, kind: type[T], key: tuple[object, ...], ask: Callable[[], T], lasts: bool) -> T:
        path = beside(place_for(self.cache, self.name.replace("/", "-"), self.endpoint, self.place, *key), ".hub")

        def known() -> T | None:
            with suppress(OSError, ValueError):
                return msgspec.json.decode(path.read_bytes(), type=kind) if lasts else None
            return None

        if found := known():
            return found
        with suppress(CacheError), locked(path):  # Ranks that start together wait for the first one's listing.
            if not (found := known()):
                found = ask()
                with writing(path) as file:
                    file.write(msgspec.json.encode(found))
        return found or ask()

    def _asked(self, question: Callable[[Any], T], token: str | None) -> T:
        if _is_offline():
            raise DownloadError(f"{self!r} has not been listed yet, and CORPUSPIPES_OFFLINE or HF_HUB_OFFLINE is set.")
        from huggingface_hub import HfApi, errors

        def attempt() -> Iterator[T]:
            try:
                yield question(HfApi(self.endpoint, token))
            except errors.RevisionNotFoundError:
                raise Refused(f"it has no revision {self.revision!r}. Check revision=.") from None
            except errors.RepositoryNotFoundError:  # Also for one that is gated.
                raise Refused(f"it is gated or private, or does not exist. Check its name. {self.advice}") from None
            except errors.HfHubHTTPError as error:
                status, wait = error.response.status_code, wait_asked(error.response.headers)
                failure = Again(f"HTTP {status}. Try again later.", status, wait)
                raise failure if status in TRANSIENT else Refused(f"HTTP {status}. {self.advice}") from None
            except Exception as error:  # Its HTTP library differs from version to version.
                if not any(base.__name__ in ("TransportError", "OSError") for base in type(error).__mro__):
                    raise
                raise Again(f"{type(error).__name__}: {error}. Check the network, and HF_ENDPOINT.") from None

        try:
            return next(persistently(attempt, lambda: 0, RETRIES))
        except Refused as error:
            raise DownloadError(f"Could not list {self!r}: {error}") from None


def _is_offline() -> bool:
    try:
        from huggingface_hub import constants
    except ImportError:
        raise ImportError(
            "Reading from the Hugging Face Hub needs huggingface_hub. Install corpuspipes[hub]."
        ) from None
    return offline() or constants.HF_HUB_OFFLINE


class HubFile(HttpFile):
    """Its version is known from the listing, and cannot change under its commit."""

    __slots__ = ("_signed", "path", "repository")

    def __init__(self, repository: Repository, path: str, seen: Version, options: Mapping[str, Any]) -> None:
        url = f"{repository.endpoint}/{repository.place}/resolve/{repository.head().commit}/{quote(path)}"
        super().__init__(url, options, seen)
        self.repository, self.path, self._signed = repository, path, ""

    def __repr__(self) -> str:
        return f"{self.repository!r}/{self.path}"

    def __reduce__(self) -> tuple[Any, ...]:
        return HubFile, (self.repository, self.path, self.seen, self.options)

    def key(self) -> str:
        endpoint = self.repository.endpoint
        return repr(self) + f" {digest(endpoint)}" * (endpoint != hub_login.HUB)

    def commit(self) -> tuple[str, str]:
        return self.repository.name, self.repository.head().commit

    def _get(self, client: Client, headers: Mapping[str, str]) -> requests.Response:
        """The Hub counts its redirects, so the signed URL that one gave is used until it expires."""
        if signed := self._signed:
            with suppress(Refused):
                return client.get(headers, signed)
        response = client.get(headers)
        self._signed = "" if response.url == self.url else response.url
        return response

    def _tag(self, response: requests.Response) -> str:
        return self.version().tag

    def _advice(self, status: int | None) -> str | None:
        return self.repository.advice if status in (401, 403) else super()._advice(status)
