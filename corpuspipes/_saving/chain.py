"""The chain that is being saved, as a recipe has it."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from corpuspipes._hashing import digest
from corpuspipes._migrations import older_recipe
from corpuspipes._ops.base import Node
from corpuspipes._ops.growing import new_places
from corpuspipes._ops.sources import Read
from corpuspipes._ops.spelling import Speller
from corpuspipes._saving.cutting import Pieces
from corpuspipes._saving.recipe import steps_of
from corpuspipes._storage.files import File

Places = tuple[int, ...]


class Chain(NamedTuple):
    pieces: Pieces
    steps: tuple[str, ...]


class Spelling:
    """In the words of one version of the recipe."""

    def __init__(self, tree: Node, seed: int, version: object, recipe_version: int) -> None:
        self._older = older_recipe(recipe_version, tree)
        self.pieces = Pieces(self._older[0] if self._older else tree, seed)
        self._head = [f"version={version}", *[f"seed={seed}"] * self.pieces.tree.varies]
        self._files = list[File]()  # In the order of their lines.
        self.steps, self.speller = self._spelt(self.pieces, self._files)
        self.chain = cache(self._chain)

    def new_files(self, earlier: Sequence[str]) -> Places:
        """Among its files, those that these steps lack. The others must be there in their order."""
        return tuple(new_places(_file_lines(earlier), _file_lines(self.steps)) or ())

    def _chain(self, appends: tuple[Places, ...] = (), leaving_out: Places = ()) -> Chain:
        own = self.pieces.appended(self._files, appends, leaving_out)
        return Chain(own, self._spelt(own, [])[0] if leaving_out else self.steps)

    def _spelt(self, pieces: Pieces, files: list[File]) -> tuple[tuple[str, ...], Speller]:
        def files_of(read: Read) -> Sequence[File]:
            files.extend(pieces.files_of(read))
            return pieces.files_of(read)

        lines, speller = (self._older[1](files_of), Speller()) if self._older else steps_of(pieces.tree, files_of)
        if masks := pieces.masks():
            lines = [*lines, f"what unique() or its like keeps of these files: {digest(masks)}"]
        # A file's name may not be valid text.
        return tuple(line.encode(errors="backslashreplace").decode() for line in [*self._head, *lines]), speller


def _file_lines(steps: Sequence[str]) -> list[str]:
    return [line for line in steps if line.startswith("file ")]
