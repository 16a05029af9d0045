from collections.abc import Sequence
from pathlib import Path

from corpuspipes.datapipes import Records
from corpuspipes.datasets._dataset import dataset
from corpuspipes.datasets._families import converted, parallel
from corpuspipes.datasets._sources import download

__all__ = ["MD5", "NUM_LINES", "URL", "Multi30k"]

URL = {
    "train": "https://raw.githubusercontent.com/neychev/small_DL_repo/master/datasets/Multi30k/training.tar.gz",
    "valid": "https://raw.githubusercontent.com/neychev/small_DL_repo/master/datasets/Multi30k/validation.tar.gz",
    "test": "https://raw.githubusercontent.com/neychev/small_DL_repo/master/datasets/Multi30k/mmt16_task1_test.tar.gz",
}
MD5 = {
    "train": "20140d013d05dd9a72dfde46478663ba05737ce983f478f960c1123c6671be5e",
    "valid": "a7aa20e9ebd5ba5adce7909498b94410996040857154dab029851af3a866da8c",
    "test": "6d1ca1dba99e2c5dd54cae1226ff11c2551e6ce63527ebb072a1f70f72a5cd36",
}
NUM_LINES = {"train": 29_000, "valid": 1014, "test": 1000}
_STEMS = {"train": "train", "valid": "val", "test": "test"}


@dataset(NUM_LINES, homepage="https://www.statmt.org/wmt16/multimodal-task.html#task1")
def Multi30k(
    root: Path, verify: bool, split: str, language_pair: Sequence[str] = ("de", "en")
) -> Records[tuple[str, str]]:
    """Image captions in German and English, as (source, target). `MD5` holds sha256 hashes."""
    if sorted(language_pair) != ["de", "en"]:  # The exception type is torchtext's.
        raise AssertionError(f"language_pair must be ('de', 'en') or ('en', 'de'), not {language_pair!r}")
    archive = download(URL[split], MD5[split], verify).cache(root)
    sides = (converted(archive.unpack(f"{_STEMS[split]}.{language}"), _captions) for language in language_pair)
    return parallel(sides)


def _captions(path: Path) -> list[str]:
    """The blank line that ends some of the files is no caption."""
    return path.read_text(encoding="utf-8").rstrip("\n").split("\n")
