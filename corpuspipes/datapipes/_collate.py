"""Turns packed rows into what a causal language model takes."""

import operator
from collections.abc import Callable, Container, Mapping, MutableMapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from corpuspipes._index.documents import IGNORED
from corpuspipes._index.tables import Table
from corpuspipes.datapipes._travelling import for_the_way

_KNOWN = {"input_ids", "position_ids", "attention_mask", "labels"}
_OF_THE_BATCH = ("use_cache", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_MARK, _LONGEST_NAME = "corpuspipes_packed_", 256


def collate_packed(rows: Sequence[Any]) -> dict[str, Any]:
    """A batch of `pack`'s rows for `model(**batch)`, in which transformers keeps documents from seeing each other.

    It has the int64 tensors `input_ids`, `position_ids` and `labels`. The labels are not shifted, since the models do
    that. They are -100 for padding and for each document's first token, so nothing is predicted across documents.
    Its other tensors tell the model not to cache, and tell flash attention where the documents lie.

    Args:
        rows: The rows. Their own `labels` are used if they have any, and their other keys are collated as torch does.
            `source` and `target` become `sources` and `targets`, because transformers uses those two names itself.

    Example:
        >>> import corpuspipes as cp
        >>> cp.collate_packed([{"input_ids": [5, 6, 7, 8], "position_ids": [0, 1, 0, 1]}])["labels"]
        tensor([[-100,    6, -100,    8]])
    """
    if len(rows) and type(rows[0]) is tuple and type(rows[0][0]) is Table:
        return _from_tables(rows)
    try:
        first, shape = rows[0], (len(rows), len(rows[0]["input_ids"]))
        ids, positions = _joined(rows, "input_ids", shape), _joined(rows, "position_ids", shape)
        # In a mix, only some rows may have labels.
        labels = _joined(rows, "labels", shape) if any("labels" in row for row in rows) else +ids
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
    batch = _batch(ids, positions, labels, *_bounds(starts.tolist(), *shape))
    others = [key for key in first if key not in _KNOWN]
    batch.update({batch_key(key, first): _collated([row[key] for row in rows]) for key in others})
    return batch


def batch_key(field: str, fields: Container[str]) -> str:
    """transformers' losses have arguments of two of these names, which would break `model(**batch)`."""
    key = {"source": "sources", "target": "targets"}.get(field, field)
    if key != field and key in fields:
        raise ValueError(f"A batch has the field {field!r} as {key!r}, and these records have both. Rename one.")
    return key


class Names(list[str]):
    """A text for each row, such as its source. It goes wherever a batch's tensors go."""

    def to(self, *args: Any, **kwargs: Any) -> "Names":
        return self


def _collated(values: list[Any]) -> Any:
    return Names(values) if all(isinstance(value, str) for value in values) else default_collate(values)


def _from_tables(rows: Sequence[tuple[Table, int]]) -> dict[str, Any]:
    """The same batch, for ResumableLoader. Each call of numpy here costs a tenth of the whole."""
    (table, first), (other, last) = rows[0], rows[-1]
    if other is not table:
        return collate_packed([_only_row(_from_tables([row])) for row in rows])
    ids, labels, starts, lengths, firsts = table
    begin, end, shape = firsts[first], firsts[last + 1], (len(rows), ids.shape[1])
    lengths, bounds = lengths[begin:end], starts[begin : end + 1] - first * shape[1]
    labels = labels[first : last + 1].astype(np.int64)  # Also where they are the ids: a copy of those can be slower.
    labels.put(bounds[:-1], IGNORED)
    positions = np.concatenate(list(map(_ramps(shape[1]), lengths))).reshape(shape).astype(np.int64)
    return _batch(ids[first : last + 1].astype(np.int64), positions, labels, bounds, max(lengths))


def _batch(ids: Any, positions: Any, labels: Any, bounds: NDArray[np.int32], longest: int) -> dict[str, Any]:
    """With a cache or a mask, a model would ignore `position_ids`. Flash attention does so for more than one row."""
    tensor = torch.from_numpy
    ends, most = tensor(bounds), tensor(np.array(longest, np.int64))
    batch = {
        "input_ids": tensor(ids),
        "position_ids": tensor(positions),
        "labels": tensor(labels),
        "use_cache": tensor(np.array(False)),
        "cu_seq_lens_q": ends,
        "cu_seq_lens_k": ends,
        "max_length_q": most,
        "max_length_k": most,
    }
    return for_the_way(batch)


def _only_row(batch: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    return {name: batch[name][0].numpy() for name in ("input_ids", "position_ids", "labels")}


@lru_cache(4)
def _ramps(size: int) -> Callable[[int], NDArray[Any]]:
    """Gives `arange` of a length up to `size`."""
    longest = np.arange(size, dtype=np.min_scalar_type(size))
    return lru_cache(1 << 13)(lambda length: longest[:length])


def _joined(rows: Sequence[Mapping[str, Any]], key: str, shape: tuple[int, int]) -> NDArray[np.int64]:
    values = [row[key if key in row or key != "labels" else "input_ids"] for row in rows]
    if set(map(len, values)) != {shape[1]}:
        raise ValueError(f"The rows' {key} differ in length")
    joined: NDArray[np.int64] = np.concatenate(values, dtype=np.int64, casting="unsafe").reshape(shape)
    return joined


def _bounds(starts: list[int], rows: int, length: int) -> tuple[NDArray[np.int32], int]:
    """Of the documents in all rows laid end to end, and the length of the longest."""
    bounds = sorted({*starts, *range(0, rows * length + 1, length)})
    return np.array(bounds, np.int32), max(map(operator.sub, bounds[1:], bounds))


def before_dealing(collate: Callable[[Any], Any], records: Any) -> Any:
    """For a trainer that joins and cuts every value of a batch by rows. A mark stands for those that have no rows."""
    batch = collate(records)
    if isinstance(batch, MutableMapping) and all(key in batch for key in (*_OF_THE_BATCH, "position_ids")):
        for key in _OF_THE_BATCH:
            del batch[key]
        for key in [key for key, value in batch.items() if isinstance(value, Names)]:
            if max(map(len, texts := [text.encode() for text in batch.pop(key)])) > _LONGEST_NAME:
                raise ValueError(f"Accelerate deals only tensors, and {key!r} has a text of over {_LONGEST_NAME} bytes")
            batch[_MARK + key] = torch.from_numpy(np.array(texts, f"S{_LONGEST_NAME}")[:, None].view(np.uint8))
        batch[_MARK] = torch.zeros(len(batch["position_ids"]), dtype=torch.uint8)
    return batch


def after_dealing(batch: Any) -> Any:
    if isinstance(batch, MutableMapping) and batch.pop(_MARK, None) is not None:
        device, positions = batch["position_ids"].device, batch["position_ids"].cpu().numpy()
        bounds = _bounds(np.flatnonzero(positions == 0).tolist(), *positions.shape)
        whole = _batch(positions, positions, positions, *bounds)
        batch.update({key: whole[key].to(device) for key in _OF_THE_BATCH})
        for key in [key for key in batch if key.startswith(_MARK)]:
            texts = batch.pop(key).cpu().numpy().view(f"S{_LONGEST_NAME}").ravel()
            batch[key.removeprefix(_MARK)] = Names(text.decode() for text in texts)
    return batch
