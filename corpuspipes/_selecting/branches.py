"""A chain as branches: a source that seeks, and the stages after it that keep or drop each record by itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

from corpuspipes._bytes.opening import is_slow_to_seek
from corpuspipes._errors import CorpusError
from corpuspipes._ops.base import Node, Op, Sees
from corpuspipes._ops.cutting import Take
from corpuspipes._ops.freezing import Frozen, cut_of
from corpuspipes._ops.joining import Concat
from corpuspipes._ops.keeping import Kept, Selection, file_in
from corpuspipes._ops.mapping import Alias, Filter, MapOneToOne
from corpuspipes._ops.shard import Run
from corpuspipes._ops.sources import Load, OneFile, Read, Some
from corpuspipes._ops.spelling import Speller
from corpuspipes._saving.cutting import RECORD_BYTES
from corpuspipes._saving.recipe import steps_of
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import published

_SMALLEST_JOB, _MOST_JOBS = 16 << 20, 1024  # Bytes, and for one part.


class CannotSelect(CorpusError):
    pass


@dataclass(frozen=True)
class Branch:
    source: Node
    ops: tuple[Op, ...] = ()
    version: tuple[int, object] | None = None  # That of an earlier selection, which stands for so many of the ops.

    def masked(self, kept: Kept, run: Run | None) -> Node:
        """Functions run only on the records that stay, so none meets what a filter kept from it."""
        needed = (op for op in self.ops if not isinstance(op, Filter | Alias))
        return reduce(lambda node, op: Node(op, node), needed, cut_of(self.source, kept, run))

    def parts(self, run: Run | None, speller: Speller) -> list[tuple[Node, object]]:
        """Each with all that decides its records. The speller learns of the code that it cannot describe."""
        (covered, version), steps = self.version or (-1, None), []
        own = Speller()
        parts = _parts(Node(Frozen(Take(None), run, None), self.source) if self.source.varies else self.source, own)
        for number, op in enumerate(self.ops):
            if number == covered:
                own.unknown.clear()
            own.unknown += filter(None, [op.unseen_code])
            steps.append(own.call(op.name, [], op.recipe()))
        speller.unknown += own.unknown if covered < len(self.ops) else []
        speller.functions += own.functions
        return [(part, (key, steps, version)) for part, key in parts]


def branches_of(node: Node, name: str) -> Iterator[Branch]:
    later: list[Op] = []
    while node.op.sees is Sees.EACH and (node.op.run == 1 or isinstance(node.op, Filter | MapOneToOne)):
        later, node = [node.op, *later], node.inputs[0]
    if isinstance(node.op, Concat):
        branches = [branch for each in node.inputs for branch in branches_of(each, name)]
    elif node.seeks:
        branches = [Branch(node)]
    else:
        raise CannotSelect(
            f"{name}() chooses positions, and after this chain's {node.op.name}() records have none. "
            f"Call {name}() before that stage, or call save() in between."
        )
    return (reduce(_followed_by, later, branch) for branch in branches)


def _followed_by(branch: Branch, op: Op) -> Branch:
    if not isinstance(op, Selection):
        return replace(branch, ops=(*branch.ops, op))
    return branch if op.version is None else replace(branch, version=(len(branch.ops), op.version))


def _parts(node: Node, speller: Speller) -> list[tuple[Node, object]]:
    """Its files, so that a new one changes the key of no other."""
    if isinstance(op := node.op, Read):
        files, step = op.fixed_for_good(), speller.call(op.name, [], op.recipe())
        lines = zip(files, speller.file_lines(files, op.name_of), strict=True)
        return [(Node(OneFile(file, op)), (step, line, _places([file]))) for file, line in lines]
    if isinstance(op, Load):
        return [(Node(Some(op, [number])), mark) for number, mark in enumerate(op.file_marks())]
    if isinstance(op, Kept):
        pairs = zip(op.of_each_part(), _parts(node.inputs[0], speller), strict=True)
        return [(Node(kept, part), (kept.mark(), key)) for kept, (part, key) in pairs]
    steps, own = steps_of(node, Read.fixed_for_good)
    speller.unknown += own.unknown
    speller.functions += own.functions
    return [(node, (steps, [_places(each.op.listed()) for each in node.walk() if isinstance(each.op, Read)]))]


def _places(files: Sequence[File]) -> list[object]:
    """Two remote files may have one name, size and time."""
    return [file.key() for file in files if published(file).is_remote]


def ranges_of(part: Node) -> list[tuple[int, int | None]]:
    """Its jobs. To cut a compressed or remote file would take a copy."""
    file = file_in(part)
    if file and is_slow_to_seek(file):
        return [(0, None)]
    count = min((file.stored_size() if file else part.count() * RECORD_BYTES) // _SMALLEST_JOB, _MOST_JOBS)
    if count < 2:
        return [(0, None)]
    length = part.count()
    return list(pairwise(length * number // count for number in range(count + 1)))
