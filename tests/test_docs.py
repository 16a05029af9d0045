"""Every Python block in the docs runs. `python -m tests.test_docs` rewrites the table of datasets."""

import ast
import gzip
import importlib.util
import io
import os
import re
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpuspipes.datasets import DATASETS, NUM_LINES
from tests import published
from tests.helpers import ROOT, Child, tar_of
from tests.made_up import serve
from tests.trainers.ranks import OFFLINE

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
USERS_FILES = {
    "abcd.txt": b"a\nb\nc\nd\n",
    "corpus/a.txt": b"one line\nanother\n" * 100,
    "corpus/b.txt": b"a third\n",
    "shards/part-0.jsonl.gz": gzip.compress(b'{"text": "A made-up text, long enough to keep."}\n' * 500),
    "reviews.csv": b"label,text\n1,Good\n",
    "export.csv": b"Report\nlabel;text\n1;Caf\xe9\n",
    "docs.jsonl.gz": gzip.compress(b'{"text": "a"}\n'),
    "export.json": b'[{"text": "a"}]',
    "crawl.jsonl": b'{"text": "red kite"}\n{"text": "grey he\n{"text": "barn owl"}\n',
    "tagged.jsonl": b'{"words": ["Kites", "soar"], "tags": [1, 0]}\n',
    "articles.jsonl": b'{"article": "A red kite soars.", "summary": "A kite."}\n',
    "chats.jsonl": b'{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}\n',
    "train.conll": b"A\tDET\n",
    "train.de": b"eins\n",
    "train.en": b"one\n",
    "pairs.txt": b"hund => dog\nkatze => cat\n",
    "bundle.tar.gz": tar_of({"data/train.jsonl": "1\n"}),
}


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def dataset_table():
    rows = ["| Dataset | Records | Splits | Labels | Licence |", "|---|---|---|---|---|"]
    for name, function in DATASETS.items():
        counts = {split: (NUM_LINES[name] or {}).get(split) for split in function.splits}
        splits = ", ".join(f"{split} {n:,}" if isinstance(n, int) else split for split, n in counts.items())
        labels = ", ".join(f"{number} {label}" for number, label in function.labels.items())
        summary = function.__doc__.partition("\n")[0]
        rows.append(f"| [{name}]({function.homepage}) | {summary} | {splits} | {labels} | {function.licence} |")
    return "\n".join(rows) + "\n"


@pytest.fixture
def made_up_world(mirror, hub, monkeypatch, file, tmp_path):
    """The folder in which examples run. It has USERS_FILES, and every download comes from a mirror on loopback."""
    for name in DATASETS:
        serve(name, mirror, monkeypatch)
    mirror.files["Birds/birds.txt"] = b"red kite\nbarn owl\n"
    hub.push("example/birds", {"train.jsonl": '{"text": "red kite"}\n'})
    pq.write_table(pa.table({"text": ["A made-up page."] * 20}), page := io.BytesIO())
    sample = {"config_name": "sample-10BT", "data_files": [{"split": "train", "path": "sample/10BT/*"}]}
    hub.push("HuggingFaceFW/fineweb-edu", {"sample/10BT/000_00000.parquet": page.getvalue()}, [sample])
    for name, content in USERS_FILES.items():
        file(content, name)
    return tmp_path


def fits_torchdata(block):
    """No version has both DataLoader2 and nodes. CI runs one of each kind."""
    parts = re.findall(r"^from torchdata(?:\.| import )(\w+)", block, re.MULTILINE)
    return all(importlib.util.find_spec(f"torchdata.{part}") for part in parts)


def with_needs(page):
    imported = re.findall(r"^(?:from|import) (accelerate|lightning|transformers)\b", page.read_text(), re.MULTILINE)
    return pytest.param(page, marks=[pytest.mark.needs(name) for name in set(imported)], id=page.name)


@pytest.mark.parametrize("page", [with_needs(page) for page in PAGES if blocks(page)])
def test_python_blocks_run(page, made_up_world):
    for name, published_as in published.NAMES.items():
        if f'from_pretrained("{published_as}")' in page.read_text():  # A folder of that name goes before the hub.
            published.tokenizer(name).save_pretrained(made_up_world / published_as)

    def run():
        os.environ.update({name: value for name, value in OFFLINE.items() if name.startswith("HF_")})
        os.chdir(made_up_world)
        sys.modules.pop("torchtext", None)  # Another test may have loaded the real one.
        namespace = {}
        for block in blocks(page):
            if fits_torchdata(block):
                exec(compile(block, page.name, "exec"), namespace)
            if "fineweb-edu" in block:
                assert next(iter(namespace["loader"])) == ["A made-up page."] * 8
                assert namespace["loader"].state_dict()["position"] == 8
        return True

    assert Child(run).result()
    assert Child(run).result(), "A second run meets what the first has left"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], path


def test_the_page_of_errors_quotes_real_messages():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "corpuspipes").rglob("*.py"))
    texts = [node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    page, source = (ROOT / "docs/errors.md").read_text().partition("## Reading")[2], "\n".join(map(str, texts))
    quoted = [words for cell in re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE) for words in cell.split("`")[1::2]]
    assert len(quoted) > 20 and [words for words in quoted if words not in source] == []


def test_the_table_of_datasets_is_current():
    assert (ROOT / "docs/datasets.md").read_text().endswith(dataset_table())


if __name__ == "__main__":
    page = Path(ROOT, "docs/datasets.md")
    page.write_text(page.read_text().partition("| Dataset |")[0] + dataset_table())
