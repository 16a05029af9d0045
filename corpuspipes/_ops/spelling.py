"""Spells out values and files in text that is equal on any machine if the records must be. Recipes are made of it."""

import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from corpuspipes._hashing import digest
from corpuspipes._storage.files import Derived, File
from corpuspipes._storage.filtered import Filtered, published
from corpuspipes._storage.remote import RemoteFile

_LONGEST = 400


class Spelled(str):
    """Text that stands as it is."""


class Speller:
    """`unknown` names what it met and cannot spell out: the user's own code, which `functions` holds."""

    def __init__(self) -> None:
        self.unknown: list[str] = []
        self.functions: list[object] = []

    def call(self, name: str, arguments: Sequence[object], options: Mapping[str, object]) -> Spelled:
        given = (f"{key}={self.text(value)}" for key, value in sorted(options.items()) if value is not None)
        return Spelled(f"{name}({', '.join([*map(self.text, arguments), *given])})")

    def file_lines(self, files: Sequence[File], name_of: Callable[[File], str] = lambda file: file.name) -> list[str]:
        with ThreadPoolExecutor(8) as pool:
            versions = list(pool.map(_version, files))
        remotes = [file.remote for file in map(published, files) if isinstance(file, RemoteFile)]
        unsure = (each for each in remotes if each.seen and each.seen.is_sampled and not each.checksum())
        self.unknown += [f"{each!r}, a large file with no ETag or time" for each in unsure]
        return [f"file {name_of(file)}: {self.text(each)}" for file, each in zip(files, versions, strict=True)]

    def text(self, value: Any) -> str:
        text = self._data(value.item() if isinstance(value, np.generic) else value)
        return text if len(text) <= _LONGEST else f"{text[:60]}... {digest(text)}"

    def _data(self, value: Any) -> str:
        if isinstance(value, Spelled):
            return str(value)
        if value is None or isinstance(value, str | bytes | int | float | Fraction | range | slice):
            return repr(value)
        if isinstance(value, np.ndarray):
            return f"array({len(value)}, {hashlib.sha256(value.tobytes()).hexdigest()[:16]})"
        if type(value) in (list, tuple):
            return f"[{', '.join(map(self.text, value))}]"
        if type(value) in (set, frozenset):
            return f"{{{', '.join(sorted(map(self.text, value)))}}}"
        if type(value) is dict:
            return f"{{{', '.join(f'{self.text(key)}: {self.text(item)}' for key, item in value.items())}}}"
        return self._code(value)

    def _code(self, value: Any) -> str:
        if type(value) is partial:
            return self.call("partial", [value.func, *value.args], value.keywords)
        if isinstance(value, operator.itemgetter | operator.attrgetter):
            return repr(value)
        if isinstance(value, MethodType) and _is_ours(value.__func__):
            return f"{self.text(value.__self__)}.{value.__name__}"
        if _is_built_in(value) or (isinstance(value, type) and _is_ours(value)):
            return name_of(value)
        if isinstance(value, FunctionType) and _is_ours(value):
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            return self.call(name_of(value), held, {}) if held else name_of(value)
        if _is_ours(type(value)):
            return self.instance(value)
        self.unknown.append(getattr(value, "__qualname__", type(value).__qualname__))
        self.functions.append(value)
        return "a function"

    def instance(self, value: Any) -> str:
        """Of a class of ours, such as a `Vocab`. Its attributes' names are private, so only their values count."""
        return f"{name_of(type(value))}({digest([self.text(item) for item in vars(value).values()])})"


def name_of(code: Any) -> str:
    return str(code.__qualname__).lstrip("_")


def _is_ours(code: object) -> bool:
    """torch's list for batches counts, as the default of `batch`."""
    module = str(getattr(code, "__module__", ""))
    return module.startswith("corpuspipes.") or (module.startswith("torch.") and name_of(code) == "DataChunk")


def _is_built_in(value: Any) -> bool:
    """Such as `int`, `len` or `str.split`, which nobody can edit."""
    owner = value.__objclass__ if isinstance(value, MethodDescriptorType) else value
    return isinstance(owner, type | BuiltinFunctionType) and owner.__module__ == "builtins"


def _version(file: File) -> object:
    """Its bytes, and the steps such as unpacking by which it comes from them. A user's file may be moved or touched."""
    if version := file.users_version():
        return f"{version.stamp.size} bytes, CRC-32 {version.checksum():08x}"
    if isinstance(file, Filtered) or (isinstance(file, Derived) and _is_users(file)):
        return [file.step.key(), *map(_version, file.inputs)]
    # A warm cache answers without the archive. A key may hold a signed URL, and so is not spelled out.
    return [digest(file.key()), file.origin()] if isinstance(file, Derived) else file.origin()


def _is_users(file: File) -> bool:
    return any(map(_is_users, file.inputs)) if isinstance(file, Derived) else file.users_version() is not None
