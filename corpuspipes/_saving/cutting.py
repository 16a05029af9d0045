"""Cuts a chain into jobs. The cuts depend on the sources' sizes alone, and never on the workers or the cache.

A chain is a row of sections: a source, and the stages after it that treat each record alone. A job takes some
sections whole, which needs no index and no copy, or a range of one.
"""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from corpuspipes._bytes.opening import fixed, is_slow_to_seek
from corpuspipes._errors import CorpusError
from corpuspipes._index.iterators import joined
from corpuspipes._leaves.saved.manifest import Cut
from corpuspipes._leaves.shards import pinned
from corpuspipes._ops.base import Node, Op, Sees
from corpuspipes._ops.by_files import ByFiles, file_order
from corpuspipes._ops.cutting import Skip, Take, Window
from corpuspipes._ops.joining import Concat
from corpuspipes._ops.keeping import Kept, file_in
from corpuspipes._ops.ordering import Shuffle
from corpuspipes._ops.shard import ShardSpec
from corpuspipes._ops.sources import OneFile, Read
from corpuspipes._ops.tokenizing import Tokenize
from corpuspipes._saving.piece import Piece
from corpuspipes._saving.stages import written_stages
from corpuspipes._saving.tracing import is_followed
from corpuspipes._storage.files import File

RECORD_BYTES = 200  # A guess, for sources whose size is not known.
# To cut a compressed or remote file takes a pass and perhaps a copy, which only a large one is worth.
_SMALLEST_SLOW, _LARGEST_SLOW = 4 << 20, 2 << 30


class _FileByFile(Concat):
    """`stream()` with its files spelled out. A later shuffle reorders them."""

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        return joined(node.inputs[number].read(shard) for number in file_order(len(node.inputs), shard.file_seed))


@dataclass(frozen=True)
class Section:
    source: Node
    ops: tuple[Op, ...] = ()

    def tree(self, start: int, stop: int | None) -> Node:
        node = self.source
        if node.seeks and (start or stop is not None):
            node = Node(Take(None if stop is None else stop - start), Node(Skip(start), node))
        for op in self.ops:
            node = Node(op, node, streams=True)
        return node


class Pieces:
    """A chain over its files as they are now."""

    def __init__(self, tree: Node, seed: int) -> None:
        if tree.op.is_endless(tree):
            raise CorpusError("cycle() with no count never ends, so it cannot be saved. Save first, or give a count.")
        self.tree, self.seed = tree, seed
        self._files: dict[Read, Sequence[File]] = {}
        self._unfoldings: dict[Node, Node] = {}
        self._turns: dict[int, int] = {}  # By its id, the append that brought a file.
        self._places: dict[int, int] = {}  # By its id, a file's place among all those of its reader.
        self._numbers = {node.op: number for number, node in enumerate(written_stages(tree))}

    def appended(self, files: Sequence[File], appends: Sequence[Sequence[int]], leaving_out: Sequence[int]) -> "Pieces":
        """The same, where each append's files come after the others. It gives their places among those of its time."""
        if not appends and not leaving_out:
            return self
        other = Pieces(self.tree, self.seed)
        other._places = self._places
        for turn, places in reversed(list(enumerate(map(set, [*appends, leaving_out]), 1))):
            other._turns |= {id(file): turn for place, file in enumerate(files) if place in places}
            files = [file for place, file in enumerate(files) if place not in places]
        for read, own in self._files.items():
            other._files[read] = [file for file in own if other._turns.get(id(file), 0) <= len(appends)]
        return other

    def treats_files_alone(self) -> bool:
        """Whether new files change nothing of what it makes of the others."""
        others = (section.source for section in self._sections if not file_in(section.source))
        return not any(isinstance(node.op, Read | ByFiles) for source in others for node in source.walk())

    def files_of(self, read: Read) -> Sequence[File]:
        if read not in self._files:
            self._files[read] = pinned(list(read.listed()), fixed)
            self._places |= {id(file): place for place, file in enumerate(self._files[read])}
        return self._files[read]

    def masks(self) -> list[str]:
        """A hash of what is kept of each file. A new file may change that for the old ones."""
        if not any(isinstance(node.op, Kept) for node in self.tree.walk()):
            return []
        sources = (section.source for section in self._sections if file_in(section.source))
        return sorted(node.op.mark() for source in sources for node in source.walk() if isinstance(node.op, Kept))

    def whole(self) -> Piece:
        return self._piece(self._sections, None)

    def piece(self, cut: Cut) -> Piece:
        sections = self._sections[cut.first : cut.last + 1]
        last = next(iter(sections[0].ops[-1:]), None)
        if not isinstance(last, Tokenize) or any(section.ops[-1:] != (last,) for section in sections):
            last = None
        sections = [replace(section, ops=section.ops[:-1]) if last else section for section in sections]
        return self._piece(sections, last, cut.start, cut.stop)

    def _piece(
        self, sections: Sequence[Section], last: Tokenize | None, start: int = 0, stop: int | None = None
    ) -> Piece:
        tree = Node(Concat(), *(section.tree(start, stop) for section in sections), streams=True)
        # A source that is cut into ranges is counted by the first of its jobs. A mask knows what lies under it.
        counted = tree.walk(lambda node: () if (start and node.seeks) or isinstance(node.op, Kept) else node.inputs)
        numbers = {op: self._numbers[op] for op in [*(node.op for node in counted), last] if op in self._numbers}
        return Piece(tree, all(section.source.seeks for section in sections), self.seed, last, numbers)

    def cuts(self, executor: Executor | None, first: int = 0) -> tuple[Cut, ...]:
        """About 20 jobs for 10 MB, 100 for a GB and 1,000 for a TB. They are for the sections from `first` on."""
        sizes = [self._size(section.source, executor) for section in self._sections[first:]]
        total = sum(size or 0 for size in sizes)
        share, cuts, filled = max(10 * total ** (2 / 3), 1), list[Cut](), 0.0
        for number, (section, size) in enumerate(zip(self._sections[first:], sizes, strict=True), first):
            if size and size >= 1.5 * share and _is_worth_cutting(section.source, size, total):
                length = self._length(section.source, executor)
                count = max(min(round(size / share), length), 1)
                bounds = [length * each // count for each in range(count + 1)]
                cuts += [Cut(number, number, start, stop) for start, stop in pairwise(bounds)]
                filled = share
            elif cuts and size is not None and filled + size <= share and cuts[-1].stop is None:
                cuts[-1], filled = Cut(cuts[-1].first, number), filled + size
            else:
                cuts.append(Cut(number, number))
                filled = 2 * share if size is None else size
        return tuple(cuts)

    def sizes(self, cuts: Sequence[Cut]) -> list[int] | None:
        """About how many bytes of files each reads. None if some read something else."""
        files, shares = [file_in(section.source) for section in self._sections], Counter(cut.first for cut in cuts)
        sizes = [file.stored_size() for file in files if file]
        return [sum(sizes[cut.first : cut.last + 1]) // shares[cut.first] for cut in cuts] if all(files) else None

    def are_covered_by(self, cuts: Sequence[Cut]) -> bool:
        """Whether these read each record once, as `cuts` made them."""
        section, start = 0, 0
        for cut in cuts:
            if (cut.first, cut.start) != (section, start) or not cut.first <= cut.last < len(self._sections):
                return False
            source = self._sections[cut.last].source
            if cut.stop is not None and not (cut.first == cut.last and source.seeks and cut.start <= cut.stop):
                return False
            goes_on = cut.stop is not None and cut.stop < source.count()
            section, start = (cut.last, cut.stop or 0) if goes_on else (cut.last + 1, 0)
        return section == len(self._sections)

    def _size(self, source: Node, executor: Executor | None) -> int | None:
        if file := file_in(source):
            return file.stored_size()
        return self._length(source, executor) * RECORD_BYTES if source.seeks else None

    def _length(self, source: Node, executor: Executor | None) -> int:
        for node in source.walk():
            node.op.build_index(None, executor)
        return source.count()

    @cached_property
    def _sections(self) -> list[Section]:
        def turn(section: Section) -> int:
            return self._turns.get(id(file_in(section.source)), 0)

        return sorted(self._parted(self._unfolded(self.tree)), key=turn)

    def _parted(self, node: Node) -> Iterator[Section]:
        joins = isinstance(node.op, Concat)
        # Unseeded shuffles are numbered as they are met, so sections that were read apart could overlap.
        if node.seeks or node.op.sees is not Sees.EACH or (joins and self.tree.varies):
            yield Section(node)
        else:
            for section in (section for each in node.inputs for section in self._parted(each)):
                yield section if joins else replace(section, ops=(*section.ops, node.op))

    def _unfolded(self, node: Node) -> Node:
        """The same records, with whatever is done to whole files in order spelled out as streams over single files."""
        if node not in self._unfoldings:
            self._unfoldings[node] = self._unfold(node)
        return self._unfoldings[node]

    def _unfold(self, node: Node) -> Node:
        op, streamed = node.op, isinstance(node.op, ByFiles)
        read = op.files if isinstance(op, ByFiles) else op
        if isinstance(read, Read) and (files := self.files_of(read)):
            parts = [Node(OneFile(file, read, streamed)) for file in files]
            self._numbers |= {part.op: self._numbers[read] for part in parts if read in self._numbers}
            return Node(_FileByFile() if streamed else Concat(), *parts, streams=True)
        if isinstance(op, Kept) and _is_files(node):
            masks, parts = op.of_each_part(), list(self._unfolded(node.inputs[0]).inputs)
            return Node(Concat(), *(Node(masks[self._places[id(file_in(part))]], part) for part in parts), streams=True)
        if not node.seeks:
            needs_index = isinstance(op, Shuffle) and op.moves()
            return node.over(map(self._unfolded, node.inputs)) if is_followed(op) and not needs_index else node
        start, stop = op.bounds() if isinstance(op, Window) else (None, None)
        if (start, stop) == (0, None):
            return self._unfolded(node.inputs[0])
        # The length of slow files would cost a pass over each, and `take` may need only the first.
        takes_few = start == 0 and any(is_slow_to_seek(file) for read in _reads(node) for file in self.files_of(read))
        if takes_few or (op.sees is Sees.EACH and not (isinstance(op, Concat) and node.varies)):
            return node.over(map(self._unfolded, node.inputs), streams=True)
        for read in _reads(node):  # It may hold a replaced file open. A copy looks again, and then raises.
            copy.copy(read).index()
        return node


def _is_files(tree: Node) -> bool:
    return all(isinstance(node.op, Kept | Read) for node in tree.walk())


def _reads(tree: Node) -> list[Read]:
    return [node.op for node in tree.walk() if isinstance(node.op, Read)]


def _is_worth_cutting(source: Node, size: int, total: int) -> bool:
    if (file := file_in(source)) and is_slow_to_seek(file):
        return not (isinstance(source.op, OneFile) and source.op.streamed) and size > min(
            max(_SMALLEST_SLOW, total / 3), _LARGEST_SLOW
        )
    return True
