"""Readers of compressed streams. Each raises unless every byte of its input is accounted for."""

import bz2
import io
import lzma
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from isal import igzip, isal_zlib

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

ERRORS: tuple[Any, ...] = (EOFError, OSError, isal_zlib.error, lzma.LZMAError, zlib.error, zstd.ZstdError)


class _Streams(io.BufferedIOBase):
    """Streams one after another. `bz2.open` and `lzma.open` stop silently at padding, or at damage in a later one."""

    def __init__(self, new_decompressor: Callable[[], Any], file: IO[bytes]) -> None:
        self._new, self._file, self._decompressor = new_decompressor, file, new_decompressor()

    def read(self, size: int | None = -1) -> bytes:
        while True:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data.lstrip(b"\0")
                while not data:
                    if not (data := self._file.read(1 << 16)):
                        return b""
                    data = data.lstrip(b"\0")
                self._decompressor = self._new()
            elif self._decompressor.needs_input and not (data := self._file.read(1 << 16)):
                raise EOFError("it ends inside a stream")
            if output := self._decompressor.decompress(data, size):
                return bytes(output)


def _open_zstd(file: IO[bytes]) -> Any:
    # `zstd --long=31` needs a window that is refused by default. Memory is taken only as the text fills it.
    window = zstd.DecompressionParameter.window_log_max
    return zstd.open(file, options={window: window.bounds()[1]})


# By suffix. Each takes an open file.
COMPRESSIONS: dict[str, Callable[[IO[bytes]], Any]] = {
    **dict.fromkeys((".gz", ".tgz"), igzip.open),
    **dict.fromkeys((".bz2", ".tbz2", ".tbz"), partial(_Streams, bz2.BZ2Decompressor)),
    **dict.fromkeys((".xz", ".txz"), partial(_Streams, lzma.LZMADecompressor)),
    **dict.fromkeys((".zst", ".zstd", ".tzst"), _open_zstd),
}
TAR_SUFFIXES = (".tar", ".tgz", ".tbz2", ".tbz", ".txz", ".tzst")
