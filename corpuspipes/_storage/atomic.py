"""The one rule by which every file is published: lock, write a temporary file, verify, sync, rename.

Each writer has a temporary file of its own, so a lock only saves work. Some file systems' locks exclude nobody.
"""

import errno
import logging
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from corpuspipes._errors import CacheError
from corpuspipes._storage.writers import new_writer, sweep

log = logging.getLogger("corpuspipes")

_SECONDS_BEFORE_NOTICE = 5
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_NO_ACCESS = {errno.EACCES, errno.EPERM, errno.EROFS}
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP}
_waiting = ContextVar("waiting", default=True)
# Threads may share what they write from, such as an iterator, so they exclude each other even where locks do not.
_holders: dict[Path, BinaryIO] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.clear)


class Busy(Exception):
    """Someone else holds the lock, and the caller chose `without_waiting`."""


class ReadOnly(CacheError):
    """The folder refuses writes."""


@contextmanager
def without_waiting() -> Iterator[None]:
    """Abandon the block at the first lock that someone else holds."""
    token = _waiting.set(False)
    try:
        with suppress(Busy):
            yield
    finally:
        _waiting.reset(token)


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Spare other processes and threads the making of `target`. The system frees a dead holder's lock."""
    import portalocker

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # The lock file stays while its target does. Without it, two processes could each lock a file of their own.
        with open(beside(target, ".lock"), "ab") as file:
            try:
                _acquire(file, target)
                yield
            finally:
                if _holders.get(target) is file:
                    del _holders[target]
                    with suppress(portalocker.LockException, OSError):
                        portalocker.unlock(file)  # Closing is not enough once a forked child shares the descriptor.
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise CacheError(f"No room to write {target} ({error}). Free some space and run again.") from error
        # The block may fail to read its input, which is another matter.
        refused = Path(error.filename) if isinstance(error.filename, str | Path) else target
        if error.errno in _NO_ACCESS and (refused.parent == target.parent or refused in target.parents):
            raise ReadOnly(f"Cannot write {target} ({error}). Choose a writable root or index_dir.") from error
        if error.errno in (errno.ENOTDIR, errno.EEXIST) and refused in target.parents:
            raise CacheError(
                f"Cannot make the folder {refused}: a file is in its way. Choose another folder."
            ) from error
        raise


def try_lock(file: BinaryIO) -> bool:
    """False if someone else is known to hold the lock."""
    import portalocker

    try:
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException as error:
        if getattr(error.__cause__, "errno", None) not in _NO_LOCKS:
            raise CacheError(f"Cannot lock {file.name} ({error}). Choose another root or index_dir.") from error
    return True


def _acquire(file: BinaryIO, target: Path) -> None:
    notice_at = time.monotonic() + _SECONDS_BEFORE_NOTICE
    while _holders.setdefault(target, file) is not file or not try_lock(file):
        if not _waiting.get():
            raise Busy
        if time.monotonic() > notice_at:
            log.warning("corpuspipes: waiting for another process or thread to finish %s", target)
            notice_at += 60
        time.sleep(0.02)


def unlike(sources: Iterable[Path]) -> list[Path]:
    """One for each way in which these may be read, which is all that `writing` asks of them."""
    found = {path: path.stat() for path in sources if path.exists()}
    return list({(status.st_mode, status.st_gid): path for path, status in found.items()}.values())


def _mode_for(folder: Path, sources: Iterable[Path]) -> int:
    mode = 0o666
    for source in sources:
        with suppress(FileNotFoundError):
            if not (status := source.stat()).st_mode & stat.S_IROTH:
                there = folder.stat()
                group = there.st_gid if there.st_mode & stat.S_ISGID else os.getegid()
                mode &= 0o660 if status.st_mode & stat.S_IRGRP and status.st_gid == group else 0o600
    return mode


@contextmanager
def temporary(target: Path, sources: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """A new file beside `target` that no other writer touches. It is deleted after the block, unless it was renamed.

    It is no more readable than the `sources` that it is made from.
    """
    sweep(target.parent)
    path = beside(target, f".{new_writer()}.part")
    try:
        mode = _mode_for(target.parent, sources)
        with open(path, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def writing(target: Path, sources: Iterable[Path] = (), sync: bool = True) -> Iterator[BinaryIO]:
    """Yield a temporary file that becomes `target` if the block ends well. Of several writers the last one wins."""
    with temporary(target, sources) as file:
        yield file
        file.close()
        (publish if sync else os.replace)(Path(file.name), target)


def publish(temporary: Path, target: Path) -> None:
    """Rename `temporary` to `target` once its bytes are on the disk."""
    with open(temporary, "r+b") as file:
        os.fsync(file.fileno())
    os.replace(temporary, target)
