"""Reading in runs: each worker takes a batch of adjacent records in its turn, so the batches come out in order.

Predictions need that order. Accelerate needs it always, since it drops records from a short batch that is not the
last. It also shards over the ranks itself: rank 0 reads for all, or each rank reads everything and keeps a part.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, get_worker_info

from corpuspipes._index.dealing import evened, read_dealt
from corpuspipes._index.iterators import joined
from corpuspipes.datapipes._flows import Flow, Piped, Share, Sought
from corpuspipes.datapipes._stages import Batch, Map
from corpuspipes.datapipes._steering import graphs, insides, seeding, trainers


class Runs(NamedTuple):
    length: int
    ranks: int = 1  # Those that the pipe is to shard over first.
    rank: int = 0


def is_random(flow: Flow) -> bool:
    return any(part.is_random() for part in flow.every_flow())


def runs_for(loader: DataLoader[Any], shuffle: bool | None) -> Runs | None:
    """None if this loader is to shard as DataLoaders do."""
    accelerated, length = trainers.accelerates(loader) is not None, loader.batch_size or 1
    if accelerated and insides.world()[0] > 1:
        return Runs(length)
    root = insides.innermost_wrapper(loader)._datapipe
    if not isinstance(root, graphs.Ours) or seeding.replays_older_state(loader):
        return None
    # A random order needs no runs. Where they cost nothing, they let Accelerate resume with other workers.
    in_order = not shuffle and not is_random(root._flow)
    if accelerated:
        return Runs(length) if in_order or _seeks(root._flow) else None
    if in_order and loader.num_workers > 1 and (seeding.is_stateful(loader) or trainers.lightning_predicts()):
        return Runs(length, *insides.world())
    return None


def _keeps_runs(flow: Flow) -> bool:
    return isinstance(flow, Piped) and type(flow.stage) in (Map, Batch)


def _seeks(flow: Flow) -> bool:
    return _seeks(flow.inputs[0]) if _keeps_runs(flow) else isinstance(flow, Sought)


def read_runs(flow: Flow, share: Share, length: int) -> Iterator[Any]:
    """This worker's runs of its rank's share."""
    worker = get_worker_info()
    if worker is None or worker.num_workers == 1:
        return flow.read(share)
    if isinstance(flow, Piped) and _keeps_runs(flow):
        size = flow.stage.size if isinstance(flow.stage, Batch) else 1
        return flow.stage(read_runs(flow.inputs[0], share, length * size))
    read = _sought if isinstance(flow, Sought) else _counted
    return joined(read(flow, share, length, worker.id * length, worker.num_workers * length))


def _sought(flow: Any, share: Share, length: int, first: int, stride: int) -> Iterator[Iterable[Any]]:
    index, ranks = flow._open(share), share.shards
    if ranks > 1:
        positions = range(evened(len(index), ranks, flow.even))
        for start in range(first * ranks, len(positions), stride * ranks):
            yield read_dealt(index, positions[start : start + length * ranks], ranks, share.shard)
        return
    span = stride * max(index.chunk // length, 1)  # Many runs in one read.
    for start in range(first, len(index), span):
        several = (np.arange(start, start + span, stride)[:, None] + np.arange(length)).ravel()
        yield index.read(several[several < len(index)])


def _counted(flow: Any, share: Share, length: int, first: int, stride: int) -> Iterator[Iterable[Any]]:
    records = flow.read(share)
    while run := list(islice(records, first, first + length)):
        yield run
        first = stride - length
