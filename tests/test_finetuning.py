"""From chats to a model: examples/finetune_chat.py, the loss of a packed batch, and TRL's trainer."""

import itertools
import os
import runpy
import signal

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import corpuspipes as cp
from tests import published
from tests.helpers import ROOT
from tests.trainers.ranks import results, start_ranks

pytestmark = pytest.mark.needs("transformers")


def tiny_model(**settings):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(published.tokenizer("chat")), **sizes, **settings))


@pytest.fixture
def example():
    return runpy.run_path(str(ROOT / "examples/finetune_chat.py"))


@pytest.fixture
def chats(example, tmp_path):
    lines = cp.files(example["made_up_chats"](tmp_path / "chats.jsonl")).read_jsonl()
    return lines.select(range(0, 64, 9)).tokenize_chat(published.tokenizer("chat")).save(tmp_path / "saved")


def test_the_example_learns_and_resumes_exactly(example, tmp_path):
    for part in (tiny_model(attention_dropout=0.1), published.tokenizer("chat")):
        part.save_pretrained(tmp_path / "model")

    def run(name, killed_at=None):
        steps = itertools.count()
        register_optimizer_step_pre_hook(
            lambda *_: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == killed_at else None
        )
        words = f"--output {tmp_path / name} --model {tmp_path / 'model'} --rate 0.1 --save-every 3 --batch-size 8"
        example["train"](example["parse"](words.split()))
        return next(steps)

    runs = ["whole"], ["broken", 4], ["broken"], ["broken"]
    assert [results(start_ranks(1, run, *how)) for how in runs] == [[8], [None], [5], [0]]
    whole, resumed = (torch.load(tmp_path / name / "checkpoint.pt") for name in ("whole", "broken"))
    assert resumed["losses"] == whole["losses"] and whole["losses"][-1] < 0.6 * whole["losses"][0]
    torch.testing.assert_close(resumed["model"], whole["model"], rtol=0, atol=0)


def test_a_packed_or_padded_batch_has_the_loss_of_its_chats_one_by_one(chats):
    model, total, count = tiny_model(initializer_range=0.5).eval(), 0, 0
    for chat in chats:
        learnt = sum(label != -100 for label in chat["labels"])
        total += model(**{name: torch.tensor([values]) for name, values in chat.items()}).loss * learnt
        count += learnt
    for batch in (cp.collate_packed(list(chats.pack(200, whole=True))), cp.collate_padded()(list(chats))):
        assert torch.allclose(model(**batch).loss, total / count, atol=1e-4)


@pytest.mark.needs("trl")
def test_trl_trains_on_a_saved_pipe_and_keeps_its_labels(chats, tmp_path):
    tokenizer = published.tokenizer("chat")

    def run():
        from trl import SFTConfig, SFTTrainer

        quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
        settings = SFTConfig(tmp_path, max_steps=8, learning_rate=0.1, logging_steps=1, **quiet)
        trainer = SFTTrainer(tiny_model(), settings, train_dataset=chats.to_hf_dataset(), processing_class=tokenizer)
        labels = next(iter(trainer.get_train_dataloader()))["labels"]
        trainer.train()
        return labels[labels != -100].tolist(), [step["loss"] for step in trainer.state.log_history if "loss" in step]

    ((labels, losses),) = results(start_ranks(1, run))
    assert sorted(labels) == sorted(label for chat in chats for label in chat["labels"] if label != -100)
    assert losses[-1] < 0.8 * losses[0]
