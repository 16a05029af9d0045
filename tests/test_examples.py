"""Every script in examples/ runs. test_distributed.py runs the DDP one."""

import re

import pytest

from tests.helpers import ROOT, forked_script, python


def output_of(name, *arguments):
    """Of a second run, which meets what the first has left."""
    return [forked_script(ROOT / "examples" / name, *arguments) for _ in range(2)][1]


def accuracy_in(output):
    return float(re.search(r"accuracy: ([\d.]+)", output)[1])


def test_no_example_is_left_out():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [path.name for path in (ROOT / "examples").glob("*.py") if path.name not in tests] == []


def test_quickstart_on_its_sample(mirror):
    output = python(ROOT / "examples/quickstart.py").stdout
    assert re.fullmatch(r"A made-up sample\nlength: 1000\n.*\['500', .*\n.*\['999', .*\n.*: 1000\n", output)
    assert not mirror.requests


@pytest.mark.real_data
def test_quickstart_on_a_dataset(real_mirror):
    assert output_of("quickstart.py", "AG_NEWS").count(": 7600\n") == 2


@pytest.mark.real_data
def test_the_classifier_learns(real_mirror):
    assert accuracy_in(output_of("text_classifier.py", "--split", "test")) > 0.8


@pytest.mark.real_data
def test_the_tagger_learns(real_mirror):
    output = output_of("udpos_reader.py")
    assert "trained on 12543 sentences" in output
    assert accuracy_in(output) > 0.75


@pytest.mark.real_data
@pytest.mark.torchdata09
def test_dataloader2_epochs(real_mirror):
    assert output_of("dataloader2_epochs.py").count("527 of 527") == 2
