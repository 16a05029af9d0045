import hashlib
import io
import os
import tarfile
from pathlib import Path

import pytest

import corpuspipes as cp
from tests.helpers import Child, files_in, md5, tar_of, zip_of

pytest_plugins = ["tests.compat.torchtext_fixture"]


@pytest.fixture
def utils(torchtext):
    return torchtext.utils


def test_a_download_leaves_one_file(utils, server, tmp_path):
    server.files["a.txt"] = b"one"
    url, sha256 = server.url("a.txt"), hashlib.sha256(b"one").hexdigest()
    children = [Child(utils.download_from_url, url) for _ in range(2)]
    assert [child.result() for child in children] == [str(tmp_path / ".data/a.txt")] * 2
    assert Path(utils.download_from_url(url, hash_value=sha256)).read_bytes() == b"one"
    assert (os.listdir(".data"), len(server.requests)) == (["a.txt"], 1)
    named = utils.download_from_url(url, "deep/b.txt", hash_value=md5(b"one"), hash_type="md5")
    assert (named, Path(named).read_bytes()) == (str(tmp_path / "deep/b.txt"), b"one")


def test_a_file_is_replaced_only_when_asked_and_by_a_sound_one(utils, server):
    url, path = server.url("a.txt"), Path("labels.txt")
    mine = path.read_bytes()
    with pytest.raises(cp.DownloadError, match=rf"(?s)404.*goes at {path.absolute()}"):
        utils.download_from_url(url, path, overwrite=True)
    server.files["a.txt"] = b"new"
    for overwrite in (False, True):
        with pytest.raises(cp.CorruptDownload):
            utils.download_from_url(url, path, overwrite=overwrite, hash_value="0" * 64)
    assert Path(utils.download_from_url(url, path)).read_bytes() == mine
    assert Path(utils.download_from_url(url, path, overwrite=True)).read_bytes() == b"new"
    assert list(Path().glob("labels*")) == [path]


def test_files_that_are_there_stay_unless_overwritten(utils):
    Path("a.zip").write_bytes(zip_of({"labels.txt": "new", "x.part": "1", "x": "2"}))
    mine = Path("labels.txt").read_text()
    for overwrite, first in ((False, mine), (True, "new")):
        names = utils.extract_archive(Path("a.zip"), overwrite=overwrite)
        assert [Path(name).read_text() for name in names] == [first, "1", "2"]
    os.utime(".", (0, 0))
    assert utils.extract_archive("a.zip") == names
    assert os.stat(".").st_mtime == 0  # Nothing was written, so the folder may be read-only.


@pytest.mark.parametrize("pack", [("a.zip", zip_of), ("a.tgz", tar_of)], ids=["zip", "tar"])
def test_a_member_cannot_leave_the_folder(utils, tmp_path, pack):
    name, packed = pack
    for member in ("../out.txt", "a/../../out.txt", str(tmp_path / "out.txt")):
        Path(name).write_bytes(packed({"good.txt": "1", member: "2"}))
        with pytest.raises(cp.ArchiveError, match="leave the folder"):
            utils.extract_archive(name, "to")
        assert (files_in("to"), Path("out.txt").exists()) == ([], False)


def test_links_are_not_made(utils, tmp_path):
    with tarfile.open("a.tar", "w") as archive:
        link = tarfile.TarInfo("up")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("up/out.txt"), io.BytesIO())
    assert utils.extract_archive("a.tar", "to") == ["to/up/out.txt"]
    assert not Path("out.txt").exists()


@pytest.mark.parametrize("name", ["birds.tar.gz", "birds.txt.gz", "birds.zip"])
def test_a_damaged_archive_gives_no_file(utils, name):
    os.truncate(name, os.path.getsize(name) - 4)
    before = files_in(".")
    with pytest.raises(cp.ArchiveError, match="damaged"):
        utils.extract_archive(name)
    assert files_in(".") == before
