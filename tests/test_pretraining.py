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


def test_pretraining_is_killed_and_resumed_on_another_number_of_ranks(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/pretrain.py"))
    arguments = example["parse"](f"--output {tmp_path} --steps 30 --length 32 --global-batch-size 6".split())

    def run(name, fatal_step):
        model, steps = example["LlamaForCausalLM"], itertools.count()
        forward = model.forward

        def watched(self, input_ids, **others):
            with open(tmp_path / f"{name}-{dist.get_rank()}.log", "a") as log:
                print(input_ids.tolist(), file=log)
            if next(steps) == fatal_step:
                os.kill(os.getpid(), signal.SIGKILL)
            return forward(self, input_ids, **others)

        model.forward = watched
        example["train"](arguments)
        return "finished"

    def seen(name):
        logs = [map(json.loads, log.read_text().splitlines()) for log in tmp_path.glob(f"{name}-*.log")]
        return [sorted(row for batch in step for row in batch) for step in zip(*logs, strict=True)]

    assert on_ranks(2, lambda: run("killed", 14)) == [None] * 2
    assert len(torch.load(tmp_path / "checkpoint.pt")["losses"]) == 10
    assert on_ranks(3, lambda: run("resumed", None)) == ["finished"] * 3
    losses = torch.load(tmp_path / "checkpoint.pt")["losses"]
    assert len(losses) == 30 and max(losses[-3:]) < 0.6 * losses[0]

    # The steps after the checkpoint were lost with the model, and are done again.
    steps = seen("killed")[:10] + seen("resumed")
    assert seen("killed")[10:] == steps[10:15]
    rows = example["training_rows"](arguments, example["as_bytes"], 256)
    unbroken = cp.ResumableLoader(rows, 6, shuffle=True, collate_fn=cp.collate_packed)
    assert steps == [sorted(batch["input_ids"].tolist()) for batch in unbroken]

    def documents(path):
        return [[*json.loads(line)["text"].encode(), 256] for line in gzip.decompress(path.read_bytes()).splitlines()]

    for name, counts in {"web": (130, 18), "wiki": (14, 18)}.items():
        kept = [doc for path in sorted(tmp_path.glob(f"{name}-*.gz")) for doc in documents(path) if doc.count(32) >= 4]
        own = {tuple(row["input_ids"]) for row in windows(kept, 32)[0]}
        found = [
            [tuple(row) for step in phase for row in step if tuple(row) in own] for phase in (steps[:24], steps[24:])
        ]
        assert tuple(map(len, found)) == counts
        assert len({*found[0], *found[1]}) == sum(counts)
    for row, origins in zip(next(iter(unbroken))["input_ids"].tolist(), unbroken.locate(0), strict=True):
        text = [token for file, number in origins for token in documents(tmp_path / file)[number]]
        assert row in [text[start : start + 32] for start in range(len(text))]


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
