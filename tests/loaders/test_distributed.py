"""Real gloo ranks under torchrun."""

import json
import socket
import subprocess
import sys
import time
from collections import Counter

import pytest
import torch

from tests.chains import all_at_once, by_tag, flat
from tests.helpers import ROOT, python, tar_of, zip_of

ALL = list(range(101))


def torchrun(ranks, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", *options, *map(str, arguments)]


@pytest.fixture
def two_ranks(mirror, tmp_path):
    table = "".join(f"{i},text\n" for i in range(-9, 101))
    mirror.files["DBpedia/dbpedia_csv.tar.gz"] = tar_of({"dbpedia_csv/test.csv": table})

    def run(roots, way):
        python(*torchrun(2, "-m", "tests.loaders.rank", tmp_path, roots, way), cwd=ROOT)
        first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
        assert len(mirror.requests) == (1 if roots == "shared" else 2)
        return {name: (first[name], second[name]) for name in first}

    return run


@pytest.mark.parametrize("roots", ["shared", "one a rank"])
def test_dataloader_on_a_cold_cache(two_ranks, numbers, roots):
    found = two_ranks(roots, "with_dataloader")
    assert found["afterwards"] == ([101, *ALL], [101, *ALL])
    for workers in (0, 2):
        assert by_tag(flat(found[f"chains, {workers} workers"])) == all_at_once(numbers(101))[1]
    for name, (total, distinct) in {
        "exact": (101, 101),
        "drop": (100, 100),
        "pad": (104, 101),
        "resumable": (101, 101),
    }.items():
        steps = [len(rank["batches"]) for rank in found[name]]
        records = flat(flat(rank["batches"] for rank in found[name]))
        assert steps == [rank["length"] for rank in found[name]]
        assert name == "exact" or steps[0] == steps[1]
        assert (len(records), len(set(records))) == (total, distinct)


@pytest.mark.torchdata09
def test_dataloader2_on_a_cold_cache(two_ranks):
    found = two_ranks("shared", "with_dataloader2")
    for name in ("distributed", "sequential"):
        assert sorted(flat(found[f"{name}, even"])) == ALL[1:]
        assert found[f"{name}, even"][0] != sorted(found[f"{name}, even"][0])
        assert set(flat(found[f"{name}, pad"])) == set(ALL)
        assert all("would drop the rest" in error for error in found[f"{name}, odd"])
        assert len(set(flat(found[f"{name}, asked"]))) == len(flat(found[f"{name}, asked"])) == 100


@pytest.mark.needs("psutil")
def test_training_is_killed_and_resumed_on_another_number_of_ranks(mirror, tmp_path):
    import psutil

    sentences = [f"Made up {i}." for i in range(3011)]
    table = "".join(f"x\t{i % 2}\t\t{sentence}\n" for i, sentence in enumerate(sentences))
    mirror.files["CoLA/cola_public_1.1.zip"] = zip_of({"cola_public/raw/in_domain_train.tsv": table})
    run = tmp_path / "run"
    script = [ROOT / "examples/ddp_training.py", "--output", run, "--no-verify"]

    first = subprocess.Popen([sys.executable, *torchrun(2, *script)], stderr=subprocess.DEVNULL)
    deadline = time.monotonic() + 200
    while not (run / "checkpoint.pt").exists() and first.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)
    for process in [*psutil.Process(first.pid).children(recursive=True), first]:
        process.kill()
    first.wait()
    saved = torch.load(run / "checkpoint.pt")
    assert (saved["loader"]["epoch"], saved["loader"]["position"]) == (0, saved["step"] * 24)

    python(*torchrun(3, *script, "--workers", 1, "--save-every", 1000))
    seen = Counter()
    for log in run.glob("seen-*"):
        lines = log.read_text().splitlines()
        # The killed run's steps after its checkpoint were lost with the model, and are done again.
        for step in map(json.loads, lines[: saved["step"]] if "from0-" in log.name else lines):
            seen.update((step["epoch"], sentence) for sentence in step["sentences"])
    assert seen == {(epoch, sentence): 1 for epoch in range(2) for sentence in sentences}
