"""Files in an S3 server on 127.0.0.1: moto's, or the one on the port in TEST_S3_PORT."""

import os
import traceback
import uuid

import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests.corpora import assert_seeks, encode, read, rows, stored
from tests.helpers import files_in

pytestmark = [
    pytest.mark.needs("moto"),
    pytest.mark.needs("s3fs"),
    pytest.mark.filterwarnings("ignore:A global shuffle over remote files"),
]

ROWS = rows(600)
SECRET = "made-up-secret"


@pytest.fixture(scope="module")
def options():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        port, server = os.environ.get("TEST_S3_PORT"), None
        if not port:
            from moto.server import ThreadedMotoServer

            server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
            server.start()
            port = server.get_host_and_port()[1]
        yield {"endpoint_url": f"http://127.0.0.1:{int(port)}", "key": "made-up-key", "secret": SECRET}
        if server:
            server.stop()


@pytest.fixture
def bucket(options):
    """Stores shards of some kind, and gives the pipe of a pattern."""
    import s3fs

    class Bucket:
        name, store = uuid.uuid4().hex, s3fs.S3FileSystem(**options, skip_instance_cache=True)

        def put(self, key, records):
            self.store.pipe_file(f"{self.name}/{key}", encode(records, key.rpartition(".")[2]))

        def fill(self, suffix):
            for i, key in enumerate(("a/10", "a/9", "b/0")):
                self.put(f"{key}.{suffix}", ROWS[200 * i : 200 * (i + 1)])
            return self.pipe(f"*/*.{suffix}")

        def pipe(self, pattern, **more):
            files = cp.files(f"s3://{self.name}/{pattern}", storage_options=options, **more)
            return read(files, pattern.rpartition(".")[2])

    Bucket.store.mkdir(Bucket.name)
    return Bucket()


@pytest.mark.parametrize("suffix", ["jsonl", "gz", "parquet"])
def test_globs_stream_and_seek(bucket, torch_home, suffix):
    assert list(iter(bucket.fill(suffix))) == ROWS
    assert {path.suffix for path in stored(torch_home)} <= {".footer"}
    pipe = bucket.pipe(f"**/*.{suffix}")
    assert_seeks(pipe, ROWS)
    assert pipe.locate(200) == [(f"s3://{bucket.name}/a/9.{suffix}", 0)]
    assert not [path for path in files_in(torch_home) if SECRET.encode() in path.read_bytes()]


def test_braces_name_the_same_files_as_a_glob(bucket, torch_home):
    len(bucket.fill("jsonl"))
    before = {path: path.stat().st_ino for path in stored(torch_home)}
    assert list(bucket.pipe("a/{9..10}.jsonl")) == ROWS[200:400] + ROWS[:200]
    assert list(bucket.pipe("a/*.jsonl", natural_sort=True)) == ROWS[200:400] + ROWS[:200]
    assert before == {path: path.stat().st_ino for path in before}


def test_a_changed_object_is_refused_and_a_new_pipe_sees_it(bucket):
    mapped = bucket.fill("jsonl").build_index().to_map_dataset()
    changed = [row | {"text": row["text"].upper().replace("É", "é")} for row in ROWS[400:]]
    bucket.put("b/0.jsonl", changed)
    bucket.put("c/0.jsonl", ROWS[:1])
    with pytest.raises(cp.FileChanged, match=r"b/0\.jsonl"):
        mapped[599]
    assert list(bucket.pipe("*/*.jsonl")) == ROWS[:400] + changed + ROWS[:1]


def test_forked_workers_after_the_parent_has_read(bucket):
    pipe = bucket.fill("parquet") + bucket.fill("jsonl")
    assert len(pipe) == 1200
    loader = DataLoader(pipe, 100, shuffle=True, num_workers=2, collate_fn=list, multiprocessing_context="fork")
    assert sorted(row["id"] for batch in loader for row in batch) == sorted(list(range(600)) * 2)


def test_what_is_missing_is_named(bucket, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"No file matches s3://.*\*\.jsonl"):
        len(bucket.pipe("*.jsonl"))
    with pytest.raises(cp.DownloadError, match=r"absent\.jsonl.*Check the URL") as caught:
        len(bucket.pipe("absent.jsonl"))
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    monkeypatch.setenv("CORPUSPIPES_OFFLINE", "1")
    with pytest.raises(cp.DownloadError, match="CORPUSPIPES_OFFLINE"):
        len(bucket.pipe("*.jsonl"))
