"""Optional packages."""

import importlib
from typing import Any


def extra(name: str, user: str) -> Any:
    """Import the package that our extra of the same name installs. `user` is what needs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f'{user} needs the {name} package: pip install "corpuspipes[{name}]"') from error
