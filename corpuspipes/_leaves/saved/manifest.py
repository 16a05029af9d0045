"""What a saved folder says of itself. The manifest is written last, so a folder that has one is whole."""

from typing import ClassVar, Final, Literal, TypeVar

import msgspec

from corpuspipes._errors import CorpusError

T = TypeVar("T", "Manifest", "Recipe")

MANIFEST = "manifest.json"
RECIPE = "recipe.json"
OWN = ".corpuspipes"  # Locks, receipts and unfinished work. A finished folder loads without it.
FORMAT: Final = "corpuspipes saved"


class Batch(msgspec.Struct, frozen=True):
    """One of Arrow's record batches."""

    records: int
    tokens: int | None  # None unless every record is a list of integers, or has one as its `input_ids`.
    crc: int  # Of the records alone, so that it holds no path.


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    file: str
    size: int
    crc: int
    token_type: str | None
    batches: tuple[Batch, ...]
    fields: dict[str, str | None] = {}  # Of dicts with `input_ids`: the type of each that has a number for each token.

    @property
    def job(self) -> int:
        return int(self.file.split("-")[1])

    def types(self) -> dict[str, str | None]:
        """Nothing unless its records are documents."""
        return {"input_ids": self.token_type} if self.token_type else self.fields


class Sample(msgspec.Struct, frozen=True):
    """A hash of all that the chain made of the first `inputs` records of a job."""

    inputs: int
    sha256: str


class Stage(msgspec.Struct, frozen=True):
    """The records that one stage of the chain took in and gave, where those are known."""

    stage: str
    took: int | None
    gave: int | None


class _Stamped(msgspec.Struct, frozen=True):
    format: Literal["corpuspipes saved"]
    version: int


class Manifest(_Stamped, frozen=True, omit_defaults=True):
    VERSION: ClassVar[int] = 1
    recipe: str  # A hash of the recipe file.
    records: int
    parts: tuple[Part, ...]
    samples: tuple[Sample, ...]  # One for each job, of which those that gave no record have no part.
    vocabulary: bytes = b""  # As `Vocabulary.marks` gives it.
    stages: tuple[Stage, ...] = ()


class Cut(msgspec.Struct, frozen=True, array_like=True):
    """One job's input: sections `first` to `last` of the source, whole or from record `start` up to `stop`."""

    first: int
    last: int
    start: int = 0
    stop: int | None = None


class Recipe(_Stamped, frozen=True):
    """Written first: how the records are made, and how that is cut into jobs."""

    VERSION: ClassVar[int] = 2
    steps: tuple[str, ...]
    cuts: tuple[Cut, ...]
    code: dict[str, str] = {}  # Hashes of users' functions, and of the values that they name.
    appended: tuple[tuple[int, ...], ...] = ()  # The places of the files that each append added. Their jobs come last.


def decoded(data: bytes, kind: type[T], path: str) -> T:
    try:
        if not 1 <= (version := msgspec.json.decode(data, type=_Stamped).version) <= kind.VERSION:
            raise CorpusError(
                f"{path} has version {version}, and this release reads {kind.VERSION}. Upgrade corpuspipes."
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorpusError(
            f"{path} is damaged, or was not written by save() ({error}). It was left as it is. "
            "Choose another folder, or delete this one and save again."
        ) from None
