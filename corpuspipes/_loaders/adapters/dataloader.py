"""torch's DataLoader. It is given a feed in place of our pipe, and each of its iterators one pass of that feed."""

import copy
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, IterDataPipe, MapDataPipe, get_worker_info

from corpuspipes._errors import CorpusError
from corpuspipes._loaders.feed import Feed, MapFeed, PipeFeed
from corpuspipes._patching import require_adapters, wrap
from corpuspipes.datapipes import _graphs as graphs
from corpuspipes.datapipes import _hidden as hidden
from corpuspipes.datapipes._base import random_seed
from corpuspipes.datapipes._hidden import Hiding
from corpuspipes.datapipes._maps import BaseMap
from corpuspipes.datapipes._torch_private import fetch_within, kept_iterator, show_in_worker, world

DIVIDED = "corpuspipes_divided"  # The attribute of a loader whose records a trainer divides among the ranks.


def feed_of(loader: Any) -> Feed | None:
    dataset = getattr(loader, "dataset", None)
    return dataset if isinstance(dataset, Feed) else feed_inside(dataset)


def feed_inside(dataset: object) -> PipeFeed | None:
    """Accelerate may put an iterable of its own around a feed, whose schedule then says so."""
    inner = getattr(dataset, "__dict__", {}).get("dataset")
    return inner if isinstance(inner, PipeFeed) and inner.schedule.step else None


def around(dataset: Any, inner: object) -> Any:
    """`dataset`, with `inner` in the place of its feed."""
    if isinstance(dataset, Feed):
        return inner
    outer = copy.copy(dataset)
    outer.dataset = inner
    return outer


def _new_feed(dataset: object) -> Feed | None:
    if isinstance(dataset, Feed):
        return dataset.remade() if dataset.has_loader else dataset
    if isinstance(dataset, IterDataPipe) and graphs.needs_us(dataset):
        if (hidden := graphs.hidden_pipe(dataset)) is not None:
            raise CorpusError(
                f"A stage of {dataset} holds {hidden} where it cannot be sharded, so its records would be repeated. "
                "Keep each pipe in an attribute of the stage, or in a list, tuple or dict that is one."
            )
        return PipeFeed(dataset)
    if isinstance(dataset, MapDataPipe):
        inside = graphs.datasets_in(dataset)
        return MapFeed(dataset) if any(isinstance(each, graphs.Ours | graphs.OurMap) for each in inside) else None
    return None


def with_feed(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
    """Stands for the `__init__` of a loader whose first arguments are `dataset`, `batch_size` and `shuffle`."""
    if (feed := _new_feed(args[0] if args else kwargs.get("dataset"))) is None:
        original(loader, *args, **kwargs)
        return
    feed.has_loader = True
    named = dict(zip(("dataset", "batch_size", "shuffle"), args, strict=False))
    given = {**named, **kwargs, "dataset": feed}
    if isinstance(feed, PipeFeed) and given.get("shuffle") is not None:
        feed.shuffle, given["shuffle"] = bool(given["shuffle"]), None
    positional = [given.pop(name) for name in named]
    original(loader, *positional, *args[len(named) :], **given)
    if loader.worker_init_fn is not None and getattr(loader.worker_init_fn, "func", None) is not _initialise:
        loader.worker_init_fn = partial(_initialise, loader.worker_init_fn)


def _initialise(function: Callable[[int], None], worker: int) -> None:
    """A `worker_init_fn` finds the user's own pipe, which the one in torchtext's docs hands to `apply_sharding`."""
    held = getattr(get_worker_info(), "dataset", None)
    show_in_worker(getattr(held, "source", held))
    function(worker)
    show_in_worker(held)


@contextmanager
def starting(loader: DataLoader[Any]) -> Iterator[None]:
    """For as long as the loader makes or resets its iterator, which keeps the dataset that it finds."""
    feed, dataset = feed_of(loader), loader.dataset
    if feed is not None:
        require_adapters()
    if not isinstance(feed, PipeFeed):
        if feed is not None:
            feed.schedule.seed_sampler(loader)
        held: Any = feed.for_pass() if isinstance(feed, MapFeed) else dataset
        # Or each worker would list the files for itself.
        for each in graphs.datasets_in(held.source if feed is not None else held) if loader.num_workers else ():
            if isinstance(each, BaseMap):
                each._pin_once()
        with _holding(loader, held):
            yield
        return
    new_workers = loader.num_workers and (not loader.persistent_workers or kept_iterator(loader) is None)
    with _holding(loader, around(dataset, feed.start(loader))):
        yield
    if new_workers:
        random_seed(loader.generator)  # As torch does for a datapipe. A seeded program's next order depends on it.


@contextmanager
def _holding(loader: DataLoader[Any], dataset: object) -> Iterator[None]:
    own, vars(loader)["dataset"] = loader.dataset, dataset
    try:
        yield
    finally:
        vars(loader)["dataset"] = own


def iterator_of(loader: DataLoader[Any], make: Callable[[DataLoader[Any]], Any]) -> Any:
    dataset, ranks = loader.dataset, 1 if DIVIDED in vars(loader) else world()[0]
    is_opaque = isinstance(dataset, IterableDataset) and feed_of(loader) is None
    torch_shards = isinstance(dataset, IterDataPipe) and graphs.is_sharded(dataset)
    if not is_opaque or ranks * max(loader.num_workers, 1) == 1 or torch_shards:
        with starting(loader):
            return make(loader)
    hiding, own = Hiding(type(dataset).__name__), loader.worker_init_fn
    if loader.num_workers and (loader.multiprocessing_context or multiprocessing).get_start_method() != "fork":
        loader.worker_init_fn = partial(_hide_in_worker, hiding, own)  # A forked one has our context already.
    try:
        with starting(loader), hiding.reading():
            iterator = make(loader)
    finally:
        loader.worker_init_fn = own
    if not loader.num_workers:
        fetch_within(iterator, hiding.reading)
    return iterator


def _hide_in_worker(hiding: Hiding, function: Callable[[int], None] | None, worker: int) -> None:
    hidden.current.set(hiding)
    if function is not None:
        function(worker)


def install(module: Any) -> None:
    wrap(DataLoader, "__init__")(with_feed)

    @wrap(DataLoader, "__iter__")
    def iterate(original: Any, loader: DataLoader[Any]) -> Any:
        return iterator_of(loader, original)

    @wrap(DataLoader, "_get_iterator")
    def get_iterator(original: Any, loader: DataLoader[Any]) -> Any:
        """Some subclasses call this from their own `__iter__`."""
        with starting(loader) if isinstance(feed_of(loader), PipeFeed) else nullcontext():
            return original(loader)

    @wrap(DataLoader, "__len__")
    def length(original: Any, loader: DataLoader[Any]) -> Any:
        feed = getattr(loader, "dataset", None)
        return feed.batches(loader, world()[1]) if isinstance(feed, PipeFeed) else original(loader)
