"""Errors name Python's arguments. They are shown as they are, and a sentence after them gives the flags."""

import re

from corpuspipes._cli.arguments import FORMATS, OPTIONS, flag
from corpuspipes._errors import printable

_VALUE = r"""True|False|[\d.]+\d|\d|"[^"\s]*"|'[^'\s]*'"""
_ARGUMENT = re.compile(rf"(?<= )({'|'.join([*OPTIONS, 'verify'])})=({_VALUE})?(?=[ ,]|\.?$|\. )")
_READER = re.compile(rf"(?<= )read_({'|'.join(FORMATS)})\(\)")


def shown(message: object) -> str:
    text = "\n  ".join(map(printable, str(message).split("\n  ")))  # Our own further lines are indented.
    flags = [
        *(_as_flag(*found) for found in _ARGUMENT.findall(text)),
        *map("--format {}".format, _READER.findall(text)),
    ]
    return f"{text} Set {' or '.join(dict.fromkeys(flags))} on the command line." if flags else text


def _as_flag(name: str, value: str) -> str:
    return flag(f"no_{name}") if value == "False" else flag(name) if value in ("", "True") else f"{flag(name)}={value}"
