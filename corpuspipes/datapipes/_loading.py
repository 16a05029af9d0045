"""Opens a folder that `save` has written."""

import os
from typing import Any

from corpuspipes._ops.base import Node
from corpuspipes._ops.sources import Load
from corpuspipes.datapipes._pipe import Records


def load(folder: str | os.PathLike[str]) -> Records[Any]:
    """The records that `save` wrote, as a seekable pipe. It needs neither their source nor the chain's functions.

    Args:
        folder: The folder that was given to `save`, or a copy of it.

    Example:
        >>> import pathlib, tempfile, corpuspipes as cp
        >>> here = pathlib.Path(tempfile.mkdtemp())
        >>> _ = (here / "birds.txt").write_text("red kite\\nbarn owl\\n")
        >>> _ = cp.files(here / "birds.txt").read_lines().save(here / "saved")
        >>> list(cp.load(here / "saved"))
        ['red kite', 'barn owl']
    """
    return Records(Node(Load(folder)))
