"""Turns packed rows into what a causal language model takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate, get_worker_info

_IGNORED = -100  # The label that torch's cross entropy leaves out.
_KNOWN = {"input_ids", "position_ids", "attention_mask", "labels"}


def collate_packed(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A batch of `pack`'s rows, as the int64 tensors `input_ids`, `position_ids` and `labels`.

    The labels are not shifted, since transformers' models do that. They are -100 for padding and for each
    document's first token, so nothing is predicted across documents. There is no `attention_mask`: without one,
    and with `use_cache=False`, transformers keeps documents from attending to each other by `position_ids`.

    Args:
        rows: The rows. Their own `labels` are used if they have any, and their other keys are collated as torch does.

    Example:
        >>> import corpuspipes as cp
        >>> cp.collate_packed([{"input_ids": [5, 6, 7, 8], "position_ids": [0, 1, 0, 1]}])["labels"]
        tensor([[-100,    6, -100,    8]])
    """
    try:
        first = rows[0]
        ids, positions = _stacked(rows, "input_ids").astype(np.int64), _stacked(rows, "position_ids")
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            "collate_packed needs a list of rows from pack(), all of one length. Give the loader a batch_size, "
            "and pack each source of a mix to the same length."
        ) from error
    labels = _stacked(rows, "labels").astype(np.int64) if "labels" in first else ids.copy()
    labels[positions == 0] = _IGNORED
    if "attention_mask" in first and all("attention_mask" in row for row in rows):
        labels[_stacked(rows, "attention_mask") == 0] = _IGNORED
    batch: dict[str, Any] = _Travelling() if get_worker_info() else {}
    batch["input_ids"], batch["position_ids"] = torch.from_numpy(ids), torch.from_numpy(positions.astype(np.int64))
    batch["labels"] = torch.from_numpy(labels)
    for key in first:
        if key not in _KNOWN:
            batch[key] = default_collate([row[key] for row in rows])
    return batch


def _stacked(rows: Sequence[Mapping[str, Any]], key: str) -> NDArray[Any]:
    return np.array([row[key] for row in rows])


class _Travelling(dict[str, Any]):
    """Leaves its worker as narrow arrays, and arrives as a dict of tensors. Each tensor would cost a shared file."""

    def __reduce__(self) -> tuple[Any, ...]:
        narrow = [key for key, value in self.items() if _fits_int32(value)]
        return _widened, ({**self, **{key: self[key].numpy().astype(np.int32) for key in narrow}}, narrow)


def _fits_int32(value: object) -> bool:
    if type(value) is not torch.Tensor or value.dtype != torch.int64 or not value.is_cpu or not value.numel():
        return False
    return bool(value.numpy().min() >= -(2**31) and value.numpy().max() < 2**31)


def _widened(batch: dict[str, Any], narrow: list[str]) -> dict[str, Any]:
    return batch | {key: torch.from_numpy(batch[key].astype(np.int64)) for key in narrow}
