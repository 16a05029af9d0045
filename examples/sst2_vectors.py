"""A sentiment classifier over pretrained word vectors, written for torchtext 0.18. Only the first import is new."""

# ruff: noqa: E402, E702, I001
import corpuspipes.compat; corpuspipes.compat.install()  # fmt: skip

import argparse

import torch
import torchtext.functional as F
import torchtext.transforms as T
from torch.utils.data import DataLoader
from torchtext.datasets import SST2
from torchtext.vocab import Vectors, build_vocab_from_iterator

PAD, UNKNOWN, START = range(3)


class Encode:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, batch):
        return {"token_ids": self.transform(batch["text"]), "target": batch["label"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", help="a file such as glove.6B.50d.txt")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(0)

    train, dev = SST2(split=("train", "dev"))
    tokenizer = T.RegexTokenizer([("-", " - "), ("/", " / ")])
    vocab = build_vocab_from_iterator((tokenizer(text) for text, _ in train), specials=["<pad>", "<unk>", "<s>"])
    vocab.set_default_index(UNKNOWN)
    encode = Encode(T.Sequential(tokenizer, T.VocabTransform(vocab), T.Truncate(63), T.AddToken(START, begin=True)))

    def batches(pipe):
        pipe = pipe.batch(64).rows2columnar(["text", "label"]).map(encode)
        for batch in DataLoader(pipe, batch_size=None, num_workers=arguments.workers):
            yield F.to_tensor(batch["token_ids"], padding_value=PAD), torch.tensor(batch["target"])

    vectors = Vectors(arguments.vectors)
    weights = vectors.get_vecs_by_tokens(vocab.get_itos(), lower_case_backup=True)
    bag = torch.nn.EmbeddingBag.from_pretrained(weights, freeze=False, padding_idx=PAD)
    model = torch.nn.Sequential(bag, torch.nn.Linear(vectors.dim, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(arguments.epochs):
        for tokens, labels in batches(train.shuffle()):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(tokens), labels).backward()
            optimizer.step()

    with torch.no_grad():
        right = torch.cat([model(tokens).argmax(1) == labels for tokens, labels in batches(dev)])
    print(f"dev accuracy: {right.float().mean():.3f} on {len(right)} rows")


if __name__ == "__main__":
    main()
