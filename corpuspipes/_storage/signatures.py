"""Names what a file is by its first bytes, so that an error can give the right advice."""

import re
from pathlib import Path

from corpuspipes._errors import ParseError
from corpuspipes._storage.files import File

HEAD_BYTES = 512
SUFFIXES = {"gzip": ".gz", "zstd": ".zst", "xz": ".xz", "bz2": ".bz2"}

_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:")
_COMPRESSED = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"(?s)\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18...\0"),  # The second is a skippable frame.
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
}
PARQUET = re.compile(rb"PAR1\x15")
ARROW = re.compile(rb"(?s)ARROW1\0\0|\xff\xff\xff\xff...\0..\0\0")
ZIP = re.compile(rb"PK\x03\x04")
_MEMBER = "Choose what to read in it with .unpack(member). If an unpack() gave this file, add a second after that."
_CONTAINERS = {
    f"a zip archive. {_MEMBER}": ZIP,
    f"a tar archive. {_MEMBER}": re.compile(rb"(?s).{257}ustar(  )?\0"),
    "a Parquet file. Use read_parquet().": PARQUET,
    "an Arrow file. Use read_arrow().": ARROW,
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


def is_not(head: bytes, file: File, wanted: str) -> ParseError:
    refuse_pointer(head, file)
    if name := compression_of(head):
        suffix = SUFFIXES[name]
        return ParseError(
            f"{file.label()} is not {wanted} but {name} bytes. Add {suffix} to its name, or decompress it."
        )
    for what, signature in _CONTAINERS.items():
        if signature.match(head):
            return ParseError(f"{file.label()} is not {wanted} but {what}")
    return ParseError(f"{file.label()} is not {wanted}. Check the glob, or use another reader.")


def refuse_other_than_text(head: bytes, file: File) -> None:
    refuse_pointer(head, file)
    if name := compression_of(head):
        raise ParseError(
            f'{file.label()} holds {name} bytes, and not text. Set compression="{name}". '
            "If it was compressed twice, call .unpack() first as well."
        )
    if any(signature.match(head) for signature in _CONTAINERS.values()):
        raise is_not(head, file, "text")
