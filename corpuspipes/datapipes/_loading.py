"""Opens a folder that `save` has written."""

import os
from pathlib import Path
from typing import Any

from corpuspipes._storage.files import absolute
from corpuspipes.datapipes._chains import call
from corpuspipes.datapipes._records import Records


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
    from corpuspipes._leaves.saved.leaf import Saved

    return Records(Saved(local_folder(folder)), step=call("load", os.fspath(folder)))


def local_folder(folder: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(folder):
        raise ValueError("A saved folder must be on a disk or a mounted file system, and not at a URL. Copy it here.")
    return absolute(folder)
