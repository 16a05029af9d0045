"""Corpora with bad bytes and bad records."""

import gzip
import json
import pickle
import shutil
import warnings

import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests.helpers import ROOT, added_memory, assert_records, on_ranks

# Each reader's options, the top of its file, a good record's text and value, and texts that do not parse.
KINDS = {
    "lines": ("read_lines", {}, b"", lambda i: (f"{i}\n", f"{i}"), [b"so\xadft\n"]),
    "paragraphs": ("read_paragraphs", {}, b"", lambda i: (f"{i}\nb\n\n", f"{i}\nb"), [b"a\n\xff\n\n"]),
    "jsonl": ("read_jsonl", {}, b"", lambda i: (f'{{"a": {i}}}\n', {"a": i}), [b'{"a": "cu\n', b"\0\0\n", b'"\xff"\n']),
    "columns": ("read_jsonl", {"columns": "a"}, b"", lambda i: (f'{{"a": {i}}}\n', i), [b'{"b": 1}\n', b"[1]\n"]),
    "csv": (
        "read_csv",
        {},
        b"",
        lambda i: (f'{i},"x\ny"\n', [f"{i}", "x\ny"]),
        [b'1,"cut\n', b'1,"Hi" he said\n', b"1,a\rb\n", b'1,"two\nlines cut\n', b"1,\xff\n"],
    ),
    "header": (
        "read_csv",
        {"header": True},
        b"a;b\n",
        lambda i: (f"{i};x\n", {"a": f"{i}", "b": "x"}),
        [b"1;2;3\n", b"1\n", b'1;"never closed\n'],
    ),
    "conll": ("read_conll", {}, b"", lambda i: (f"{i}\tX\nb\tY\n\n", [[f"{i}", "b"], ["X", "Y"]]), [b"a\tX\nb\n\n"]),
}
quiet = pytest.mark.filterwarnings("ignore:.*do not parse")


def numbers_with(bad, good):
    """JSON lines, the bad ones first."""
    return "{\n" * bad + "".join(f"{i}\n" for i in range(good))


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize(("kind", "bad"), [(kind, bad) for kind in KINDS for bad in KINDS[kind][-1]])
def test_bad_records_first_between_and_last_are_left_out(file, kind, bad, packed):
    method, options, top, good, _ = KINDS[kind]
    texts, expected = zip(*map(good, range(80)), strict=True)
    text = top + bad + "".join(texts[:70]).encode() + bad + "".join(texts[70:]).encode() + bad.rstrip(b"\n")
    read = getattr(file(gzip.compress(text), "a.txt.gz") if packed else file(text, "a.txt"), method)
    with pytest.raises(cp.ParseError):
        list(iter(read(**options)))
    with pytest.warns(UserWarning) as caught:
        assert_records(read(on_error="skip", **options), list(expected))
    (warning,) = caught
    line = 1 + bool(top) + (kind in ("paragraphs", "conll"))
    assert f"left out 3 of 83 records that do not parse. The first is at line {line}: " in str(warning.message)


@quiet
def test_an_array_cut_anywhere_gives_its_whole_items(file):
    items = [{"a": ["x", 1.5]}, 'b\\",', [[], None], -12e3, True]
    text = json.dumps(items)
    ends = [len(json.dumps(items[: i + 1])) for i in range(len(items))]  # Just after the comma that follows each.
    for size in range(1, len(text)):
        files = file(text[:size], f"{size}.json")
        with pytest.raises(cp.ParseError, match="cut short"):
            list(iter(files.read_json()))
        assert_records(files.read_json(on_error="skip"), items[: sum(end <= size for end in ends)])


@quiet
def test_an_array_is_trusted_past_a_bad_item_but_not_past_a_stray_quote(file):
    assert_records(file('[1, {"a": tru}, , 2,]').read_json(on_error="skip"), [1, 2])
    for text in ('[{"a": "x}, {"a": "y"}, {"a": "z"}]', '["a, "b", "c"]', "[1, 2]\n[3]"):
        with pytest.raises(cp.ParseError):
            len(file(text).read_json(on_error="skip"))


@quiet
def test_a_quote_that_never_closes_costs_one_row_of_a_long_file(file):
    files = file('0,"cut\n' + "1,plain\n" * 3000)
    assert_records(files.read_csv(on_error="skip", max_record_bytes=999, columns=0), ["1"] * 3000)


@quiet
@pytest.mark.parametrize(
    ("bad", "good", "max_bad", "allowed"),
    [
        (100, 1, None, True),
        (101, 1, None, False),
        (101, 9999, None, True),
        (101, 9998, None, False),
        (101, 1, 101, True),
        (3, 9, 2, False),
        (1, 9, 0, False),
        (150, 150, 0.5, True),
        (150, 149, 0.5, False),
    ],
)
def test_too_many_are_an_error_however_the_file_is_read(file, bad, good, max_bad, allowed):
    files = file(numbers_with(bad, good))
    assert len(files.read_jsonl(on_error="skip", max_bad=bad)) == good  # What this stores must not hide the limit.
    for count in (len, lambda pipe: len(list(iter(pipe))), lambda pipe: len(pipe.to_map_dataset())):
        pipe = files.read_jsonl(on_error="skip", max_bad=max_bad)
        if allowed:
            assert count(pipe) == good
        else:
            with pytest.raises(cp.ParseError, match=f"{bad} of .* max_bad={bad}. The first is at line 1: "):
                count(pipe)


def test_each_file_warns_once_in_each_run_and_a_clean_one_never(file, tmp_path):
    file("1\n{\n", "a.jsonl"), file("2\n", "b.jsonl"), file("\n\n{\n{\n3\n", "c.jsonl")
    for _ in ("cold", "warm"):
        pipe = cp.files(tmp_path / "*.jsonl").read_jsonl(on_error="skip")
        with pytest.warns(UserWarning) as caught:
            assert sorted(pipe.shuffle()) == list(pipe) == [1, 2, 3]
        assert [
            text.split("/")[-1][:24] for text in sorted(str(each.message).split(" The first")[0] for each in caught)
        ] == [
            "a.jsonl: left out 1 of 2",
            "c.jsonl: left out 2 of 3",
        ]
    assert pipe.locate(2) == [(str(tmp_path / "c.jsonl"), 0)]  # It counts the records that are left.


@quiet
def test_workers_ranks_and_resume_agree_on_what_is_left(file):
    files = file("".join(f"{i}\n" if i % 7 else "{\n" for i in range(280)))
    pipe, expected = files.read_jsonl(on_error="skip"), [i for i in range(280) if i % 7]
    assert sorted(DataLoader(pipe, None, shuffle=True, num_workers=2)) == expected
    assert list(pickle.loads(pickle.dumps(pipe)).skip(100)) == expected[100:]

    def loader():
        return cp.ResumableLoader(files.read_jsonl(on_error="skip"), 8, shuffle=True, collate_fn=list)

    def interrupted(*rank):
        first, second = loader(), loader()
        seen = next(iter(first))
        second.load_state_dict(first.state_dict())
        return seen + [record for batch in second for record in batch]

    assert sorted(record for part in on_ranks(2, interrupted) for record in part) == expected


@quiet
def test_a_state_does_not_resume_where_other_records_are_left_out(file):
    files = file('{"a": 1}\n{"b": 2}\n{"a": 3, "b": 3}\n')
    first, second = (cp.ResumableLoader(files.read_jsonl(columns=key, on_error="skip")) for key in "ab")
    with pytest.raises(cp.StateError):
        second.load_state_dict(first.state_dict())


@quiet
def test_the_stored_list_is_made_again_when_it_is_damaged_or_stale(file, torch_home):
    assert len(file("0\n{\n2\n").read_jsonl(on_error="skip")) == 2
    (stored,) = torch_home.rglob("*.skipped")
    good = stored.read_bytes()
    for damaged in (b"", good[:-9], good.replace(b"[1]", b"[0]"), good.replace(b'"version":1', b'"version":2')):
        stored.write_bytes(damaged)
        assert_records(cp.files(torch_home.parent / "data.txt").read_jsonl(on_error="skip"), [0, 2])
        assert stored.read_bytes() == good
    assert_records(file("0\n1\n{\n").read_jsonl(on_error="skip"), [0, 1])


def test_a_stored_list_of_version_1_opens_without_being_made_again(tmp_path):
    from corpuspipes._leaves.text import skipping

    path = shutil.copy(ROOT / "tests/stored/skipped-1/dirty.jsonl", tmp_path)
    with pytest.warns(UserWarning):
        len(cp.files(path, index_dir=tmp_path).read_jsonl(on_error="skip"))
    (stored,) = tmp_path.rglob("*.skipped")
    shutil.copy(ROOT / "tests/stored/skipped-1/dirty.jsonl.skipped", stored)
    with pytest.warns(UserWarning, match="left out 2 of 5"), pytest.MonkeyPatch.context() as patch:
        patch.delattr(skipping, "_make")
        assert list(cp.files(path, index_dir=tmp_path).read_jsonl(on_error="skip").skip(1)) == [2, 4]


@quiet
def test_skipping_takes_flat_memory(file):
    files = file((f'"{"a" * 200}"\n' * 999 + "{\n") * 100)
    assert added_memory(lambda: len(files.read_jsonl(on_error="skip"))) < 8 << 20


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("errors", ["replace", "ignore", "surrogateescape", "backslashreplace"])
def test_errors_on_every_reader(file, errors, encoding):
    word = b"a\x81b".decode(encoding, errors)
    cases = [
        ("read_lines", {}, b"a\x81b\n", [word]),
        ("read_text", {}, b"a\x81b", [word]),
        ("read_paragraphs", {}, b"a\x81b\n", [word]),
        ("read_csv", {"header": True}, b"a\x81b\n" * 71, [{word: word}] * 70),
        ("read_conll", {}, b"a\x81b\tX\n", [[[word], ["X"]]]),
    ]
    if errors != "backslashreplace":  # JSON has no such escape.
        cases += [
            ("read_jsonl", {"columns": "a"}, b'{"a": "a\x81b"}', [word]),
            ("read_json", {}, b'["a\x81b"]', [word]),
        ]
    for method, options, text, expected in cases:
        assert_records(getattr(file(text, method), method)(errors=errors, encoding=encoding, **options), expected)


def test_replacing_bad_bytes_makes_no_copy(file, torch_home):
    assert len(file(b"a\xff\n").read_lines(errors="replace")) == 1
    assert not list(torch_home.rglob("*data.txt"))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", b"\xe9\nb\x81\nc\n"), ("utf-16-le", "\xe9\nb\ud800\nc\n".encode("utf-16-le", "surrogatepass"))],
)
def test_a_bad_byte_in_another_encoding_spoils_only_its_record(file, encoding, text):
    with pytest.warns(UserWarning, match="line 2: not text in the file's encoding"):
        assert_records(file(text).read_lines(encoding=encoding, on_error="skip"), ["\xe9", "c"])


def test_a_whole_file_that_is_not_text_is_left_out(file, tmp_path):
    file("a", "1.txt"), file(b"\xff", "2.txt"), file("c", "3.txt")
    with pytest.warns(UserWarning, match="2.txt: left out 1") as caught:
        assert_records(cp.files(tmp_path / "*.txt").read_text(on_error="skip"), ["a", "c"])
    assert len(caught) == 1


def test_remote_files_skip_too(server):
    server.files["a.jsonl"] = numbers_with(2, 50).encode()
    with warnings.catch_warnings(action="ignore"):
        assert_records(cp.files(server.url("a.jsonl")).read_jsonl(on_error="skip"), list(range(50)))


@pytest.mark.parametrize(
    "options",
    [
        {"on_error": "ignore"},
        {"max_bad": 5},
        {"max_bad": -1, "on_error": "skip"},
        {"compression": "zip"},
        {"escapechar": '"'},
        {"escapechar": "ab"},
    ],
)
def test_wrong_arguments_fail_at_once(file, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        file("").read_csv(**options)
    with pytest.raises(LookupError, match="skip"):
        file("").read_csv(errors="skip")


def test_how_deep_json_may_be_does_not_depend_on_who_reads_it(file):
    text = "".join('{"a":' * depth + "1" + "}" * depth + "\n" for depth in (1, 900, 100_000))

    def count_from(depth):
        return count_from(depth - 1) if depth else sum(1 for _ in iter(file(text).read_jsonl(on_error="skip")))

    with pytest.warns(UserWarning, match="left out 1 of 3"):
        assert count_from(0) == count_from(400) == 2
