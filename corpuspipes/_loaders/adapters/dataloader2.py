"""torchdata 0.9's DataLoader2. It steers a copy of the pipe, through the stock nodes that are in every pipe's graph."""

import weakref
from collections import deque
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

from torch.utils.data import IterDataPipe

from corpuspipes._errors import CorpusError
from corpuspipes._hashing import derive_seed
from corpuspipes._patching import relying_on, wrap
from corpuspipes.datapipes import _graphs as graphs
from corpuspipes.datapipes._base import BasePipe, random_seed
from corpuspipes.datapipes._foreign import made_exact

_OURS = "corpuspipes_reads"  # The attribute of a loader over our pipes.


def install(module: Any) -> None:
    _mend_uneven_workers(import_module(f"{module.__name__}.communication"))

    @wrap(module.DataLoader2, "__init__")
    def init(original: Any, loader: Any, datapipe: Any, *args: Any, **kwargs: Any) -> None:
        """It calls nothing of ours before it has copied the graph and started its workers."""
        if isinstance(datapipe, IterDataPipe) and graphs.needs_us(datapipe):
            vars(loader)[_OURS] = True
            datapipe = made_exact(datapipe, BasePipe)
            for pipe in graphs.nodes(datapipe):
                if isinstance(pipe, BasePipe):
                    pipe._tree.pin()
        original(loader, datapipe, *args, **kwargs)

    @wrap(module.DataLoader2, "__iter__")
    def iterate(original: Any, loader: Any) -> Any:
        """It draws from a copy of torch's generator, and its workers from one of its own. So orders would repeat."""
        with relying_on("torchdata"):
            if _OURS in vars(loader) and (loader._seed is None or not loader._reset_seed):
                loader._seed = random_seed() if loader._seed is None else derive_seed(loader._seed)
                loader._reset_seed = True
        return original(loader)

    @wrap(module.DistributedReadingService, "initialize")
    def initialize(original: Any, service: Any, datapipe: Any) -> Any:
        """It ends each rank's epoch with that of the shortest. A `fullsync` of the user's own asks for that."""
        synced = original(service, datapipe)
        if synced is not datapipe and graphs.holds_ours(datapipe):
            with relying_on("torchdata"):
                synced._callback_fn = partial(_refusing_loss, type(synced)._callback_fn, weakref.proxy(synced))
        return synced


def _refusing_loss(count_ranks: Any, sync: Any, outcome: Any) -> None:
    """Runs for each record, and once more at the end."""
    with sync._cv:
        count_ranks(sync, outcome)
        if sync._error is None and 0 < sync._sync_counter < sync._world_size:
            sync._error = CorpusError(
                "One rank's records have ended before another's, and DataLoader2 would drop the rest. Use "
                'ResumableLoader, or end a seekable pipe with even_shards("pad"). To drop them, end it with fullsync().'
            )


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
