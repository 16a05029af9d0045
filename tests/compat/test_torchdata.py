"""`torchdata.datapipes` after `install()`. Each test runs on 0.9's own classes too, which makes them the oracle."""

import doctest
import functools
import importlib
import pickle
import sys
from importlib.metadata import version
from operator import itemgetter

import pytest
from torch.utils.data import DataLoader, IterDataPipe, functional_datapipe

from tests.helpers import Child

pytest_plugins = ["tests.compat.torchtext_fixture"]
pytestmark = pytest.mark.usefixtures("torchtext")
HAS_ITS_OWN = version("torchdata").startswith("0.9.")


def apart(test):
    """Functional forms cannot be taken back, so the test runs in a fork."""

    @functools.wraps(test)
    def run(**fixtures):
        assert Child(lambda: test(**fixtures) is None).result()

    return run


def twice(value):
    return [value, value]


CALLS = {
    "Header.header": ({"limit": 2}, [0, 1]),
    "Enumerator.enumerate": ({"starting_index": 5}, [(5, 0), (6, 1), (7, 2)]),
    "Cycler.cycle": ({"count": 2}, [0, 1, 2, 0, 1, 2]),
    "FlatMapper.flatmap": ({"fn": twice}, [0, 0, 1, 1, 2, 2]),
    "BatchMapper.map_batches": ({"fn": reversed, "batch_size": 2}, [1, 0, 2]),
    "InMemoryCacheHolder.in_memory_cache": ({}, [0, 1, 2]),
    "LengthSetter.set_length": ({"length": 3}, [0, 1, 2]),
    "BucketBatcher.bucketbatch": ({"batch_size": 3, "sort_key": sorted}, [[0, 1, 2]]),
    "MaxTokenBucketizer.max_token_bucketize": ({"max_token_count": 2, "len_fn": int}, [[0, 1], [2]]),
    "RandomSplitter.random_split": ({"weights": {"a": 1, "b": 0}, "seed": 0, "target": "a"}, [0, 1, 2]),
}


@apart
def test_the_classes_and_their_forms(numbers):
    import torchdata

    dp = torchdata.datapipes
    for source in (numbers(3), dp.iter.IterableWrapper(range(3))):
        for names, (options, expected) in CALLS.items():
            name, form = names.split(".")
            for pipe in (getattr(dp.iter, name)(source, **options), getattr(source, form)(**options)):
                assert isinstance(pipe, dp.iter.IterDataPipe)
                assert list(iter(pickle.loads(pickle.dumps(pipe)))) == expected, names
        assert list(dp.iter.Header(source_datapipe=source, limit=1)) == [0]
        assert list(dp.iter.Rows2Columnar(source.map(twice).batch(2), ["a", "b"]))[1] == {"a": [2], "b": [2]}
        squares = dp.map.IterToMapConverter(source, lambda n: (str(n), n * n))
        assert (squares["2"], len(squares), source.map(twice).to_map_datapipe()[1]) == (4, 3, 1)
        with pytest.raises(IndexError):
            squares[2]
    assert dp.map.SequenceWrapper("ab").map(str.upper)[1] == "B"
    assert (dp.functional_datapipe, dp.iter.IterDataPipe) == (functional_datapipe, IterDataPipe)
    assert dp.iter.Header.__module__.startswith("torchdata." if HAS_ITS_OWN else "corpuspipes.")


@apart
def test_reading_files_as_the_tutorials_do(tmp_path):
    from torchdata.datapipes.iter import FileOpener, IterableWrapper

    path = str(tmp_path / "pairs.tsv")
    (tmp_path / "pairs.tsv").write_bytes('en\tde\r\n"a\nb"\tgrün\n\nc\td'.encode())
    for mode in ("rb", "r"):
        files = FileOpener(IterableWrapper([path]), mode=mode, encoding=None if "b" in mode else "utf-8")
        rows = files.parse_csv(skip_lines=1, delimiter="\t", as_tuple=True)
        assert list(rows) == [("a\nb", "grün"), (), ("c", "d")]
        assert list(files.parse_csv(return_path=True))[-1] == (path, ["c\td"])
        assert list(files.parse_csv_as_dict(delimiter="\t").map(itemgetter("de"))) == ["grün", "d"]
        assert list(files.readlines(skip_lines=2, decode=True, return_path=False)) == ['b"\tgrün', "", "c\td"]
        assert next(iter(files.readlines())) == (path, b"en\tde" if "b" in mode else "en\tde")
        assert sorted(len(batch) for batch in rows.bucketbatch(2, use_in_batch_shuffle=False)) == [1, 2]


@apart
def test_under_a_loader_each_record_comes_once(numbers):
    from torchdata.datapipes.iter import BucketBatcher, IterableWrapper

    for source in (numbers(20), IterableWrapper(range(20)).sharding_filter()):
        batches = DataLoader(BucketBatcher(source, 3, sort_key=sorted), None, num_workers=2)
        assert sorted(n for batch in batches for n in batch) == list(range(20))


@apart
def test_what_differs_by_version():
    if HAS_ITS_OWN:
        from torchdata.datapipes.iter import HttpReader

        assert HttpReader.__module__.startswith("torchdata.")
        assert "corpuspipes.compat._torchdata" not in sys.modules
        return

    @functional_datapipe("header")  # install() alone takes no name.
    class Own(IterDataPipe):
        def __init__(self, source):
            pass

    from torchdata.datapipes.iter import Header, IterableWrapper

    assert isinstance(IterableWrapper([1, 2]).header(), Own)
    assert list(Header(IterableWrapper([1, 2]), 1)) == [1]
    with pytest.raises(ImportError, match=r'HttpReader.*pip install "corpuspipes\[dataloader2\]"'):
        from torchdata.datapipes.iter import HttpReader
    assert doctest.testmod(importlib.import_module("corpuspipes.compat._torchdata")) == (0, 7)
