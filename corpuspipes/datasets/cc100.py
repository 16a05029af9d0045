from functools import partial
from pathlib import Path

from corpuspipes._storage.caching import Keep
from corpuspipes.datapipes import Records
from corpuspipes.datapipes._listing import Keeping
from corpuspipes.datasets._dataset import dataset
from corpuspipes.datasets._sources import download

__all__ = ["CC100", "MD5", "NUM_LINES", "URL", "VALID_CODES"]

URL = "https://data.statmt.org/cc-100/%s.txt.xz"
MD5 = None
NUM_LINES = None
VALID_CODES = set(
    """
    af am ar as az be bg bn bn_rom br bs ca cs cy da de el en eo es et eu fa ff fi fr fy ga gd gl gn gu ha he hi
    hi_rom hr ht hu hy id ig is it ja jv ka kk km kn ko ku ky la lg li ln lo lt lv mg mk ml mn mr ms my my_zaw ne
    nl no ns om or pa pl ps pt qu rm ro ru sa sc sd si sk sl so sq sr ss su sv sw ta ta_rom te te_rom th tl tn tr
    ug uk ur ur_rom uz vi wo xh yi yo zh-Hans zh-Hant zu
    """.split()  # noqa: SIM905 - a list would take a line a language
)


@dataset(
    ["train"],
    homepage="https://data.statmt.org/cc-100/",
    licence="No IP claimed on the preparation; Common Crawl terms of use apply",
)
def CC100(root: Path, verify: bool, language_code: str = "en", *, keep: Keep = None) -> Records[tuple[str, str]]:
    """Web text in one of over 100 languages, as (language code, line). A language can be tens of GB."""
    if language_code not in VALID_CODES:
        raise ValueError(f"CC100 has no language {language_code!r}. Choose from {', '.join(sorted(VALID_CODES))}.")
    # No hashes are published. The download's length and xz's own checksum are checked.
    packed = download(URL % language_code, MD5, verify).cache(root)
    return Keeping(packed, keep).unpack().read_lines().map(partial(_with_language, language_code))


def _with_language(code: str, line: str) -> tuple[str, str]:
    return code, line
