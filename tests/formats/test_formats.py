"""Files as people save them."""

import csv
import gzip
import json
import math
import re

import pytest

import corpuspipes as cp
from tests.helpers import added_memory, assert_records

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


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("top", ["", "sep={}\r\n", '\ufeff"sep={}"\n'])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_header_or_a_first_line_tells_the_delimiter(file, delimiter, top, quote):
    other = ";" if delimiter == "," else ","
    rows = [["id", "Text"], *([str(i), f"good{other} very good"] for i in range(70))]
    text = top.format(delimiter) + "".join(delimiter.join(quote + x + quote for x in row) + "\n" for row in rows)
    for name in ("a.csv", "a.tsv"):
        assert_records(file(text, name).read_csv(header=True, columns=["text"]), [{"text": row[1]} for row in rows[1:]])
    if top:
        assert_records(file(text).read_csv(), rows)
        assert_records(file(text).read_csv(skip_lines=1, delimiter=delimiter), rows)


def test_what_the_default_delimiter_reads_stays(file):
    assert_records(file("a,b;c;d\n1,2;3;4\n").read_csv(header=True), [{"a": "1", "b;c;d": "2;3;4"}])
    assert_records(file("text\na;b\n").read_csv(header=True), [{"text": "a;b"}])


def test_an_exact_name_wins_over_another_letter_case(file):
    assert_records(file("Text,text\n1,2\n").read_csv(header=True, columns="text"), ["2"])
    assert_records(file('{"Text": 1, "text": 2}\n{"TEXT": 3}\n').read_jsonl(columns="text"), [2, 3])


def test_lines_that_end_in_cr(file, torch_home):
    assert list(iter(file("a\rb\r").read_lines())) == ["a", "b"]
    assert not list(torch_home.rglob("*data.txt"))  # Reading in order makes no copy.
    assert_records(file("ab\r" * 50).read_lines(max_record_bytes=20), ["ab"] * 50)
    assert_records(file(gzip.compress(b"a\r\xff\r"), "a.gz").read_lines(errors="replace"), ["a", "\ufffd"])
    assert_records(file("a\rb\r".encode("utf-16")).read_lines(encoding="utf-16"), ["a", "b"])
    assert_records(file('a,b\r1,"x\ny"\r2,z\r').read_csv(header=True, columns="b"), ["x\ny", "z"])
    assert_records(file("a\rb\n").read_lines(), ["a\rb"])


def test_a_cr_that_is_text_is_never_cut_off(file):
    files = file("1,one\rtwo\r\n" * 70)
    assert_records(files.read_csv(newline="\n"), [["1", "one\rtwo"]] * 70)
    assert_records(files.read_csv(newline="\n", strict=False), [["1", "one"], ["two"]] * 70)
    files = file("0,a\n" * 2000 + "1,one\rtwo\n")
    assert len(files.read_csv(newline="\n")) == 2001
    with pytest.raises(cp.ParseError, match="line 2001: a CR"):  # The two share their checkpoints.
        files.read_csv().to_map_dataset()[2000]


@pytest.mark.parametrize("repeats", [1, 70], ids=["row by row", "in blocks"])
def test_escapes_and_spaces(file, repeats):
    files = file('"a \\"b\\" \\\\",c\\,d\\\ne\n' * repeats)
    assert_records(files.read_csv(escapechar="\\"), [['a "b" \\', "c,d\ne"]] * repeats)
    files = file('1, "a,\n b",        "c"\n' * repeats)
    assert_records(files.read_csv(skipinitialspace=True), [["1", "a,\n b", "c"]] * repeats)


@pytest.mark.parametrize("count", [len, lambda pipe: len(list(iter(pipe)))], ids=["len", "in order"])
@pytest.mark.parametrize(
    ("name", "row", "odd", "argument", "lengths"),
    [
        ("a.csv", "1,a\n", '2, "b, c"\n', "skipinitialspace", {True: 1, False: 1}),
        ("a.tsv", "1\ta\n", '"2\tb\n3"\tc\n', "quoting", {True: 1, False: 2}),
        ("a.csv", "1,a\n", '2,"Well\n3,plain\n4,a nail of 3"\n', "quoting", {True: 1, False: 3}),
    ],
)
def test_a_likely_misread_is_refused_until_it_is_settled(file, name, row, odd, argument, lengths, count):
    files = file((row * 30_000 + odd) * 2, name)
    for value in lengths:
        with pytest.raises(cp.ParseError, match=f"{name}, line 30001: .*{argument}={value}"):
            count(files.read_csv())
    for value, length in lengths.items():
        assert count(files.read_csv(**{argument: value})) == 60_000 + 2 * length


def test_columns_of_ragged_rows_and_one_array_are_refused(file):
    ragged = file("1,good,train\n0,bad\\, very bad,train\n1,fine,test\n", "a.csv")
    with pytest.raises(cp.ParseError, match=r"line 2: .*escapechar=.*strict=False"):
        list(ragged.read_csv(columns=2))
    assert list(ragged.read_csv(columns=2, escapechar="\\")) == ["train", "train", "test"]
    assert list(ragged.read_csv(columns=-1, strict=False)) == ["train", "train", "test"]
    for name, text in [("a.jsonl", '[{"text": "kite"}, {"text": "owl"}]'), ("a.json", "[1, 2]\n")]:
        with pytest.raises(cp.ParseError, match=r"one array.*read_json\(\)"):
            list(file(text, name).read_jsonl())
    assert list(file('[{"role": "user"}]', "chat.jsonl").read_jsonl()) == [[{"role": "user"}]]


@pytest.mark.filterwarnings("error")
def test_sound_files_do_not_warn(file):
    assert len(file('1,"he said, ""hi"", and left"\n2,5" disk\n3,he said "hi"\n').read_csv()) == 3
    assert len(file('1\t"two\nlines"\tx\n2\t"a\ttab"\ty\n', "a.tsv").read_csv()) == 2
    assert len(file('1,"Hello\nfriend, hi"\n2,"roses,\nred,\n"\n3,"a,b\nc,d"\n', "b.csv").read_csv()) == 3
    assert len(file("[1, 2]\n", "a.jsonl").read_jsonl()) == 1
    assert len(file("[1]\n[2]\n", "a.json").read_jsonl()) == 2


def test_words_only(file):
    text = "-DOCSTART- -X- O\n\nWon V O\n2-1 CD O\n3.1 CD O\n\n-DOCSTART- O\n- : O\n"
    won = [["Won", "2-1", "3.1"], ["V", "CD", "CD"], ["O"] * 3]
    assert_records(file(text).read_conll(words_only=True), [won, [["-"], [":"], ["O"]]])
    text = "# sent_id\t1\n# a\tb\tc\n1-2\tdu\t_\n1\tde\tADP\n2\tle\tDET\n2.1\test\tAUX\n\n" * 2
    assert_records(file(text, "a.conllu").read_conll(words_only=True), [[["1", "2"], ["de", "le"], ["ADP", "DET"]]] * 2)
    assert [sentence[0] for sentence in file(text, "a.conllu").read_conll()] == [["1-2", "1", "2", "2.1"]] * 2


def sentence_of(year, tokens, width):
    return [[*([f"{i + 1}"] if year == 2009 else ["doc", "0", f"{i}"]), *"w" * width][:width] for i in range(tokens)]


@pytest.mark.parametrize(("year", "gap", "least"), [(2009, "\t", 14), (2012, "   ", 12), (2012, " ", 5)])
def test_conll_whose_width_differs_between_sentences(file, year, gap, least):
    sentences = [sentence_of(year, tokens, least + more) for tokens, more in [(3, 1), (2, 0), (1, 0), (4, 1), (2, 5)]]

    def read(top=""):
        body = "".join("".join(gap.join(row) + "\n" for row in rows) + "\n" for rows in sentences)
        return file(f"{top}#begin document (x); part 000\n{body}#end document\n").read_conll()

    assert_records(read(), [list(map(list, zip(*rows, strict=True))) for rows in sentences])
    for title in ("Corpus", gap.join(["word"] * 13), "1\tIntroduction".replace("\t", gap), "Two\nlines"):
        with pytest.raises(cp.ParseError, match="line 1: "):
            list(read(f"{title}\n\n"))
    sentences[3][2].pop()
    with pytest.raises(cp.ParseError, match=f"line 13: {least} columns"):
        list(read())


def test_conllu_never_differs_in_width(file):
    rows = [*sentence_of(2009, 5, 10), [], *sentence_of(2009, 2, 6)]
    with pytest.raises(cp.ParseError, match="line 7: 6 columns"):
        list(file("\n".join(map("\t".join, rows))).read_conll())


def test_read_text(file, tmp_path):
    file("\ufeffa\r\n\r\nb\rc\n", "1.txt"), file("", "2.txt"), file("d\re\r", "3.txt")
    file(gzip.compress(b"f" * 200_000), "4.txt.gz")
    files = cp.files(tmp_path / "*.txt*")
    assert_records(files.read_text(), ["a\n\nb\rc\n", "", "d\ne\n", "f" * 200_000])
    assert_records(files.read_text(newline="\n"), ["a\r\n\r\nb\rc\n", "", "d\re\r", "f" * 200_000])
    assert_records(files.read_text(skip_lines=1), ["\nb\rc\n", "", "e\n", ""])


def test_read_text_notices_a_change(file):
    mapped = file("one").read_text().to_map_dataset()
    assert mapped[0] == "one"
    file("other")
    with pytest.raises(cp.FileChanged):
        mapped[0]


def test_json_columns(file):
    objects = [{"a": i, "b": {"a": math.nan}, "caf\xe9": None} for i in range(9)]
    for read in (file(json.dumps(objects), "a").read_json, file("\n".join(map(json.dumps, objects)), "b").read_jsonl):
        assert_records(read(columns="a"), list(range(9)))
        assert_records(read(columns=["caf\xe9", "a"]), [{"caf\xe9": None, "a": i} for i in range(9)])
        with pytest.raises(TypeError, match="columns"):
            read(columns=0)
    with pytest.raises(cp.ParseError, match="line 1: "):  # Two faults that leave the count of values right.
        list(file('{"a": 1}{"a": 2}\n{"a":\n3}\n').read_jsonl(columns="a"))


def test_an_array_on_one_line_takes_flat_memory_and_seeks(file):
    items = [{"id": i, "text": 'a"],' * (30_000 if i % 5000 == 7 else 100)} for i in range(30_000)]
    pipe = file(json.dumps(items)).read_json(max_record_bytes=1 << 20)
    assert added_memory(lambda: (len(pipe), sum(1 for _ in pipe.take(5000)))) < 14 << 20
    mapped = pipe.to_map_dataset()
    assert [mapped[i] for i in (0, 7, 8, 5007, -1)] == [items[i] for i in (0, 7, 8, 5007, -1)]


def test_a_bad_item_is_placed_by_its_byte(file):
    with pytest.raises(cp.ParseError, match=r"line 3: .*byte 7\b"):
        list(file("[1,\n2,\n?]").read_json())
