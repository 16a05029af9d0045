import functools
import gc
import importlib.metadata
import multiprocessing
import os
import shutil
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

import corpuspipes as cp
from tests.guard import sitecustomize  # noqa: F401 - importing it installs the guard
from tests.helpers import REAL_DATA, ROOT
from tests.hub import Hub
from tests.server import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Not the default from Python 3.14. Tests that are about the other methods name them.
multiprocessing.set_start_method("fork", force=True)
# torch waits this long for each worker of an iterator that the collector finds, as after a test's expected error.
torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.5
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests/guard"), os.environ.get("PYTHONPATH")]))
os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
for name in list(os.environ):
    if name.lower().endswith("_proxy") or name.startswith("CORPUSPIPES_"):
        del os.environ[name]


def installed(name):
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return ""


def pytest_make_parametrize_id(val, argname):
    # Archives hold the time, so their bytes would give each process of the run other names for its tests.
    return argname if isinstance(val, bytes) else None


@functools.cache
def freeze_imports(hundreds_of_modules):
    """Or every collection of garbage, in each fork too, would walk through all that has been imported."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    freeze_imports(len(sys.modules) // 100)
    missing = [mark.args[0] for mark in item.iter_markers("needs") if not installed(mark.args[0])]
    if item.get_closest_marker("torchdata09") and not installed("torchdata").startswith("0.9."):
        missing.append("torchdata 0.9")
    if item.get_closest_marker("real_data") and not REAL_DATA.is_dir():
        missing.append("the real datasets (see CONTRIBUTING.md)")
    if missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {' and '.join(missing)}")


@pytest.fixture(autouse=True)
def torch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    return tmp_path / "torch"


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def mirror(server, monkeypatch):
    monkeypatch.setenv("CORPUSPIPES_MIRROR", server.url(""))
    return server


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """An imitation of the Hugging Face Hub, and a user who has not logged in."""
    from huggingface_hub import constants

    with Hub() as running:
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield running


@pytest.fixture
def real_mirror(mirror):
    mirror.folder = REAL_DATA / "mirror"
    return mirror


@pytest.fixture
def file(tmp_path):
    """Write a file, and return the stage that lists it."""

    def write(content, name="data.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return cp.files(path)

    return write


@pytest.fixture
def numbers(file):
    """A seekable pipe of the integers in a range."""

    @functools.cache
    def written(*bounds):
        return file("".join(f"{i}\n" for i in range(*bounds)), f"numbers{bounds}.txt")

    return lambda *bounds: written(*bounds).read_lines().map(int)


@pytest.fixture
def big_folder(tmp_path):
    """For files that should not outlive their test."""
    folder = tmp_path / "big"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)
