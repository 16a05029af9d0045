"""Secrets stay out of pickles, and private files' text out of files that others can read."""

import copy
import gzip
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests.chains import flat
from tests.helpers import Child, files_in, tar_of

TOKEN = "a-made-up-token"


@pytest.fixture
def pipes(server):
    server.files["a.txt"] = server.files[f"a.txt?sig={TOKEN}"] = b"red kite\nbarn owl\n"
    url, options = server.url("a.txt"), {"headers": {"Authorization": f"Bearer {TOKEN}"}}
    signed = f"{url}?sig={TOKEN}"
    stages = [cp.files(url, storage_options=options), cp.files(signed), cp.datapipes.Downloader([signed])]
    stages.append(cp.datapipes.Downloader([cp.datapipes.Source("a.txt", {signed: None})]))
    return [stage.read_lines() for stage in stages]


def test_no_pickle_holds_a_secret_and_copies_still_read(pipes):
    for pipe in pipes:
        assert len(pipe) == 2
        for holder in (pipe, pipe.to_map_dataset(), cp.ResumableLoader(pipe), DataLoader(pipe.shuffle())):
            assert TOKEN.encode() not in pickle.dumps(holder)
        assert list(copy.deepcopy(pipe)) == list(pickle.loads(pickle.dumps(pipe))) == ["red kite", "barn owl"]


def test_a_pipe_that_lacks_its_secret_says_so_at_its_first_read(pipes):
    for stored in Child(lambda: list(map(pickle.dumps, pipes))).result():
        pipe = pickle.loads(stored)
        assert "a.txt" in repr(pipe)
        with pytest.raises(cp.DownloadError, match=r"unpickled without the token.*a\.txt"):
            list(pipe)


def test_workers_and_jobs_are_handed_the_secrets(pipes, tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()  # Its process starts before anything is pickled.
        assert sorted(pipes[0].shuffle(seed=0).save(tmp_path / "saved", executor=pool)) == ["barn owl", "red kite"]
    loader = DataLoader(pipes[0] + pipes[1] + pipes[2], num_workers=1, multiprocessing_context="spawn")
    assert flat(loader) == ["red kite", "barn owl"] * 3


@pytest.mark.parametrize(("mode", "others"), [(0o600, 0), (0o640, 0o040), (0o644, 0o044)])
def test_what_is_made_of_a_file_is_no_more_readable(tmp_path, torch_home, mode, others):
    text = b'"a"\n{\n"' + b"b" * 70_000 + b'"\n'
    contents = {"a.gz": gzip.compress(text), "b.gz": gzip.compress(text), "c.tar.gz": tar_of({"x": text, "y": text})}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        (tmp_path / name).chmod(mode)
    stages = [cp.files(tmp_path / "?.gz", keep=keep) for keep in ("plain", "compressed")]
    stages.append(cp.files(tmp_path / "c.tar.gz").unpack("*"))
    for number, stage in enumerate(stages):
        with pytest.warns(UserWarning, match="left out"):
            saved = stage.read_jsonl(on_error="skip").shuffle(seed=0).save(tmp_path / "saved" / str(number))
        assert len(saved.take(3).save(tmp_path / "saved" / f"{number} again")) == 3
    made = [path for folder in (torch_home, tmp_path / "saved") for path in files_in(folder) if path.stat().st_size]
    assert len(made) > 30 and {path.name: others for path in made} == {p.name: p.stat().st_mode & 0o044 for p in made}
