"""The public surface, and the private names of torch that the package leans on."""

import importlib
import inspect
import pkgutil
import re

import pytest
from torch.utils.data import IterDataPipe, MapDataPipe
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from corpuspipes.datapipes import _torch_private as torch_private
from corpuspipes.datapipes._torchdata09 import FORMS
from tests.helpers import ROOT

MODULES = [
    "corpuspipes",
    *(found.name for found in pkgutil.walk_packages(cp.__path__, "corpuspipes.") if "._" not in found.name),
]


@pytest.mark.parametrize("name", MODULES)
def test_public_names_are_listed_and_documented(name):
    module = importlib.import_module(name)
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for attribute, value in vars(module).items():
        if not attribute.startswith("_") and getattr(value, "__module__", None) == name:
            assert attribute in module.__all__
    for attribute in module.__all__:
        value = getattr(module, attribute)
        assert re.search(rf"\b{attribute}\b", manual), attribute
        if callable(value):
            assert value.__doc__, attribute
        if inspect.isclass(value):
            methods = {key: member for key, member in vars(value).items() if inspect.isfunction(member)}
            assert [key for key, method in methods.items() if key[0] != "_" and not method.__doc__] == []


def test_only_one_module_imports_torchs_insides():
    documented = r"torch(\.distributed|\.utils\.data(\.datapipes\.(iter|map)|\.graph|\.graph_settings)?)?"
    for path in (ROOT / "corpuspipes").rglob("*.py"):
        for module in re.findall(r"^\s*(?:from|import) (torch[\w.]*)", path.read_text(), re.MULTILINE):
            assert path.name == "_torch_private.py" or re.fullmatch(documented, module), (path, module)


def test_an_inherited_iter_is_not_wrapped(numbers):
    assert hasattr(IterableWrapper.__iter__, "__wrapped__")
    pipe = numbers(3)
    assert not hasattr(type(pipe).__iter__, "__wrapped__")
    assert list(zip(pipe, pipe, strict=True)) == [(0, 0), (1, 1), (2, 2)]  # The wrapper allows one iterator.


def test_what_is_read_from_a_sharding_filter():
    node = IterableWrapper(range(4)).sharding_filter()
    assert torch_private.shard_of(node) is None
    node.apply_sharding(2, 1)
    assert torch_private.shard_of(node) == (2, 1)
    torch_private.reshard(node, 1, 0)
    assert list(node) == [0, 1, 2, 3]


@pytest.mark.torchdata09
def test_every_form_of_torchdatas_is_loaded_on_demand():
    import torchdata.datapipes  # noqa: F401 - importing it registers them

    makers = (
        (name, form.__wrapped__)
        for kind in (IterDataPipe, MapDataPipe)
        for name, form in kind.functions.items()
        if hasattr(form, "__wrapped__")
    )
    assert {name for name, maker in makers if maker.__module__.startswith("torchdata")} == FORMS
