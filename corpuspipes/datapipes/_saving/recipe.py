"""Says how a chain makes its records, in lines of text that are equal on any machine if the records must be.

Saved folders keep these lines. They leave out every option that has its default, so that a new option changes none.
"""

import dataclasses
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
from corpuspipes._index.plans import Epoch, Plan, View
from corpuspipes._leaves.corpus import Parsed
from corpuspipes._leaves.spool import Spooled
from corpuspipes._storage.files import Derived, File
from corpuspipes._storage.filtered import Filtered
from corpuspipes.datapipes._flows import Flow, Sought
from corpuspipes.datapipes._stages import MapBatches
from corpuspipes.datapipes._steering import graphs
from corpuspipes.datapipes._steering.foreign import Foreign

_LONGEST = 400
_CHANGE_NO_RECORD = {"even", "former", "inputs", "max_record_bytes", "spacing"}


class Steps:
    """`lines` has one for each file and stage. `unknown` names what cannot be compared: the user's own code."""

    def __init__(self, flow: Flow, files_of: Callable[[Parsed[Any]], Sequence[File]]) -> None:
        self.lines: list[str] = []
        self.unknown: list[str] = []
        self._files_of = files_of
        self._names: dict[int, str] = {}
        for each in flow.every_flow():  # From the sources up, so that no call goes deep.
            for plan in each.plan.every_plan() if isinstance(each, Sought) else ():
                self._step(plan)
            self._step(each)

    def _step(self, node: Plan[Any] | Flow) -> str:
        if id(node) not in self._names:
            if isinstance(node, Sought):
                return self._step(node.plan)
            text = self._call(*self._parts(node))
            self._names[id(node)] = name = f"#{len(self._names) + 1}"
            self.lines.append(f"{name} = {text}")
        return self._names[id(node)]

    def _parts(self, node: Plan[Any] | Flow) -> tuple[str, Sequence[object], Mapping[str, object]]:
        if isinstance(node, Parsed):
            files = self._files_of(node)
            with ThreadPoolExecutor(8) as pool:
                versions = list(pool.map(_version, files))
            self.lines += [f"file {file.name}: {self._text(each)}" for file, each in zip(files, versions, strict=True)]
            return "read", [node.reader], {"files": len(files)}
        if isinstance(node, Spooled):
            self.unknown.append("a DatasetReader")
            return "spooled", [node.open(Epoch(None)).identity()], {}
        if isinstance(node, Foreign):
            names = [type(pipe).__name__ for pipe in graphs.nodes(node.pipe) if not isinstance(pipe, graphs.Ours)]
            self.unknown.append(f"another library's {names[0]}")
            return "foreign", [names, *node.inputs], {}
        if hasattr(node, "recipe"):
            return _name(type(node)), [node.recipe()], {}
        if isinstance(node, View):
            return _name(type(node)), [node.make, *node.inputs], node.options
        return _name(type(node)), node.inputs, _public(node)

    def _call(self, name: str, arguments: Sequence[object], options: Mapping[str, object]) -> str:
        given = (f"{key}={self._text(value)}" for key, value in sorted(options.items()) if value is not None)
        return f"{name}({', '.join([*map(self._text, arguments), *given])})"

    def _text(self, value: Any) -> str:
        text = self._spelled(value)
        return text if len(text) <= _LONGEST else f"{text[:60]}... {digest(text)}"

    def _spelled(self, value: Any) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | bytes | int | float | Fraction | range | slice):
            return repr(value)
        if isinstance(value, Plan | Flow):
            return self._step(value)
        if isinstance(value, np.ndarray):
            return f"array({len(value)}, {hashlib.sha256(value.tobytes()).hexdigest()[:16]})"
        if type(value) in (list, tuple):
            return f"[{', '.join(map(self._text, value))}]"
        if type(value) in (set, frozenset):
            return f"{{{', '.join(sorted(map(self._text, value)))}}}"
        if type(value) is dict:
            return f"{{{', '.join(f'{self._text(key)}: {self._text(item)}' for key, item in value.items())}}}"
        return self._code(value)

    def _code(self, value: Any) -> str:
        if type(value) is partial:
            return self._call("partial", [value.func, *value.args], value.keywords)
        if isinstance(value, operator.itemgetter | operator.attrgetter):
            return repr(value)
        if isinstance(value, MethodType) and _is_ours(value.__func__):
            return f"{self._text(value.__self__)}.{value.__name__}"
        if _is_built_in(value) or (isinstance(value, type) and _is_ours(value)):
            return _name(value)
        if isinstance(value, FunctionType) and _is_ours(value):
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            return self._call(_name(value), held, {}) if held else _name(value)
        if isinstance(value, MapBatches) and value.one_to_one:  # Its batches' size changes no record.
            return self._call("OneToOne", [value.function], {"columns": value.columns})
        if _is_ours(type(value)):
            if hasattr(value, "recipe"):
                return self._call(_name(type(value)), [value.recipe()], {})
            if dataclasses.is_dataclass(value):
                return self._call(_name(type(value)), [], _not_default(value))
            return self._call(_name(type(value)), [], vars(value) if callable(value) else _public(value))
        self.unknown.append(getattr(value, "__qualname__", type(value).__qualname__))
        return "a function"


def _name(code: Any) -> str:
    return str(code.__qualname__).lstrip("_")


def _is_ours(code: object) -> bool:
    """torch's list for batches counts, as the default of `batch`."""
    module = str(getattr(code, "__module__", ""))
    return module.startswith("corpuspipes.") or (module.startswith("torch.") and _name(code) == "DataChunk")


def _is_built_in(value: Any) -> bool:
    """Such as `int`, `len` or `str.split`, which nobody can edit."""
    owner = value.__objclass__ if isinstance(value, MethodDescriptorType) else value
    return isinstance(owner, type | BuiltinFunctionType) and owner.__module__ == "builtins"


def _public(value: object) -> dict[str, object]:
    attributes = getattr(value, "__dict__", {})
    return {name: item for name, item in attributes.items() if name[0] != "_" and name not in _CHANGE_NO_RECORD}


def _not_default(value: Any) -> dict[str, object]:
    options = {}
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        is_default = type(item) is type(field.default) and item == field.default
        if field.compare and not is_default and field.name not in _CHANGE_NO_RECORD:
            options[field.name] = "None" if item is None and field.default is not dataclasses.MISSING else item
    return options


def _version(file: File) -> object:
    """Its bytes, and the steps such as unpacking by which it comes from them. A user's file may be moved or touched."""
    if sighting := file.sighting():
        return f"{sighting.stamp.size} bytes, CRC-32 {sighting.checksum():08x}"
    if isinstance(file, Filtered) or (isinstance(file, Derived) and _is_users(file)):
        return [file.step.key(), *map(_version, file.inputs)]
    # A warm cache answers without the archive. A key may hold a signed URL, and so is not spelled out.
    return [digest(file.key()), file.origin()] if isinstance(file, Derived) else file.origin()


def _is_users(file: File) -> bool:
    return any(map(_is_users, file.inputs)) if isinstance(file, Derived) else file.sighting() is not None
