"""How adapters come into other libraries: once a module is imported, they wrap some of its public functions."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from corpuspipes._errors import CorpusError

# The file of `_loaders/adapters` for each module. One leaves this table as it is installed.
_adapters = {
    "torch": "dataloader",
    "torchdata.stateful_dataloader": "stateful",
    "torchdata.dataloader2": "dataloader2",
    "torchdata.nodes": "nodes",
    "accelerate.accelerator": "accelerate",
    "transformers.trainer": "transformers",
    "lightning.pytorch.strategies.strategy": "lightning",
    "pytorch_lightning.strategies.strategy": "lightning",
    "lightning.pytorch.loops.fit_loop": "lightning_loop",
    "pytorch_lightning.loops.fit_loop": "lightning_loop",
}
_broken: list[CorpusError] = []


@contextmanager
def relying_on(library: str) -> Iterator[None]:
    """For code that uses a library's names which another version may not have."""
    try:
        yield
    except (AttributeError, ImportError, KeyError) as error:
        raise CorpusError(
            f"This version of {library} lacks something that corpuspipes relies on ({error!r}), so records could be "
            f"repeated or lost. Install a version of {library} that the docs list as tested, or upgrade corpuspipes."
        ) from error


def require_adapters() -> None:
    """As a loader of ours starts. An import must not fail, since the program may never give that library a pipe."""
    if _broken:
        raise _broken[0]


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate `function(original, ...)`, which then stands for `owner.name`."""
    original = getattr(owner, name)

    def replace(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        setattr(owner, name, wrapper)
        return wrapper

    return replace


def install_adapters() -> None:
    """Call `install(module)` of each module's adapter, now or once something has imported that module."""
    sys.meta_path.insert(0, _Finder())
    for name in [name for name in _adapters if name in sys.modules]:
        _install(name, sys.modules[name])


def _install(name: str, module: ModuleType) -> None:
    if (adapter := _adapters.pop(name, None)) is not None:
        try:
            with relying_on(name.partition(".")[0]):
                import_module(f"corpuspipes._loaders.adapters.{adapter}").install(module)
        except CorpusError as error:
            _broken.append(error)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        others = [one for one in sys.meta_path if one is not self] if name in _adapters else ()
        specs = (one.find_spec(name, path, target) for one in others if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _install(module.__spec__.name, module)
