"""Rewrites text as UTF-8 with LF, so that the formats know only that."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from corpuspipes._errors import ParseError
from corpuspipes._storage import signatures
from corpuspipes._storage.files import File

# As `errors`, it leaves bytes that are not UTF-8 where the text was bad, so that only their records fail to parse.
SPOIL = "corpuspipes.spoil"


@dataclass(frozen=True)
class Transcode:
    encoding: str
    cr_ends_lines: bool
    errors: str = "strict"  # With any other, lone surrogates are written as "surrogatepass" writes them.

    def key(self) -> object:
        return ("transcode", self.encoding, self.cr_ends_lines, *[self.errors] * (self.errors != "strict"))

    def filter(self, source: File) -> Iterator[bytes]:
        if self.errors == SPOIL:
            codecs.register_error(SPOIL, _spoil)
        characters = codecs.getincrementaldecoder(self.encoding)(self.errors)
        decoder = io.IncrementalNewlineDecoder(characters, self.cr_ends_lines)
        line, writing = 1, "strict" if self.errors == "strict" else "surrogatepass"
        try:
            for number, chunk in enumerate(chain(source.chunks(), [b""])):
                if not number:
                    signatures.refuse_other_than_text(chunk, source)
                if text := decoder.decode(chunk, final=not chunk):
                    line += text.count("\n")
                    yield text.encode("utf-8", writing)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(self.encoding, "replace").count("\n")
            raise ParseError(
                f"{source.label()}, line {line}: not {self.encoding} text ({error}). Set encoding= to the file's "
                'encoding. If only a few bytes are bad, set errors="replace" or on_error="skip".'
            ) from error


@dataclass(frozen=True)
class LfLines:
    """Makes each CR and CRLF an LF, and leaves all other bytes as they are."""

    def key(self) -> object:
        return "lf lines"

    def filter(self, source: File) -> Iterator[bytes]:
        decoder = io.IncrementalNewlineDecoder(None, translate=True)
        for chunk in chain(source.chunks(), [b""]):
            if text := decoder.decode(chunk.decode("latin-1"), final=not chunk):
                yield text.encode("latin-1")


def _spoil(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return "\udcff", error.end
