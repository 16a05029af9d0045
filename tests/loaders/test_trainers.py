"""Accelerate, Trainer and Lightning themselves, on forked gloo ranks. tests/trainers/matrix.py runs every cell."""

import importlib
import itertools
import json
import os
import runpy
import signal
import sys
import tarfile
import traceback

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import corpuspipes as cp
from tests.chains import flat, odd
from tests.helpers import ROOT, python
from tests.trainers import stored
from tests.trainers.cells import STATEFUL, Cell
from tests.trainers.matrix import available, faults, libraries
from tests.trainers.ranks import on_ranks, results, start_ranks

QUICK = [
    Cell("pipe", "dispatch", 2, 2, True, count=19, persistent=True),
    Cell("pipe", "shard", 2, 2, True, count=19, persistent=True, options=(STATEFUL,)),
    Cell("stream", "shard", 2, 0, True, count=19),
    Cell("pipe", "dispatch", 2, 0, True, options=(STATEFUL,)),
    Cell("pipe", "lightning", 2, 0, True),
    Cell("pipe", "stateful", 1, 2, True),
    Cell("stream", "trainer", 2, 0, True),
    Cell("map", "lightning", 1, 0, True),
    Cell("map", "shard", 2, 0, True),
    Cell("map", "dispatch", 1, 0, True),
    Cell("map", "dispatch", 2, 0, False),
    Cell("map", "stateful", 1, 0, True),
    Cell("pipe", "trainer", 2, 0, True, count=19),
    *(Cell("loader", column, 2, 0, True, count=19) for column in ("dispatch", "trainer", "lightning", "stateful")),
    *(Cell(row, "nodes", ranks, 0, True) for row in ("pipe", "map", "loader") for ranks in (1, 2)),
]


def needs_trainers(test):
    for name in ("accelerate", "transformers", "lightning"):
        test = pytest.mark.needs(name)(test)
    return test


@needs_trainers
def test_a_cut_of_the_matrix(tmp_path):
    wrong = faults(available(QUICK), tmp_path)
    assert not wrong, "\n".join(f"{cell}\n{fault}" for cell, fault in wrong.items())


@needs_trainers
@pytest.mark.parametrize("ranks", [1, 2])
def test_cases_beside_the_matrix(tmp_path, ranks):
    fresh_start, cases = libraries().fresh_start, importlib.import_module("tests.trainers.cases")

    def run():
        failures = []
        for case in cases.ON_RANKS[ranks]:
            fresh_start()
            try:
                case(tmp_path / case.__name__)
            except (Exception, pytest.fail.Exception):
                failures.append(traceback.format_exc())
        return failures

    failures = flat(on_ranks(ranks, run))
    assert not failures, "\n".join(failures)


@needs_trainers
@pytest.mark.parametrize(("name", "extra"), [("hf_trainer.py", []), ("lightning_training.py", ["--devices", 2])])
def test_an_example_is_killed_and_resumed(tmp_path, name, extra):
    libraries()
    importlib.import_module("transformers.models.gpt2.modeling_gpt2")
    (tmp_path / "corpus.txt").write_text("".join(f"{i} squared is {i * i}\n" for i in range(70)))

    def run(output, killed_at=None):
        def script():
            steps = itertools.count()
            register_optimizer_step_pre_hook(
                lambda *_: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == killed_at else None
            )
            arguments = [name, tmp_path / "corpus.txt", "--output", tmp_path / output, "--save-every", 7, *extra]
            sys.argv = list(map(str, arguments))
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
            return next(steps)

        return results(start_ranks(2, script))

    steps = run("unbroken")[0]
    assert run("broken", killed_at=9) == [None, None]
    assert run("broken") == [steps - 7] * 2
    unbroken, resumed = (torch.load(tmp_path / output / "model.pt") for output in ("unbroken", "broken"))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=1e-6)
    assert run("broken")[0] in range(7), "A finished run does at most the steps since its last checkpoint"


def test_importing_the_package_imports_no_trainer():
    code = "import sys, corpuspipes; print({'accelerate', 'transformers', 'lightning'} & set(sys.modules))"
    assert python("-c", code, cwd=ROOT).stdout == "set()\n"


@pytest.mark.parametrize("stream", [False, True])
def test_set_epoch_on_a_pipe(numbers, stream):
    def make():
        return (numbers(60).filter(odd) if stream else numbers(30)).shuffle()

    def read(pipe, reader, epoch):
        pipe.set_epoch(epoch)
        return list(iter(reader))

    pipe = make()
    plain = [read(pipe, pipe, epoch) for epoch in (0, 1, 0)]
    assert plain[0] == plain[2] != plain[1] and sorted(plain[0]) == sorted(plain[1])
    assert list(iter(pipe.map(int))) == plain[0]
    seeded = make().set_seed(5)
    assert read(seeded, seeded, 0) != plain[0]

    pipe = make()
    loader = DataLoader(pipe, None, num_workers=1, persistent_workers=True)
    list(iter(loader))  # Its worker starts before any epoch is set.
    assert [read(pipe, loader, epoch) for epoch in (1, 0)] == plain[1:]


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_statefuldataloader_replays_an_older_state_with_its_own_batches(numbers):
    def make():
        return StatefulDataLoader(numbers(12), 3, num_workers=2, collate_fn=list)

    loader, resumed = make(), make()
    assert next(iter(loader)) == [0, 1, 2]
    state = loader.state_dict()
    state["_snapshot"]["_main_snapshot"]["_shared_seed"] = 12345  # As torch draws them. That run began with 0, 2, 4.
    resumed.load_state_dict(state)
    assert list(iter(resumed)) == [[1, 3, 5], [6, 8, 10], [7, 9, 11]]


@needs_trainers
def test_stored_checkpoints_go_on_with_their_batches_stateful_or_not(tmp_path):
    stored.unpack(tmp_path)
    count, wrong = stored.differences(tmp_path)
    assert count > 20 and not wrong


@needs_trainers
@pytest.mark.torchdata09
def test_an_older_checkpoint_finishes_its_epoch_in_its_order_and_a_new_one_in_the_new(tmp_path):
    libraries()
    runs = importlib.import_module("tests.migrations.older_orders")
    with tarfile.open(ROOT / "tests/stored/orders-1.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    (tmp_path / "new").mkdir()

    def run():
        now = [runs.run_all(tmp_path / "new", resuming) for resuming in (False, True)]
        return *now, runs.run_all(tmp_path / "old", resuming=True)

    ((unbroken, resumed, older),) = on_ranks(1, run)
    assert older == json.loads((tmp_path / "old/expected.json").read_text())
    assert resumed == unbroken and all(older[name] != unbroken[name] for name in older)


@pytest.mark.needs("accelerate")
def test_deepspeed_is_shown_a_dataloader_with_the_batch_size(numbers):
    """Accelerate looks for one to fill in "auto". DeepSpeed itself is not installed."""
    loader = cp.ResumableLoader(numbers(20), 5)

    def run():
        from accelerate import Accelerator, DistributedType

        accelerator, sizes = Accelerator(cpu=True), []

        def prepare(*given):
            sizes.extend(each.batch_size for each in given if isinstance(each, DataLoader))
            return tuple(map(accelerator.prepare_data_loader, given))

        accelerator.state.distributed_type, accelerator._prepare_deepspeed = DistributedType.DEEPSPEED, prepare
        return accelerator.prepare(loader) is loader, sizes

    assert on_ranks(1, run) == [(True, [5])]
