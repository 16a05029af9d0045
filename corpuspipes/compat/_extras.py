"""Optional packages."""

import importlib
from typing import Any


def extra(name: str, user: str) -> Any:
    """Import the package that our extra of the same name installs. `user` is what needs it."""
    command = f'pip install "corpuspipes[{name}]"'
    try:
        package = importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"{user} needs the {name} package: {command}") from error
    if name == "tokenizers" and not package.__version__.startswith(
        "0."
    ):  # It has dropped steps that these are made of.
        raise ImportError(
            f"{user} needs tokenizers before version 1, and {package.__version__} is installed: {command}"
        )
    return package
