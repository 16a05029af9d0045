"""What importing the package loads."""

import subprocess
import sys

import pytest

_LOADED = """
import sys, torch
before = set(sys.modules)
import corpuspipes
[getattr(corpuspipes, name) for name in corpuspipes.__all__]
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""


def test_heavy_libraries_wait_for_their_first_use():
    loaded = set(subprocess.check_output([sys.executable, "-c", _LOADED], text=True).split())
    assert "corpuspipes" in loaded
    assert not loaded & {"pyarrow", "requests", "urllib3", "tqdm", "portalocker", "fsspec", "pandas", "tokenizers"}


@pytest.mark.parametrize("first", ["", "import corpuspipes._loaders.resumable", "import corpuspipes.compat"])
def test_torch_is_adapted_whenever_it_comes(first):
    script = f"""
import sys, corpuspipes
assert "torch" not in sys.modules
{first}
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
pipe = IterableWrapper(range(9)).skip(1).to_map_dataset().to_iter_datapipe()
assert sorted(DataLoader(pipe, None, num_workers=2)) == list(range(1, 9))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
