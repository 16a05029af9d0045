"""What IWSLT2016 and IWSLT2017 share: TED talks, as tagged lines for training and as XML for evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from defusedxml import ElementTree

from corpuspipes.datapipes import Records
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datasets._families import converted, parallel

_METADATA = (
    *("<url", "<keywords", "<talkid", "<description", "<reviewer"),
    *("<translator", "<title", "<speaker", "<doc", "</doc"),
)


def checked_pair(language_pair: Sequence[str], targets: Mapping[str, Sequence[str]]) -> tuple[str, str]:
    # The exception types are torchtext's.
    if not isinstance(language_pair, list | tuple):
        raise ValueError(f"language_pair must be a list or a tuple, not {language_pair!r}")
    if len(language_pair) != 2:
        raise AssertionError(f"language_pair must be a source and a target language, not {language_pair!r}")
    source, target = language_pair
    if source not in targets:
        raise ValueError(f"There is no source language {source!r}. Choose from {list(targets)}.")
    if target not in targets[source]:
        raise ValueError(f"There is no target language {target!r} for {source!r}. Choose from {targets[source]}.")
    return source, target


def talks(archive: FileStage, within: str, pair: tuple[str, str], evaluation: str | None) -> Records[tuple[str, str]]:
    """The training set, or the evaluation set whose files start with `evaluation`."""
    direction = "-".join(pair)

    def side(language: str) -> Records[str]:
        if evaluation is None:
            return converted(archive.unpack(f"train.tags.{direction}.{language}", within=within), _spoken_lines)
        return converted(archive.unpack(f"{evaluation}.{direction}.{language}.xml", within=within), _segments)

    return parallel(map(side, pair))


def _spoken_lines(path: Path) -> Iterator[str]:
    with open(path, encoding="utf-8", newline="\n") as file:
        yield from (line.strip() + "\n" for line in file if not any(tag in line for tag in _METADATA))


def _segments(path: Path) -> Iterator[str]:
    for segment in ElementTree.fromstring(path.read_bytes())[0].iterfind("doc/seg"):
        yield (segment.text or "").strip() + "\n"


def num_lines(counts: Mapping[tuple[str, str], Sequence[int]], sets: Sequence[str]) -> dict[str, object]:
    """The published counts in torchtext's nesting: by split, then set, then pair of languages."""
    train, *rest = ({pair: row[i] for pair, row in counts.items() if i < len(row)} for i in range(len(sets) + 1))
    evaluation = dict(zip(sets, rest, strict=True))
    return {"train": {"train": train}, "valid": evaluation, "test": evaluation}
