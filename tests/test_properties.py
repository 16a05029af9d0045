import csv
import io
import json
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corpuspipes as cp
from corpuspipes._formats.base import Format
from corpuspipes._formats.csv import Csv
from corpuspipes._formats.jsonl import JsonLines
from corpuspipes.datasets._families import labelled_text
from tests import references
from tests.helpers import assert_records

BLOCKS = st.sampled_from([1, 2, 7, 64, 1 << 16])
SPACINGS = st.sampled_from([1, 2, 3, 16, 5000])


@contextmanager
def saved(text, block):
    """The text as a file, read in blocks of this size. Block sizes are not public, and must never matter."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Format, "block_bytes", block),
        mock.patch.object(Csv, "block_bytes", block),
        mock.patch.object(JsonLines, "block_bytes", block),
        mock.patch("corpuspipes._leaves.text.scanning._FINDING_BLOCK", block),
        mock.patch("corpuspipes._formats.csv._ROWS_WORTH_ARROW", 1),
        mock.patch("corpuspipes._leaves.text.leaf._RECORDS_WORTH_NUMPY", 2),
    ):
        Path(folder, "file").write_bytes(text.encode())
        yield cp.files(Path(folder, "file"), index_dir=folder)


def text_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=60).map("".join)


@settings(max_examples=150)
@given(text_of("a", "\n", "\n", "\r", "\r\n", " ", "\x85", "\ufeff", "\0") | st.text(), BLOCKS, SPACINGS)
def test_lines(text, block, spacing):
    with saved(text, block) as files:
        assert_records(files.read_lines(spacing=spacing, newline="\n"), references.lines(text))


@settings(max_examples=500)
@given(text_of("a", ",", ",", '"', '"', "\n", "\n", "\r", " ", "\xe9", "\ufeff"), st.booleans(), BLOCKS, SPACINGS)
def test_any_text_as_the_csv_module_reads_it(text, quoting, block, spacing):
    with saved(text, block) as files:
        options = {"delimiter": ",", "quoting": quoting, "spacing": spacing, "newline": "\n"}
        try:
            expected = references.csv_rows(text, quoting)
        except csv.Error:
            for strict in (True, False):
                with pytest.raises(cp.ParseError):
                    list(iter(files.read_csv(strict=strict, **options)))
            return
        assert_records(files.read_csv(strict=False, **options), expected)
        try:
            assert list(iter(files.read_csv(**options))) == expected
        except cp.ParseError as error:
            if "a CR without LF" not in str(error):
                with pytest.raises(csv.Error):
                    list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), strict=True))


@settings(max_examples=150)
@given(
    st.lists(st.tuples(text_of("a", ",", '"', "\n", "\r\n", "\0").map("x".__add__), st.text()), max_size=30),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(",;\t^]\\"),
    BLOCKS,
    SPACINGS,
)
def test_what_the_csv_module_writes(rows, quoting, delimiter, block, spacing):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, quoting=quoting).writerows(rows)
    with saved(output.getvalue(), block) as files:
        assert_records(files.read_csv(delimiter=delimiter, spacing=spacing), list(map(list, rows)))


@settings(max_examples=400)
@given(text_of('\n1,"a","b"', '\n2,"c",d', "\n,,", "a", '"', '""', ",", "\n", "\r"), BLOCKS)
def test_the_datasets_own_fast_path(text, block):
    with saved("0,a,b\n0," + text, block) as files:
        try:
            expected = [(int(row[0]), " ".join(row[1:])) for row in references.csv_rows("0,a,b\n0," + text)]
        except (csv.Error, ValueError):
            with pytest.raises(cp.ParseError):
                list(iter(labelled_text(files)))
        else:
            assert_records(labelled_text(files), expected)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@given(st.lists(st.tuples(JSON, st.sampled_from(["\n", "\r\n", "\n\n", " \n \t \n "])), max_size=30), BLOCKS, SPACINGS)
def test_jsonl(entries, block, spacing):
    with saved("".join(json.dumps(value, ensure_ascii=False) + end for value, end in entries), block) as files:
        assert_records(files.read_jsonl(spacing=spacing), [value for value, _ in entries])


@settings(max_examples=150)
@given(text_of("a\tb\n", "#\tc\r\n", "\n", " \n", "\r\n", "d e\tf \n"), BLOCKS, SPACINGS)
def test_conll(text, block, spacing):
    with saved(text, block) as files:
        pipe = files.read_conll(delimiter="\t", comments=False, spacing=spacing)
        assert_records(pipe, references.conll(text))


FORMATS = {
    "read_lines": lambda i: (f"{i}\n", str(i)),
    "read_csv": lambda i: (f'{i},"\n"\n', [str(i), "\n"]),
    "read_jsonl": lambda i: (f"[{i}]\n\n", [i]),
    "read_conll": lambda i: (f"{i}\ta\nb\tc\n\n", [[str(i), "b"], ["a", "c"]]),
}
OPERATIONS = st.tuples(st.sampled_from(["skip", "take", "map", "shuffle", "+", "zip", "mix"]), st.integers(0, 70))


def boxed(record):
    return [record]


def positions(count, start=0):
    """The integers as a seekable pipe, to learn what a shuffle or a mix does to any list of that length."""
    return Counting().read(range(start, start + count))


class Counting(cp.DatasetReader):
    def read_raw_data(self, path):
        return path

    def deserialize_raw_data(self, raw):
        return {"number": raw}

    def make_instance(self, number):
        return number


@pytest.mark.parametrize("method", FORMATS)
@settings(max_examples=80)
@given(st.integers(0, 90), st.lists(OPERATIONS, max_size=6), BLOCKS, SPACINGS, st.integers(1, 4))
def test_a_chain_equals_the_same_on_a_list(method, count, operations, block, spacing, shards):
    entries = [FORMATS[method](i) for i in range(count)]
    with saved("".join(text for text, _ in entries), block) as files:
        first = pipe = getattr(files, method)(spacing=spacing)
        original = items = [record for _, record in entries]
        for operation, n in operations:
            if operation == "skip":
                pipe, items = pipe.skip(n), items[n:]
            elif operation == "take":
                pipe, items = pipe.take(n), items[:n]
            elif operation == "map":
                pipe, items = pipe.map(boxed), list(map(boxed, items))
            elif operation == "+":
                pipe, items = pipe + first.skip(n), items + original[n:]
            elif operation == "zip":
                pipe, items = pipe.zip(pipe.map(boxed)), [(item, [item]) for item in items]
            elif operation == "shuffle":
                pipe, items = pipe.shuffle(seed=n), [items[i] for i in positions(len(items)).shuffle(seed=n)]
            else:
                order = cp.mix([positions(len(items)), positions(count, len(items))], [n + 1, 20])
                pipe, items = cp.mix([pipe, first], [n + 1, 20]), [(items + original)[i] for i in order]
        assert_records(pipe, items)
        for shard in range(shards):
            pipe.apply_sharding(shards, shard)
            assert list(pipe) == items[shard::shards]
            assert len(pipe) == len(items[shard::shards])
