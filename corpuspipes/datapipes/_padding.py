"""Turns documents of unequal length into one batch."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import default_collate

from corpuspipes._arguments import at_least, one_of
from corpuspipes._errors import CorpusError
from corpuspipes._index.documents import IGNORED
from corpuspipes.datapipes._collate import Names, batch_key
from corpuspipes.datapipes._travelling import for_the_way


def collate_padded(
    pad: int = 0, *, side: Literal["right", "left"] = "right", multiple_of: int = 1
) -> Callable[[Sequence[Any]], dict[str, Any]]:
    """A `collate_fn` that pads documents, or `tokenize`'s dicts, to the longest, as transformers' collators do.

    The batch has `input_ids` and an `attention_mask`. `labels` that are lists of ids are padded with -100, and any
    other field with a value for each token with 0. A record's `label` becomes the batch's `labels`. So too
    `source` and `target` become `sources` and `targets`.

    Args:
        pad: The id that fills up `input_ids`, such as `tokenizer.pad_token_id`.
        side: Where the padding goes.
        multiple_of: The padded length is a multiple of this.

    Example:
        >>> import corpuspipes as cp
        >>> batch = cp.collate_padded(pad=0)([{"input_ids": [5, 6], "label": 1}, {"input_ids": [7], "label": 0}])
        >>> {name: values.tolist() for name, values in batch.items()}
        {'input_ids': [[5, 6], [7, 0]], 'attention_mask': [[1, 1], [1, 0]], 'labels': [1, 0]}
    """
    try:
        pad = operator.index(pad)
    except TypeError:
        raise TypeError(
            f"collate_padded makes a collate_fn from the id to pad with, and got {pad!r:.60}. Write "
            "collate_padded(pad=tokenizer.pad_token_id), or take its eos_token_id if it has no such token."
        ) from None
    return partial(_padded, pad, one_of("side", side, ("right", "left")), at_least(1, "multiple_of", multiple_of))


def _padded(pad: int, side: str, multiple_of: int, records: Sequence[Any]) -> dict[str, Any]:
    rows = records if isinstance(records[0], Mapping) else [{"input_ids": record} for record in records]
    names = rows[0].keys()
    if "input_ids" not in names or any(row.keys() != names for row in rows) or names >= {"label", "labels"}:
        raise CorpusError(
            f'collate_padded needs records with the same fields, "input_ids" among them and one kind of label, '
            f"and got {sorted({tuple(row) for row in rows})}."
        )

    def filled(column: list[Any], filler: int) -> tuple[torch.Tensor, Any]:
        lengths = np.array(list(map(len, column)))
        steps = np.arange(lengths.max() + -lengths.max() % multiple_of)
        mask = (steps if side == "right" else steps[::-1]) < lengths[:, None]
        values = _joined(column)
        array = np.full(mask.shape, filler, np.float32 if values.dtype.kind == "f" else np.int64)
        array[mask] = values
        return torch.from_numpy(array), mask

    batch, ids = for_the_way({}), [row["input_ids"] for row in rows]
    batch["input_ids"], mask = filled(ids, pad)
    batch["attention_mask"] = torch.from_numpy(mask.astype(np.int64))
    for name in [name for name in names if name != "input_ids"]:
        column = [row[name] for row in rows]
        are_lists = name != "label" and all(isinstance(value, list | np.ndarray) for value in column)
        if are_lists and (_are_per_token(column, ids) if name != "labels" else _joined(column).dtype.kind != "f"):
            batch[batch_key(name, names)] = filled(column, IGNORED if name == "labels" else 0)[0]
        else:
            batch["labels" if name == "label" else batch_key(name, names)] = _stacked(name, column)
    return batch


def _joined(column: list[Any]) -> Any:
    try:
        values = np.concatenate([np.empty(0, np.int8), *filter(len, column)])
    except (TypeError, ValueError):
        values = np.array(None)
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise CorpusError(
            f"collate_padded needs lists of numbers, and got {column[0]!r:.80}. Call tokenize() first. If the records "
            "are batches already, give the loader batch_size=None."
        )
    return values


def _are_per_token(column: list[Any], ids: list[Any]) -> bool:
    return list(map(len, column)) == list(map(len, ids)) and not any(len(v) and isinstance(v[0], str) for v in column)


def _stacked(name: str, column: list[Any]) -> Any:
    try:
        return default_collate(column) if isinstance(column[0], torch.Tensor) else torch.tensor(column)
    except (TypeError, ValueError, RuntimeError):
        if name in ("label", "labels"):
            raise CorpusError(f"Labels must be numbers, and are {column!r:.80}. Look each up with map().") from None
        return Names(column) if isinstance(column[0], str) else column
