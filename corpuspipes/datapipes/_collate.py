"""Turns packed rows into what a causal language model takes."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate, get_worker_info

from corpuspipes._index.documents import IGNORED

_KNOWN = {"input_ids", "position_ids", "attention_mask", "labels"}
_OF_THE_BATCH = ("use_cache", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_MARK = "corpuspipes_packed"


def collate_packed(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A batch of `pack`'s rows for `model(**batch)`, in which transformers keeps documents from seeing each other.

    It has the int64 tensors `input_ids`, `position_ids` and `labels`. The labels are not shifted, since the models do
    that. They are -100 for padding and for each document's first token, so nothing is predicted across documents.
    Its other tensors tell the model not to cache, and tell flash attention where the documents lie.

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
    has_labels = any("labels" in row for row in rows)  # In a mix, only some may have them.
    labels = np.array([row.get("labels", row["input_ids"]) for row in rows], np.int64) if has_labels else ids.copy()
    labels[positions == 0] = IGNORED
    if "attention_mask" in first and all("attention_mask" in row for row in rows):
        labels[_stacked(rows, "attention_mask") == 0] = IGNORED
    batch = new_batch()
    batch["input_ids"], batch["position_ids"] = torch.from_numpy(ids), torch.from_numpy(positions.astype(np.int64))
    batch["labels"] = torch.from_numpy(labels)
    for key in first:
        if key not in _KNOWN:
            batch[key] = default_collate([row[key] for row in rows])
    batch.update(_for_attention(positions))
    return batch


def _for_attention(positions: NDArray[Any]) -> dict[str, torch.Tensor]:
    """With a cache or a mask, a model would ignore `position_ids`. Flash attention does so for more than one row."""
    starts = positions == 0
    starts[:, :1] = True
    bounds = np.append(np.flatnonzero(starts), starts.size).astype(np.int32)
    values = np.array(False), bounds, bounds, *[np.array(np.diff(bounds).max(initial=0), np.int64)] * 2
    return dict(zip(_OF_THE_BATCH, map(torch.from_numpy, values), strict=True))


def before_dealing(collate: Callable[[Any], Any], records: Any) -> Any:
    """For a trainer that joins and cuts every value of a batch by rows. A mark stands for those that have no rows."""
    batch = collate(records)
    if isinstance(batch, MutableMapping) and all(key in batch for key in (*_OF_THE_BATCH, "position_ids")):
        for key in _OF_THE_BATCH:
            del batch[key]
        batch[_MARK] = torch.zeros(len(batch["position_ids"]), dtype=torch.uint8)
    return batch


def after_dealing(batch: Any) -> Any:
    if isinstance(batch, MutableMapping) and batch.pop(_MARK, None) is not None:
        positions = batch["position_ids"]
        batch.update(
            {key: value.to(positions.device) for key, value in _for_attention(positions.cpu().numpy()).items()}
        )
    return batch


def _stacked(rows: Sequence[Mapping[str, Any]], key: str) -> NDArray[Any]:
    return np.array([row[key] for row in rows])


def new_batch() -> dict[str, Any]:
    return _Travelling() if get_worker_info() else {}


class _Travelling(dict[str, Any]):
    """Leaves its worker as narrow arrays, and arrives as a dict of tensors. Each tensor would cost a shared file."""

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = {key: value.numpy() for key, value in self.items() if _is_integral(value)}
        types = {key: array.dtype for key, array in arrays.items()}
        return _arrived, (self | {key: _narrowed(array) for key, array in arrays.items()}, types)


def _is_integral(value: object) -> bool:
    return type(value) is torch.Tensor and value.dtype in (torch.int64, torch.int32, torch.bool) and value.is_cpu


def _narrowed(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.int32) if -(2**31) <= array.min(initial=0) <= array.max(initial=0) < 2**31 else array


def _arrived(batch: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    return batch | {key: torch.from_numpy(batch[key].astype(kind)) for key, kind in types.items()}
