"""What importing the package loads."""

import subprocess
import sys

_LOADED = """
import sys, torch
before = set(sys.modules)
import corpuspipes
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""


def test_heavy_libraries_wait_for_their_first_use():
    loaded = set(subprocess.check_output([sys.executable, "-c", _LOADED], text=True).split())
    assert "corpuspipes" in loaded
    assert not loaded & {"pyarrow", "requests", "urllib3", "tqdm", "portalocker", "fsspec", "pandas", "tokenizers"}
