"""Fuzzes the boundary finders and the checkpoint reader: python -m tests.fuzz -max_total_time=600 (needs atheris)."""

import csv
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["corpuspipes"]):
    import corpuspipes as cp

from tests import references
from tests.formats.test_properties import saved
from tests.helpers import assert_records

PIECES = ["a", ",", '"', "\n", "\r", "\r\n", " ", "\t", "#", "\0", "\xe9", "\ufeff", "1", "[", "]", '""']
PIECES += ["\\", ";", "{", "}", '"a":', "\udcff", "\n\n", "1-2", "-DOCSTART-", "sep=;\n", "1,", '"a"']
LINES = [f"{i}" * (70_000 if i == 40 else i % 9) for i in range(60)]
LF, SKIP, ESCAPED = {"newline": "\n"}, {"on_error": "skip"}, {"escapechar": "\\", "skipinitialspace": True}
SETTLED = LF | {"delimiter": ",", "quoting": True, "skipinitialspace": False}
STRICT_CSV = partial(references.csv_rows, cr_is_text=True, strict=True)

# The reader, its options, the text's first and last characters, and its reference.
FORMATS = [
    ("read_lines", LF, "", "", references.lines),
    ("read_paragraphs", LF, "", "", references.paragraphs),
    ("read_csv", SETTLED | {"strict": False}, "a\n", "", references.csv_rows),
    ("read_csv", SETTLED, "a\n", "", STRICT_CSV),
    ("read_csv", SETTLED | ESCAPED, "a\n", "", partial(STRICT_CSV, **ESCAPED)),
    ("read_csv", SETTLED | {"escapechar": "\\"}, "a,a\n", "", partial(STRICT_CSV, escapechar="\\")),
    ("read_jsonl", LF, "", "", references.json_lines),
    ("read_jsonl", LF | SKIP, "0\n", "", partial(references.json_lines, skip=True)),
    ("read_json", {}, "[", "]", references.json_items),
    ("read_json", {}, "", "", references.json_items),
    # With no reference: the ways of reading must agree with each other, or fail clearly.
    *[
        (method, options | more, first, "", None)
        for method, options, first in [
            ("read_csv", {}, ""),
            ("read_csv", {"header": True}, ""),
            ("read_csv", {"header": True} | ESCAPED, "a,b\n"),
            ("read_csv", {"delimiter": "\t", "max_record_bytes": 12}, ""),
            ("read_conll", {}, ""),
            ("read_conll", {"words_only": True}, "1\ta\n"),
            ("read_jsonl", {"columns": "a"}, '{"a":'),
            ("read_json", {}, "["),
            ("read_text", {}, ""),
        ]
        for more in ({}, SKIP)
    ],
]


def boundaries(choice, block, spacing, data):
    method, options, first, last, reference = FORMATS[choice % len(FORMATS)]
    errors = ["replace", "ignore", "surrogateescape", "replace" if reference else "strict"][spacing // 64]
    text = first + "".join(PIECES[byte % len(PIECES)] for byte in data) + last
    with saved(text, block % 40 + 1) as files:
        pipe = getattr(files, method)(spacing=spacing % 5 + 1, errors=errors, **options)
        try:
            expected = reference and reference(text.encode(errors="surrogateescape").decode(errors=errors))
        except (ValueError, csv.Error):
            expected = "an error"
        try:
            records = list(iter(pipe))
        except cp.ParseError:
            assert expected in (None, "an error"), (method, options, errors, text)
        else:
            assert expected in (None, records), (method, options, errors, text)
            assert_records(pipe, records)


def checkpoints(folder, good, edits):
    (path,) = folder.rglob("*.checkpoints")
    damaged = bytearray(good)
    for high, low, value in zip(edits[::3], edits[1::3], edits[2::3], strict=False):
        damaged[(high * 256 + low) % len(good)] = value
    path.unlink()
    path.write_bytes(damaged)
    assert_records(cp.files(folder / "text", index_dir=folder).read_lines(), LINES)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "text").write_text("\n".join(LINES))
        cp.files(folder / "text", index_dir=folder).read_lines().build_index()
        good = next(folder.rglob("*.checkpoints")).read_bytes()

        def one_input(data):
            if len(data) > 3:
                checkpoints(folder, good, data[1:]) if data[0] % 8 == 7 else boundaries(*data[1:4], data[4:])

        atheris.Setup([*sys.argv, "-max_len=100", "-rss_limit_mb=12000"], one_input)  # Its tracing leaks memory.
        atheris.Fuzz()
