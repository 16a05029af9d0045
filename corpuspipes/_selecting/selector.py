"""The life of a selection: name it, check what is cached of it, run the jobs that are left, and store its mask."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from corpuspipes._arguments import checked_workers
from corpuspipes._errors import CacheError, CorpusError
from corpuspipes._hashing import digest
from corpuspipes._index.masked import ROW
from corpuspipes._ops.base import Node, Op
from corpuspipes._ops.joining import concatenated
from corpuspipes._ops.keeping import Flow, Kept, MaskNotes, Match, Selection, mask_at
from corpuspipes._ops.places import cache_folder, paths_in
from corpuspipes._ops.shard import Epoch, Run
from corpuspipes._ops.sources import Read
from corpuspipes._ops.spelling import Speller
from corpuspipes._saving.code import hashes_of
from corpuspipes._saving.cutting import Section
from corpuspipes._saving.guard import require_version, to_sample
from corpuspipes._saving.piece import Piece
from corpuspipes._saving.stages import flows_by_length
from corpuspipes._selecting.branches import branches_of, ranges_of
from corpuspipes._selecting.job import Done, Job
from corpuspipes._selecting.leaks import NO_TEST, Leaks
from corpuspipes._selecting.rule import Hashes, Keeps, Rule, Work, in_pieces
from corpuspipes._storage.atomic import locked, unlike
from corpuspipes._storage.cache import place_for
from corpuspipes._storage.rows import Rows, store
from corpuspipes._storage.scratch import scratch


class _Part(NamedTuple):
    section: Section
    key: str


class _Hashed(NamedTuple):
    part: int
    start: int
    stop: int | None
    file: Rows[Done]


class Selector:
    def __init__(
        self,
        tree: Node,
        run: Run | None,
        rule: Rule,
        version: str | int | None,
        workers: int | None,
        executor: Executor | None,
        check: bool,
    ) -> None:
        """`run` has the epoch to which the user has set the tree, if any."""
        self.tree, self.run, self.rule, self.check = tree, run, rule, check
        self.version: object = version
        workers, speller = checked_workers(workers, executor), Speller()
        self.branches = list(branches_of(tree, rule.name))
        parts = [branch.parts(run, speller) for branch in self.branches]
        self.spans = [range(*ends) for ends in pairwise([0, *accumulate(map(len, parts))])]
        shared = [rule.hashing(), speller.text(rule.chooser), version, hashes_of(speller.functions)]
        self.folder = cache_folder(tree)
        if speller.unknown and version is None and not rule.needs_version:
            self.folder, shared = scratch.folder(), [uuid.uuid4().hex]
            scratch.claim()
        else:
            require_version(rule.name, speller, version)
            if version is None:  # An earlier one has stood for all the functions, and does so for later stages too.
                self.version = [branch.version for branch in self.branches if branch.version] or None
        self.parts = [
            _Part(Section(node, branch.ops), digest((key, shared)))
            for branch, own in zip(self.branches, parts, strict=True)
            for node, key in own
        ]
        keys = [part.key for part in self.parts], Speller().call(rule.name, [], rule.options)
        self.work = Work(place_for(self.folder, f"{rule.name}.mask", keys), unlike(paths_in(tree)), workers, executor)

    def selected(self) -> Node:
        if mask := mask_at(self.work.result):
            self._compare(mask.notes.samples)
        else:
            mask = self._made()
        kept = [Kept(self.rule.name, mask.path, mask.crc, span) for span in self.spans]
        inputs = [branch.masked(own, self.run) for branch, own in zip(self.branches, kept, strict=True)]
        masked = concatenated(*inputs) if inputs[1:] else inputs[0]
        op = Selection(
            self.rule.name,
            self.rule.options,
            [self.tree],
            version=self.version,
            flows=self._flows(mask.notes.counts),
            sizes=(sum(counts[-1] for counts in mask.notes.counts), masked.count()),
            matches=self._matches if isinstance(self.rule, Leaks) else None,
        )
        return Node(op, masked)

    def _job(self, number: int, start: int, stop: int | None) -> Job:
        section, key = self.parts[number]
        piece = Piece(section.tree(start, stop), True, 0, None, {op: n for n, op in enumerate(section.ops)})
        path = place_for(self.folder, f"{self.rule.name}.hashes", key, start, stop)
        return Job(piece, self.rule, path, paths_in(section.source), f"{key} {start}")

    def _compare(self, samples: list[tuple[int, int, int | None, str]]) -> None:
        for part, start, stop, sample in to_sample(samples) if self.check else ():
            if self._job(part, start, stop).sample() != sample:
                raise CorpusError(
                    f"This chain gives other records than it did when {self.rule.name}() hashed them. If a function "
                    "or something that it reads has changed, change version=. Or else pass check=False."
                )

    def _hashed(self) -> list[_Hashed]:
        cuts = [(n, *ends) for n, part in enumerate(self.parts) for ends in ranges_of(part.section.source)]
        jobs = {cut: self._job(*cut) for cut in cuts}
        files = {cut: file for cut, job in jobs.items() if (file := job.done())}
        self._compare([(*cut, file.notes.sample) for cut, file in files.items()])
        self.rule.prepare(self.work)
        left = {cut: job for cut, job in jobs.items() if cut not in files}
        self.work.run(list(left.values()), "Hashing")
        for cut, job in left.items():
            if (file := job.done()) is None:
                raise CacheError(
                    f"A job ended, and {job.path} is not there. An executor's workers must see the cache, and the "
                    "source's files, under the same paths."
                )
            files[cut] = file
        return [_Hashed(*cut, files[cut]) for cut in cuts]

    def _made(self) -> Rows[MaskNotes]:
        hashed, path = self._hashed(), self.work.result
        try:
            keeps = self.rule.keeping(Hashes([each.file for each in hashed]), self.work)
            with locked(path):
                if not mask_at(path):
                    notes = self._notes(hashed)
                    store(path, _packed(_bits(hashed, keeps, notes.marks)), lambda: notes, self.work.sources)
        except FileNotFoundError:  # Another process has finished and cleared up, or the cache was pruned.
            pass
        if (mask := mask_at(path)) is None:
            raise CacheError(f"Files in {path.parent} were deleted while {self.rule.name}() ran. Run it again.")
        self.work.clear_up()
        return mask

    def _notes(self, hashed: list[_Hashed]) -> MaskNotes:
        """With no marks yet."""
        sums = [np.zeros(len(part.section.ops) + 1, np.int64) for part in self.parts]
        for part, _, _, file in hashed:
            sums[part] += file.notes.counts
        samples = [(part, start, stop, file.notes.sample) for part, start, stop, file in hashed]
        return MaskNotes([0] * len(sums), samples, [each.tolist() for each in sums])

    def _flows(self, counts: list[list[int]]) -> Mapping[Op, Flow]:
        flows: dict[Op, Flow] = {}
        for branch, span in zip(self.branches, self.spans, strict=True):
            if not isinstance(branch.source.op, Read | Kept):  # Their lengths would take an index.
                flows |= flows_by_length(branch.source.walk())
            sums = [sum(counts[part][number] for part in span) for number in range(len(branch.ops) + 1)]
            flows.setdefault(branch.source.op, (None, sums[0]))
            for op, (took, gave) in zip(branch.ops, pairwise(sums), strict=True):
                before = flows.get(op, (0, 0))
                flows[op] = (before[0] or 0) + took, (before[1] or 0) + gave
        return flows

    def _matches(self) -> Iterator[Match]:
        assert isinstance(self.rule, Leaks)
        self.work = replace(self.work, workers=1, executor=None)  # That may have been shut down.
        for part, start, _, file in self._hashed():
            index = self.parts[part].section.source.open(Epoch(None))
            for rows in in_pieces(file):
                found = rows[rows["hash"] != NO_TEST]
                origins = index.locate(start + found["place"]).lists(len(found))
                for (first, *_), test in zip(origins, found["hash"].tolist(), strict=True):
                    yield Match(*first, test, self.rule.tests[test])


def _bits(hashed: list[_Hashed], keeps: Keeps, marks: list[int]) -> Iterator[NDArray[np.bool_]]:
    """One for each source record. Each part's checksum goes into `marks`."""
    row = 0
    for part, _, _, file in hashed:
        done = 0
        for rows in in_pieces(file):
            bits = np.zeros(rows["place"][-1] + 1 - done, bool)
            bits[rows["place"] - done] = keeps(row, rows["hash"])
            row, done, marks[part] = row + len(rows), done + len(bits), crc32(bits.data, marks[part])
            yield bits
        rest = np.zeros(file.notes.counts[0] - done, bool)
        marks[part] = crc32(rest.data, marks[part])
        yield rest


def _packed(pieces: Iterable[NDArray[np.bool_]]) -> Iterator[NDArray[np.uint8]]:
    """As `Bits` takes them."""
    held = np.zeros(0, bool)
    for bits in pieces:
        held = np.concatenate([held, bits])
        whole, held = np.split(held, [len(held) - len(held) % (8 * ROW)])
        yield np.packbits(whole)
    yield np.packbits(np.pad(held, (0, 8 * ROW - len(held))))
