"""Each error's or warning's remedy is followed on the input that raised it, and must give the right records."""

import ast
import bz2
import gzip
import io
import json
import lzma
import re
import sys
import warnings

import pyarrow as pa
import pyarrow.parquet
import pytest

import corpuspipes as cp
from corpuspipes._storage.compression import zstd
from tests.helpers import assert_records, tar_of, zip_of

HEADER, AB = {"header": True}, [{"a": "1", "b": "2"}]
SKIP = {"on_error": "skip"}
PACKERS = {"gzip": gzip.compress, "zstd": zstd.compress, "xz": lzma.compress, "bz2": bz2.compress}
TEXT_READERS = ["read_lines", "read_text", "read_paragraphs", "read_csv", "read_jsonl", "read_json", "read_conll"]
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"

# The reader, the file, the options that fail, and then each remedy with the records that it gives.
CASES = [
    ("lines", b"caf\xe9\n", {}, [({"encoding": "cp1252"}, ["caf\xe9"]), ({"errors": "replace"}, ["caf\ufffd"])]),
    ("lines", b"a\n\xff\n", {}, [(SKIP, ["a"])]),
    ("lines", "a\n".encode("utf-16"), {"errors": "replace"}, [({"encoding": "utf-16"}, ["a"])]),
    ("json", "[1]".encode("utf-32"), SKIP, [({"encoding": "utf-32"}, [1])]),
    ("lines", b"\xe9\n\x81\n", {"encoding": "cp1252"}, [({"errors": "replace"}, ["\xe9", "\ufffd"]), (SKIP, ["\xe9"])]),
    ("lines", "a\n\u3041".encode(), {"encoding": "cp1252"}, [({"encoding": "utf-8"}, ["a", "\u3041"])]),
    ("lines", "a\nbbbb\rcccc\r", {"max_record_bytes": 6}, [({"newline": "\r"}, ["a", "bbbb", "cccc"])]),
    ("lines", "abcdef\n", {"max_record_bytes": 3}, [({"max_record_bytes": 7}, ["abcdef"])]),
    ("text", "a\nb\n", {"max_record_bytes": 3}, [({"max_record_bytes": 4}, ["a\nb\n"]), ("read_lines", ["a", "b"])]),
    ("text", "a\n\nb\n", {"max_record_bytes": 4}, [("read_paragraphs", ["a", "b"])]),
    ("paragraphs", "a\nb\nc\n", {"max_record_bytes": 3}, [("read_lines", ["a", "b", "c"])]),
    ("csv", "a;b\n1;2\n", HEADER | {"delimiter": ","}, [({"delimiter": ";"}, AB)]),
    ("csv", '"a";"b"\n"1";"2"\n', HEADER | {"delimiter": ",", "strict": False}, [({"delimiter": ";"}, AB)]),
    ("csv", "a;b|c\n1;2|3\n", HEADER, [({"delimiter": "|"}, [{"a;b": "1;2", "c": "3"}])]),
    (
        "csv",
        "x;1\ny;2\n",
        {},
        [({"delimiter": ";"}, [["x", "1"], ["y", "2"]]), ({"delimiter": ","}, [["x;1"], ["y;2"]])],
    ),
    ("csv", '"x";"1"\n', SKIP, [({"delimiter": ";"}, [["x", "1"]])]),
    ("csv", "sep=;\na;b\n1;2\n", HEADER | {"delimiter": ","}, [({"delimiter": ";"}, AB)]),
    ("csv", "sep=;\na,b\n1,2\n", HEADER | {"delimiter": ","}, [({"skip_lines": 1}, AB)]),
    ("csv", "Sales\na,b\n1,2\n", HEADER, [({"skip_lines": 1}, AB)]),
    ("csv", "Sales\na,b\n1,2\n", HEADER | SKIP, [({"skip_lines": 1}, AB)]),
    ("csv", "Sales; May\na,b\n1,2\n", HEADER, [({"skip_lines": 1}, AB)]),
    ("csv", "a,a\n1,2\n", HEADER, [({"header": False, "skip_lines": 1}, [["1", "2"]])]),
    ("csv", "a,b\n1,2\n3\n", HEADER, [(SKIP, AB)]),
    ("csv", 'a,b\n1, "2,3"\n', HEADER, [({"skipinitialspace": True}, [{"a": "1", "b": "2,3"}])]),
    ("csv", "a,b\n1,2\n", HEADER | {"columns": "c"}, [({"columns": "b"}, ["2"])]),
    ("csv", "Ab,aB\n1,2\n", HEADER | {"columns": "ab"}, [({"columns": "aB"}, ["2"])]),
    ("csv", "Sales\n1,2\n", {"columns": 1}, [({"skip_lines": 1}, ["2"]), (SKIP, ["2"])]),
    ("csv", '1,"a\n2,b\n', {}, [({"quoting": False}, [["1", '"a'], ["2", "b"]]), (SKIP, [["2", "b"]])]),
    ("csv", '1,"Hi" he said\n', {}, [({"quoting": False}, [["1", '"Hi" he said']])]),
    ("csv", '1,"he said \\"hi\\" twice"\n', {}, [({"escapechar": "\\"}, [["1", 'he said "hi" twice']])]),
    ("csv", '1,"a 5\\" disk"\n', {}, [({"escapechar": "\\"}, [["1", 'a 5" disk']])]),
    ("csv", '1,"he said \\""\n2,b\n', {}, [({"escapechar": "\\"}, [["1", 'he said "'], ["2", "b"]])]),
    ("csv", "1,a\rb\n0,c\n", {}, [({"newline": "\n"}, [["1", "a\rb"], ["0", "c"]])]),
    ("csv", "1,a\r2,b\n0,c\n", {}, [({"newline": "\r"}, [["1", "a"], ["2", "b"], ["0", "c"]])]),
    ("csv", '1, "a, b"\n', {"columns": 1}, [({"skipinitialspace": True}, ["a, b"])]),
    ("csv", '"1\ta\n2\tb\n3"\tc\n', {"delimiter": "\t", "columns": 0}, [({"quoting": False}, ['"1', "2", '3"'])]),
    ("jsonl", "Export\n1\n", {}, [({"skip_lines": 1}, [1]), (SKIP, [1])]),
    ("jsonl", '[\n  {"a": 1},\n  2\n]', {}, [("read_json", [{"a": 1}, 2])]),
    ("jsonl", '[\n  {"a": 1},\n  2\n]', SKIP, [("read_json", [{"a": 1}, 2])]),
    ("jsonl", '[{"a": 1},\n{"a": 2}]', {}, [("read_json", [{"a": 1}, {"a": 2}])]),
    ("jsonl", "[1,\n2]", {}, [("read_json", [1, 2])]),
    ("jsonl", "[1, 2]", {}, [("read_json", [1, 2])]),
    ("jsonl", "[1, 2, 3]", {"max_record_bytes": 5}, [("read_json", [1, 2, 3])]),
    ("jsonl", '{"a": 1}\n{"b": 2}\n', {"columns": "a"}, [(SKIP, [1])]),
    ("jsonl", '{"a": 1}\n', {"columns": "c"}, [({"columns": "a"}, [1])]),
    ("jsonl", "[1]\n[2]\n", {"columns": "a"}, [({"columns": None}, [[1], [2]])]),
    ("jsonl", "[" * 100_000 + "\n[1]\n", {}, [(SKIP, [[1]])]),
    ("jsonl", "{\n" * 101 + "1\n", SKIP, [({"max_bad": 101}, [1])]),
    ("json", '{"a": 1}\n{"a": 2}\n', {}, [("read_jsonl", [{"a": 1}, {"a": 2}])]),
    ("json", "[1]\n[2]\n", {}, [("read_jsonl", [[1], [2]])]),
    ("json", "Export\n[1]", {}, [({"skip_lines": 1}, [1])]),
    ("json", "[1, x, 2]", {}, [(SKIP, [1, 2])]),
    ("json", "[1, 2, [3", {}, [(SKIP, [1, 2])]),
    ("conll", "My tweets of May\n\na O\nb O\n", {}, [({"skip_lines": 1}, [[["a", "b"], ["O", "O"]]])]),
    ("conll", "a\tO\nb\n\nc\tO\n", {}, [(SKIP, [[["c"], ["O"]]])]),
    ("conll", "New York|X\nis|Y\n", {}, [({"delimiter": "|"}, [[["New York", "is"], ["X", "Y"]]])]),
    ("conll", "-DOCSTART- O\na X O\nb Y O\n", {}, [({"words_only": True}, [[["a", "b"], ["X", "Y"], ["O", "O"]]])]),
    (
        "conll",
        "# x\na O\n",
        {},
        [({"comments": True}, [[["a"], ["O"]]]), ({"comments": False}, [[["#", "a"], ["x", "O"]]])],
    ),
    *[("lines", pack(b"a\n"), {}, [({"compression": name}, ["a"])]) for name, pack in PACKERS.items()],
]


def complaint(pipe):
    """The error of reading the pipe, or else its first warning."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            list(iter(pipe))
        except cp.CorpusError as error:
            return str(error)
    return str(caught[0].message)


@pytest.mark.filterwarnings("ignore:.*do not parse")
@pytest.mark.parametrize(("reader", "text", "options", "remedies"), CASES, ids=range(len(CASES)))
def test_following_the_advice_gives_the_right_records(file, reader, text, options, remedies):
    files = file(text, "data.json" if reader == "jsonl" else "data")
    read = getattr(files, f"read_{reader}")
    message = complaint(read(**options))
    for remedy, expected in remedies:
        if isinstance(remedy, str):
            assert f"{remedy}()" in message
            assert_records(getattr(files, remedy)(**options), expected)
            continue
        for name, value in remedy.items():
            advised = re.findall(rf"""\b{name}=("[^"]*"|'[^']*'|\w*)""", message)
            assert "" in advised or value in map(ast.literal_eval, advised), message
        assert_records(read(**options | remedy), expected)


def test_another_encoding_is_not_advised_for_a_file_that_it_would_garble(file):
    files = file("caf\xe9\n".encode() + b"so\xadft\n" + "\u6771\u4eac\n".encode())
    assert "encoding=" not in complaint(files.read_lines())
    assert_records(files.read_lines(errors="replace"), ["caf\xe9", "so\ufffdft", "\u6771\u4eac"])


def test_a_cut_json_line_is_called_so(file):
    assert "(Unterminated string starting at column 7)" in complaint(file('{"a": "cu\n').read_jsonl())


def test_an_integer_past_pythons_limit(file):
    pipe, limit = file("9" * 4300 + "\n1" + "0" * 4300 + "\n").read_jsonl(), sys.get_int_max_str_digits()
    assert "line 2: an integer has more digits than Python reads. Call sys.set_int_max_str_digits(0)" in complaint(pipe)
    sys.set_int_max_str_digits(0)
    try:
        assert list(pipe) == [10**4300 - 1, 10**4300]
    finally:
        sys.set_int_max_str_digits(limit)


def test_one_json_object(file):
    files = file('{\n "a": [1]\n}\n')
    for pipe in (files.read_json(), files.read_jsonl()):
        assert "read_text().map(json.loads)" in complaint(pipe)
    assert list(files.read_text().map(json.loads)) == [{"a": [1]}]


def test_a_delimiter_of_several_characters(file):
    files = file("7::Owls: a guide\n")
    with pytest.raises(ValueError) as caught:
        files.read_csv(delimiter="::")
    advice = re.search(r"read_lines\(\).*\)", str(caught.value))[0]
    assert_records(eval(f"files.{advice}"), [["7", "Owls: a guide"]])


def test_a_name_that_holds_a_delimiter_can_be_quoted(file):
    assert "quote the name" in complaint(file("a;b\n1\n").read_csv(header=True))
    assert_records(file('"a;b"\n1\n').read_csv(header=True), [{"a;b": "1"}])


@pytest.mark.parametrize("options", [{}, {"errors": "replace"}, {"encoding": "latin-1"}, SKIP], ids=str)
@pytest.mark.parametrize("reader", TEXT_READERS)
def test_bytes_that_are_not_text_are_named_whatever_the_options(file, reader, options):
    table = io.BytesIO()
    pa.parquet.write_table(pa.table({"a": [1]}), table)
    kinds = {name: pack(b"a\n") for name, pack in PACKERS.items()}
    kinds |= {"zip": zip_of({"a": "b"}), "tar": tar_of({"a": "b"}, ""), "Parquet": table.getvalue(), "Git LFS": POINTER}
    for number, (kind, content) in enumerate(kinds.items()):
        message = complaint(getattr(file(content, f"{number}"), reader)(**options))
        assert f" {kind} " in message
        assert "encoding=" not in message


def test_an_archive_is_unpacked_with_or_without_its_suffix(file):
    for suffix, content in ((".zip", zip_of({"a": "b"})), (".tar", tar_of({"a": "b"}, ""))):
        assert re.search(rf"a {suffix[1:]} archive.*unpack\(member\)", complaint(file(content, "data").read_lines()))
        for name in ("data", f"data{suffix}"):
            assert_records(file(content, name).unpack("a").read_lines(), ["b"])


def test_a_suffix_that_misleads(file):
    for name, content in (("none", b"a\n"), ("zstd", zstd.compress(b"a\n"))):
        files = file(content, f"{name}.gz")
        assert f'compression="{name}"' in complaint(files.read_lines())
        assert_records(files.read_lines(compression=name), ["a"])
    files = file(gzip.compress(gzip.compress(b"a\n")), "twice.gz")
    assert ".unpack() first" in complaint(files.read_lines())
    assert_records(files.unpack().read_lines(compression="gzip"), ["a"])


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.zst", "a.xz", "a.zip", "a.tar.gz", "a.parquet", "a.bin"])
def test_a_git_lfs_pointer_is_named_whatever_its_suffix(file, name):
    files = file(POINTER, name)
    if name.endswith((".zip", ".tar.gz")):
        pipes = [files.unpack("a").read_lines(), files.unpack("*.csv").read_lines()]
    elif name.endswith(".bin"):
        pipes = [files.read_tokens(dtype="uint16"), files.read_tokens(dtype="uint16", eos=0)]
    else:
        pipes = [files.read_parquet() if name.endswith(".parquet") else files.read_jsonl()]
    for pipe in pipes:
        assert "Git LFS pointer" in complaint(pipe)
        with pytest.raises(cp.CorpusError, match="Git LFS pointer"):
            len(pipe)


def test_text_that_only_begins_like_another_format_is_read(file):
    for line in ("PAR1 is a gene", "BZh9", "PK", POINTER.splitlines()[0]):
        assert_records(file(line + "\n").read_lines(), [line])
