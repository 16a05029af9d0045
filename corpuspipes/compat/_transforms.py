"""torchtext.transforms, but for its tokenizers. Most take one sequence, which is a list, or a batch of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from corpuspipes.compat._functional import add_token, each_sequence, each_text, str_to_int, to_tensor, truncate
from corpuspipes.compat._vocab import Vocab

__all__ = [
    "AddToken",
    "LabelToIndex",
    "PadTransform",
    "Sequential",
    "StrToIntTransform",
    "ToTensor",
    "Truncate",
    "VocabTransform",
]


class Sequential(nn.Sequential):
    """Applies transforms in turn.

    Args:
        *args: The transforms.

    Example:
        >>> Sequential(Truncate(2), AddToken(0))([7, 8, 9])
        [0, 7, 8]
    """


class VocabTransform(nn.Module):
    """Gives the number of each token.

    Args:
        vocab: The vocabulary.

    Example:
        >>> VocabTransform(Vocab(["red", "kite"]))([["kite", "red"], ["red"]])
        [[1, 0], [0]]
    """

    def __init__(self, vocab: Vocab) -> None:
        super().__init__()
        if not isinstance(vocab, Vocab):  # The exception type is torchtext's.
            raise AssertionError(f"vocab must be a Vocab, not a {type(vocab).__name__}. Make one with vocab(counts).")
        self.vocab = vocab

    def forward(self, input: Any) -> Any:
        return each_sequence(self.vocab.lookup_indices, input, str)


class ToTensor(nn.Module):
    """Gives a tensor of token numbers, with one row for each sequence of a batch.

    Args:
        padding_value: Fills the shorter rows. Without it, all must have one length.
        dtype: The type of a batch's tensor. A single sequence is always int64, as in torchtext.

    Example:
        >>> ToTensor(padding_value=0)([[7, 8], [9]]).tolist()
        [[7, 8], [9, 0]]
    """

    def __init__(self, padding_value: int | None = None, dtype: torch.dtype = torch.long) -> None:
        super().__init__()
        self.padding_value, self.dtype = padding_value, dtype

    def forward(self, input: Any) -> torch.Tensor:
        return to_tensor(input, self.padding_value, self.dtype)


class LabelToIndex(nn.Module):
    """Gives the number of a label, or of each one in a list.

    Args:
        label_names: The labels, in order.
        label_path: In their place, a UTF-8 file with one label a line.
        sort_names: Number them in sorted order.

    Example:
        >>> LabelToIndex(["pos", "neg"], sort_names=True)(["pos", "neg"])
        [1, 0]
    """

    def __init__(
        self, label_names: Sequence[str] | None = None, label_path: str | Path | None = None, sort_names: bool = False
    ) -> None:
        super().__init__()
        if bool(label_names) == bool(label_path):  # The exception type is torchtext's.
            raise AssertionError("Give either label_names or label_path")
        if label_path:
            lines = Path(label_path).read_text(encoding="utf-8-sig").split("\n")
            label_names = list(filter(None, map(str.strip, lines)))
        self._labels = Vocab((sorted if sort_names else list)(label_names or ()))

    @property
    def label_names(self) -> list[str]:
        """The labels, in the order of their numbers.

        Example:
            >>> LabelToIndex(["pos", "neg"], sort_names=True).label_names
            ['neg', 'pos']
        """
        return self._labels.get_itos()

    def forward(self, input: Any) -> Any:
        return each_text(self._number, input)

    def _number(self, label: str) -> int:
        if label not in self._labels:
            raise RuntimeError(f"There is no label {label!r}. The first labels are {self.label_names[:20]}.")
        return self._labels[label]


class Truncate(nn.Module):
    """Gives the first tokens of each sequence.

    Args:
        max_seq_len: How many tokens to keep.

    Example:
        >>> Truncate(2)([[7, 8, 9], [7]])
        [[7, 8], [7]]
    """

    def __init__(self, max_seq_len: int) -> None:
        super().__init__()
        self.max_seq_len = max_seq_len

    def forward(self, input: Any) -> Any:
        return truncate(input, self.max_seq_len)


class AddToken(nn.Module):
    """Gives each sequence with one more token.

    Args:
        token: The new token, of the same type as the others.
        begin: Put it first. With False it goes last.

    Example:
        >>> AddToken(2, begin=False)([[7, 8], [9]])
        [[7, 8, 2], [9, 2]]
    """

    def __init__(self, token: int | str, begin: bool = True) -> None:
        super().__init__()
        self.token, self.begin = token, begin

    def forward(self, input: Any) -> Any:
        return add_token(input, self.token, self.begin)


class PadTransform(nn.Module):
    """Pads a tensor's last dimension at its end. A longer tensor stays as it is.

    Args:
        max_length: The length to pad to.
        pad_value: What to pad with.

    Example:
        >>> PadTransform(4, 0)(torch.tensor([7, 8])).tolist()
        [7, 8, 0, 0]
    """

    def __init__(self, max_length: int, pad_value: int) -> None:
        super().__init__()
        self.max_length, self.pad_value = max_length, pad_value

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        missing = self.max_length - x.shape[-1]
        return torch.cat([x, x.new_full((*x.shape[:-1], missing), self.pad_value)], -1) if missing > 0 else x


class StrToIntTransform(nn.Module):
    """Gives each sequence of numerals as integers. It follows the tokenizers that give numbers as strings.

    Example:
        >>> StrToIntTransform()(["7", "8"])
        [7, 8]
    """

    def forward(self, input: Any) -> Any:
        return str_to_int(input)
