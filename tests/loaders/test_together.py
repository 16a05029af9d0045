"""The features together, as a pre-training job uses them, inside real loaders on two ranks."""

import gzip
import io
import json
from collections import Counter
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

import corpuspipes as cp
from tests.chains import flat
from tests.helpers import on_ranks
from tests.range_server import RangeServer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXTS = [" ".join([str(i + 1)] * (i % 7 + 1)) for i in range(480)]


def encode(text):
    return list(map(int, text.split()))


def is_long(text):
    return " " in text


@pytest.fixture
def published():
    """The first half as gzip shards with a broken line in each, and the second as Parquet."""
    with RangeServer() as server:
        for shard in range(4):
            lines = [json.dumps({"text": text}) for text in TEXTS[shard * 60 : shard * 60 + 60]]
            server.files[f"{shard}.jsonl.gz"] = gzip.compress("\r\n".join([*lines[:9], "{", *lines[9:]]).encode())
            table, buffer = pa.table({"text": TEXTS[240 + shard * 60 :][:60]}), io.BytesIO()
            pq.write_table(table, buffer, row_group_size=10)
            server.files[f"{shard}.parquet"] = buffer.getvalue()
        yield lambda **options: (
            cp.files(server.url("{0..3}.jsonl.gz"), **options).read_jsonl(columns="text", on_error="skip"),
            cp.files(server.url("{0..3}.parquet"), **options).read_parquet(columns="text"),
        )


def test_every_order_of_dirty_remote_shards_on_a_cold_and_tiny_cache(published):
    def read():
        web, edu = published(cache_limit="3KB")
        blocks = [pipe.shuffle(by="blocks", window=2) for pipe in (web, edu)]
        pipes = [
            (web + edu).stream().shuffle(),
            (web + edu).shuffle(by="blocks", window=3),
            cp.mix(blocks, [1, 1]).filter(bool),
            web.stream().zip(edu).flatmap(),
            (web + edu).shuffle().enumerate().map(lambda pair: pair[1]),
        ]
        return [flat(iter(DataLoader(pipe, 16, num_workers=2, collate_fn=list))) for pipe in pipes]

    for first, second in zip(*on_ranks(2, read), strict=True):
        assert sorted(first + second) == sorted(TEXTS)


def test_two_ranks_save_pack_and_mix_and_one_rank_resumes(published, tmp_path):
    def loader(workers):
        web, edu = published()
        rows = {
            name: source.filter(is_long).tokenize(encode, eos=0).save(tmp_path / name, version="1").pack(8, pad=0)
            for name, source in (("web", web.stream()), ("edu", edu))
        }
        mixed = cp.mix({name: pipe.shuffle(by="blocks") for name, pipe in rows.items()})
        return cp.ResumableLoader(mixed, 4, num_workers=workers, collate_fn=cp.collate_packed)

    def tokens(batches):
        return [token for batch in batches for token in batch["input_ids"].flatten().tolist() if token]

    def start():
        made = loader(2)
        batches = list(islice(made, 11))
        return tokens(batches), made.state_dict(), tokens(batches[10:]), made.locate(10, epoch=0)

    ranks = on_ranks(2, start)
    resumed = loader(0)
    resumed.load_state_dict(ranks[1][1])
    assert Counter(ranks[0][0] + ranks[1][0] + tokens(resumed)) == Counter(flat(map(encode, filter(is_long, TEXTS))))
    for _, _, last, places in ranks:
        numbers = {
            240 * ("parquet" in file) + 60 * int(file.rpartition("/")[2][0]) + record + 1
            for file, record in flat(places)
        }
        assert set(last) <= numbers
        assert len(numbers) <= len(set(last)) + 4  # A row may hold only the last token of a document, which is 0.
