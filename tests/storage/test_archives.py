import bz2
import gzip
import io
import lzma
import shutil
import sys
import tarfile
import zipfile

import pytest

import corpuspipes as cp
from corpuspipes._storage import archives
from tests.helpers import added_memory, assert_records, files_in, tar_of, zip_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress, "zstd": zstd.compress}
LINES = [f"line {i * i}" for i in range(3000)]
TEXT = "\n".join(LINES).encode()
PACK = {
    "a.zip": zip_of,
    "a.tar": lambda members: tar_of(members, ""),
    "a.TGZ": tar_of,
    "a.tar.bz2": lambda members: tar_of(members, "bz2"),
    "a.tar.xz": lambda members: tar_of(members, "xz"),
    "a.tar.zst": lambda members: zstd.compress(tar_of(members, "")),
    "a.txz": lambda members: tar_of(members, "xz"),
    "a.tbz2": lambda members: tar_of(members, "bz2"),
    "a.tzst": lambda members: with_long_window(tar_of(members, "")),
}


def with_long_window(data):
    """As `zstd --long=31` writes from a pipe: the frame's header asks for 2 GiB."""
    compressor = zstd.ZstdCompressor()
    frame = compressor.compress(data) + compressor.flush()
    return frame[:5] + bytes([(31 - 10) << 3]) + frame[6:]


def test_zstd_with_a_long_window(file):
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(with_long_window(TEXT))
    assert_records(file(with_long_window(TEXT), "a.txt.zst").read_lines(), LINES)


@pytest.mark.parametrize("suffix", COMPRESS)
def test_compressed_files_of_several_streams_are_unpacked_once(file, torch_home, suffix):
    files = file(COMPRESS[suffix](TEXT[:1000]) + COMPRESS[suffix](TEXT[1000:]), f"a.txt.{suffix}")
    assert_records(files.read_lines(), LINES)
    made = {path: path.stat().st_mtime_ns for path in files_in(torch_home)}
    assert_records(files.read_lines(), LINES)
    assert {path: path.stat().st_mtime_ns for path in files_in(torch_home)} == made
    assert list(file(COMPRESS[suffix](b"new"), f"a.txt.{suffix}").read_lines()) == ["new"]


@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-20], lambda data: TEXT, lambda data: b"", lambda data: data + data[:9] + bytes(9) + data[18:]],
    ids=["cut", "not compressed", "empty", "a later stream"],
)
def test_a_damaged_file_is_an_error_and_stays(file, tmp_path, suffix, damage):
    with pytest.raises(cp.ArchiveError, match=f"a.{suffix} is damaged"):
        next(iter(file(damage(COMPRESS[suffix](TEXT)), f"a.{suffix}").read_lines()))
    assert [path.name for path in files_in(tmp_path) if path.suffix != ".lock"] == [f"a.{suffix}"]


def test_padding_between_xz_streams(file):
    assert list(file((lzma.compress(b"a\n") + bytes(4)) * 3, "a.xz").read_lines()) == ["a"] * 3


@pytest.mark.parametrize("name", PACK)
def test_members_match_by_whole_components(file, name):
    members = {"./._a.txt": "no", "x/data.txt": "no", "old/b.txt": "old", "./x/a.txt": "a", "b.txt": "b"}
    archive = file(PACK[name](members | {"x/a.txt.bak": "no", "x/c.txt": "1", "y/c.txt": "2"}), name)
    for member, expected in {"a.txt": "a", "x/a.txt": "a", "b.txt": "b", "old/b.txt": "old"}.items():
        assert list(archive.unpack(member).read_lines()) == [expected]
    with pytest.raises(cp.ArchiveError, match=r"matches \['x/c.txt', 'y/c.txt'\]"):
        list(archive.unpack("c.txt"))
    with pytest.raises(cp.ArchiveError, match=r"no member 'ta.txt'.*x/data.txt"):
        list(archive.unpack("ta.txt"))
    with pytest.raises(cp.ArchiveError, match=r"unpack\(member\)"):
        len(archive.read_lines())


@pytest.mark.parametrize("name", PACK)
def test_a_truncated_archive_is_an_error(file, name):
    data = PACK[name]({"a.txt": TEXT})
    with pytest.raises(cp.ArchiveError, match="damaged"):
        list(file(data[: len(data) // 2], name).unpack("a.txt"))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_git_lfs_pointer_in_place_of_an_archive(file, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5\n"
    with pytest.raises(cp.ParseError, match=f"{name} is a Git LFS pointer"):
        list(file(pointer, name).unpack("*.txt"))


def test_a_tars_checksum_counts_though_the_member_came_before_it(file):
    data = tar_of({"a.txt": TEXT})
    with pytest.raises(cp.ArchiveError, match="damaged"):
        list(file(data[:-8] + bytes(4) + data[-4:], "a.tgz").unpack("a.txt"))


def test_a_tar_within_a_tar(file):
    outer = file(tar_of({"x/other.tgz": b"junk", "x/inner.tgz": tar_of({"y/a.txt": TEXT})}), "outer.tar.gz")
    assert list(outer.unpack("a.txt", within="inner.tgz").read_lines()) == LINES
    assert list(outer.unpack("inner.tgz").unpack("a.txt").read_lines()) == LINES


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_names_write_nothing_outside_the_cache(file, tmp_path, torch_home, name):
    hostile = ["../../../../up.txt", str(tmp_path / "absolute.txt"), "..\\..\\back.txt"]
    archive = file(PACK[name](dict.fromkeys(hostile, "text")), name)
    for member in hostile:
        assert list(archive.unpack(member).read_lines()) == ["text"]
    assert {path.parent for path in files_in(tmp_path)} == {tmp_path, torch_home / "text/files/corpuspipes"}
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "torch"]


def test_links_that_lead_out_are_not_members(file, tmp_path):
    (tmp_path / "secret").write_text("secret")
    tarred, zipped = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tarred, mode="w") as archive:
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
            link = tarfile.TarInfo("link")
            link.type, link.linkname = kind, str(tmp_path / "secret")
            archive.addfile(link)
    with zipfile.ZipFile(zipped, "w") as archive:
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, str(tmp_path / "secret"))
    for name, buffer in (("a.tar", tarred), ("a.zip", zipped)):
        with pytest.raises(cp.ArchiveError, match="no member"):
            list(file(buffer.getvalue(), name).unpack("link"))


@pytest.fixture
def passes(monkeypatch):
    """An item for each pass over an archive."""
    made, walk = [], archives._walk
    monkeypatch.setattr(archives, "_walk", lambda *arguments: made.append(1) or walk(*arguments))
    return made


@pytest.mark.parametrize("name", ["a.zip", "a.TGZ"])
def test_a_glob_gives_sorted_members_from_one_pass(file, tmp_path, passes, name):
    members = {"d/2.csv": "text\nb", "d/._2.csv": "junk", "d/a.txt": "no", "d/10.csv": "text\na"}
    archive = file(PACK[name](members | {"e/f/1.csv.gz": gzip.compress(b"c")}), name)
    for _ in range(2):
        assert_records(archive.unpack("*.csv").read_csv(header=True, columns="text"), ["a", "b"])
    assert list(archive.unpack("*.csv", natural_sort=True).read_csv(header=True, columns="text")) == ["b", "a"]
    assert len(passes) == 1
    assert list(archive.unpack("e/**/*.gz").read_lines()) == ["c"]
    with pytest.raises(cp.ArchiveError, match=r"no member '\*.tsv'.*d/2.csv"):
        list(archive.unpack("*.tsv"))
    assert not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        ("*.txt", ["a.txt"]),
        ("**/a.txt", ["a.txt", "run3/a.txt", "run[3]/a.txt"]),
        ("run[3]/a.txt", ["run[3]/a.txt"]),
        ("run[3]/[ab].txt", ["run[3]/a.txt", "run[3]/b.txt"]),
        ("run[34]/*", ["run3/a.txt"]),
        ("x/**", ["x/y/z"]),
    ],
)
def test_what_a_glob_of_members_means(file, member, expected):
    names = ["run3/a.txt", "run[3]/b.txt", "run[3]/a.txt", "a.txt", "x/y/z", "x/.git/z"]
    assert list(file(tar_of({name: name for name in names}), "a.tgz").unpack(member).read_lines()) == expected


def test_a_glob_caches_no_member_of_a_damaged_archive(file, torch_home):
    data = tar_of({"a.txt": TEXT, "b.txt": TEXT})
    with pytest.raises(cp.ArchiveError, match="damaged"):
        list(file(data[:-8] + bytes(4) + data[-4:], "a.tgz").unpack("*.txt"))
    assert [path.suffix for path in files_in(torch_home)] == [".lock"]


def test_a_globs_members_follow_the_archive_and_outlive_a_downloaded_one(file, server, tmp_path):
    for members in ({"a": "1", "b": "2"}, {"b": "3", "c": "4", "d": "5"}):
        assert list(file(zip_of(members), "a.zip").unpack("*").read_lines()) == list(members.values())
    server.files["a.tar"] = tar_of({"in.zip": b"", "in.tgz": tar_of(members)}, "")
    files = cp.datapipes.Downloader(server.url("a.tar")).cache(tmp_path / "old").unpack("?", within="in.tgz")
    assert len(files.read_lines()) == 3
    (shutil.copytree(tmp_path / "old", tmp_path / "new") / "a.tar").unlink()
    files = cp.datapipes.Downloader(server.url("a.tar")).cache(tmp_path / "new").unpack("?", within="in.tgz")
    assert_records(files.read_lines(), ["3", "4", "5"])
    assert len(server.requests) == 1


def test_hard_links_and_repeated_names_read_as_tar_unpacks_them(file, tmp_path, passes):
    entries = [("v1/a", "old"), ("v2/a", ">v1/a"), ("v1/a", "new"), ("v2/b", ">./v1/a"), ("v2/c", ">v1/a")]
    entries += [("v2/d", ">v1/a"), ("v2/d", "own"), ("v2/e", "own"), ("v2/e", ">v1/a"), ("v3/f", ">v2/a")]
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        for name, text in entries:
            info = tarfile.TarInfo(name)
            if text.startswith(">"):
                info.type, info.linkname = tarfile.LNKTYPE, text[1:]
            else:
                info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    expected = {"v1/a": "new", "v2/a": "old", "v2/b": "new", "v2/c": "new", "v2/d": "own", "v2/e": "new", "v3/f": "old"}
    assert list(cp.files(tmp_path / "a.tgz").unpack("v2/*").read_lines()) == list(expected.values())[1:-1]
    assert len(passes) == 2
    for name, text in expected.items():
        assert_records(cp.files(tmp_path / "a.tgz", index_dir=tmp_path / "cold").unpack(name).read_lines(), [text])


@pytest.mark.parametrize("member", ["données/été.txt", "été.txt", "*/é*.txt"])
@pytest.mark.parametrize("stored", ["données\\été.txt", "données/été.txt", "donne\u0301es/e\u0301te\u0301.txt"])
def test_zip_names_as_windows_and_macos_write_them(file, stored, member):
    blank = "_" * len(stored.encode())  # zipfile would flag any name that is not ASCII.
    data = zip_of({"données\\": "", blank: "text"}).replace(blank.encode(), stored.encode())
    assert list(file(data, "a.zip").unpack(member).read_lines()) == ["text"]


def test_an_encrypted_member_matters_only_if_it_is_asked_for(file):
    data = bytearray(zip_of({"secret/a.txt": "no", "a.txt": "a"}))
    data[data.index(b"PK\x01\x02") + 8] |= 1
    archive = file(bytes(data), "a.zip")
    assert [list(archive.unpack(member).read_lines()) for member in ("a.txt", "*.txt")] == [["a"], ["a"]]
    for member in ("secret/a.txt", "**/*.txt"):
        with pytest.raises(cp.ArchiveError, match=r"secret/a.txt .* encrypted"):
            list(archive.unpack(member))


def tar_header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("name", "start", "member"),
    [
        ("a.zst", b"", None),
        ("a.tar.zst", tar_header("a", 2**40), "a"),
        ("a.tar.zst", tar_header("skipped", 2**40), "a"),
    ],
    ids=["file", "member", "another member"],
)
def test_a_bomb_is_refused_in_flat_memory_and_leaves_nothing(file, torch_home, name, start, member):
    bomb = file(zstd.compress(start) + zstd.compress(bytes(2**24)) * 300, name)

    def unpack():
        with pytest.raises(cp.ArchiveError, match="max_expansion="):
            list(bomb.unpack(member))

    assert added_memory(unpack) < 20e6
    assert sum(path.stat().st_size for path in files_in(torch_home)) == 0


def test_the_expansion_limit_can_be_raised(file, big_folder):
    packed = file(zstd.compress((b"x" * 1023 + b"\n") * 2**14) * 17, "a.zst").cache(big_folder)
    with pytest.raises(cp.ArchiveError):
        len(packed.read_lines())
    assert len(packed.read_lines(max_expansion=10**6)) == 17 * 2**14
