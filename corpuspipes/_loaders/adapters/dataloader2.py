"""torchdata 0.9's DataLoader2. It steers a copy of the pipe, through the stock nodes that are in every pipe's graph."""

from collections import deque
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from torch.utils.data import IterDataPipe

from corpuspipes._loaders.patching import wrap
from corpuspipes.datapipes import _graphs as graphs
from corpuspipes.datapipes._base import BasePipe
from corpuspipes.datapipes._foreign import made_exact


def install(module: Any) -> None:
    _mend_uneven_workers(import_module(f"{module.__name__}.communication"))

    @wrap(module.DataLoader2, "__init__")
    def init(original: Any, loader: Any, datapipe: Any, *args: Any, **kwargs: Any) -> None:
        """It calls nothing of ours before it has copied the graph and started its workers."""
        if isinstance(datapipe, IterDataPipe) and graphs.needs_us(datapipe):
            datapipe = made_exact(datapipe, BasePipe)
            for pipe in graphs.nodes(datapipe):
                if isinstance(pipe, BasePipe):
                    pipe._tree.pin()
        original(loader, datapipe, *args, **kwargs)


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
