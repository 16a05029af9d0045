"""A private temporary folder that lasts as long as this process, and that its workers can use too."""

import atexit
import os
import re
import shutil
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from corpuspipes._errors import CacheError
from corpuspipes._storage.atomic import try_lock
from corpuspipes._storage.writers import WRITER, is_abandoned, new_writer

_PREFIX = "corpuspipes-scratch-"
_LONGEST_RUN_SECONDS = 90 * 86400  # For a folder whose owner is on another machine, or ran before a reboot.


class _Scratch:
    """The folder's `lease` names its owner, who also holds a lock on it where locks work."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._lease: BinaryIO | None = None
        self._guard = threading.Lock()

    def folder(self) -> Path:
        """The folder's path. This does not make it."""
        with self._guard:
            self._folder = self._folder or Path(tempfile.gettempdir(), _PREFIX + uuid.uuid4().hex)
            return self._folder

    def claim(self) -> None:
        """Make the folder, if anything has asked for its path."""
        with self._guard:
            if self._folder is None or self._lease:
                return
            self._folder.mkdir(mode=0o700, exist_ok=False)
            self._lease = open(self._folder / "lease", "wb", buffering=0)  # noqa: SIM115 - open until exit
            while not try_lock(self._lease):  # Only a sweep can hold it, and briefly.
                pass
            self._lease.write(new_writer().encode())
            atexit.register(self._release, os.getpid(), self._folder, self._lease)
            _sweep(self._folder)

    def after_fork(self) -> None:
        self._guard = threading.Lock()

    @staticmethod
    def _release(owner: int, folder: Path, lease: BinaryIO) -> None:
        lease.close()
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)


def _sweep(ours: Path) -> None:
    for folder in set(ours.parent.glob(_PREFIX + "*")) - {ours}:
        with suppress(OSError):
            require_private(folder)
            with open(folder / "lease", "r+b") as lease:
                owner = lease.read().decode("latin-1") if try_lock(lease) else ""  # Empty while it is being taken.
            if re.fullmatch(WRITER, owner) and is_abandoned(folder / "lease", owner, _LONGEST_RUN_SECONDS):
                shutil.rmtree(folder)


def require_private(folder: Path) -> None:
    """Refuse a folder in which another user could have planted files."""
    status = folder.lstat()
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
        raise CacheError(f"{folder} is not private to this user, so nothing in it is read. Make the pipe anew.")


scratch = _Scratch()
if hasattr(os, "register_at_fork"):
    # Workers come and go each epoch, so the parent must own the folder before they write to it.
    os.register_at_fork(before=scratch.claim, after_in_child=scratch.after_fork)
