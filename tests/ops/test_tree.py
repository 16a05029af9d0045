"""What follows for every stage from its being defined once."""

import json

import pytest
from torch.utils.data import DataLoader, IterDataPipe, functional_datapipe
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from tests.chains import flat
from tests.helpers import ROOT, Child, assert_records, on_ranks, python
from tests.made_up import serve

COUNTING = {
    "take": lambda pipe: pipe.take(90_000),
    "header": lambda pipe: pipe.header(90_000),
    "enumerate": lambda pipe: pipe.take(90_000).enumerate().map(max),
    "random_split": lambda pipe: pipe.random_split({"a": 9, "b": 1}, 0, target="a"),
    "cycle": lambda pipe: pipe.take(90_000).cycle(1),
    "map over columns": lambda pipe: pipe.take(90_000).zip(pipe.take(90_000)).map(abs, input_col=1).map(max),
}


@pytest.mark.parametrize("name", COUNTING)
def test_the_map_of_a_filtered_shuffle_is_shuffled_globally(numbers, name):
    counted = COUNTING[name](numbers(100_000))
    records = counted.shuffle().filter(bool).to_map_dataset()[:]
    assert sorted(records) == [number for number in counted if number]
    assert max(records[:100]) > 60_000  # A buffer of 10,000 gives only early ones at first.


def pairs(file):
    return file("".join(f"{i},{i:0500}\n" for i in range(4000)), "pairs.csv").read_csv()


def test_a_map_over_columns_seeks(file):
    assert_records(pairs(file).map(int, input_col=1), [[str(i), i] for i in range(4000)])


def test_a_map_over_columns_is_saved_in_many_jobs_and_located(file, tmp_path):
    for number, source in enumerate([pairs(file), pairs(file).filter(bool)]):
        saved = source.map(int, input_col=1).save(tmp_path / str(number))
        assert len(list((tmp_path / str(number)).glob("*.arrow"))) > 1
        assert saved.to_map_dataset()[3210] == ["3210", 3210]
        assert saved.locate(3210) == [(str(tmp_path / "pairs.csv"), 3210)]


def test_a_map_over_columns_resumes_on_two_ranks(file):
    pipe = pairs(file).take(50).map(int, input_col=1)

    def rank():
        first, second = (cp.ResumableLoader(pipe, 4, True, num_workers=2, collate_fn=list) for _ in range(2))
        batch = next(iter(first))
        second.load_state_dict(first.state_dict())
        return [number for _, number in batch + flat(second)]

    assert sorted(flat(on_ranks(2, rank))) == list(range(50))


@pytest.mark.parametrize(("columns", "output"), [(1, None), (0, 2), ([2, 0], None), ((0, 1), -1), ([1], [0])])
@pytest.mark.parametrize("kind", [list, tuple])
def test_a_map_over_columns_is_torchs(numbers, columns, output, kind):
    def total(*values):
        return 100 + sum(values)

    rows = numbers(5).map(lambda i: kind([i, 2 * i, 3 * i]))
    assert list(rows.map(total, columns, output)) == list(IterableWrapper(list(rows)).map(total, columns, output))


def test_the_methods_are_attributes_of_the_class(numbers):
    assert cp.Records.to_map_dataset(numbers(4))[:] == [0, 1, 2, 3]
    assert list(cp.Records.take(cp.Records.skip(numbers(4), 1), 2)) == [1, 2]


_OWN_FORMS = """
from torch.utils.data import IterDataPipe, functional_datapipe
from torch.utils.data.datapipes.iter import IterableWrapper

for name in ("skip", "take", "cache", "read_lines", "bucket_by_length"):
    @functional_datapipe(name)
    class Mine(IterDataPipe):
        def __init__(self, source, *arguments):
            pass

import corpuspipes as cp

ours = cp.datapipes.LineParser(cp.files("README.md"))
for pipe in (IterableWrapper([1]), ours):
    print(*(type(form(1)).__name__ for form in (pipe.skip, pipe.take, pipe.cache, pipe.bucket_by_length)))
print(list(cp.datapipes.OffsetSkipper(ours, 1)) == list(ours)[1:])
"""


def test_forms_that_a_program_registered_before_the_import_stay_its_own():
    assert python("-c", _OWN_FORMS, cwd=ROOT).stdout.split() == ["Mine"] * 8 + ["True"]


def test_a_dataset_does_not_use_a_programs_forms(mirror, monkeypatch):
    serve("IMDB", mirror, monkeypatch)
    serve("CoLA", mirror, monkeypatch)

    def read():
        return [list(dataset(split="train", offset=1)) for dataset in (cp.datasets.IMDB, cp.datasets.CoLA)]

    def with_own_forms():
        for name in ("skip", "take", "cache", "download", "unpack", "read_csv", "read_jsonl"):
            functional_datapipe(name)(type("Mine", (IterDataPipe,), {"__init__": lambda self, *_, **__: None}))
        return type(cp.datasets.CoLA(split="train").take(1)).__name__, read()

    assert Child(with_own_forms).result() == ("Mine", read())


def test_a_recipe_says_what_was_written(file, tmp_path):
    lines = file("a b\nc\n").read_lines(skip_lines=1)
    lines.map(str.split).flatmap().shuffle(seed=2).take(5).save(tmp_path / "saved")
    recipe = json.loads((tmp_path / "saved/recipe.json").read_text())
    assert recipe["version"] == 2
    assert recipe["steps"][-5:] == [
        "#1 = read_lines(files=1, skip_lines=1)",
        "#2 = map(#1, fn=str.split)",
        "#3 = flatmap(#2)",
        "#4 = shuffle(#3, seed=2)",
        "#5 = take(#4, count=5)",
    ]


def test_a_long_chain_is_shown_read_and_sent_to_workers(numbers):
    pipe = numbers(300)
    for _ in range(200):
        pipe = pipe.skip(1)
    assert repr(pipe).endswith(".skip(1).skip(1)")
    assert sorted(flat(DataLoader(pipe, 7, num_workers=2, collate_fn=list))) == list(range(200, 300))
