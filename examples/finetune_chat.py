"""Fine-tunes a chat model on packed conversations, in a run that can be killed and resumed.

    python examples/finetune_chat.py --output run
    python examples/finetune_chat.py --output run --chats 'chats/*.jsonl' --length 2048

It needs transformers. A line of the chats has "messages". Without chats it makes some up. Run the same command again
to go on from run/checkpoint.pt.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import corpuspipes as cp


def made_up_chats(path):
    with open(path, "w", encoding="utf-8") as file:
        for a, b in product(range(8), repeat=2):
            turns = {"user": f"What is {a} plus {b}?", "assistant": f"By my count, that makes {a + b}."}
            print(
                json.dumps({"messages": [{"role": role, "content": said} for role, said in turns.items()]}), file=file
            )
    return path


def train(arguments):
    arguments.output.mkdir(parents=True, exist_ok=True)
    chats = cp.files(arguments.chats or made_up_chats(arguments.output / "chats.jsonl")).read_jsonl()
    tokens = chats.tokenize_chat(AutoTokenizer.from_pretrained(arguments.model)).save(arguments.output / "tokens")
    rows = tokens.pack(arguments.length, whole=True, overflow="error")
    loader = cp.ResumableLoader(rows, arguments.batch_size, shuffle=True, collate_fn=cp.collate_packed)

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.rate)
    parts = {"loader": loader, "model": model, "optimizer": optimizer}
    checkpoint, losses = arguments.output / "checkpoint.pt", []
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        losses = saved["losses"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for epoch in range(loader.epoch, arguments.epochs):
        for batch in loader:
            torch.manual_seed(len(losses))  # For a model with dropout.
            loss = model(**batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if len(losses) % arguments.save_every == 0 or loader.epoch == arguments.epochs:
                print(f"epoch {epoch}, step {len(losses)}: loss {loss.item():.3f}")
                state = {"losses": losses, **{name: part.state_dict() for name, part in parts.items()}}
                torch.save(state, checkpoint.with_suffix(".part"))
                checkpoint.with_suffix(".part").replace(checkpoint)
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}")


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--chats", help="a glob of JSON lines")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--length", type=int, default=128, help="tokens in a row")
    parser.add_argument("--batch-size", type=int, default=4, help="rows")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--rate", type=float, default=5e-5, help="of learning")
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    return parser.parse_args(words)


if __name__ == "__main__":
    train(parse())
