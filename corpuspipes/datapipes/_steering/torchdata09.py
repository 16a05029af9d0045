"""What torchdata 0.9 needs mended. Later versions have no datapipes and no DataLoader2."""

import functools
import importlib
import importlib.util
import multiprocessing
import sys
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import torch.utils.data.datapipes.iter as stock
from torch.utils.data import IterDataPipe, MapDataPipe

from corpuspipes.datapipes._steering import graphs, insides
from corpuspipes.datapipes._steering.foreign import made_exact
from corpuspipes.datapipes._steering.steered import Steered, flows_in

_LOADER = "torchdata.dataloader2"
FORMS = frozenset(
    """
    add_index async_map_batches bucketbatch check_hash cycle dataframe decompress drop end_caching enumerate extract
    flatmap flatten fullsync header in_batch_shuffle in_memory_cache lines_to_paragraphs list_files_by_ais
    list_files_by_fsspec list_files_by_iopath list_files_by_s3 load_files_by_ais load_files_by_s3 load_from_bz2
    load_from_rar load_from_tar load_from_tfrecord load_from_xz load_from_zip load_parquet_as_df map_batches
    max_token_bucketize memory_cell mux_longest on_disk_cache open_files_by_fsspec open_files_by_iopath parse_csv
    parse_csv_as_dict parse_json_files pin_memory prefetch random_split read_from_gdrive read_from_http
    read_from_remote readlines repeat round_robin_demux rows2columnar save_by_fsspec save_by_iopath save_to_disk
    set_length shard_expand sharding_round_robin_dispatch shuffled_flatmap slice threadpool_map to_iter_datapipe
    to_map_datapipe unzip webdataset zip_longest zip_with_iter zip_with_map
    """.split()  # noqa: SIM905 - a list would take a line a name
)


def adopt_torchdata() -> bool:
    """Offer 0.9's functional forms, as importing torchtext did, and mend its faults. False for a later version.

    Importing it can take seconds, since it imports Hugging Face's datasets, so that waits for the first use.
    """
    if importlib.util.find_spec("torchdata.datapipes") is None:
        return False
    if not hasattr(stock, "RoutedDecoder"):  # torch 2.16 has dropped it, and torchdata 0.9 imports the name.
        vars(stock)["RoutedDecoder"] = type("RoutedDecoder", (IterDataPipe,), {})
        # A spawned worker may unpickle torchdata's names before ours. It unpickles its parent's settings
        # before either, so a name of ours among those makes it import this package first.
        vars(multiprocessing.current_process())["_config"]["corpuspipes"] = adopt_torchdata
    for kind in (IterDataPipe, MapDataPipe):
        for name in FORMS - kind.functions.keys():
            setattr(kind, name, _UnloadedForm(name))
    if _LOADER in sys.modules:
        _mend_dataloader2(sys.modules[_LOADER])
    else:
        sys.meta_path.insert(0, _MendsOnImport())
    return True


class _UnloadedForm:
    """Stands on torch's classes until one such form is asked for, and then makes way for the real ones."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, pipe: object, owner: type) -> Any:
        for kind in (IterDataPipe, MapDataPipe):
            for name in [name for name, value in vars(kind).items() if isinstance(value, _UnloadedForm)]:
                delattr(kind, name)
        with warnings.catch_warnings(action="ignore"):  # It announces its own deprecation.
            importlib.import_module("torchdata.datapipes")
        return getattr(owner if pipe is None else pipe, self._name)


class _MendsOnImport:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _LOADER else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_mend(module: Any) -> None:
                execute(module)
                _mend_dataloader2(module)

            loader.exec_module = execute_and_mend
        return spec


def _mend_dataloader2(module: Any) -> None:
    _mend_uneven_workers(importlib.import_module(f"{_LOADER}.communication"))
    _prepare_graphs(module.DataLoader2)


def _prepare_graphs(loader: Any) -> None:
    """DataLoader2 calls nothing of ours before it has copied the graph and started its workers."""
    original = loader.__init__

    @functools.wraps(original)
    def init(self: Any, datapipe: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(datapipe, IterDataPipe) and (graphs.holds_ours(datapipe) or graphs.repeats_our_map(datapipe)):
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
