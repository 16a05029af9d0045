"""The whole way from shards to a model: examples/pretrain.py, and what transformers makes of packed rows."""

import gzip
import itertools
import json
import os
import runpy
import signal

import pytest
import torch
import torch.distributed as dist

import corpuspipes as cp
from tests.helpers import ROOT, on_ranks
from tests.tokens import numbered, stored, windows

pytestmark = pytest.mark.needs("transformers")


class Run:
    """The example, with a log of the rows that each rank's model gets."""

    def __init__(self, folder, *more):
        self.folder, self.example = folder, runpy.run_path(str(ROOT / "examples/pretrain.py"))
        words = f"--output {folder} --steps 30 --length 32 --global-batch-size 6".split()
        self.arguments = self.example["parse"]([*words, *more])

    def __call__(self, name, fatal_step=None):
        model, steps = self.example["LlamaForCausalLM"], itertools.count()
        forward = model.forward

        def watched(module, input_ids, **others):
            with open(self.folder / f"{name}-{dist.get_rank()}.log", "a") as log:
                print(input_ids.tolist(), file=log)
            if next(steps) == fatal_step:
                os.kill(os.getpid(), signal.SIGKILL)
            return forward(module, input_ids, **others)

        model.forward = watched
        self.example["train"](self.arguments)
        return "finished"

    def seen(self, name):
        logs = [map(json.loads, log.read_text().splitlines()) for log in self.folder.glob(f"{name}-*.log")]
        return [sorted(row for batch in step for row in batch) for step in zip(*logs, strict=True)]

    def rows(self):
        return self.example["training_rows"](self.arguments, self.example["as_bytes"], 256)


def documents(path):
    return [[*json.loads(line)["text"].encode(), 256] for line in gzip.decompress(path.read_bytes()).splitlines()]


def counts_by_phase(folder, name, *phases):
    """How many rows of that source each list of steps has. None may come twice."""
    kept = [doc for path in sorted(folder.glob(f"{name}-*.gz")) for doc in documents(path) if doc.count(32) >= 4]
    own = {tuple(row["input_ids"]) for row in windows(kept, 32)[0]}
    found = [[tuple(row) for step in phase for row in step if tuple(row) in own] for phase in phases]
    assert len({*itertools.chain(*found)}) == sum(map(len, found))
    return tuple(map(len, found))


def test_pretraining_is_killed_and_resumed_on_another_number_of_ranks(tmp_path):
    run = Run(tmp_path)
    assert on_ranks(2, lambda: run("killed", 14)) == [None] * 2
    assert len(torch.load(tmp_path / "checkpoint.pt")["losses"]) == 10
    assert on_ranks(3, lambda: run("resumed")) == ["finished"] * 3
    assert on_ranks(1, lambda: run("again")) == ["finished"] and not run.seen("again")
    losses = torch.load(tmp_path / "checkpoint.pt")["losses"]
    assert len(losses) == 30 and max(losses[-3:]) < 0.6 * losses[0]

    # The steps after the checkpoint were lost with the model, and are done again.
    steps = run.seen("killed")[:10] + run.seen("resumed")
    assert run.seen("killed")[10:] == steps[10:15]
    unbroken = cp.ResumableLoader(run.rows(), 6, shuffle=True, collate_fn=cp.collate_packed)
    assert steps == [sorted(batch["input_ids"].tolist()) for batch in unbroken]
    for name, counts in {"web": (130, 18), "wiki": (14, 18)}.items():
        assert counts_by_phase(tmp_path, name, steps[:24], steps[24:]) == counts
    for row, origins in zip(next(iter(unbroken))["input_ids"].tolist(), unbroken.locate(0), strict=True):
        text = [token for file, number in origins for token in documents(tmp_path / file)[number]]
        assert row in [text[start : start + 32] for start in range(len(text))]


def test_pretraining_is_killed_and_goes_on_with_a_new_source_and_new_weights(tmp_path):
    first, changed = Run(tmp_path), Run(tmp_path, "--weights", "code=2", "web=1", "wiki=1", "--allow-changes")
    assert on_ranks(2, lambda: first("killed", 14)) == [None] * 2
    assert on_ranks(3, lambda: changed("resumed")) == ["finished"] * 3
    steps = first.seen("killed")[:10] + changed.seen("resumed")
    assert len(steps) == len(torch.load(tmp_path / "checkpoint.pt")["losses"]) == 30
    for name, counts in {"web": (54, 21, 12), "wiki": (6, 21, 12), "code": (0, 42, 12)}.items():
        assert counts_by_phase(tmp_path, name, steps[:10], steps[10:24], steps[24:]) == counts


def test_a_model_sees_packed_documents_as_it_sees_them_alone(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=32, initializer_range=0.5, **sizes)).eval()
    documents = numbered([6, 4, 3])
    alone = sum(model(ids := torch.tensor([doc]), labels=ids).loss * (len(doc) - 1) for doc in documents) / 10
    corpus = stored(tmp_path / "a", documents)
    for rows in (corpus.pack(16, pad=0), corpus.pack(8, whole=True)):
        batch = cp.collate_packed(list(rows))
        assert torch.allclose(model(**batch).loss, alone, atol=1e-5)
        leaky = model(**batch, attention_mask=torch.ones_like(batch["labels"])).loss
        assert not torch.allclose(leaky, alone, atol=1e-3)
