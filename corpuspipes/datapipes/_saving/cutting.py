"""Cuts a chain into jobs. The cuts depend on the sources' sizes alone, and never on the workers or the cache.

A chain is a row of sections: a source, and the stages after it that treat each record alone. A job takes some
sections whole, which needs no index and no copy, or a range of one.
"""

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from corpuspipes._bytes.opening import fixed, is_dear
from corpuspipes._errors import CorpusError
from corpuspipes._index.plans import Epoch, Joined, Plan, View
from corpuspipes._index.views import Slice
from corpuspipes._leaves.corpus import Parsed
from corpuspipes._leaves.saved.manifest import Cut
from corpuspipes._leaves.shards import pinned
from corpuspipes._storage.files import File
from corpuspipes.datapipes._by_files import ByFiles, piped_stage, window_of
from corpuspipes.datapipes._flows import Chained, Counted, Flow, Looped, Piped, Sought
from corpuspipes.datapipes._saving.job import Piece
from corpuspipes.datapipes._saving.tracing import FOLLOWED, ByFile, treats_each_alone
from corpuspipes.datapipes._stages import Stage, Window

_RECORD_BYTES = 200  # A guess, for sources whose size is not known.
# To cut a compressed or remote file takes a pass and perhaps a copy, which only a large one is worth.
_SMALLEST_DEAR, _LARGEST_DEAR = 4 << 20, 2 << 30


class _OneFile(Sought):
    def __init__(self, file: File, plan: Parsed[Any], streamed: bool = False) -> None:
        super().__init__(Parsed([file], plan.reader))
        self.file, self.streamed = file, streamed


@dataclass(frozen=True)
class _Section:
    source: Flow
    stages: tuple[Stage, ...] = ()

    def flow(self, start: int, stop: int | None) -> Flow:
        flow = self.source
        if isinstance(flow, Sought) and (start or stop is not None):
            flow = Sought(View(Slice, flow.plan, start=start, stop=stop))
        for stage in self.stages:
            flow = Piped(stage, flow)
        return flow


class Pieces:
    """A chain over its files as they are now."""

    def __init__(self, flow: Flow, seed: int) -> None:
        if _is_endless(flow):
            raise CorpusError("cycle() with no count never ends, so it cannot be saved. Save first, or give a count.")
        self.is_random = any(each.is_random() for each in flow.every_flow())
        self._flow, self._seed = flow, seed
        self._files: dict[Parsed[Any], Sequence[File]] = {}
        self._unfoldings: dict[Flow, Flow] = {}

    def files_of(self, plan: Parsed[Any]) -> Sequence[File]:
        if plan not in self._files:
            self._files[plan] = pinned(list(plan.listed()), fixed)
        return self._files[plan]

    def piece(self, cut: Cut) -> Piece:
        sections = self._sections[cut.first : cut.last + 1]
        flow = Chained(*(section.flow(cut.start, cut.stop) for section in sections))
        return Piece(flow, all(isinstance(section.source, Sought) for section in sections), self._seed)

    def cuts(self, executor: Executor | None) -> tuple[Cut, ...]:
        """About 20 jobs for 10 MB, 100 for a GB and 1,000 for a TB."""
        sizes = [self._size(section.source, executor) for section in self._sections]
        total = sum(size or 0 for size in sizes)
        share, cuts, filled = max(10 * total ** (2 / 3), 1), list[Cut](), 0.0
        for number, (section, size) in enumerate(zip(self._sections, sizes, strict=True)):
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

    def _size(self, source: Flow, executor: Executor | None) -> int | None:
        if isinstance(source, _OneFile):
            return source.file.stored_size()
        return self._length(source, executor) * _RECORD_BYTES if isinstance(source, Sought) else None

    def _length(self, source: Any, executor: Executor | None) -> int:
        for plan in source.plan.every_plan():
            plan.build_checkpoints(None, executor)
        return len(source.plan.open(Epoch(None)))

    @cached_property
    def _sections(self) -> list[_Section]:
        return list(self._parted(self._unfolded(self._flow)))

    def _parted(self, flow: Flow) -> Iterator[_Section]:
        if isinstance(flow, Piped) and treats_each_alone(flow.stage):
            yield from (replace(each, stages=(*each.stages, flow.stage)) for each in self._parted(flow.inputs[0]))
        # Unseeded shuffles are numbered as they are met, so sections that were read apart could overlap.
        elif isinstance(flow, Chained) and not self.is_random:
            yield from (section for each in flow.inputs for section in self._parted(each))
        else:
            yield _Section(flow)

    def _unfolded(self, flow: Flow) -> Flow:
        """The same records, with what a plan does to whole files in order spelled out as flows."""
        if flow not in self._unfoldings:
            unfolded = flow
            if isinstance(flow, Sought):
                unfolded = self._unfolded_plan(flow.plan)
            elif isinstance(flow, ByFiles) and (files := self.files_of(flow.plan)):
                unfolded = ByFile(*(_OneFile(file, flow.plan, streamed=True) for file in files))
            elif isinstance(flow, FOLLOWED):
                unfolded = copy.copy(flow)
                unfolded.inputs = tuple(map(self._unfolded, flow.inputs))
            self._unfoldings[flow] = unfolded
        return self._unfoldings[flow]

    def _unfolded_plan(self, plan: Plan[Any]) -> Flow:
        if isinstance(plan, Parsed) and (files := self.files_of(plan)):
            return Chained(*(_OneFile(file, plan) for file in files))
        if isinstance(plan, Joined) and not plan.reshuffles():
            return Chained(*map(self._unfolded_plan, plan.inputs))
        if (stage := piped_stage(plan)) is not None:
            return Piped(stage, self._unfolded_plan(plan.inputs[0]))
        if (window := window_of(plan)) is not None and window.start == 0:
            if window.stop is None:
                return self._unfolded_plan(plan.inputs[0])
            if self._reads_dear_files(plan):
                # Its length would cost a pass over every file, of which it may need only the first.
                return Counted(window, self._unfolded_plan(plan.inputs[0]))
        for parsed in _parsed_in(plan):  # It may hold a replaced file open. A copy looks again, and then raises.
            copy.copy(parsed).open(Epoch(None))
        return Sought(plan)

    def _reads_dear_files(self, plan: Plan[Any]) -> bool:
        return any(is_dear(file) for each in _parsed_in(plan) for file in self.files_of(each))


def _parsed_in(plan: Plan[Any]) -> list[Parsed[Any]]:
    return [each for each in plan.every_plan() if isinstance(each, Parsed)]


def _is_worth_cutting(source: Flow, size: int, total: int) -> bool:
    if isinstance(source, _OneFile) and is_dear(source.file):
        return not source.streamed and size > min(max(_SMALLEST_DEAR, total / 3), _LARGEST_DEAR)
    return True


def _is_endless(flow: Flow) -> bool:
    if isinstance(flow, Looped) and flow.times is None:
        return True
    if isinstance(flow, Counted):
        ends = isinstance(flow.stage, Window) and flow.stage.stop is not None
        return not ends and all(map(_is_endless, flow.inputs))
    return isinstance(flow, FOLLOWED) and any(map(_is_endless, flow.inputs))
