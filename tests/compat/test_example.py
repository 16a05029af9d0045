import random
import re
import runpy
import sys
from pathlib import Path

from corpuspipes.datasets import sst2
from tests.helpers import ROOT, md5, zip_of

pytest_plugins = ["tests.compat.torchtext_fixture"]


def test_the_old_style_example_learns_from_its_vectors(mirror, monkeypatch, capsys, torchtext):
    """The words that give the dev labels away occur in just one training row, so only their vectors can tell."""
    generator = random.Random(0)

    def table(rows, numbers):
        labels = generator.choices(range(2), k=rows)
        return "sentence\tlabel\n" + "".join(f"a w{y}x{generator.choice(numbers)} film \t{y}\n" for y in labels)

    unseen = " ".join(f"w{y}x{n}" for y in range(2) for n in range(5, 10))
    archive = zip_of(
        {"SST-2/train.tsv": table(3000, range(5)) + f"{unseen}\t0\n", "SST-2/dev.tsv": table(200, range(5, 10))}
    )
    mirror.files["SST2/SST-2.zip"] = archive
    monkeypatch.setattr(sst2, "MD5", md5(archive))
    Path("words.vec").write_text("".join(f"w{y}x{n}{f' {y * 4 - 2}.0' * 16}\n" for y in range(2) for n in range(10)))
    monkeypatch.setattr(sys, "argv", ["", "words.vec", "--workers", "2"])
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples/sst2_vectors.py"), run_name="__main__")
        assert float(re.fullmatch(r"dev accuracy: (.*) on 200 rows\n", capsys.readouterr().out)[1]) > 0.95
