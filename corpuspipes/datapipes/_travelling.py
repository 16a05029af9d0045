"""How a batch gets from a loader's worker to its main process."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info


def for_the_way(batch: dict[str, Any]) -> dict[str, Any]:
    return _Travelling(batch) if get_worker_info() else batch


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
