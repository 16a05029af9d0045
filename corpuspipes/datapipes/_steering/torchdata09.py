"""What torchdata 0.9 needs mended. Later versions have no datapipes and no DataLoader2."""

import functools
import importlib
import importlib.util
import multiprocessing
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch.utils.data.datapipes.iter as stock
from torch.utils.data import IterDataPipe

from corpuspipes.datapipes._steering import graphs, insides
from corpuspipes.datapipes._steering.foreign import made_exact
from corpuspipes.datapipes._steering.steered import Steered, flows_in


def load_torchdata_pipes() -> None:
    """Register the functional forms of torchdata 0.9, as importing torchtext did. Later versions have none."""
    if importlib.util.find_spec("torchdata.datapipes") is None:
        return
    if not hasattr(stock, "RoutedDecoder"):  # torch 2.16 has dropped it, and torchdata 0.9 imports the name.
        vars(stock)["RoutedDecoder"] = type("RoutedDecoder", (IterDataPipe,), {})
        # A spawned worker may unpickle torchdata's names before ours. It unpickles its parent's settings
        # before either, so a name of ours among those makes it import this package first.
        vars(multiprocessing.current_process())["_config"]["corpuspipes"] = load_torchdata_pipes
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It announces its own deprecation.
        importlib.import_module("torchdata.datapipes.iter")
        _mend_uneven_workers(importlib.import_module("torchdata.dataloader2.communication"))
        _prepare_graphs(importlib.import_module("torchdata.dataloader2").DataLoader2)


def _prepare_graphs(loader: Any) -> None:
    """DataLoader2 calls nothing of ours before it has copied the graph and started its workers."""
    original = loader.__init__

    @functools.wraps(original)
    def init(self: Any, datapipe: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(datapipe, IterDataPipe) and graphs.holds_ours(datapipe):
            datapipe = made_exact(datapipe, Steered)
            for flow in flows_in(datapipe):
                flow.pin()
        original(self, datapipe, *args, **kwargs)
        if graphs.holds_ours(self.datapipe):
            for node in graphs.nodes(self.datapipe):
                if isinstance(node, stock.ShardingFilter):
                    vars(node).update(vars(insides.without_dataloaders_shard(node)))

    loader.__init__ = init


def _mend_uneven_workers(communication: Any) -> None:
    """DataLoader2 loses track of whose turn it is, and fails, when one worker ends well before another.

    Any `filter` or token budget causes that. This replaces the loop that collects the workers' items.
    """
    messages = communication.messages

    class Collector(IterDataPipe[Any]):  # A datapipe, so that torch wraps this `__iter__` as it did the original.
        def __iter__(self: Any) -> Iterator[Any]:
            turns = deque(zip((pipe.protocol for pipe in self.datapipes), self.res_buffers, strict=True))
            while turns and not self._terminated:
                for place, (worker, held) in enumerate(turns):
                    allowed = place == 0 or self._limit is None or self._request_cnt < self._limit
                    if allowed and not held and not worker.waiting_for_response():
                        worker.request_next()
                        self._request_cnt += 1
                worker, held = turns[0]
                try:
                    response = held.popleft() if held else worker.get_response_next(block=True, timeout=0.01)
                except communication.protocol.EmptyQueue:
                    continue
                turns.popleft()
                if isinstance(response, messages.WorkerExceptionResponse):
                    response.exc.reraise()
                if isinstance(response, messages.InvalidStateResponse):
                    raise communication.iter.InvalidStateResetRequired
                if isinstance(response, messages.TerminateResponse):
                    raise communication.iter.TerminateRequired
                if not isinstance(response, messages.StopIterationResponse):
                    turns.append((worker, held))
                    yield response.value

    communication.iter._IterateQueueDataPipes.__iter__ = Collector.__iter__
