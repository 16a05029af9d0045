"""Keeps tokens and signed URLs out of pickles, which end up in checkpoints and logs. A pickle holds only a handle."""

import uuid
from multiprocessing.context import get_spawning_popen
from typing import Any, Generic, TypeVar

from corpuspipes._errors import DownloadError

T = TypeVar("T")

_known: dict[str, Any] = {}  # The values of what this process has pickled, or has been handed.


class Secret(Generic[T]):
    """`name` is what may be shown of it."""

    def __init__(self, value: T, name: str) -> None:
        self.name, self._handle, self._held = name, uuid.uuid4().hex, [value]

    def value(self) -> T:
        if not self._held and self._handle not in _known:
            raise DownloadError(
                f"This pipe was unpickled without the token or signed URL of {self.name}, since no pickle holds "
                "those. Make the pipe anew in this process."
            )
        return self._held[0] if self._held else _known[self._handle]

    def __getstate__(self) -> dict[str, Any]:
        if self._held:
            _known[self._handle] = self._held[0]
        is_for_a_child = get_spawning_popen() is not None and self._handle in _known
        return vars(self) | {"_held": [_known[self._handle]] if is_for_a_child else []}


class Handover:
    """Pickled after a job, it brings that job's secrets to the process that runs it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (dict(_known),)


def _receive(values: dict[str, Any]) -> Handover:
    _known.update(values)
    return Handover()


def revealed(item: "T | Secret[T]") -> T:
    return item.value() if isinstance(item, Secret) else item
