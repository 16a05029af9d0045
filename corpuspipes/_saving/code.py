"""Hashes of users' functions and of the plain values that they name, so that `save` notices an edit.

Each has a name such as "function 2 > clean > PATTERN". What cannot be hashed has none, and is left to `version=`.
"""

import ast
import linecache
import re
import site
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from inspect import getattr_static
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, TypeGuard

from corpuspipes._hashing import digest

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), site.getusersitepackages())
_CHANGERS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem", "remove"}
_CHANGERS |= {"setdefault", "update"}
_NO_MEANING = {"annotation", "ctx", "kind", "returns", "type_comment"}
_DEEPEST = 50


def hashes_of(functions: Iterable[object]) -> dict[str, str]:
    hasher = _Hasher()
    for number, function in enumerate(functions, 1):
        hasher.add(f"function {number}", function)
    return {name: text for name, (text, held) in hasher.found.items() if id(held) not in hasher.memos}


class _Hasher:
    def __init__(self) -> None:
        self.found: dict[str, tuple[str, object]] = {}
        self.memos: set[int] = set()  # The containers that some function writes to.
        self._containers: dict[int, tuple[object, str]] = {}
        self._met: dict[FunctionType, str] = {}

    def add(self, name: str, value: object) -> None:
        if (text := self._text(name, value, 0)) is not None:
            self.found[name] = digest(text), value.__self__ if isinstance(value, BuiltinMethodType) else value

    def _text(self, name: str, value: Any, depth: int) -> str | None:
        def inner(item: object, place: object = "an item") -> str:
            return self._text(f"{name} > {place}", item, depth + 1) or "?"

        if value is None or isinstance(value, str | bytes | int | float | complex | range):
            return ascii(value)
        if isinstance(value, re.Pattern):
            return ascii((value.pattern, int(value.flags)))
        if depth > _DEEPEST:
            return None
        if isinstance(value, dict | list | tuple | set | frozenset):
            if id(value) not in self._containers:  # Once, since it may hold itself.
                self._containers[id(value)] = value, "itself"
                items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
                is_set = isinstance(value, set | frozenset)
                texts = [inner(item, "an item" if is_set else place) for place, item in enumerate(items)]
                self._containers[id(value)] = value, digest(sorted(texts) if is_set else texts)
            return self._containers[id(value)][1]
        if isinstance(value, partial):
            return inner([value.func, value.args, value.keywords], "its function")
        if isinstance(value, BuiltinMethodType | MethodWrapperType):  # Such as `pattern.search`.
            return f"{inner(value.__self__)}.{value.__name__}"
        return self._function(name, value) if callable(value) and not isinstance(value, type) else None

    def _function(self, name: str, value: Any) -> str | None:
        owner, function = (value.__self__, value.__func__) if isinstance(value, MethodType) else (None, value)
        if not _is_users_function(function):  # It may be a library's wrapper of one, or an object that is called.
            if callable(wrapped := getattr_static(function, "__wrapped__", None)):
                return self._function(name, wrapped)
            owner, function = value, type(value).__call__
        if not _is_users_function(function):
            return None
        if function not in self._met and (tree := _tree_of(function)) is not None:
            self._met[function] = _dumped(tree)
            self.add(f"{name} > its defaults", [function.__defaults__, function.__kwdefaults__])
            written = set(_written_to(tree))
            for path, named in [*_named_by(function, tree), *_methods_called(function, tree, owner)]:
                if path not in written:
                    self.add(f"{name} > {path}", named)
                elif isinstance(named, dict | list | set):
                    self.memos.add(id(named))
        return self._met.get(function)


def _is_users(file: str) -> bool:
    return not file.startswith((*_LIBRARIES, __file__.rpartition("_saving")[0]))


def _is_users_function(value: object) -> TypeGuard[FunctionType]:
    return isinstance(value, FunctionType) and _is_users(value.__code__.co_filename)


def _methods_called(function: FunctionType, tree: ast.AST, owner: object) -> Iterator[tuple[str, object]]:
    """Those of the object whose method `function` is."""
    itself = function.__code__.co_varnames[:1] if owner is not None else ()
    for path in sorted({_path(node) for node in ast.walk(tree)}):
        first, _, attribute = path.partition(".")
        if (first,) == itself and isinstance(method := getattr_static(owner, attribute, None), FunctionType):
            yield path, MethodType(method, owner)


def _named_by(function: FunctionType, tree: ast.AST) -> Iterator[tuple[str, object]]:
    """The values outside it that it reads, also as attributes of the user's own modules."""
    outer = {name for code in _codes_in(function.__code__) for name in code.co_names}
    values = {name: value for name, value in function.__globals__.items() if name in outer}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # It is not assigned yet.
            continue
    for path in sorted({_path(node) for node in ast.walk(tree)} - {""}):
        first, *rest = path.split(".")
        value = values.get(first, values)
        for part in rest:
            is_own = isinstance(value, ModuleType) and _is_users(getattr(value, "__file__", None) or _LIBRARIES[0])
            value = vars(value).get(part, values) if is_own else values
        if value is not values:
            yield path, value


def _path(node: ast.AST) -> str:
    """Such as "settings.LIMIT", or nothing for another kind of expression."""
    if isinstance(node, ast.Attribute):
        return (owner := _path(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _written_to(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.Attribute | ast.Subscript):
            is_write = node.attr in _CHANGERS if isinstance(node, ast.Attribute) else not isinstance(node.ctx, ast.Load)
            yield _path(node.value) if is_write else ""


def _tree_of(function: FunctionType) -> ast.AST | None:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    module, codes = _compiled("".join(linecache.getlines(code.co_filename, function.__globals__)))
    if code not in codes:  # It has no source, or its file was edited after it had been imported.
        return None
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if None not in (a, b, c, d) and (c or d)]

    def is_it(node: Any) -> bool:
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            return all(start <= first and last <= end for first, last in spans)
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            return min([node.lineno, *(each.lineno for each in node.decorator_list)]) == code.co_firstlineno
        return False

    return next(reversed(list(filter(is_it, ast.walk(module)))), None)  # The innermost.


@lru_cache(16)
def _compiled(source: str) -> tuple[ast.AST, list[CodeType]]:
    try:
        module = ast.parse(source)
        # A notebook compiles each statement alone, which may give other bytecode.
        units = [module, *(ast.Module([statement], []) for statement in module.body)]
        return module, [code for unit in units for code in _codes_in(compile(unit, "", "exec", dont_inherit=True))]
    except (SyntaxError, ValueError):
        return ast.parse(""), []


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _dumped(node: Any, top: bool = True) -> str:
    """Not `ast.dump`, whose text differs between Pythons. Docstrings, annotations and its own name are left out."""
    if isinstance(node, list):
        kept = (one for one in node if not (isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant)))
        return f"[{','.join(_dumped(one, False) for one in kept)}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = [
        (key, value) for key, value in ast.iter_fields(node) if key not in _NO_MEANING and value not in (None, [])
    ]
    parts = (f"{key}={_dumped(value, False)}" for key, value in fields if not (top and key == "name"))
    return f"{type(node).__name__}({','.join(parts)})"
