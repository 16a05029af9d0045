"""Where a trainer would silently go wrong with a pipe or a map, and nothing that we can set would mend it."""

from typing import Any

from torch.utils.data import DataLoader, get_worker_info

from corpuspipes._errors import CorpusError, StateError
from corpuspipes.datapipes._flows import Flow, Share
from corpuspipes.datapipes._steering import graphs, insides, trainers

_FOR_NODES = "Wrap ResumableLoader(pipe, None, shuffle=...) in nodes.IterableWrapper: it shards and resumes."


def check_lightning_resume(loader: DataLoader[Any]) -> None:
    loop = trainers.fit_loop_of(loader)
    if loop is not None and not hasattr(loader, "load_state_dict") and trainers.resumes_inside_epoch(loop):
        trainers.raise_at_first_batch(
            StateError(
                "Lightning is resuming inside an epoch, and would read a DataLoader from its start: records would be "
                "repeated and lost. Train with ResumableLoader in its place, or resume from the end of an epoch."
            )
        )


def check_lightning_steps(loader: DataLoader[Any], flow: Flow, in_runs: bool) -> None:
    """A rank that has a training step more than another waits for ever."""
    loop, ranks = trainers.fit_loop_of(loader), insides.world()[0]
    if loop is None or ranks == 1:
        return
    shards, limit = ranks * (1 if in_runs else max(loader.num_workers, 1)), loop.trainer.limit_train_batches
    limit = limit if isinstance(limit, int) else float("inf")
    try:
        steps = {min(_batches(loader, flow, shards, range(rank, shards, ranks)), limit) for rank in range(ranks)}
    except TypeError:  # With a number of steps set, the stream may well be long enough on every rank.
        if flow.even or loop.max_steps != -1 or isinstance(limit, int):
            return
    else:
        if len(steps) == 1 or 0 <= loop.max_steps * loop.trainer.accumulate_grad_batches <= min(steps):
            return
    trainers.raise_at_first_batch(
        CorpusError(
            "The ranks may get different numbers of batches from this DataLoader, and Lightning would then hang. "
            "Use ResumableLoader in its place, over pipe.to_map_dataset() if the pipe cannot seek. "
            "Or end a seekable pipe with even_shards()."
        )
    )


def _batches(loader: DataLoader[Any], flow: Flow, shards: int, own: range) -> int:
    counts, size = flow.counts([Share.of(0, None, shards, shard) for shard in own]), loader.batch_size or 1
    return sum(count // size if loader.drop_last else -(-count // size) for count in counts)


def check_hidden_stages(root: object) -> None:
    """Under Accelerate's `IterableDatasetShard` no loader steers the graph, and we can steer only our own pipes."""
    worker, foreign = get_worker_info(), [node for node in graphs.nodes(root) if not isinstance(node, graphs.Ours)]
    if foreign and ((worker and worker.num_workers > 1) or any(graphs.has_method(one, "set_seed") for one in foreign)):
        raise CorpusError(
            f"With dispatch_batches=False, Accelerate hides {type(root).__name__} from the loader, so its records "
            "would be repeated or lost. Leave dispatch_batches unset, or use the functional forms of the stages."
        )


def _dispatches_to_others(prepared: Any) -> bool:
    return type(prepared).__name__ == "DataLoaderDispatcher" and insides.world()[0] > 1


def check_dispatched_state(prepared: Any) -> None:
    """Only rank 0's state moves on, ahead of the batches, and all ranks write theirs to one file."""
    if _dispatches_to_others(prepared):
        raise StateError(
            "With use_stateful_dataloader=True, Accelerate does not keep the place of batches that it dispatches, so "
            "records would be repeated or lost. Prepare a ResumableLoader, or resume from the end of an epoch."
        )


def check_dispatched_skip(prepared: Any) -> None:
    if _dispatches_to_others(prepared) and not prepared.split_batches:
        raise StateError(
            "With dispatch_batches=True, Accelerate skips only one rank's batches of a map, so records would be "
            "repeated. Leave dispatch_batches unset, or prepare a ResumableLoader."
        )


def check_trainer_resume() -> None:
    if trainers.skips_past_epoch():
        raise StateError(
            "This checkpoint is from after the first epoch, and with a pipe that has no length Trainer would go back "
            "to the start of the second. Train on pipe.to_map_dataset(), or on pipe.cycle(), which is one long epoch."
        )


def check_nodes(pipe: object, sharded: bool, order_varies: bool) -> None:
    wrapper, resuming = trainers.resetting_node()
    if getattr(wrapper, "iterable", None) is not pipe:
        return
    if not sharded and insides.world()[0] > 1:
        raise CorpusError(
            f"torchdata.nodes would give every rank every record. {_FOR_NODES} "
            "If this pipe is already this rank's own, call pipe.apply_sharding(1, 0)."
        )
    if resuming and order_varies:
        raise StateError(
            f"torchdata.nodes resumes by replaying, and this pipe would be shuffled anew. {_FOR_NODES} "
            "Or call pipe.set_epoch(epoch) before each epoch."
        )


def refuse_random_sampler(resumer: str) -> None:
    recipes = {
        "torchdata.nodes": _FOR_NODES,
        "Accelerate": "Resume with accelerator.load_state, after prepare. Or set use_seedable_sampler=True in "
        "DataLoaderConfiguration, and call loader.set_epoch(epoch) before each epoch.",
    }
    raise StateError(
        f"{resumer} resumes by skipping, and this RandomSampler would draw another order, so records would be "
        f"repeated and lost. {recipes[resumer]}"
    )
