"""The limits on what a reader takes into memory."""

from typing import Any, NamedTuple

from corpuspipes._errors import ParseError
from corpuspipes._storage.expansion import ALWAYS_ALLOWED_BYTES, MAX_EXPANSION, too_large

MAX_RECORD_BYTES = 64 << 20


class Limits(NamedTuple):
    record_bytes: int = MAX_RECORD_BYTES
    expansion: int = MAX_EXPANSION

    def require_expansion(self, label: str, stored: int, expanded: int) -> None:
        if expanded > (most := max(ALWAYS_ALLOWED_BYTES, self.expansion * stored)):
            raise too_large(label, most)

    def too_long(self, what: str, size: int) -> ParseError:
        return ParseError(
            f"{what} takes {size:,} bytes, and the limit is {self.record_bytes:,}. If it really is so long, raise "
            "max_record_bytes=. Or leave its column out, with columns=."
        )

    def require_small_rows(self, label: str, batch: Any, first: int) -> None:
        """Of an Arrow batch. Only the halves that are too large are looked into."""
        if batch.get_total_buffer_size() <= self.record_bytes or batch.nbytes <= self.record_bytes:
            return
        if len(batch) <= 1:
            raise self.too_long(f"Record {first} of {label}", batch.nbytes)
        self.require_small_rows(label, batch[: (half := len(batch) // 2)], first)
        self.require_small_rows(label, batch[half:], first + half)
