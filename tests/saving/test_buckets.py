"""Saved folders at a URL: in an S3 server, behind HTTP and on the Hub, all on loopback."""

import json
import os
import pickle
import shutil
import tarfile
from concurrent.futures import ProcessPoolExecutor
from itertools import islice

import numpy as np
import pytest

import corpuspipes as cp
from corpuspipes._leaves.saved import writer
from tests.chains import flat
from tests.helpers import ROOT, Child, files_in, on_ranks
from tests.saving.test_appending import shards  # noqa: F401 - a fixture
from tests.saving.test_jobs import contents, die, keep
from tests.storage.test_s3 import SECRET, bucket, options  # noqa: F401 - two are fixtures

# ruff: noqa: F811
pytestmark = [pytest.mark.needs("moto"), pytest.mark.needs("s3fs"), pytest.mark.needs("huggingface_hub")]


def objects(bucket, folder):
    bucket.store.invalidate_cache()
    found = bucket.store.find(f"{bucket.name}/{folder}")
    return {path.split("/", 2)[2]: bucket.store.cat_file(path) for path in found}


def test_a_bucket_gets_what_a_disk_does(bucket, options, shards, tmp_path, torch_home):
    url, local = f"s3://{bucket.name}/saved[1]/", tmp_path / "local"
    for numbers, more in [((2, 4), {"workers": 2}), ((), {}), ((1,), {"append": True}), ((3,), {"overwrite": True})]:
        pipe = shards(*numbers).filter(keep)
        saved = pipe.save(url, "1", storage_options=options, **more)
        assert list(saved) == list(cp.load(url, storage_options=options)) == list(pipe.save(local, "1", **more))
        assert objects(bucket, "saved[1]") == contents(local)
    assert saved.locate(0) == [(str(tmp_path / "shards/1.txt"), 1)] and repr(saved) == f"load({url!r})"
    assert not any(SECRET.encode() in data for data in [pickle.dumps(saved), *contents(local).values()])
    assert not any(SECRET.encode() in path.read_bytes() for path in files_in(torch_home))
    with pytest.raises(cp.CorpusError, match="left as it is"):
        shards().save(url, storage_options=options)
    with pytest.raises(cp.CorpusError, match="cannot be saved over"):
        saved.take(1).save(url.rstrip("/"), overwrite=True, storage_options=options)


def test_a_half_saved_bucket_never_loads_and_another_machine_finishes_it(bucket, options, shards, tmp_path):
    url, pipe, seen = f"s3://{bucket.name}/saved", shards(0, 1, 2), []

    def save(function, machine):
        os.environ["TORCH_HOME"] = str(tmp_path / machine)
        return list(pipe.filter(function).save(url, "1", check=False, storage_options=options)), seen

    with pytest.raises(FileNotFoundError, match=r"has no manifest\.json"):
        cp.load(url, storage_options=options)
    assert Child(save, lambda n: die() if n == 8 else True, "first").result() is None
    with pytest.raises(cp.CorpusError, match="only partly saved"):
        cp.load(url, storage_options=options)
    records, seen = Child(save, lambda n: not seen.append(n), "second").result()
    assert records == list(range(18)) and 0 not in seen


def test_machines_race_and_an_executor_writes(bucket, options, shards, tmp_path):
    pipe = shards(0, 1, 2).map(lambda n: (n, os.getpid()))

    def save():
        os.environ["TORCH_HOME"] = str(tmp_path / str(os.getpid()))
        return list(pipe.save(f"s3://{bucket.name}/raced", "1", check=False, storage_options=options))

    first, second = on_ranks(2, save)
    assert first == second and [number for number, _ in first] == list(range(18))
    with ProcessPoolExecutor(2) as pool:
        assert list(shards().save(f"s3://{bucket.name}/b", executor=pool, storage_options=options)) == list(range(18))


def test_a_store_with_folders(shards, tmp_path):
    assert list(shards(0, 1).save(f"file://{tmp_path}/a/b")) == list(cp.load(tmp_path / "a/b")) == list(range(12))
    with pytest.raises(ValueError, match="cannot write to http"):
        shards().save("http://127.0.0.1:1/saved")


@pytest.fixture
def published(hub, tmp_path, monkeypatch):
    """A folder of tokens whose parts have several batches, its URL over HTTP, and a way to publish it anew."""
    monkeypatch.setattr(writer, "_BATCH_BYTES", 1 << 15)
    monkeypatch.setattr(writer, "_BLOCK_BYTES", 1 << 12)
    tokens = np.random.default_rng(0).integers(100, size=600_000, dtype="uint16") * 300
    tokens.tofile(tmp_path / "tokens.bin")
    cp.files(tmp_path / "tokens.bin").read_tokens(dtype="uint16", eos=0).save(folder := tmp_path / "saved")

    def push(edit=lambda name, data: data):
        return hub.push("me/prep", {f"web/{name}": edit(name, data) for name, data in contents(folder).items()})

    push()
    return folder, f"{hub.url}/datasets/me/prep/resolve/main/web", push


@pytest.mark.parametrize("scheme", ["http", "hf"])
def test_only_what_is_read_is_fetched(hub, published, scheme, monkeypatch):
    folder, url, _ = published
    url, local = url if scheme == "http" else "hf://datasets/me/prep/web", cp.load(folder)
    parts = json.loads((folder / "manifest.json").read_text())["parts"]
    remote = cp.load(url)
    assert (len(remote), remote.num_tokens) == (len(local), 600_000) and min(len(part["batches"]) for part in parts) > 1
    hub.sent = 0
    assert remote.to_map_dataset()[3] == local.to_map_dataset()[3] and remote.locate(3) == local.locate(3)
    assert hub.sent < 0.7 * parts[0]["size"]
    assert list(remote) == list(local) and hub.sent < 1.2 * sum(part["size"] for part in parts)
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    assert list(cp.load(url)) == list(local)


def test_a_state_moves_between_copies_within_a_limit(hub, published, tmp_path):
    folder, url, _ = published

    def loader(place, state=None, workers=0, **more):
        rows = cp.load(place, **more).pack(4).shuffle(by="blocks", window=2)
        made = cp.ResumableLoader(rows, 2048, collate_fn=cp.collate_packed, num_workers=workers)
        if state:
            made.load_state_dict(state)
        return made

    def ids(batches):
        return [batch["input_ids"].tolist() for batch in batches]

    limited = {"cache_limit": 400_000, "index_dir": tmp_path / "cache"}
    whole, first = ids(loader(folder)), loader(folder)
    seen = ids(islice(first, 5))
    seen += ids(islice(second := loader(url, first.state_dict(), **limited), 60))
    assert seen + ids(loader(folder, second.state_dict())) == whole
    assert 0 < sum(path.stat().st_size for path in files_in(tmp_path / "cache")) < 450_000
    assert hub.sent < 2.5 * sum(map(len, contents(folder).values()))
    rest = on_ranks(2, lambda: flat(ids(loader(url, second.state_dict(), 2, **limited))))
    assert sorted(flat(rest)) == sorted(flat(whole[65:]))
    with pytest.warns(UserWarning, match="fetches it over and over"):
        next(iter(cp.load(url, **limited).pack(4).shuffle()))


@pytest.mark.parametrize("place", [0.3, 0.02, 0.999, None])
def test_damage_is_never_handed_out(published, place):
    folder, url, push = published
    victim = max(path.name for path in folder.glob("*.arrow"))

    def edit(name, data):
        at = int(len(data) * (place or 0))
        return data if name != victim else data[:at] + b"\x7f" * 8 + data[at + 8 :] if place else data[:-100]

    push(edit)
    with pytest.raises(cp.FileChanged, match=f"{victim} is damaged or gone"):
        list(cp.load(url))


def test_folders_of_version_1_load_from_a_url(server, tmp_path):
    with tarfile.open(ROOT / "tests/stored/stages-1/folders.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    server.folder = shutil.copytree(ROOT / "tests/stored/saved-1", tmp_path / "saved", dirs_exist_ok=True)
    for name in ("tokens", "map", "read_csv"):
        assert list(cp.load(server.url(f"{name}?signature=abc"))) == list(cp.load(server.folder / name))


def test_a_second_save_of_listed_shards_asks_little(hub, tmp_path):
    hub.push("me/many", {f"{number:03}.txt": f"{number}\n" for number in range(200)})
    for _ in range(2):
        hub.requests.clear()
        assert len(cp.hub("me/many").save(tmp_path / "saved")) == 200
    assert hub.requests.total() <= 17
