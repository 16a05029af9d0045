"""Forked processes that form a real gloo group on loopback."""

import datetime
import gc
import os
import socket

import torch
import torch.distributed as dist

from tests.helpers import Child

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "ACCELERATE_USE_CPU": "true"}


def start_ranks(count, function, *arguments):
    """Run `function` in processes with the variables that torchrun would set. They have not joined a group yet."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def run(rank):
        gc.freeze()  # Collecting would copy the pages of every imported library.
        torch.set_num_threads(1)
        os.environ.update(OFFLINE, GLOO_SOCKET_IFNAME="lo")
        if count > 1:
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), RANK=str(rank), LOCAL_RANK=str(rank))
            os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count), GROUP_RANK="0")
        return function(*arguments)

    return [Child(run, rank) for rank in range(count)]


def join_group():
    if "RANK" in os.environ:
        dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=100))


def results(children):
    try:
        return [child.result(500) for child in children]
    finally:
        for child in children:
            child.process.kill()


def on_ranks(count, function, *arguments):
    """What `function` returns on each rank of a group."""

    def joined():
        join_group()
        found = function(*arguments)
        barrier()
        return found

    return results(start_ranks(count, joined))


def barrier():
    if dist.is_initialized():
        dist.barrier()


def world():
    return (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
