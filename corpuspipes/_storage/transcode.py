"""Rewrites text as UTF-8 with LF, so that the formats know only that."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from corpuspipes._errors import ParseError
from corpuspipes._storage.files import File


@dataclass(frozen=True)
class Transcode:
    encoding: str
    cr_ends_lines: bool

    def key(self) -> object:
        return ("transcode", self.encoding, self.cr_ends_lines)

    def filter(self, source: File) -> Iterator[bytes]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self.encoding)(), self.cr_ends_lines)
        line = 1
        try:
            for chunk in chain(source.chunks(), [b""]):
                if text := decoder.decode(chunk, final=not chunk):
                    line += text.count("\n")
                    yield text.encode()
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(self.encoding, "replace").count("\n")
            raise ParseError(
                f"{source.label()}, line {line}: not {self.encoding} text ({error}). "
                "Set encoding= to the file's encoding."
            ) from error
