"""torchtext.functional. Each function takes one sequence, which is a list, or a batch, which is a list of those."""

import reprlib
from collections.abc import Callable
from typing import Any

import torch

__all__ = ["add_token", "str_to_int", "to_tensor", "truncate"]


def is_list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def unsupported(value: object, expected: str) -> TypeError:
    return TypeError(f"Input type not supported: expected {expected}, and got {reprlib.repr(value)}")


def each_sequence(function: Callable[[list[Any]], list[Any]], value: Any, *kinds: type) -> list[Any]:
    """`function` of a sequence, or of each one in a batch. All tokens must be of one of the `kinds`."""
    for kind in kinds:
        if is_list_of(kind, value):
            return function(value)
        if isinstance(value, list) and all(is_list_of(kind, sequence) for sequence in value):
            return [function(sequence) for sequence in value]
    raise unsupported(value, f"a list of {' or of '.join(kind.__name__ for kind in kinds)}, or a list of such lists")


def each_text(function: Callable[[str], Any], value: Any) -> Any:
    """`function` of a string, or of each one in a list."""
    if isinstance(value, str):
        return function(value)
    if is_list_of(str, value):
        return [function(text) for text in value]
    raise unsupported(value, "a str or a list of str")


def to_tensor(input: Any, padding_value: int | None = None, dtype: torch.dtype = torch.long) -> torch.Tensor:
    """A tensor of token numbers, with one row for each sequence of a batch.

    Args:
        input: A list of integers, or a batch of them.
        padding_value: Fills the shorter rows. Without it, all must have one length.
        dtype: The type of a batch's tensor. A single sequence is always int64, as in torchtext.

    Example:
        >>> to_tensor([[7, 8], [9]], padding_value=0).tolist()
        [[7, 8], [9, 0]]
    """
    if is_list_of(int, input):
        return torch.tensor(input, dtype=torch.long)
    rows = each_sequence(list, input, int)
    width = max(map(len, rows))
    if padding_value is None and any(len(row) < width for row in rows):
        raise ValueError(f"The sequences have {min(map(len, rows))} to {width} tokens. Set padding_value= to pad them.")
    return torch.tensor([row + [padding_value] * (width - len(row)) for row in rows], dtype=dtype)


def truncate(input: Any, max_seq_len: int) -> list[Any]:
    """The first tokens of each sequence.

    Args:
        input: A list of integers or of strings, or a batch of them.
        max_seq_len: How many tokens to keep.

    Example:
        >>> truncate([[7, 8, 9], [7]], 2)
        [[7, 8], [7]]
    """
    return each_sequence(lambda tokens: tokens[:max_seq_len], input, int, str)


def add_token(input: Any, token_id: int | str, begin: bool = True) -> list[Any]:
    """Each sequence with one more token.

    Args:
        input: A list of integers or of strings, or a batch of them.
        token_id: The new token, of the same type as the others.
        begin: Put it first. With False it goes last.

    Example:
        >>> add_token(["red", "kite"], "<eos>", begin=False)
        ['red', 'kite', '<eos>']
    """
    if not isinstance(token_id, int | str):
        raise unsupported(token_id, "an int or a str as the token")
    kind = str if isinstance(token_id, str) else int
    return each_sequence(lambda tokens: [token_id, *tokens] if begin else [*tokens, token_id], input, kind)


def str_to_int(input: Any) -> list[Any]:
    """Each sequence of numerals as integers.

    Args:
        input: A list of strings, or a batch of them.

    Example:
        >>> str_to_int([["7", "8"], ["9"]])
        [[7, 8], [9]]
    """
    return each_sequence(lambda numerals: list(map(int, numerals)), input, str)
