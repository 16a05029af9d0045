"""Every public name has a docstring with its arguments and an example that runs, and is in docs/api.md."""

import argparse
import doctest
import functools
import importlib.util
import inspect
import io
import os
import re

from torch.utils.data import IterDataPipe

import corpuspipes as cp
import corpuspipes.compat
from corpuspipes._cli.arguments import parser
from corpuspipes.compat._install import _MODULES
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._forms import Form
from corpuspipes.datapipes._mix import Mixture
from corpuspipes.datapipes._pipe import Pipe
from tests.helpers import ROOT, Child
from tests.test_docs import made_up_world  # noqa: F401 - a fixture

OURS = [cp, cp.datapipes, cp.datasets, cp.compat]
TORCHTEXTS = [importlib.import_module(f"corpuspipes.compat.{file}") for files in _MODULES.values() for file in files]
NEEDS = {"Records.tokenize_chat": "transformers", "Records.to_hf_dataset": "datasets"}  # For their examples.
RETURNED = [Pipe, FileStage, Mixture]  # Users meet these, and never name them.


def public(modules, returned=()):
    """Each function, class and method, by a name under which it is reached."""
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    found = {value: value.__name__ for value in exported if inspect.isclass(value) or inspect.isfunction(value)}
    for kind in [*filter(inspect.isclass, found), *returned]:
        ours = (base for base in kind.__mro__ if base.__module__.startswith("corpuspipes"))
        for name in [name for base in ours for name in vars(base) if not name.startswith("_")]:
            member = getattr(kind, name)
            if name == "forward":  # torch's hook. The class's docstring says what a call gives.
                continue
            if callable(member) or isinstance(member, property | functools.cached_property):
                found.setdefault(member, f"{kind.__name__}.{name}")
    return found


def arguments(value):
    if value is cp.Records:  # Its constructor is private.
        return []
    if inspect.isclass(value):
        value = value.__init__
    if not inspect.isfunction(value) or not value.__module__.startswith("corpuspipes"):
        return []
    return [name for name in inspect.signature(value).parameters if name != "self"]


def lacks(value):
    text = inspect.cleandoc(value.__doc__ or "")
    summary, _, listed = text.partition("\nExample:")[0].partition("\nArgs:")
    described = re.findall(r"^    \**(\w+): \S", listed, re.MULTILINE)
    is_abstract = getattr(value, "__isabstractmethod__", False)  # Only its class's example can run it.
    return [
        *["a summary"] * (not summary.strip()),
        *(f"the argument {name}" for name in arguments(value) if name not in described),
        *["an example"] * ("\nExample:\n    >>> " not in text and not is_abstract),
    ]


def test_every_docstring_has_its_arguments_and_an_example():
    found = public([*OURS, *TORCHTEXTS], RETURNED)
    assert {"files", "Records.header", "Records.select", "Cacher.read_json", "CC100", "AddToken"} < {*found.values()}
    assert {name: lacks(value) for value, name in found.items() if lacks(value)} == {}


def test_every_example_runs(made_up_world):  # noqa: F811 - the fixture
    """Those of compat need models and vectors, and run in compat/test_answers.py."""

    def run():
        os.chdir(made_up_world)
        runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), io.StringIO()
        for value, name in public([cp, cp.datapipes, cp.datasets], RETURNED).items():
            if os.environ.get("CI") != "true" and name in NEEDS and not importlib.util.find_spec(NEEDS[name]):
                continue
            runner.run(doctest.DocTestParser().get_doctest(value.__doc__, {}, name, None, 0), out=report.write)
        return runner.tries, report.getvalue()

    tries, failures = Child(run).result()
    assert not failures, failures
    assert tries > 300


class Shown:
    """A default as the API page writes it."""

    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return self.value.__name__ if callable(self.value) else repr(self.value).replace("'", '"')


def spelled(parameters):
    plain = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else Shown(each.default))
        for each in parameters
    ]
    return str(inspect.Signature(plain))


def real_calls():
    """Each public function, method and functional form, as a call with all its arguments."""
    forms = {form.ours: name for name, form in vars(IterDataPipe).items() if isinstance(form, Form)}
    for value, name in public([cp, cp.datapipes, cp.compat], RETURNED).items():
        short = forms.get(value, name.rpartition(".")[2])
        if name in ("Records.set_seed", "Records.set_shuffle"):  # Properties that give a function.
            yield short + spelled(inspect.signature(value.fget(None)).parameters.values())
        elif callable(value) and (arguments(value) or not inspect.isclass(value)):
            parameters = list(
                inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters.values()
            )
            given = inspect.isclass(value) + (value in forms or "." in name)  # `self`, and the pipe before the dot.
            yield short + spelled(parameters[given:])


def test_the_api_page_has_the_real_signatures():
    page, real = (ROOT / "docs/api.md").read_text(), set(real_calls())
    calls = r"`(?:cp\.)?(\w+\([^`\n]*\))`"
    assert len(real) > 70 and sorted(real - set(re.findall(calls, page))) == []
    names = {call.partition("(")[0] for call in real}
    in_first_cells = re.findall(calls, " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE)))
    assert [call for call in in_first_cells if call.partition("(")[0] in names and call not in real] == []


def test_the_api_page_has_every_name_command_and_flag():
    page = (ROOT / "docs/api.md").read_text()
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    wanted = {name for module in (cp, cp.datapipes, cp.compat) for name in module.__all__}
    for value, name in public(OURS, RETURNED).items():
        wanted |= {*arguments(value), *([] if name in cp.datasets.DATASETS else [name.rpartition(".")[2]])}
    (commands,) = (action.choices for action in parser()._actions if isinstance(action, argparse._SubParsersAction))
    wanted |= {
        *commands,
        *(flag for sub in commands.values() for act in sub._actions for flag in act.option_strings[:1]),
    }
    assert sorted(wanted - words) == []
