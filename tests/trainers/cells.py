"""A cell of the matrix: what is read, by which trainer and how, and what it takes to be right."""

from collections import Counter
from dataclasses import dataclass
from itertools import product

import torch
from torch.utils.data import DataLoader

import corpuspipes as cp

ROWS = ["pipe", "stream", "map", "loader"]
COLUMNS = ["dispatch", "shard", "trainer", "trainer-shard", "lightning", "stateful", "nodes"]
BATCH, EPOCHS, MID = 3, 3, 2  # The checkpoint "mid" follows batch MID of epoch 1, and "end" follows epoch 0.
STATEFUL, SEEDABLE = "use_stateful_dataloader", "use_seedable_sampler"


def record(line):
    return {"x": torch.tensor(int(line))}


def wanted(record):
    return record["x"].item() >= 0


def ids(batch):
    return batch["x"].tolist()


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    ranks: int
    workers: int
    shuffled: bool
    count: int = 23
    persistent: bool = False
    options: tuple = ()  # Those of Accelerate's to switch on.

    def data(self, folder):
        """The numbers below `count`. A stream has to drop others from between them."""
        lines = [f"{i}\n" + "-1\n" * (i % 3 == 0 and self.row == "stream") for i in range(self.count)]
        if not (folder / "data.txt").exists():
            (folder / "data.txt").write_text("".join(lines))
        pipe = cp.files(folder / "data.txt").read_lines().map(record)
        return pipe.filter(wanted) if self.row == "stream" else pipe.to_map_dataset() if self.row == "map" else pipe

    def loader(self, data, shuffled, kind=DataLoader, **options):
        kind = cp.ResumableLoader if self.row == "loader" else kind
        return kind(data, BATCH, shuffled, num_workers=self.workers, persistent_workers=self.persistent, **options)

    def padding(self):
        """How many records the trainer may repeat in an epoch, by its own account."""
        if self.column in ("stateful", "nodes", "lightning"):
            return (self.row == "map") * (self.ranks - 1)  # DistributedSampler's
        if self.row == "loader":
            return (self.column in ("dispatch", "shard")) * (self.ranks - 1)
        return self.ranks - 1 if self.dispatched() else -self.count % (self.ranks * BATCH) * (self.ranks > 1)

    def dispatched(self):
        return self.column == "dispatch" or (self.column == "trainer" and self.row != "map")

    def refusals(self):
        """The phases that must raise, each with words of its recipe."""
        iterable = self.row in ("pipe", "stream")
        if self.column == "lightning" and self.row != "loader":
            if self.row == "stream" and self.ranks > 1:
                return {"unbroken": "ResumableLoader"}
            return {"mid": "ResumableLoader"}
        if self.column == "stateful" and self.row == "loader":
            return {"unbroken": "in place of a DataLoader or StatefulDataLoader"}
        if self.column == "nodes" and iterable and self.ranks > 1:
            return {"unbroken": "ResumableLoader"}
        if self.column == "nodes" and self.shuffled and self.row != "loader" and self.ranks == 1:
            return {"mid": "ResumableLoader", "end": "ResumableLoader"}
        if self.column.startswith("trainer") and self.row == "stream":
            return {"mid": "to_map_dataset"}
        if STATEFUL in self.options and (self.column, self.ranks) == ("dispatch", 2):
            return {"mid": "Prepare a ResumableLoader"}
        if (self.row, self.column, self.ranks) == ("map", "dispatch", 2):
            return {"mid": "Leave dispatch_batches unset"}
        return {}

    def check(self, found):
        """`found` has, for each rank, the result of each phase. Training gives a list of (epoch, batch)."""
        phases = {name: [rank[name] for rank in found] for name in found[0]}
        refusals = self.refusals()
        for name, words in refusals.items():
            for message in phases.pop(name):
                assert isinstance(message, str) and words in message, (name, message)
        errors = [(name, result) for name, ranks in phases.items() for result in ranks if isinstance(result, str)]
        assert not errors, errors
        if "unbroken" not in refusals:
            assert {"unbroken", "mid", "end", "validation", "prediction"} == {*phases, *refusals}
            self._check_training(phases)
        for loop in zip(*phases.get("validation", ()), strict=True):
            self._check_evaluation(loop, in_order=False)
        if "prediction" in phases:
            self._check_evaluation(phases["prediction"], in_order=True)

    def _check_training(self, phases):
        orders = set()
        for epoch in range(EPOCHS):
            ranks = [[batch for e, batch in log if e == epoch] for log in phases["unbroken"]]
            order = tuple(i for batches in ranks for batch in batches for i in batch)
            self._check_once(order, self.padding())
            assert self.column in ("stateful", "nodes") or len(set(map(len, ranks))) == 1
            orders.add(order)
        # Lightning shuffles any map that it shards for training.
        shuffled = self.shuffled or (self.row, self.column, self.ranks) == ("map", "lightning", 2)
        assert len(orders) == (EPOCHS if shuffled else 1), orders
        for name, done in (("mid", MID), ("end", 0)):
            for unbroken, resumed in zip(phases["unbroken"], phases.get(name, ()), strict=name in phases):
                due = [step for step in unbroken if step[0] > 0][done:]
                assert resumed == due, (name, resumed, due)

    def _check_evaluation(self, ranks, in_order):
        if self.column in ("lightning", "stateful", "nodes"):  # Each rank keeps its own.
            self._check_once([i for rank in ranks for i in rank], self.padding())
            real = [rank[:-1] if self.padding() else rank for rank in ranks]
            assert not in_order or all(rank == sorted(rank) for rank in real), ranks
            return
        for gathered in ranks:
            self._check_once(gathered, 0)
            assert not in_order or gathered == list(range(self.count)), gathered

    def _check_once(self, records, padding):
        assert set(records) == set(range(self.count)), records
        assert len(records) <= self.count + padding, Counter(records)


MATRIX = [Cell(*values) for values in product(ROWS, COLUMNS, (1, 2), (0, 2), (False, True))]
