"""Lines of nearly all ASCII, whose blocks are decoded in stretches."""

import random

import pytest

import corpuspipes as cp


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("last", ["", "end\u201d"])
def test_a_few_wide_characters_change_no_line(tmp_path, ending, last):
    pick = random.Random(0)
    kinds, weights = ["", "x", "plain " * 9, "\u201d", "é" * 9, "a\u2028b\U0001f600"], [200, 200, 600, 3, 1, 1]
    lines = pick.choices(kinds, weights, k=20_000)
    (tmp_path / "lines.txt").write_bytes(("".join(line + ending for line in lines) + last).encode())
    pipe, expected = cp.files(tmp_path / "lines.txt", index_dir=tmp_path).read_lines(), lines + [last] * bool(last)
    assert list(pipe) == expected
    assert sorted(pipe.shuffle(seed=0)) == sorted(expected)
