"""An edit that changes only rare records is noticed, and one that changes nothing is not."""

import ast
import importlib
import linecache
import sys

import pytest

import corpuspipes as cp

SCRIPT = """
import functools, re
import rules

PATTERN, NAMES, LIMIT = re.compile("never"), {"kite", "owl"}, 10**6
MEMO, PASSED = {}, []

def note(where, line):
    where += [line]

@functools.cache
def helper(line):
    return line.replace("77777", "x")

def make(suffix):
    def clean(line, fill="-"):
        note(PASSED, line)
        MEMO[line] = rules.mended(helper(PATTERN.sub(fill, line)))
        return MEMO[line] + suffix * (line in NAMES or len(line) > LIMIT + rules.MORE)
    return clean

class Settings(dict):
    __getattr__ = dict.__getitem__

SETTINGS = Settings(most=55555)

def guarded(function):
    @functools.wraps(function)
    def wrapper(line):
        return function(line[: SETTINGS.most]) or "empty"
    return wrapper

class Tagger:
    def __call__(self, line):
        return self.tagged(line)

    def tagged(self, line):
        return line.replace("66666", "z")

def chain(pipe):
    pipe = pipe.map(make("!")).map(lambda a: a or "b").filter(lambda a: a != "rare")
    return pipe.map(guarded(str.strip)).map(Tagger())
"""
RULES = "MORE = 0\ndef mended(line):\n    return line.replace('88888', 'y')\n"
EDITS = {
    "function 1 > PATTERN": ("never", "seldom"),
    "function 1 > NAMES": ('"owl"', '"jay"'),
    "function 1 > LIMIT": ("10**6", "10**7"),
    "function 1 > helper": ("77777", "77778"),
    "function 1 > suffix": ('"!"', '"?"'),
    "function 1 > its defaults": ('fill="-"', 'fill="+"'),
    "function 1 > rules.mended": ("88888", "88889"),
    "function 1 > rules.MORE": ("MORE = 0", "MORE = 10"),
    "function 1 differs": ("> LIMIT", ">= LIMIT"),
    "function 2 differs": ('or "b"', 'or "c"'),
    "function 3 differs": ('"rare"', '"rarer"'),
    "function 4 differs": ('"empty"', '"blank"'),
    "function 4 > SETTINGS": ("55555", "55556"),
    "function 5 > self.tagged": ("66666", "66667"),
}


@pytest.fixture
def edited(tmp_path, file, monkeypatch):
    """The script's chain, after a replacement in its text."""
    lines, count = file("one\ntwo\n").read_lines(), iter(range(9))

    def run(before="", after=""):
        (folder := tmp_path / str(next(count))).mkdir()
        (folder / "rules.py").write_text(RULES.replace(before, after))
        (folder / "script.py").write_text(SCRIPT.replace(before, after))
        monkeypatch.syspath_prepend(folder)
        for name in ("rules", "script"):
            sys.modules.pop(name, None)
        return importlib.import_module("script").chain(lines)

    return run


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_named(edited, tmp_path, name):
    edited().save(tmp_path / "saved", "1")
    with pytest.raises(cp.CorpusError, match=f"other code: .*{name}.*version="):
        edited(*EDITS[name]).save(tmp_path / "saved", "1")
    assert len(edited(*EDITS[name]).save(tmp_path / "saved", "1", check=False)) == 2
    edited(*EDITS[name]).save(tmp_path / "saved", "1", overwrite=True)
    assert len(edited(*EDITS[name]).save(tmp_path / "saved", "1")) == 2


def test_comments_moved_lines_and_memos_are_no_edit(edited, tmp_path):
    chain = edited()
    remarks = edited("def helper(line):\n", '\n\ndef helper( line ):\n    """Why."""\n\n    # How.\n')
    for again in (chain, chain, chain, remarks, edited("clean", "tidy")):
        assert list(again.save(tmp_path / "saved", "1")) == ["one", "two"]


def test_a_function_with_no_source_falls_back_on_the_sample(file, tmp_path):
    lines = file("one\n").read_lines()
    for source in ("lambda line: line", "lambda line: line + ''"):
        assert list(lines.map(eval(source)).save(tmp_path / "saved", "1")) == ["one"]
    with pytest.raises(cp.CorpusError, match="holds other records"):
        lines.map(eval("lambda line: 1")).save(tmp_path / "saved", "1")


def test_a_container_that_holds_itself_and_a_function_that_calls_itself_are_hashed(file, tmp_path):
    def save(word):
        knot = [word]
        knot += [knot, knot]

        def reversed_text(text):
            return reversed_text(text[1:]) + text[0] if text and knot else ""

        return list(file("one\n").read_lines().map(reversed_text).save(tmp_path / "saved", "1"))

    assert save("a") == save("a") == ["eno"]
    with pytest.raises(cp.CorpusError, match="function 1 > knot differs"):
        save("b")


def test_an_edit_in_a_notebooks_cell_is_noticed(file, tmp_path, monkeypatch):
    def save(pattern):
        cell, space = f"import re\ndef clean(line):\n    return re.sub({pattern!r}, '', line)\n", {}
        monkeypatch.setitem(linecache.cache, "<cell>", (len(cell), None, cell.splitlines(True), "<cell>"))
        for statement in ast.parse(cell).body:
            exec(compile(ast.Module([statement], []), "<cell>", "exec"), space)
        return list(file("one\n").read_lines().map(space["clean"]).save(tmp_path / "saved", "1"))

    assert save("x") == save("x") == ["one"]
    with pytest.raises(cp.CorpusError, match="function 1 differs"):
        save("y")
