"""Names that tell who writes a temporary file, so that what a dead process left is known with no lock."""

import os
import re
import socket
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from corpuspipes._hashing import digest

WRITER = r"[0-9a-f]{8}-[0-9]{1,9}-[0-9a-f]{8}"
"""The pattern of a writer's name: its machine, its process and a random part."""

_NOBODY = 0
_TEMPORARY = re.compile(rf".*\.({WRITER})\.part", re.DOTALL)
_IDLE_SECONDS = 6 * 3600
_next_sweep: dict[Path, float] = {}


@cache
def _machine() -> str:
    """The same for processes that can see each other's ids. Containers may share a host name and nothing else."""
    facts: list[object] = [socket.gethostname()]
    with suppress(OSError):
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return digest(facts)[:8]


def new_writer() -> str:
    return f"{_machine()}-{os.getpid()}-{os.urandom(4).hex()}"


def nobody() -> str:
    """A name for a file that its writer gives up, which every machine takes for dead."""
    return f"{_machine()}-{_NOBODY}-{os.urandom(4).hex()}"


def is_alive(writer: str) -> bool | None:
    """None if that cannot be told from here."""
    machine, process, _ = writer.split("-")
    if int(process) == _NOBODY:
        return False
    if machine != _machine() or os.name != "posix":  # On Windows, signal 0 is Ctrl-C.
        return None
    try:
        os.kill(int(process), 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def is_abandoned(path: Path, writer: str, idle_seconds: float = _IDLE_SECONDS) -> bool:
    """Whether the file's writer is dead or, being out of sight, has long stopped writing."""
    alive = is_alive(writer)
    return time.time() - path.stat().st_mtime > idle_seconds if alive is None else not alive


def writer_of(name: str) -> str | None:
    """Who writes the temporary file of this name, if it is one."""
    match = name.endswith(".part") and _TEMPORARY.fullmatch(name)
    return match[1] if match else None


def sweep(folder: Path) -> None:
    """Delete the folder's abandoned temporary files. In a huge folder most calls pass, so that this stays cheap."""
    start = time.monotonic()
    if start < _next_sweep.get(folder, 0):
        return
    names = os.listdir(folder)
    for name in names:
        with suppress(OSError):  # It is gone already, or another user's.
            if (writer := writer_of(name)) and is_abandoned(folder / name, writer):
                (folder / name).unlink()
    if len(names) > 500:
        _next_sweep[folder] = start + 50 * (time.monotonic() - start)
