"""torchtext.utils, over our own download and archive code."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from corpuspipes._errors import ArchiveError, CorruptDownload, DownloadError
from corpuspipes._storage.archives import holds_members, members, reporting_damage, suffix
from corpuspipes._storage.atomic import beside, locked, publish
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.expansion import MAX_EXPANSION, copy_within_limit
from corpuspipes._storage.files import default_root
from corpuspipes._storage.sources import name_in
from corpuspipes.datapipes import Cacher, Downloader, Source

__all__ = ["download_from_url", "extract_archive", "get_asset_local_path", "reporthook", "validate_file"]

PathLike = str | os.PathLike[str]


def download_from_url(
    url: str,
    path: PathLike | None = None,
    root: PathLike = ".data",
    overwrite: bool = False,
    hash_value: str | None = None,
    hash_type: str = "sha256",
) -> str:
    """Download a file unless it is there, and give its absolute path. The file is whole or absent.

    Args:
        url: What to download.
        path: Where to put it.
        root: Without `path`, the folder to put it in, under the name that it has in the URL.
        overwrite: Replace a file that is there, once the new one has arrived.
        hash_value: The hash that the file must have, in hex.
        hash_type: "sha256" or "md5".

    Example:
        >>> os.path.relpath(download_from_url("https://example.org/birds.zip"))
        '.data/birds.zip'
    """
    target = Path(os.path.abspath(path or os.path.join(root, name_in(url) or "download")))
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Give it as root=, or give the file's own path.")
    with locked(default_root() / "locks" / target.name):
        if overwrite or not target.exists():
            _download(Source(target.name, {url: hash_value or None}), target)
        elif hash_value:
            with open(target, "rb") as file:
                if not validate_file(file, hash_value, hash_type):
                    raise CorruptDownload(
                        f"{target} does not have the {hash_type} {hash_value}. It was left as it is. "
                        "Pass overwrite=True to download it again."
                    )
    return str(target)


def _download(source: Source, target: Path) -> None:
    # Receipts and parts stay out of the user's folder, whose name the scratch one takes, since a mirror goes by it.
    scratch = beside(target, ".downloading")
    folder = scratch / target.parent.name
    try:
        (fetched,) = Cacher(Downloader([source]), folder)
        os.replace(fetched, target)
    except DownloadError as error:
        raise type(error)(str(error).replace(str(folder), str(target.parent))) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def extract_archive(
    from_path: PathLike, to_path: PathLike | None = None, overwrite: bool = False, *, max_expansion: int = MAX_EXPANSION
) -> list[str]:
    """Unpack the regular files of an archive, and give their paths. None appears unless the whole archive is sound.

    Args:
        from_path: A zip or a tar, or one compressed file.
        to_path: The folder to unpack in, by default the archive's. One compressed file always unpacks beside itself.
        overwrite: Replace the files that are there.
        max_expansion: How many times its size the archive may grow to. 256 MiB is always allowed.

    Example:
        >>> extract_archive("birds.zip", "out")
        ['out/birds/names.txt']
    """
    archive = Path(from_path)
    single = not holds_members(archive.name)
    if single and suffix(archive.name) not in COMPRESSIONS:  # The exception type is torchtext's.
        raise NotImplementedError(f"{archive} does not end in .zip, .tar or one of {', '.join(COMPRESSIONS)}")
    folder = os.path.dirname(from_path) if single or to_path is None else to_path
    # It is made only for a file that is wanted, so a folder that is complete may be read-only.
    scratch = Path(folder, f".unpacking-{uuid.uuid4().hex}")

    def is_wanted(name: str) -> bool:
        return overwrite or not Path(folder, name).exists()

    def create(name: str) -> BinaryIO:
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        return open(scratch / name, "wb")

    names = [archive.stem] if single else []
    try:
        if single and is_wanted(archive.stem):
            with create(archive.stem) as output, reporting_damage(archive), open(archive, "rb") as file:
                if not file.peek(1):
                    raise EOFError("it is empty")
                copy_within_limit(COMPRESSIONS[suffix(archive.name)](file), output, archive, max_expansion)
        with reporting_damage(archive):
            for parts, stream in () if single else members(archive, None, max_expansion):
                names.append(_inside(archive, Path(*parts)))
                if is_wanted(names[-1]):
                    with create(names[-1]) as output:
                        shutil.copyfileobj(stream, output)
        for name in filter(is_wanted, dict.fromkeys(names)):
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            publish(scratch / name, Path(folder, name))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return [os.path.join(folder, name) for name in names]


def _inside(archive: Path, name: Path) -> str:
    if name.anchor or ".." in name.parts or not name.parts:
        raise ArchiveError(f"{archive} has the member {name}, which would leave the folder. Nothing is unpacked.")
    return str(name)


def get_asset_local_path(asset_path: PathLike, overwrite: bool = False) -> str:
    """The path of a file that may be given by its URL. Each URL is downloaded once, into the cache.

    Args:
        asset_path: A path or a URL.
        overwrite: Download it again.

    Example:
        >>> get_asset_local_path("birds.zip")
        'birds.zip'
    """
    place = os.fspath(asset_path)
    if "://" not in place:
        if not os.path.exists(place):
            raise FileNotFoundError(f"There is no file {os.path.abspath(place)}. Give a path or a URL.")
        return place
    # Models share names such as vocab.txt, so each URL has a folder of its own.
    folder = default_root() / "assets" / hashlib.sha256(place.encode()).hexdigest()[:16] / "assets"
    return download_from_url(place, root=folder, overwrite=overwrite)


def validate_file(file_obj: BinaryIO, hash_value: str, hash_type: str = "sha256") -> bool:
    """Whether the rest of a file has a hash.

    Args:
        file_obj: The file, opened as binary.
        hash_value: The hash, in hex.
        hash_type: "sha256" or "md5".

    Example:
        >>> import io
        >>> validate_file(io.BytesIO(b"a"), "0cc175b9c0f1b6a831c399e269772661", "md5")
        True
    """
    if hash_type not in ("sha256", "md5"):
        raise ValueError(f"hash_type must be 'sha256' or 'md5', not {hash_type!r}")
    found = hashlib.new(hash_type, usedforsecurity=False)
    while block := file_obj.read(1 << 20):
        found.update(block)
    return found.hexdigest() == hash_value.lower()


def reporthook(t: Any) -> Callable[..., None]:
    """A function by which `urllib.request.urlretrieve` moves a progress bar.

    Args:
        t: A tqdm bar.

    Example:
        >>> import io, tqdm
        >>> bar = tqdm.tqdm(file=io.StringIO())
        >>> reporthook(bar)(3, 10, 100)
        >>> bar.n, bar.total
        (30, 100)
    """
    start = t.n

    def report(b: int = 1, bsize: int = 1, tsize: int | None = None) -> None:
        t.total = t.total if tsize is None else tsize
        t.update(start + b * bsize - t.n)

    return report
