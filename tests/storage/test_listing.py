"""Which files a glob means, and whether a file is still the one that was indexed."""

import glob
import gzip
import os
import shutil

import pytest

import corpuspipes as cp
from corpuspipes._storage import recognition
from tests.helpers import assert_records, files_in

LINES = [f"line {i:06}" for i in range(10_000)]
TEXT = "\n".join(LINES).encode()
OTHER_TEXT = TEXT.replace(b"line 000700", b"line\n000700")  # Between the pieces that a stamp samples.
OTHER_LINES = OTHER_TEXT.decode().split("\n")
PACK = {"a.txt": bytes, "a.txt.gz": lambda text: gzip.compress(text, 0, mtime=0)}


@pytest.fixture
def listed(file, tmp_path):
    """Make files that hold their own names, and read those that a glob matches."""

    def listed(names, pattern, **options):
        for name in names:
            file(name, f"data/{name}")
        patterns = [pattern] if isinstance(pattern, str) else pattern
        return list(cp.files([tmp_path / "data" / one for one in patterns], **options).read_lines())

    return listed


@pytest.mark.parametrize(
    ("pattern", "meant", "other"),
    [
        ("run[3]/*.txt", "run[3]/a.txt", "run3/a.txt"),
        ("*/run[3]/*.txt", "x/run[3]/a.txt", "y/run3/a.txt"),
        ("**/run[3]/a.txt", "x/y/run[3]/a.txt", "run3/a.txt"),
        ("run[3]-*.txt", "run[3]-a.txt", "run3-a.txt"),
        ("why?/*.txt", "why?/a.txt", "whys/a.txt"),
        ("run[3]/[ab].txt", "run[3]/a.txt", "run[3]/c.txt"),
        (glob.escape("run[3]") + "/*", "run[3]/a.txt", "run3/a.txt"),
        ("run[34]/*.txt", "run3/a.txt", "run5/a.txt"),
    ],
)
def test_a_name_with_brackets_means_itself_where_it_exists(listed, pattern, meant, other):
    assert listed([meant, other], pattern) == [meant]


def test_an_empty_folder_of_the_exact_name_does_not_give_way_to_another(listed):
    with pytest.raises(FileNotFoundError):
        listed(["run[3]/a.csv", "run3/a.txt"], "run[3]/*.txt")


@pytest.mark.parametrize("pattern", ["**", "**/*.txt", "*/*", "*", "a/**/*", "**/**/?.txt", "a/../*.txt", "**/.*"])
def test_globs_mean_what_pythons_do(listed, tmp_path, pattern):
    names = ["a/b/c.txt", "a/d.txt", "a-e.txt", "f.txt", ".g/h.txt", "a/.i.txt", "B/j.csv"]
    found = listed(names, pattern)
    expected = {tmp_path / "data" / name for name in glob.glob(pattern, root_dir=tmp_path / "data", recursive=True)}
    assert found == [path.read_text() for path in sorted(expected) if path.is_file()]


@pytest.mark.parametrize("pattern", ["**/*.txt", "**", "*/*.txt", ["v2/*.txt", "latest/*.txt", "w/*.txt"]])
def test_a_file_is_given_once_however_folders_link_to_it(listed, file, tmp_path, pattern):
    file("outside", "elsewhere/c.txt")
    (tmp_path / "data/v2").mkdir(parents=True)
    for name, target in {"latest": "v2", "v2/up": "..", "v2/back": "..", "w": "../elsewhere"}.items():
        (tmp_path / "data" / name).symlink_to(target)
    assert listed(["v2/a.txt", "v2/b.txt"], pattern) == ["v2/a.txt", "v2/b.txt", "outside"]
    assert next(iter(cp.files(tmp_path / "data/**/a.txt"))) == str(tmp_path / "data/v2/a.txt")


def test_natural_sort(listed, tmp_path):
    names = ["2/s02.txt", "2/s2.txt", "2/s10.txt", "2/sx.txt", "10/1.txt", "x/1.txt"]
    assert listed(names, "*/*", natural_sort=True) == names
    assert listed(names, "*/*") == sorted(names)
    assert_records(cp.files({tmp_path / "data" / name for name in names}, natural_sort=True).read_lines(), names)


def overwrite(path, data, how="in place"):
    """Give the file other bytes, and keep its size and time."""
    status, new = path.stat(), path if how == "in place" else path.with_name("new")
    while new.write_bytes(data) and new.stat().st_ctime_ns == status.st_ctime_ns:  # The clock is coarse.
        pass
    os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
    new.replace(path)


def made(folder):
    """What was stored, less the small notes on it."""
    paths = (path for path in files_in(folder) if path.suffix not in (".known", ".json", ".lock"))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


@pytest.mark.parametrize("how", ["in place", "by a rename"])
@pytest.mark.parametrize("options", [{}, {"skip_lines": 1}, {"encoding": "latin-1"}])
def test_other_bytes_of_the_same_size_and_time_are_noticed(file, tmp_path, how, options):
    files, skipped = file(TEXT), options.get("skip_lines", 0)
    assert len(files.read_lines(**options)) == len(LINES) - skipped
    for text, lines in [(OTHER_TEXT, OTHER_LINES), (TEXT, LINES)]:
        overwrite(tmp_path / "data.txt", text, how)
        assert_records(files.read_lines(**options), lines[skipped:])


def test_an_index_from_before_there_were_notes_is_checked_once(file, tmp_path, torch_home):
    files = file(TEXT)
    for text, lines in [(TEXT, LINES), (OTHER_TEXT, OTHER_LINES)]:
        len(files.read_lines())
        before = made(torch_home)
        for note in torch_home.rglob("*.known"):
            note.unlink()
        overwrite(tmp_path / "data.txt", text)
        assert len(files.read_lines()) == len(lines)
        assert (made(torch_home) == before) == (text == TEXT)


@pytest.fixture
def checksums(monkeypatch):
    """The files that were read whole to be known again."""
    paths, real = [], recognition.checksum

    def noting(path, *start, **stop):
        paths.extend([] if stop else [path])
        return real(path, *start, **stop)

    monkeypatch.setattr(recognition, "checksum", noting)
    return paths


@pytest.mark.parametrize("name", PACK)
@pytest.mark.parametrize("change", ["chmod", "touch", "moved", "renamed", "another machine"])
def test_the_same_bytes_keep_what_was_stored_for_them(file, tmp_path, checksums, name, change):
    path, index = tmp_path / "old" / name, tmp_path / "index"
    file(PACK[name](b"title\n" + TEXT), f"old/{name}")
    assert len(cp.files(path, index_dir=index).read_lines(skip_lines=1)) == len(LINES)
    assert name != "a.txt" or not checksums  # Indexing has the checksum already.
    if change == "chmod":
        path.chmod(0o400)
    elif change == "touch":
        os.utime(path, (5, 5))
    elif change == "renamed":
        path = path.rename(path.with_name("b" + name))
    else:
        path = shutil.copytree(path.parent, tmp_path / "new", copy_function=shutil.copyfile) / name
        shutil.rmtree(tmp_path / "old")
    if change == "another machine":
        index = shutil.copytree(index, tmp_path / "copied", copy_function=shutil.copyfile)
    before = made(index)
    checksums.clear()
    for _ in range(2):
        recognition._checksum.cache_clear()
        assert_records(cp.files(path, index_dir=index).read_lines(skip_lines=1), LINES)
    assert made(index) == before
    assert len(checksums) <= 1


def test_reading_a_moved_file_in_order_takes_no_checksum(file, tmp_path, checksums):
    len(file(TEXT).read_lines())
    assert list(iter(cp.files((tmp_path / "data.txt").rename(tmp_path / "b.txt")).read_lines())) == LINES
    assert not checksums


def test_look_alikes_never_share_an_index(file, tmp_path):
    a, b = file(TEXT, "a.txt"), file(OTHER_TEXT, "b.txt")
    for name in ("a.txt", "b.txt"):
        os.utime(tmp_path / name, (5, 5))
    lines = {TEXT: LINES, OTHER_TEXT: OTHER_LINES}
    for texts in [(TEXT, OTHER_TEXT), (OTHER_TEXT, OTHER_TEXT), (OTHER_TEXT, TEXT), (TEXT, TEXT), (OTHER_TEXT, TEXT)]:
        for name, text in zip(("a.txt", "b.txt"), texts, strict=True):
            if (tmp_path / name).read_bytes() != text:
                overwrite(tmp_path / name, text)
        for _ in range(2):
            assert [files.read_lines().to_map_dataset()[:] for files in (a, b)] == [lines[text] for text in texts]
