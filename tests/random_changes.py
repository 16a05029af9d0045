"""Random histories of changes to a run, with resumes on other ranks, workers and batch sizes between them.

test_runs.py tries a few, and `python -m tests.random_changes 3000` many.
"""

import gzip
import json
import logging
import random
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, chain, islice, zip_longest
from pathlib import Path

import corpuspipes as cp
from tests.random_runs import SPAN, collated, ids_in, unchanged
from tests.tokens import numbered

NAMES, FILES = ["web", "code", "wiki", "maths"], 5


def corpus(folder):
    """Each source's documents, by file. The folder `<source>-<n>` has had its first n files appended one by one."""
    made = {}
    for number, (name, most) in enumerate(zip(NAMES, [30, 12, 6, 2], strict=True)):
        pick = random.Random(number)
        documents = iter(numbered(pick.choices(range(1, 12), k=most * FILES), number * SPAN + 1))
        made[name] = [list(map(tuple, islice(documents, pick.randint(1, most)))) for _ in range(FILES)]
        for part, some in enumerate(made[name]):
            text = "".join(" ".join(map(str, document)) + "\n" for document in some).encode()
            Path(folder, f"{name}{part}.txt").write_bytes(text)
            Path(folder, f"{name}{part}.gz").write_bytes(gzip.compress(text))
            tokens = cp.files(f"{folder}/{name}?.txt", index_dir=folder).read_lines().tokenize(ids_in)
            tokens.save(Path(folder, name), version="1", append=True)
            shutil.copytree(Path(folder, name), Path(folder, f"{name}-{part + 1}"))
    return made


class Source:
    """It counts documents or, once they are packed, tokens."""

    def __init__(self, pick, folder, name, documents):
        self.folder, self.name, self.documents = folder, name, documents
        self.way = pick.choice(["txt", "gz", "saved", "packed"])
        self.shuffle = pick.choice([None, None, "records", "blocks"])
        self.held_out = int(self.way == "saved" and pick.random() < 0.3)
        later = list(range(FILES)) if self.way in ("saved", "packed") else pick.sample(range(FILES), FILES)
        self.files, self.later = later[:2], later[2:]
        self.unseen, self.times, self.records = set(), Counter(), 0
        self.spans_passes = False  # Lanes that begin in different passes read those side by side.

    def __repr__(self):
        return f"{self.name}({self.way}, {self.shuffle}, skip {self.held_out}, files {self.files})"

    def pipe(self):
        if self.way in ("txt", "gz"):
            paths = [f"{self.folder}/{self.name}{part}.{self.way}" for part in sorted(self.files)]
            pipe = cp.files(paths, index_dir=self.folder).read_lines().map(ids_in)
        else:
            pipe = cp.load(f"{self.folder}/{self.name}-{len(self.files)}")
            pipe = pipe.pack(6) if self.way == "packed" else pipe.skip(1) if self.held_out else pipe
        return (
            pipe.shuffle(by="blocks", window=2)
            if self.shuffle == "blocks"
            else pipe.shuffle()
            if self.shuffle
            else pipe
        )

    def units(self, records):
        return list(chain(*records)) if self.way == "packed" else list(records)

    def whole(self):
        return set(self.units([one for part in self.files for one in self.documents[part]][self.held_out :]))

    def grow(self):
        self.files.append(self.later.pop(0))
        if self.times:
            self.unseen |= set(self.units(self.documents[self.files[-1]]))

    def take(self, records):
        """Those of one step, in any order."""
        left, whole = Counter(self.units(records)), self.whole()
        self.records += len(records)
        self.times += left
        assert left.keys() <= whole
        while left and not self.spans_passes:
            self.unseen = self.unseen or set(whole)
            due = self.unseen & left.keys()
            self.unseen, left = self.unseen - due, left - Counter(due)
            assert not (left and self.unseen), f"{self.name} gave {list(left)[:3]} before {list(self.unseen)[:3]}"


@dataclass
class Plan:
    names: list
    phases: list | None  # None for a pipe that is no mix. The length is None for a mix that ends with a source.

    def pipe(self, sources):
        pipes = {name: sources[name].pipe() for name in self.names}
        if self.phases is None:
            return pipes[self.names[0]]
        (length, weights), *_ = phases = [(n, {name: w[name] for name in self.names}) for n, w in self.phases]
        return cp.mix(pipes, weights) if length is None else cp.mix(pipes, phases=phases).map(unchanged)

    def shares(self, position):
        for length, weights in self.phases:
            if length is None or (position := position - length) < 0:
                return {name: weights[name] / sum(map(weights.get, self.names)) for name in self.names}
        raise AssertionError("a record came after the last phase")


def weights_of(pick):
    return {name: pick.choice([1, 1, 2, 5]) for name in NAMES}


def phases_of(pick):
    lengths = [None] if pick.random() < 0.25 else [pick.randint(10, 70) for _ in range(pick.randint(1, 2))]
    return [(length, weights_of(pick)) for length in lengths]


def change(pick, plan, sources):
    kind = pick.choice(["grow", "grow", "weights", "length", "phases", "add", "remove", "order"])
    name, absent = pick.choice(plan.names), [name for name in NAMES if name not in plan.names]
    if kind == "grow" or plan.phases is None:
        if sources[name].later:
            sources[name].grow()
    elif kind in ("weights", "length"):
        length, weights = plan.phases[number := pick.randrange(len(plan.phases))]
        longer = length and length + pick.randint(1, 30)
        plan.phases[number] = (length, weights_of(pick)) if kind == "weights" else (longer, weights)
    elif kind == "phases":
        plan.phases = phases_of(pick)
    elif kind == "add" and absent:
        plan.names.insert(pick.randint(0, len(plan.names)), pick.choice(absent))
    elif kind == "remove" and len(plan.names) > 1:
        plan.names.remove(name)
    else:
        pick.shuffle(plan.names)


def steps_of(ranks, count):
    batches = [list(islice(loader, count)) for loader in ranks]
    return [list(chain(*step)) for step in zip_longest(*batches, fillvalue=())], batches[0]


def run(pick, folder, documents, log):
    sources = {name: Source(pick, folder, name, documents[name]) for name in NAMES}
    is_mix = pick.random() < 0.8
    plan = Plan(pick.sample(NAMES, pick.randint(1, 3) if is_mix else 1), phases_of(pick) if is_mix else None)
    shuffle, seed, state, epoch, located = pick.choice([None, True, True]), pick.randrange(99), None, 0, []
    off = Counter[str]()  # By how many records each source is ahead of its share, since the last change.
    seams = set[int]()  # Where an earlier plan's phases ended. An edit of what lay ahead takes effect only there.
    for _ in range(pick.randint(3, 8)):
        before, ends = repr((plan, sources)), set(accumulate(length or 0 for length, _ in plan.phases or ()))
        for _ in range(pick.choice([0, 1, 1, 2, 3]) if state else 0):
            change(pick, plan, sources)
        if has_changed := before != repr((plan, sources)):
            off.clear()
            seams |= ends - set(accumulate(length or 0 for length, _ in plan.phases or ()))
        count, size, pipe = pick.randint(1, 3), pick.randint(1, 4), plan.pipe(sources)
        options = {"seed": seed, "world_size": count, "even": None, "num_workers": 2 * (pick.random() < 0.02)}
        options |= {"collate_fn": collated, "unfinished": "continue"}

        def resumed(state, allow_changes, count=count, size=size, pipe=pipe, options=options):
            ranks = [
                cp.ResumableLoader(pipe, size, shuffle, rank=rank, allow_changes=allow_changes, **options)
                for rank in range(count)
            ]
            for loader in ranks if state else ():
                loader.load_state_dict(json.loads(json.dumps(state)))
            return ranks

        log.append(f"{plan} {[sources[name] for name in plan.names]} {count} x {size}")
        ranks = resumed(state, has_changed)
        state = ranks[0].state_dict()
        if state["epoch"] != epoch or not state["position"]:
            epoch, located = state["epoch"], []
            off.clear()
            for source in sources.values():
                if not is_mix or not (shuffle or source.shuffle):  # These begin again in each epoch.
                    source.unseen, source.times, source.spans_passes = set(), Counter(), False
        position, left = state["position"], len(ranks[0]) * count * size - state["position"]
        is_laned = not shuffle and any(sources[name].shuffle == "blocks" for name in plan.names)
        taken = pick.choice([None, *[pick.randint(0, max(left // (count * size) - 3, 0))] * 3])
        log[-1] += f", {taken} steps from epoch {epoch}, position {position}"

        if is_laned and is_mix:
            rest = list(chain(*steps_of(resumed(state, False), None)[0]))
            for number, source in enumerate(sources.values()):
                units = source.units([record for record in rest if record[0] // SPAN == number])
                source.spans_passes |= len(units) > len(source.unseen or source.whole())
        steps, batches = steps_of(ranks, taken)
        assert steps == steps_of(resumed(state, False), taken)[0], "the state alone does not give the same"
        for step in steps:
            for number, source in enumerate(sources.values()):
                source.take(own := [record for record in step if record[0] // SPAN == number])
                off[source.name] += len(own)
            for place in range(position, position := position + len(step)) if is_mix else ():
                off.subtract(plan.shares(place))
            if any(position - len(step) < seam <= position for seam in seams):
                off.clear()
                continue
            # Each phase, and each lane, keeps to the shares by itself.
            assert not is_mix or max(map(abs, off.values())) <= 1 + len(plan.phases) + 2 * is_laned, off
        if taken is None and not is_mix:
            assert sources[plan.names[0]].times == Counter(sources[plan.names[0]].whole())

        state, usage = ranks[0].state_dict(), ranks[0].usage()
        assert all(loader.state_dict() == state for loader in ranks)
        for name in usage:
            assert usage[name]["records"] == sources[name if is_mix else plan.names[0]].records
        if located := located + batches:
            batch = located[step := pick.randrange(len(located))]
            if {NAMES[record[0] // SPAN] for record in batch} <= {*plan.names}:
                assert_located(ranks[0].locate(step, epoch), batch, documents)


def assert_located(found, batch, documents):
    for origins, record in zip(found, batch, strict=True):
        names = [(Path(file).stem, number) for file, number in origins]
        tokens = [token for stem, number in names for token in documents[stem[:-1]][int(stem[-1])][number]]
        assert set(record) <= set(tokens)


def check(folder, seeds):
    documents, logger = corpus(folder), logging.getLogger("corpuspipes")
    logger.disabled = True  # It tells of each change.
    try:
        for seed in seeds:
            log = []
            try:
                run(random.Random(seed), folder, documents, log)
            except Exception as error:
                error.add_note("\n".join([f"Seed {seed}:", *log]))
                raise
    finally:
        logger.disabled = False


if __name__ == "__main__":
    total, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    with tempfile.TemporaryDirectory() as folder:
        check(folder, range(first, first + total))
    print(f"{total} runs gave each record once in a pass")
