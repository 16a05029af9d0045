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
from corpuspipes._formats.json_array import JsonArray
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
        mock.patch.object(JsonArray, "block_bytes", block),
        mock.patch("corpuspipes._leaves.text.scanning._SMALL_BLOCK", block),
        mock.patch("corpuspipes._leaves.text.scanning._FINDING_BLOCK", block),
        mock.patch("corpuspipes._formats.csv._ROWS_WORTH_ARROW", 1),
        mock.patch("corpuspipes._leaves.text.leaf._RECORDS_WORTH_NUMPY", 2),
    ):
        Path(folder, "file").write_bytes(text.encode(errors="surrogateescape"))
        yield cp.files(Path(folder, "file"), index_dir=folder)


def text_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=60).map("".join)


@settings(max_examples=150)
@given(text_of("a", "\n", "\n", "\r", "\r\n", " ", "\x85", "\ufeff", "\0") | st.text(), BLOCKS, SPACINGS)
def test_lines(text, block, spacing):
    with saved(text, block) as files:
        assert_records(files.read_lines(spacing=spacing, newline="\n"), references.lines(text))


DIALECTS = st.fixed_dictionaries(
    {"quoting": st.booleans(), "skipinitialspace": st.booleans()}, optional={"escapechar": st.just("\\")}
)
CSV_TEXT = text_of("a", ",", ",", '"', '"', "\n", "\n", "\r", " ", "\xe9", "\ufeff", "\\", ', "b"', "a,b\n")
pytestmark = pytest.mark.filterwarnings("ignore:.*do not parse")


@settings(max_examples=500)
@given(CSV_TEXT, DIALECTS, st.booleans(), BLOCKS, SPACINGS)
def test_any_text_as_the_csv_module_reads_it(text, dialect, strict, block, spacing):
    with saved(text, block) as files:
        pipe = files.read_csv(delimiter=",", spacing=spacing, newline="\n", strict=strict, **dialect)
        try:
            expected = references.csv_rows(text, cr_is_text=strict, strict=strict, **dialect)
        except csv.Error:
            with pytest.raises(cp.ParseError):
                list(iter(pipe))
            return
        try:
            assert_records(pipe, expected)
        except cp.ParseError:  # The one thing that the csv module takes and we refuse.
            assert not strict and "escapechar" in dialect and '"\\' in text


@settings(max_examples=200)
@given(CSV_TEXT, DIALECTS, st.booleans(), st.sampled_from([None, "\n"]), BLOCKS, SPACINGS)
def test_skipping_in_any_csv_text_depends_on_no_block_size(text, dialect, header, newline, block, spacing):
    options = {"delimiter": ",", "header": header, "newline": newline, "on_error": "skip", **dialect}
    with saved(f"x,y\n{text}", 1 << 16) as files:
        expected = list(iter(files.read_csv(**options)))
    with saved(f"x,y\n{text}", block) as files:
        assert_records(files.read_csv(spacing=spacing, **options), expected)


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


@given(st.lists(JSON, max_size=20), st.sampled_from([None, 0, 2]), st.sampled_from(["", " \r\n"]), BLOCKS, SPACINGS)
def test_json_array(items, indent, margin, block, spacing):
    with saved(margin + json.dumps(items, indent=indent, ensure_ascii=indent == 0) + margin, block) as files:
        assert_records(files.read_json(spacing=spacing), items)


@settings(max_examples=200)
@given(text_of("1,", '"a",', "[", "]", "{}", "}", ",", '"', "\\", " ", "2").map(lambda text: text[:14]), BLOCKS)
def test_any_text_in_an_array_as_json_reads_it(text, block):
    with saved(f"[{text}]", block) as files:
        try:
            expected = references.json_items(f"[{text}]")
        except ValueError:
            with pytest.raises(cp.ParseError):
                list(iter(files.read_json()))
        else:
            assert_records(files.read_json(), expected)


@given(st.lists(st.dictionaries(st.sampled_from(["a", "b", 'c"', "\xe9"]), JSON), max_size=12), st.data(), BLOCKS)
def test_json_columns(objects, data, block):
    columns = data.draw(st.lists(st.sampled_from(["a", 'c"', "\xe9"]), min_size=1, max_size=2))
    expected = [{key: value[key] for key in columns} for value in objects if value.keys() >= set(columns)]
    for method, text in (("read_json", json.dumps(objects)), ("read_jsonl", "\n".join(map(json.dumps, objects)))):
        with saved(text, block) as files:
            assert_records(getattr(files, method)(columns=columns, on_error="skip"), expected)


@given(text_of("a", "\n", "\n", "\r", "\r\n", " ", "\t", "\x85", "\x0c"), BLOCKS, SPACINGS)
def test_paragraphs(text, block, spacing):
    with saved(text, block) as files:
        assert_records(files.read_paragraphs(spacing=spacing, newline="\n"), references.paragraphs(text))


@given(
    text_of("a", "\n", "\r\n", "\udcff", "\udce6\udc9d", "\xe9", ",", '1,"b"\n', "2\n"),
    st.sampled_from(["replace", "ignore", "surrogateescape", "backslashreplace"]),
    BLOCKS,
)
def test_errors_as_python_means_them(text, errors, block):
    decoded = f"0\n{text}".encode(errors="surrogateescape").decode(errors=errors)
    with saved(f"0\n{text}", block) as files:
        assert_records(files.read_lines(errors=errors), references.lines(decoded))
        assert_records(files.read_paragraphs(errors=errors), references.paragraphs(decoded))
        assert_records(files.read_csv(errors=errors), references.csv_rows(decoded))
        assert_records(files.read_jsonl(errors=errors, on_error="skip"), references.json_lines(decoded, skip=True))
        assert_records(files.read_text(errors=errors, newline="\n"), [decoded])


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
    "read_paragraphs": lambda i: (f"{i}\na\n \n", f"{i}\na"),
    "read_conll": lambda i: (f"{i}\ta\nb\tc\n\n", [[str(i), "b"], ["a", "c"]]),
}
BAD = {"read_csv": '1,"a"b\n', "read_jsonl": "[1\n", "read_conll": "a\tb\nc\n\n", "read_paragraphs": "\udcff\n\n"}
SPOILT = st.just(set()) | st.sets(st.integers(0, 90), max_size=9)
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
@given(st.integers(0, 90), st.lists(OPERATIONS, max_size=6), BLOCKS, SPACINGS, st.integers(1, 4), SPOILT)
def test_a_chain_equals_the_same_on_a_list(method, count, operations, block, spacing, shards, spoilt):
    entries = [FORMATS[method](i) for i in range(count)]
    texts = (text + BAD.get(method, "\udcff\n") * (i in spoilt) for i, (text, _) in enumerate(entries))
    with saved("".join(texts), block) as files:
        first = pipe = getattr(files, method)(spacing=spacing, on_error="skip" if spoilt else "raise")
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
            elif items and count:
                order = cp.mix([positions(len(items)), positions(count, len(items))], [n + 1, 20])
                pipe, items = cp.mix([pipe, first], [n + 1, 20]), [(items + original)[i] for i in order]
        assert_records(pipe, items)
        dealt = []
        for shard in range(shards):
            pipe.apply_sharding(shards, shard)
            dealt.append(list(pipe))
            assert len(pipe) == len(dealt[-1]) == len(items[shard::shards])
        if any(operation == "mix" for operation, _ in operations):  # A stride would give some shard one source only.
            assert sorted(repr(item) for part in dealt for item in part) == sorted(map(repr, items))
        else:
            assert dealt == [items[shard::shards] for shard in range(shards)]
