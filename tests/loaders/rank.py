"""One rank of test_distributed.py. It reads one epoch in each way, and writes down what it got."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import corpuspipes as cp
from corpuspipes.datasets import DBpedia
from tests.chains import all_at_once


def label(record):
    return record[0]


def with_dataloader(pipe, chains):
    found = {f"chains, {n} workers": list(iter(DataLoader(chains, None, True, num_workers=n))) for n in (2, 0)}
    list(iter(DataLoader(pipe, shuffle=True)))
    found["afterwards"] = [len(pipe), *pipe]
    for name, loader in {
        "exact": DataLoader(pipe.skip(0), 10, True, num_workers=2, collate_fn=list),
        "drop": DataLoader(pipe.even_shards("drop"), 5, True, num_workers=2, collate_fn=list),
        "pad": DataLoader(pipe.even_shards("pad"), 5, True, num_workers=2, collate_fn=list),
        "resumable": cp.ResumableLoader(pipe, 10, True, num_workers=2, collate_fn=list),
    }.items():
        found[name] = {"length": len(loader), "batches": list(iter(loader))}
    return found


def with_dataloader2(pipe, chains):
    from torchdata import dataloader2 as two
    from torchdata.dataloader2.adapter import Shuffle

    list(iter(DataLoader(pipe)))  # This leaves its shard on the pipe.
    found = {}
    for name in ("distributed", "sequential"):
        for how, source in {
            "even": pipe.skip(1),
            "pad": pipe.even_shards("pad"),
            "odd": pipe,
            "asked": pipe.fullsync(),
        }.items():
            service = two.DistributedReadingService()
            if name == "sequential":
                service = two.SequentialReadingService(service, two.MultiProcessingReadingService(2))
            with two.DataLoader2(source, Shuffle(), service) as loader:
                try:
                    found[f"{name}, {how}"] = list(loader)
                except cp.CorpusError as error:
                    found[f"{name}, {how}"] = str(error)
    return found


if __name__ == "__main__":
    folder, roots, way = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    pipe = DBpedia(folder / ("root" if roots == "shared" else f"root{rank}"), "test", offset=9, verify=False).map(label)
    (folder / f"{rank}.json").write_text(json.dumps(globals()[way](pipe, all_at_once(pipe)[0])))
    dist.barrier()
    dist.destroy_process_group()
