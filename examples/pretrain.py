"""From compressed shards to a tiny language model, in a run that can be killed and resumed on other ranks.

    python examples/pretrain.py --output run
    torchrun --nproc-per-node 2 examples/pretrain.py --output run --steps 300 --web 'c4/*.json.gz' --wiki 'wiki/*.zst'

It needs transformers. A shard is JSON lines with a "text". Without shards it makes some up. Run the same command
again, on any number of ranks that divides the batch, to go on from run/checkpoint.pt. To go on with other weights,
another source or more shards, add --allow-changes:

    python examples/pretrain.py --output run --weights web=5 wiki=1 code=2 --allow-changes
"""

import argparse
import gzip
import json
import os
import random
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import corpuspipes as cp

WORDS = {
    "web": "click here to read more about the best new offers today",
    "wiki": "the river is a town and county in north of capital",
    "code": "def return self import if else for in range print None",
}
DOCUMENTS = {"web": 400, "wiki": 40, "code": 100}


def made_up_shards(folder, name):
    pick = random.Random(name)
    for shard in range(2):
        texts = (" ".join(pick.choices(WORDS[name].split(), k=pick.randint(1, 30))) for _ in range(DOCUMENTS[name]))
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
        if not (path := folder / f"{name}-{shard}.jsonl.gz").exists():
            path.with_suffix(".part").write_bytes(gzip.compress(lines.encode(), mtime=0))
            path.with_suffix(".part").replace(path)


def keep(text):
    return len(text.split()) >= 5


def as_bytes(text):
    return list(text.encode())


def training_rows(arguments, tokenizer, eos):
    """Only new shards are tokenised, and the ranks share that work. The last fifth of training has equal weights."""
    sources, weights = {}, dict(arguments.weights)
    for name in weights:
        shards = getattr(arguments, name) or arguments.output / f"{name}-*.jsonl.gz"
        texts = cp.files(shards).read_jsonl(columns="text")
        tokens = texts.filter(keep).tokenize(tokenizer, eos=eos)
        sources[name] = tokens.save(arguments.output / name, version="1", append=True).pack(arguments.length)
    rows, last = arguments.steps * arguments.global_batch_size, arguments.steps // 5 * arguments.global_batch_size
    return cp.mix(sources, phases=[(rows - last, weights), (last, dict.fromkeys(weights, 1))])


def tiny_model(vocabulary, length):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, max_position_embeddings=length, **sizes))


def train(arguments):
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    if arguments.global_batch_size % ranks:
        raise SystemExit(f"{ranks} ranks cannot share a batch of {arguments.global_batch_size} evenly.")
    if rank == 0:
        arguments.output.mkdir(parents=True, exist_ok=True)
        for name, _ in arguments.weights:
            if not getattr(arguments, name):
                made_up_shards(arguments.output, name)
    if ranks > 1:
        dist.barrier()

    tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer) if arguments.tokenizer else as_bytes
    eos, vocabulary = (tokenizer.eos_token_id, len(tokenizer)) if arguments.tokenizer else (256, 257)
    rows = training_rows(arguments, tokenizer, eos)
    loader = cp.ResumableLoader(
        rows,
        arguments.global_batch_size // ranks,
        shuffle=True,
        collate_fn=cp.collate_packed,
        allow_changes=arguments.allow_changes,
    )
    model = tiny_model(vocabulary, arguments.length)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    parts = {"loader": loader, "model": model, "optimizer": optimizer}

    checkpoint, losses = arguments.output / "checkpoint.pt", []
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        losses = saved["losses"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    shared = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model

    for step, batch in enumerate(loader if loader.epoch == 0 else (), len(losses)):
        loss = shared(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if rank == 0 and (len(losses) % arguments.save_every == 0 or len(losses) == arguments.steps):
            file, record = loader.locate(step, epoch=0)[0][0]
            print(f"step {step}: loss {loss.item():.3f}, in a batch that starts in record {record} of {file}")
            state = {"losses": losses, **{name: part.state_dict() for name, part in parts.items()}}
            torch.save(state, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
    if rank == 0:
        print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}, on {loader.usage()}")


def weight(word):
    name, _, number = word.partition("=")
    if name not in WORDS:
        raise argparse.ArgumentTypeError(f"the sources are {', '.join(WORDS)}")
    return name, float(number)


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    for name in WORDS:
        parser.add_argument(f"--{name}", help="a glob of shards")
    parser.add_argument("--weights", type=weight, nargs="+", default=[("web", 9), ("wiki", 1)], metavar="NAME=WEIGHT")
    parser.add_argument("--allow-changes", action="store_true", help="go on although the data has changed")
    parser.add_argument("--tokenizer", help="a name or folder for transformers (default: a token for each byte)")
    parser.add_argument("--length", type=int, default=64, help="tokens in a row")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--global-batch-size", type=int, default=12)
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    return parser.parse_args(words)


if __name__ == "__main__":
    if "RANK" in os.environ:  # torchrun sets it.
        dist.init_process_group("gloo")
    train(parse())
    if dist.is_initialized():
        dist.destroy_process_group()
