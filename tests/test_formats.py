"""Files as people save them."""

import csv
import gzip
import json
import math
import re

import pytest

import corpuspipes as cp
from tests.helpers import assert_records

ROWS = [[str(i), f'say "{i}", caf\xe9', "NA"] for i in range(200)]
CSV = "".join(f'{i},"say ""{i}"", caf\xe9",NA\n' for i in range(200))
NAMES = ["id", "text", "note"]
CLEAN = {
    "lines": ("read_lines", {}, "a\ncaf\xe9\n\n b \n", ["a", "caf\xe9", "", " b "]),
    "csv": ("read_csv", {}, CSV, ROWS),
    "header": ("read_csv", {"header": True}, "id,text,note\n" + CSV, [dict(zip(NAMES, r, strict=True)) for r in ROWS]),
    "jsonl": ("read_jsonl", {}, '{"a": "caf\xe9"}\n[1]\nnull\n', [{"a": "caf\xe9"}, [1], None]),
    "columns": ("read_jsonl", {"columns": "a"}, '{"a": "caf\xe9", "b": 1}\n{"a": 2}\n{"a": 3}\n', ["caf\xe9", 2, 3]),
    "json": ("read_json", {}, '[{"a": "caf\xe9"},\n [1],\n null\n]\n', [{"a": "caf\xe9"}, [1], None]),
    "paragraphs": ("read_paragraphs", {}, "a\n caf\xe9\n\n \nb\n", ["a\n caf\xe9", "b"]),
    "conll": ("read_conll", {}, "a\tX\ncaf\xe9\tY\n\nb\tZ\n", [[["a", "caf\xe9"], ["X", "Y"]], [["b"], ["Z"]]]),
}
# How the file was saved, and for one that is ambiguous, the argument that its error must name.
SAVED = {
    "clean": (str.encode, {}),
    "BOM": (lambda text: text.encode("utf-8-sig"), {}),
    "CRLF": (lambda text: text.replace("\n", "\r\n").encode(), {}),
    "some CRLF": (lambda text: text.replace("\n", "\r\n", 1).encode(), {}),
    "no last newline": (lambda text: text[:-1].encode(), {}),
    "CR": (lambda text: text.replace("\n", "\r").encode(), {}),
    "CR, and a last LF": (lambda text: text[:-1].replace("\n", "\r").encode() + b"\n", {}),
    "cp1252": (lambda text: text.encode("cp1252"), {"encoding": "cp1252"}),
    "UTF-16": (lambda text: text.replace("\n", "\r\n").encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", CLEAN)
def test_each_format_however_it_was_saved(file, kind, saved):
    (method, options, text, expected), (save, mend) = CLEAN[kind], SAVED[saved]
    read = getattr(file(save(text), "caf\xe9 [1]/my data.txt"), method)
    for argument in mend:
        with pytest.raises(cp.ParseError, match=rf"my data.txt, line \d: .*{argument}="):
            list(read(**options))
    assert_records(read(**options, **mend), expected)
    if saved.startswith("CR"):
        assert_records(read(**options, newline="\r"), expected)


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("nothing", [b"", b"\xef\xbb\xbf"])
def test_empty_files_alone_and_among_others(file, tmp_path, kind, nothing):
    method, options, text, expected = CLEAN[kind]
    for name in "ace":
        assert_records(getattr(file(nothing, f"{name}.txt"), method)(**options), [])
    file(text[:-1], "b.txt"), file(text, "d.txt")
    assert_records(getattr(cp.files(tmp_path / "*.txt"), method)(**options), expected * 2)


@pytest.mark.parametrize("kind", ["csv", "header", "jsonl"])
@pytest.mark.parametrize("blank", ["\n", "\r\n", " \t  \n", "\r\r\n"])
def test_blank_lines_are_not_records(file, kind, blank):
    method, options, text, expected = CLEAN[kind]
    assert_records(getattr(file(blank + text.replace("\n", "\n" + blank) + " "), method)(**options), expected)


@pytest.mark.parametrize("kind", CLEAN)
def test_skip_lines_applies_to_each_file(file, tmp_path, kind):
    method, options, text, expected = CLEAN[kind]
    for name in "ab":
        file(f'A "title\n\n{text}', f"{name}.txt")
    file("only a title", "c.txt")
    assert_records(getattr(cp.files(tmp_path / "*.txt"), method)(skip_lines=2, **options), expected * 2)


def test_only_lf_ends_a_line(file):
    lines = ["a\u2028b", "c\x85d", "e\0f", "g\rh", "\x0b\x0c\x1c", "\ufeffi"] * 40
    files = file("\n".join(lines))
    assert_records(files.read_lines(), lines)
    assert_records(files.read_lines(keep_newline=True), [line + "\n" for line in lines[:-1]] + lines[-1:])
    assert_records(file("a\rb").read_lines(newline="\n"), ["a\rb"])


@pytest.mark.parametrize("repeats", [1, 100], ids=["row by row", "in blocks"])
@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a,b\n,\n , \nc,d\n", [["a", "b"], ["c", "d"]]),
        ('"",""\n,x\n', [["", ""], ["", "x"]]),
        ('"a,b","c""d"\n"e\n\nf","g\r\nh"\n', [["a,b", 'c"d'], ["e\n\nf", "g\r\nh"]]),
        ('5" disk,a\nb,"c\n"\nd,3" too\n', [['5" disk', "a"], ["b", "c\n"], ["d", '3" too']]),
        ("NA,null\n007,1e3\ntrue,\n", [["NA", "null"], ["007", "1e3"], ["true", ""]]),
        ("a\u2028b,c\x85d\ne\0f,\\\n", [["a\u2028b", "c\x85d"], ["e\0f", "\\"]]),
        ("a,b\n\ufeffc,d\n", [["a", "b"], ["\ufeffc", "d"]]),
        ("a,b\nc\nd,e,f\n", [["a", "b"], ["c"], ["d", "e", "f"]]),
    ],
)
def test_csv_fields_stay_as_written(file, text, rows, repeats):
    assert_records(file(text * repeats).read_csv(), rows * repeats)


def test_fields_of_a_megabyte_across_blocks(file, tmp_path):
    rows = [[str(i), 'a,"\n' * (2**18 if i % 30 == 7 else i)] for i in range(90)]
    with open(tmp_path / "a.csv", "w", newline="") as output:
        csv.writer(output).writerows(rows)
    assert_records(cp.files(tmp_path / "a.csv").read_csv(), rows)


@pytest.mark.parametrize(
    ("options", "record"),
    [
        ({"columns": [2, 0], "skip_lines": 1}, lambda row: [row[2], row[0]]),
        ({"columns": -2, "skip_lines": 1}, lambda row: row[1]),
        ({"columns": "text", "header": True}, lambda row: row[1]),
        ({"columns": ["note", 0], "header": True}, lambda row: {"note": row[2], "id": row[0]}),
    ],
)
def test_columns(file, options, record):
    assert_records(file("id,text,note\n" + CSV).read_csv(**options), list(map(record, ROWS)))


def test_headers(file, tmp_path):
    assert_records(file("a,b").read_csv(header=True), [])
    assert_records(file("a, b,,\n" + "1,2,,\n" * 99).read_csv(header=True), [{"a": "1", "b": "2"}] * 99)
    assert_records(file(",a\n0,1\n").read_csv(header=True), [{"": "0", "a": "1"}])
    file("a\tb\n1\t2\n", "1.tsv"), file("b\ta\n4\t3\n", "2.tsv")
    assert_records(cp.files(tmp_path / "*.tsv").read_csv(header=True, columns="a"), ["1", "3"])


@pytest.mark.parametrize(
    ("text", "options", "line", "mend"),
    [
        ("a;b\n1,5;2\n", {"header": True, "delimiter": ","}, 1, {"delimiter": ";"}),
        ('"a";"b"\n"1";"2"\n', {"header": True, "delimiter": ","}, 1, {"delimiter": ";"}),
        ("a,b\n1,2\n", {"header": True, "delimiter": "\t"}, 1, {"delimiter": ","}),
        ("x;1,5\ny;2\n", {}, 1, {"delimiter": ";"}),
        ("Sales\na,b\n1,2\n", {"header": True}, 2, {"skip_lines": 1}),
        ("Sales,\n,\na,b\n1,2\n", {"header": True}, 3, {"skip_lines": 2}),
        ("sep=;\na;b\n1;2\n", {"header": True, "delimiter": ","}, 1, {"skip_lines": 1, "delimiter": ";"}),
        ("a,a\n1,2\n", {"header": True}, 1, {"header": False}),
        ('1,a\n2,"b\n3,c\n', {}, 2, {"quoting": False}),
        ('1,a\n2,"b\n3,"c"\n', {}, 2, {"quoting": False}),
        ('1,"Hi" he said\n', {}, 1, {"quoting": False}),
        ("a,b\n" + "1,2\n" * 99 + "3\n", {"header": True, "delimiter": ","}, 101, {"skip_lines": 101}),
        ("a,b,\n" + "1,2,\n" * 99 + "1,2,3\n", {"header": True}, 101, {"skip_lines": 101}),
        ("a,b\n1,2\n", {"header": True, "columns": "c"}, 1, {"columns": "a"}),
        ("1,2\n" * 99, {"columns": [2]}, 1, {"columns": [1]}),
    ],
)
def test_a_csv_fault_names_its_line_and_its_mend(file, text, options, line, mend):
    with pytest.raises(cp.ParseError, match=f"data.txt, line {line}: ") as caught:
        list(iter(file(text).read_csv(**options)))
    assert all(f"{argument}=" in str(caught.value) for argument in mend)
    list(file(text).read_csv(**options | mend))


@pytest.mark.parametrize(
    "options",
    [{"delimiter": "::"}, {"delimiter": '"'}, {"columns": "a"}, {"columns": []}, {"newline": "\r\n"}, {"spacing": 0}],
)
def test_wrong_arguments_fail_at_once(file, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        file("").read_csv(**options)


@pytest.mark.parametrize("options", [{"quoting": csv.QUOTE_NONE}, {"header": 0}])
def test_other_libraries_constants_are_not_misread(file, options):
    with pytest.raises(TypeError, match="True or False"):
        file("").read_csv(**options)


def test_json_as_python_writes_it(file):
    values = [2**64, -(2**63) - 1, 10**40, {"a": "\u2028\x85"}, "\ud800", math.inf, 0.1]
    text = "".join(json.dumps(value, ensure_ascii=value == "\ud800") + "\n" for value in values)
    assert_records(file(text).read_jsonl(), values)
    assert ascii(list(file(text).read_jsonl())) == ascii(values)


@pytest.mark.parametrize("bad", [b"{'a': 1}", b"1 2", b"[1,", b'"\xff"', b"[" * 100_000])
def test_a_bad_json_line_spoils_only_itself(file, bad):
    pipe = file(b"0\n\n1\n" + bad + b"\n3\n", "a.jsonl").read_jsonl()
    for read in (list, lambda pipe: list(pipe.skip(1)), lambda pipe: pipe.to_map_dataset()[2]):
        with pytest.raises(cp.ParseError, match=r"a.jsonl, line 4: .*(skip_lines|encoding)="):
            read(pipe)
    assert (list(pipe.take(2)), list(pipe.skip(3))) == ([0, 1], [3])


def test_a_fault_in_a_compressed_file_names_that_file(file, tmp_path):
    files = file(gzip.compress(b"a\n" * 600_000 + b"\x81\n"), "a.txt.gz")
    with pytest.raises(cp.ParseError, match=re.escape(f"{tmp_path / 'a.txt.gz'}, line 600001: not UTF-8")):
        list(files.read_lines())
    with pytest.raises(cp.ParseError, match="line 600001: not cp1252"):
        list(files.read_lines(encoding="cp1252"))


@pytest.mark.parametrize("gap", ["\t", " ", "   "])
def test_conll_comments_and_blank_lines(file, gap):
    text = "\n# newdoc\n\n# sent_id = 1\n# text = a\tb\n#|#|O\n#tag|X|O \n\n \n\n"
    text += "# a much longer remark\nb|Y|O\n#|SYM|O\n\n# end"
    expected = [[["#", "#tag"], ["#", "X"], ["O", "O"]], [["b", "#"], ["Y", "SYM"], ["O", "O"]]]
    assert_records(file(text.replace("|", gap)).read_conll(), expected)


def test_conll_asks_when_a_line_could_be_either(file):
    files = file("a X O\n\n# next one\nb Y O\n")
    with pytest.raises(cp.ParseError, match=r"line 3: .*comments="):
        list(files.read_conll())
    assert [sentence[0] for sentence in files.read_conll(comments=True)] == [["a"], ["b"]]
    assert [sentence[0] for sentence in files.read_conll(comments=False)] == [["a"], ["#", "b"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#a O\n#b O\n", [[["#a", "#b"], ["O", "O"]]]),
        ("love\n#nlp\n", [[["love", "#nlp"]]]),
        (" \tSP\tm\nNew York\tX\t\n", [[[" ", "New York"], ["SP", "X"], ["m", ""]]]),
        ("a\tX\t\t\n", [[["a"], ["X"]]]),
        ("-DOCSTART- O\n\na X O\n", [[["-DOCSTART-"], ["O"]], [["a"], ["X"], ["O"]]]),
    ],
)
def test_conll_keeps_every_token(file, text, expected):
    assert_records(file(text).read_conll(), expected)


@pytest.mark.parametrize(("text", "line"), [("a\tX\n\nb\tY\nc\nd\tZ\n", 4), ("Tweets\n\n#nlp O\nrocks O\n", 1)])
def test_conll_columns_never_slip(file, text, line):
    with pytest.raises(cp.ParseError, match=f"line {line}: 1 columns.*skip_lines="):
        list(file(text).read_conll())
