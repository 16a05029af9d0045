"""Offers torchdata 0.9's functional forms, as importing torchtext did. Later versions have no datapipes."""

import importlib
import importlib.util
import multiprocessing
import warnings
from typing import Any

import torch.utils.data.datapipes.iter as stock
from torch.utils.data import IterDataPipe, MapDataPipe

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
    """False for a later version. Importing 0.9 can take seconds, so that waits for the first use of a form."""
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
