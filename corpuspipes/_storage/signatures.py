"""Names what a file is by its first bytes, so that an error can give the right advice. Nothing is read by them."""

import re
from pathlib import Path

from corpuspipes._errors import ParseError
from corpuspipes._storage.files import File

HEAD_BYTES = 512

_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:")
_COMPRESSED = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"(?s)\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18...\0"),  # The second is a skippable frame.
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
}
_MEMBER = "and choose what to read with .unpack(member)."
_CONTAINERS = {
    f"a zip archive. Give its name the suffix .zip, {_MEMBER}": re.compile(rb"PK\x03\x04"),
    f"a tar archive. Give its name the suffix .tar or .tar.gz, {_MEMBER}": re.compile(rb"(?s).{257}ustar(  )?\0"),
    "a Parquet file. Use read_parquet().": re.compile(rb"PAR1\x15"),
}


def compression_of(head: bytes) -> str | None:
    return next((name for name, signature in _COMPRESSED.items() if signature.match(head)), None)


def is_html(head: bytes) -> bool:
    """As a server's page of errors or logins is."""
    return head[:HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!doctype html", b"<html"))


def refuse_pointer(head: bytes, file: File | Path) -> None:
    if _POINTER.match(head):
        label = file if isinstance(file, Path) else file.label()
        raise ParseError(
            f"{label} is a Git LFS pointer, and not the data. Run `git lfs pull` in its repository, "
            "or download the file that it stands for."
        )


def refuse_other_than_text(head: bytes, file: File) -> None:
    refuse_pointer(head, file)
    if name := compression_of(head):
        raise ParseError(
            f'{file.label()} holds {name} bytes, and not text. Set compression="{name}". '
            "If it was compressed twice, call .unpack() first as well."
        )
    for what, signature in _CONTAINERS.items():
        if signature.match(head):
            raise ParseError(f"{file.label()} is not text but {what}")
