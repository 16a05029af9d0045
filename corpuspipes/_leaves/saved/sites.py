"""Where a saved folder lies: on a disk, or behind a URL. Names in it are relative, and parted by slashes."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from corpuspipes._bytes.background import side_by_side
from corpuspipes._errors import CacheError
from corpuspipes._hashing import digest
from corpuspipes._leaves.saved.manifest import OWN, Manifest, Part, Recipe, decoded
from corpuspipes._storage.atomic import locked, publish, temporary, without_waiting, writing
from corpuspipes._storage.caching import Caching
from corpuspipes._storage.files import OWN_FOLDER, absolute
from corpuspipes._storage.fsspec_store import FsspecFile
from corpuspipes._storage.receipts import Receipt, is_untouched, valid_receipt
from corpuspipes._storage.remote import RemoteFile, remote_at
from corpuspipes._storage.secrets import Secret, revealed
from corpuspipes._storage.stores import NotThere, has_secret, is_http, is_hub, is_url, shown

T = TypeVar("T")
Stored = TypeVar("Stored", Manifest, Recipe)


class Site(ABC):
    local: Path  # For locks, and for parts that are being written.
    caching: Caching

    def stored(self, name: str, kind: type[Stored]) -> Stored | None:
        return None if (data := self.read(name)) is None else decoded(data, kind, f"{self}/{name}")

    def locked(self, name: str) -> AbstractContextManager[None]:
        return locked(self.local / name)

    def like(self, name: str) -> list[Path]:
        """What a new file is to be no more readable than."""
        return [self.local / name]

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def listed(self, folder: str = "") -> dict[str, int]:
        """What is straight in it, with the sizes."""

    @abstractmethod
    def write(self, name: str, data: bytes, sources: Sequence[Path] = (), first: bool = False) -> None:
        """Whole or not at all. With `first`, one that is there already stands."""

    @abstractmethod
    def move(self, name: str, to: str) -> None:
        """Nothing happens if another process has done it."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """A folder, or a file with whatever we keep about it."""

    @abstractmethod
    def holds(self, part: Part) -> bool: ...

    @abstractmethod
    def put(self, written: Path, part: Part) -> None: ...


def site_of(folder: str | os.PathLike[str], options: Mapping[str, Any] | None, caching: Caching) -> Site:
    if is_url(url := os.fspath(folder)):
        return Bucket(url, dict(options or {}), caching)
    if options:
        raise ValueError(f"storage_options= is for a folder at a URL, and {url} is on a disk")
    return Disk(absolute(folder), caching)


class Disk(Site):
    def __init__(self, path: Path, caching: Caching) -> None:
        self.local, self.caching = path, caching

    def __str__(self) -> str:
        return str(self.local)

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.local / name).read_bytes()
        return None

    def exists(self, name: str) -> bool:
        return (self.local / name).exists()

    def listed(self, folder: str = "") -> dict[str, int]:
        found = {}
        with suppress(FileNotFoundError), os.scandir(self.local / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    found[entry.name] = entry.stat().st_size
        return found

    def write(self, name: str, data: bytes, sources: Sequence[Path] = (), first: bool = False) -> None:
        with (temporary if first else writing)(path := self.local / name, sources) as file:
            file.write(data)
            if first:
                file.flush()
                os.fsync(file.fileno())
                try:
                    os.link(file.name, path)
                except OSError:
                    if not path.exists():  # The file system has no links.
                        file.close()
                        publish(Path(file.name), path)

    def move(self, name: str, to: str) -> None:
        with suppress(FileNotFoundError):
            os.replace(self.local / name, self.local / to)

    def delete(self, name: str) -> None:
        if not (path := self.local / name).is_file():  # A late job may make a folder again that has just gone.
            return shutil.rmtree(path, ignore_errors=True)
        for each in (path, *(self.local / OWN).glob(f"{name}.*")):
            each.unlink(missing_ok=True)
        return None

    def holds(self, part: Part) -> bool:
        return self.receipt_of(part) is not None

    def put(self, written: Path, part: Part) -> None:
        if not self.holds(part):  # Replacing its twin would look like a change to those who read that.
            publish(written, self.local / part.file)
            self.holds(part)

    def knows(self, part: Part) -> bool:
        """Whether `receipt_of` is quick."""
        return is_untouched(self.local / OWN / f"{part.file}.json", self.local / part.file)

    def receipt_of(self, part: Part, thorough: bool = False) -> Receipt | None:
        """None unless the part is as it was written. Its checksum is taken again only if its time has changed."""
        path, place = self.local / part.file, self.local / OWN / f"{part.file}.json"
        if (receipt := valid_receipt(place, path, thorough)) is None:
            try:
                receipt = Receipt.issue(path, "saved")
            except FileNotFoundError:
                return None
            with suppress(CacheError), without_waiting(), locked(place):
                receipt.save(place, path)
        return receipt if (receipt.stamp.size, receipt.crc) == (part.size, part.crc) else None


class Bucket(Site):
    """Any store can be read, and those of fsspec can be written. Its locks are on this machine, or the shared cache."""

    def __init__(self, url: str, options: dict[str, Any], caching: Caching) -> None:
        self._shown, self.caching = shown(url).rstrip("/"), caching
        self._repository: Any = None
        self._place = Secret((url, options), self._shown) if has_secret(url, options) else (url, options)
        self._on_the_hub: dict[str, Any] = {}
        self.is_writable = not (is_http(url) or is_hub(url))
        self.local = caching.folder / OWN_FOLDER / f"saving-{digest(remote_at(self._url(''), options).key())}"

    def __str__(self) -> str:
        return self._shown

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_the_hub": {}}

    def like(self, name: str) -> list[Path]:
        return []

    def file(self, name: str) -> RemoteFile:
        """For reading it through the cache."""
        url, options = revealed(self._place)
        if not is_hub(url):
            return self.caching.remote(name, remote_at(self._url(name), options))
        from corpuspipes._storage.hub import Repository

        repository, folder = Repository.parsed(url.rstrip("/"), self.caching.folder, options)
        self._repository = repository = self._repository or repository
        self._on_the_hub = self._on_the_hub or repository.files(folder, options.get("token"))
        if (remote := self._on_the_hub.get(f"{folder}/{name}".lstrip("/"))) is None:
            raise NotThere(f"{self} has no {name}.")
        return self.caching.remote(name, remote)

    def read(self, name: str) -> bytes | None:
        with suppress(NotThere):
            return self._call(name, lambda store, path: bytes(store.cat_file(path)))
        return None

    def exists(self, name: str) -> bool:
        return self._size(name) is not None

    def listed(self, folder: str = "") -> dict[str, int]:
        with suppress(NotThere):
            found = self._call(folder, lambda store, path: store.ls(path, detail=True))
            return {one["name"].rstrip("/").rpartition("/")[2]: one["size"] for one in found}
        return {}

    def write(self, name: str, data: bytes, sources: Sequence[Path] = (), first: bool = False) -> None:
        with temporary(self.local / "upload") as file:
            file.write(data)
            file.flush()
            self._upload(Path(file.name), name, first)

    def move(self, name: str, to: str) -> None:
        if (data := self.read(name)) is not None:
            self.write(to, data)
            self.delete(name)

    def delete(self, name: str) -> None:
        def remove(store: Any, path: str) -> None:
            """Not `rm`, which takes brackets in the path for a glob."""
            side_by_side(partial(_remove, store.rm_file), store.find(path))
            if not store.async_impl and store.isdir(path):
                _remove(store.rmdir, path)

        self._call(name, remove, "delete")
        shutil.rmtree(self.local / name, ignore_errors=True)

    def holds(self, part: Part) -> bool:
        return self._size(part.file) == part.size

    def put(self, written: Path, part: Part) -> None:
        if not self.holds(part):
            self._upload(written, part.file, first=False)

    def _size(self, name: str) -> int | None:
        with suppress(NotThere):
            return int(self._call(name, lambda store, path: store.info(path))["size"])
        return None

    def _upload(self, written: Path, name: str, first: bool) -> None:
        def upload(store: Any, path: str) -> None:
            if store.async_impl:  # Those are stores of objects, which appear whole.
                with suppress(FileExistsError):
                    store.put_file(str(written), path, **{"mode": "create"} if first else {})
                return
            store.makedirs(path.rpartition("/")[0], exist_ok=True)
            store.put_file(str(written), unfinished := f"{path}.{written.name}")
            store.rm_file(unfinished) if first and store.exists(path) else store.mv(unfinished, path)

        self._call(name, upload, "write")

    def _url(self, name: str) -> str:
        """A signature, or an outer archive, stays at the end."""
        return re.sub(r"/*(?=\?|::|\Z)", f"/{name}" * bool(name), revealed(self._place)[0], count=1)

    def _call(self, name: str, work: Callable[[Any, str], T], doing: str = "read") -> T:
        def afresh(store: Any, path: str) -> T:
            store.invalidate_cache()
            return work(store, path)

        return FsspecFile(self._url(name), revealed(self._place)[1]).call(afresh, doing)


def _remove(remove: Callable[[str], object], path: str) -> None:
    with suppress(FileNotFoundError):  # Another process has done it.
        remove(path)
