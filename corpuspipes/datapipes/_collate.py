"""Turns packed rows into what a causal language model takes."""

import operator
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
        first, shape = rows[0], (len(rows), len(rows[0]["input_ids"]))
        ids, positions = _joined(rows, "input_ids", shape), _joined(rows, "position_ids", shape)
        # In a mix, only some rows may have labels.
        labels = _joined(rows, "labels", shape) if any("labels" in row for row in rows) else ids.copy()
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            "collate_packed needs a list of rows from pack(), all of one length. Give the loader a batch_size, "
            "and pack each source of a mix to the same length."
        ) from error
    starts = (positions.ravel() == 0).nonzero()[0]
    labels.ravel()[starts] = IGNORED
    for number, row in enumerate(rows):
        if "attention_mask" in row and np.count_nonzero(row["attention_mask"]) < shape[1]:
            labels[number, np.equal(row["attention_mask"], 0)] = IGNORED
    batch = new_batch()
    batch["input_ids"], batch["position_ids"], batch["labels"] = map(torch.from_numpy, (ids, positions, labels))
    for key in first:
        if key not in _KNOWN:
            batch[key] = default_collate([row[key] for row in rows])
    batch.update(_for_attention(starts.tolist(), *shape))
    return batch


def _joined(rows: Sequence[Mapping[str, Any]], key: str, shape: tuple[int, int]) -> NDArray[np.int64]:
    values = [row[key if key in row or key != "labels" else "input_ids"] for row in rows]
    if set(map(len, values)) != {shape[1]}:
        raise ValueError(f"The rows' {key} differ in length")
    joined: NDArray[np.int64] = np.concatenate(values, dtype=np.int64, casting="unsafe").reshape(shape)
    return joined


def _for_attention(starts: list[int], rows: int, length: int) -> dict[str, torch.Tensor]:
    """With a cache or a mask, a model would ignore `position_ids`. Flash attention does so for more than one row."""
    bounds = sorted({*starts, *range(0, rows * length + 1, length)})
    ends = torch.from_numpy(np.array(bounds, np.int32))
    longest = torch.from_numpy(np.array(max(map(operator.sub, bounds[1:], bounds)), np.int64))
    return dict(zip(_OF_THE_BATCH, (torch.from_numpy(np.array(False)), ends, ends, longest, longest), strict=True))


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
        bounds = _for_attention(np.flatnonzero(positions.cpu().numpy() == 0).tolist(), *positions.shape)
        batch.update({key: value.to(positions.device) for key, value in bounds.items()})
    return batch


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
