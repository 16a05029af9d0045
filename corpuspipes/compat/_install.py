"""Makes `import torchtext...` give this package."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from corpuspipes import datasets
from corpuspipes.compat import _left_out, _vocab

# Each of torchtext's modules, and the files of ours whose `__all__` make it up.
_MODULES = {
    "torchtext": (),
    "torchtext._torchtext": (),
    "torchtext.data": ("_data_functional", "_metrics", "_text"),
    "torchtext.data.functional": ("_data_functional",),
    "torchtext.data.metrics": ("_metrics",),
    "torchtext.data.utils": ("_text",),
    "torchtext.functional": ("_functional",),
    "torchtext.transforms": ("_transforms", "_tokenizers"),
    "torchtext.utils": ("_utils",),
    "torchtext.vocab": ("_vocab", "_vectors"),
    "torchtext.vocab.vectors": ("_vectors",),
    "torchtext.vocab.vocab": ("_vocab",),
    "torchtext.vocab.vocab_factory": ("_vocab",),
}


class _Alias(ModuleType):
    """One of torchtext's modules. Our files are imported when a name is first asked for."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        vars(self).update(__path__=[], __spec__=ModuleSpec(name, None, is_package=True))

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [found for found in dir(self) if not found.startswith("_")]
        if self.__name__ == "torchtext" and name in ("models", "nn", "prototype"):
            return importlib.import_module(f"torchtext.{name}")
        if not name.startswith("_"):  # Tools ask every module for such names as `__file__`.
            for file in _MODULES[self.__name__]:
                if name in (module := _ours(file)).__all__:
                    return vars(self).setdefault(name, getattr(module, name))
        # `from ... import` drops this message, but goes on to look for a submodule, and so reaches the refuser.
        raise AttributeError(_left_out.explanation(f"{self.__name__}.{name}"))

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *(name for file in _MODULES[self.__name__] for name in _ours(file).__all__)})


def _ours(file: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{file}")


def _no_dataset(name: str) -> Any:
    dotted = f"torchtext.datasets.{name}"
    raise AttributeError(_left_out.explanation(dotted) if _left_out.is_explained(name) else f"There is no {dotted}")


class _Refuser:
    """Import asks it only for what `install` did not put in `sys.modules`."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> None:
        if name.startswith(f"{datasets.__name__}.") and _left_out.is_explained(name):
            name = name.replace("corpuspipes", "torchtext", 1)
        if name.startswith("torchtext.") and isinstance(sys.modules.get("torchtext"), _Alias):
            raise ModuleNotFoundError(_left_out.explanation(name))


class _Datapipes(Loader):
    """Makes `torchdata.datapipes` when it is first imported, since that takes functional names from the program."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not f"{name}.".startswith("torchdata.datapipes."):
            return None
        if name not in _ours("_torchdata").CONTENTS:
            raise ModuleNotFoundError(_left_out.only_in_torchdata_09(name))
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> Any:
            raise AttributeError(_left_out.only_in_torchdata_09(f"{module.__name__}.{name}"))

        names = _ours("_torchdata").CONTENTS[module.__name__]
        vars(module).update(names, __all__=list(names), __getattr__=missing)
        for part in ("iter", "map"):
            importlib.import_module(f"torchdata.datapipes.{part}")


def _datapipes_on_first_use(name: str) -> ModuleType:
    """On 0.9, `import torchdata` was enough."""
    if name != "datapipes":
        raise AttributeError(f"module 'torchdata' has no attribute {name!r}")
    return importlib.import_module("torchdata.datapipes")


def install() -> None:
    """Make torchtext 0.18's modules import as ours in this process, all but its models.

    With torchdata 0.10 or later, `torchdata.datapipes.iter` and `.map` then import too.

    Example:
        >>> install()
        >>> from torchtext.transforms import Truncate
        >>> Truncate(2)([7, 8, 9])
        [7, 8]
    """
    present = sys.modules.get("torchtext")
    if isinstance(present, _Alias):
        return
    if present is not None:
        raise ImportError("torchtext is imported already. Call corpuspipes.compat.install() before that import.")
    modules: dict[str, ModuleType] = {name: _Alias(name) for name in _MODULES} | {"torchtext.datasets": datasets}
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent and name != "torchtext.vocab.vocab":  # The function of that name hides the module.
            setattr(modules[parent], child, module)
    vars(modules["torchtext"]).update(disable_torchtext_deprecation_warning=lambda: None, __version__="0.18.0")
    vars(modules["torchtext._torchtext"]).update(Vocab=_vocab.SavedVocab)
    vars(datasets).setdefault("__getattr__", _no_dataset)
    for name, function in datasets.DATASETS.items():
        modules[f"torchtext.datasets.{name.lower()}"] = sys.modules[function.__module__]
        vars(function).update(splits=_left_out.Splits(function.splits), iters=_left_out.iters)
    sys.modules.update(modules)
    sys.meta_path.insert(0, _Refuser)
    if importlib.util.find_spec("torchdata.datapipes") is None:
        sys.meta_path.insert(0, _Datapipes())
        vars(sys.modules["torchdata"]).setdefault("__getattr__", _datapipes_on_first_use)
    if torch.__version__ >= "2.6":  # From then on `torch.load` opens only the classes that it is told of.
        saved = [(_vocab.Vocab, "torchtext.vocab.vocab.Vocab"), (_vocab.SavedVocab, "torchtext._torchtext.Vocab")]
        torch.serialization.add_safe_globals([_vocab.Vocab, *saved])
