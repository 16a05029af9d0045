"""What a saved folder says of itself. The manifest is written last, so a folder that has one is whole."""

from typing import Annotated, ClassVar, Final, Literal, TypeVar

import msgspec

from corpuspipes._errors import CorpusError

T = TypeVar("T", "Manifest", "Recipe")

MANIFEST = "manifest.json"
RECIPE = "recipe.json"
OWN = ".corpuspipes"  # Locks, receipts and unfinished work. A finished folder loads without it.
FORMAT: Final = "corpuspipes saved"

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 60)]
Number = Annotated[str, msgspec.Meta(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]


class Batch(msgspec.Struct, frozen=True):
    """One of Arrow's record batches."""

    records: Count
    tokens: Count | None  # None unless every record is a list of integers, or has one as its `input_ids`.
    crc: int


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    file: Annotated[str, msgspec.Meta(pattern=r"^part-[0-9]{1,9}-[0-9a-f]{8}\.arrow$")]
    size: Count
    crc: int
    token_type: Number | None
    batches: tuple[Batch, ...]
    fields: dict[str, Number | None] = {}  # Of dicts with ids: the type of each that has a number for each token.
    schema: int | None = None  # Its checksum.

    def __post_init__(self) -> None:
        if (
            max(sum(batch.records for batch in self.batches), sum(batch.tokens or 0 for batch in self.batches))
            > self.size
        ):
            raise ValueError(f"{self.file} is too small for its counts")
        if self.types() and (None in [batch.tokens for batch in self.batches] or not self.types().get("input_ids")):
            raise ValueError(f"The tokens of {self.file} have no count or no type")

    @property
    def job(self) -> int:
        return int(self.file.split("-")[1])

    def types(self) -> dict[str, str | None]:
        """Nothing unless its records are documents."""
        return {"input_ids": self.token_type} if self.token_type else self.fields


class Sample(msgspec.Struct, frozen=True):
    """A hash of all that the chain made of the first `inputs` records of a job."""

    inputs: Count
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

    first: Count
    last: Count
    start: Count = 0
    stop: Count | None = None


class Recipe(_Stamped, frozen=True):
    """Written first: how the records are made, and how that is cut into jobs."""

    VERSION: ClassVar[int] = 2
    steps: tuple[str, ...]
    cuts: tuple[Cut, ...]
    code: dict[str, str] = {}  # Hashes of users' functions, and of the values that they name.
    appended: tuple[tuple[Count, ...], ...] = ()  # The places of each append's files. Their jobs come last.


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
