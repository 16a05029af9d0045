"""torchdata's StatefulDataLoader. It replays a pipe, so its state must hold the seed of the pass."""

from collections import deque
from typing import Any

from corpuspipes._loaders.adapters.dataloader import feed_of, iterator_of, starting, with_feed
from corpuspipes._loaders.feed import PipeFeed
from corpuspipes._migrations import predates_runs
from corpuspipes._ops.shard import Run
from corpuspipes._patching import relying_on, wrap
from corpuspipes.datapipes._torch_private import kept_iterator, stop_persistent_workers

_SEED = "_shared_seed"  # Where torch keeps the seed that it draws for a datapipe.
# Above that seed's 64 bits stand a mark for today's orders, and then the `Run`. With a key of their own,
# torch.distributed.checkpoint would refuse older states.
_WORD = 1 << 64


def loaded_state(loader: Any) -> dict[str, Any] | None:
    """The state that the loader's next iterator will start from."""
    with relying_on("torchdata"):
        state: dict[str, Any] | None = loader.next_iter_state
        return state


def is_finished(state: dict[str, Any]) -> bool:
    with relying_on("torchdata"):
        return bool(state["_iterator_finished"])


def has_begun_early(loader: Any) -> bool:
    """Whether `state_dict` has made the iterator that the next loop will use."""
    with relying_on("torchdata"):
        return bool(loader._initial_iter_for_state_dict)


def _seed_in(state: dict[str, Any]) -> int | None:
    with relying_on("torchdata"):
        seed: int | None = (state["_snapshot"]["_main_snapshot"] if "_snapshot" in state else state)[_SEED]
        return seed


def _with_seed(state: dict[str, Any], seed: int | None) -> dict[str, Any]:
    if "_snapshot" not in state:
        return state | {_SEED: seed}
    snapshot = state["_snapshot"]
    return state | {"_snapshot": snapshot | {"_main_snapshot": snapshot["_main_snapshot"] | {_SEED: seed}}}


def install(module: Any) -> None:
    kind = module.StatefulDataLoader
    plain_state_dict = kind.state_dict

    @wrap(kind, "__init__")
    def init(original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        with_feed(original, loader, *args, **kwargs)
        if isinstance(feed := feed_of(loader), PipeFeed):
            feed.stateful = True

    @wrap(kind, "__iter__")
    def iterate(original: Any, loader: Any) -> Any:
        feed = feed_of(loader)
        if isinstance(feed, PipeFeed) and has_begun_early(loader):
            return original(loader)
        if feed is not None and loaded_state(loader) and feed.schedule.is_past_loaded_state():
            loader.next_iter_state, feed.replays = None, False  # Or this epoch would be the empty rest of that one.
        if feed is not None and (state := loaded_state(loader)) and is_finished(state):
            plain_state_dict(loader)  # Restores the sampler now, or that would use up the order of the next epoch.
            if getattr(loader.batch_sampler, "next_yielded", None) is not None:
                deque(loader.batch_sampler, maxlen=0)  # Or torchdata 0.9 would run an empty epoch.
        if feed is not None and feed.older and not loaded_state(loader) and not has_begun_early(loader):
            feed.older = False
            if loader.persistent_workers:  # They hold the older order.
                stop_persistent_workers(loader, only_if_one_died=False)
        return iterator_of(loader, original)

    @wrap(kind, "state_dict")
    def state_dict(original: Any, loader: Any) -> Any:
        if (feed := feed_of(loader)) is not None and kept_iterator(loader) is None:
            with starting(loader):
                original(loader)
        if feed is None:
            return original(loader)
        seed, run = (feed.seed, feed.run) if isinstance(feed, PipeFeed) else (None, None)
        words = [seed or 0, int(not feed.older), *(run or ())]
        return _with_seed(original(loader), sum(word * _WORD**place for place, word in enumerate(words)))

    @wrap(kind, "load_state_dict")
    def load_state_dict(original: Any, loader: Any, state_dict: dict[str, Any]) -> None:
        if (feed := feed_of(loader)) is not None and state_dict:
            seed, is_marked, *run = ((_seed_in(state_dict) or 0) // _WORD**place % _WORD for place in range(4))
            feed.older = not is_marked and not is_finished(state_dict)
            state_dict = _with_seed(state_dict, seed or None)
        if state_dict and isinstance(feed, PipeFeed):
            feed.seed, feed.replays = _seed_in(state_dict), not is_finished(state_dict)
            feed.run, feed.in_runs = Run(*run), not predates_runs(feed.seed)
            if not feed.replays:  # The next epoch needs only its seed.
                state_dict, loader.next_iter_state = {}, None
        original(loader, state_dict)
