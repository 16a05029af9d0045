"""Checkpoints, OffsetSkipper and IterToMapConverter."""

import os
import pickle
import random
import resource
import threading

import numpy as np
import pytest
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp
from corpuspipes.datapipes import IterToMapConverter, OffsetSkipper
from tests.helpers import Child, added_memory, assert_records, files_in, python


def checkpoint_file(folder):
    (path,) = folder.rglob("*.checkpoints")
    return path


def test_reading_in_order_needs_no_index(numbers, torch_home):
    pipe = numbers(100) + numbers(5)
    assert sum(pipe) + sum(pipe.take(3)) == 4950 + 10 + 3
    assert not torch_home.exists()


@pytest.mark.parametrize("length", [1, 70_000])
def test_the_default_costs_under_three_bytes_a_record(file, torch_home, length):
    assert len(file(("x" * length + "\n") * 600).read_lines()) == 600
    assert checkpoint_file(torch_home).stat().st_size <= 3 * 600


def test_long_records_among_short_ones(file):
    lines = [str(i % 10) * (65_530 + i % 10 if i % 23 < 2 else i) for i in range(230)]
    assert_records(file("\n".join(lines)).read_lines(), lines)


def test_skipping_parses_nothing_before_the_offset(file):
    pipe = file("not JSON\n" * 1001 + "7\n" * 50).read_jsonl()
    assert list(pipe.skip(1001)) == [7] * 50
    assert type(pipe.skip(1)) is type(OffsetSkipper(pipe, 1))
    assert isinstance(pipe.skip(1), OffsetSkipper)


def test_offsets(numbers):
    for pipe in (numbers(5), IterableWrapper(range(5))):
        assert list(pipe.skip(np.int64(3))) == list(pickle.loads(pickle.dumps(pipe.skip(3)))) == [3, 4]
        assert (list(pipe.skip(9)), len(pipe.skip(9)), len(pipe.skip(2)), list(pipe.take(2))) == ([], 0, 3, [0, 1])
        with pytest.raises(ValueError, match="offset"):
            pipe.skip(-1)
        with pytest.raises(TypeError, match="offset"):
            pipe.skip(1.5)


def test_the_maps_indices(numbers):
    mapped, items = numbers(50).to_map_dataset(), list(range(50))
    assert [mapped[-1], mapped[-50], mapped[np.uint8(3)], mapped[np.int64(-2)]] == [49, 0, 3, 48]
    for cut in (np.s_[:], np.s_[5:40:3], np.s_[::-1], np.s_[40:5:-2], np.s_[9:3], np.s_[-70:70]):
        assert mapped[cut] == items[cut]
    for index in (50, -51, 2**70):
        with pytest.raises(IndexError):
            mapped[index]
        with pytest.raises(IndexError):
            mapped.__getitems__([0, index])


def test_a_stopiteration_in_a_users_function_is_not_the_end(numbers):
    with pytest.raises(RuntimeError):
        list(numbers(5).map(lambda i: next(iter(range(2 - i)))))


def test_the_map_keeps_no_object_per_record(numbers):
    mapped = numbers(400_000).to_map_dataset()
    assert len(mapped) == 400_000
    assert len(pickle.dumps(mapped)) < 3000
    assert added_memory(lambda: sum(mapped[i] for i in range(0, 400_000, 20))) < 100_000


def test_indexing_takes_flat_memory(file):
    small, large = (file("0123456789\n" * count, str(count)).read_lines() for count in (500_000, 5_000_000))
    assert added_memory(large.build_index) < added_memory(small.build_index) * 1.2


def test_any_iterable_is_written_once(tmp_path):
    records = [(i, "a\nb", {b"\xff": None}, 2**70) for i in range(3000)]
    mapped = IterToMapConverter(record for record in records)
    assert mapped[:] == list(mapped) == records
    pickled = pickle.dumps(mapped)
    assert len(pickled) < 3000
    del mapped
    assert pickle.loads(pickled)[-1] == records[-1]
    assert len(IterToMapConverter([])) == 0


def test_workers_share_one_spool(numbers, tmp_path):
    def keep(i):
        with open(tmp_path / "calls", "a") as log:
            log.write("x")
        return i % 3 > 0

    loader = DataLoader(numbers(90).filter(keep).to_map_dataset(), batch_size=None, num_workers=2)
    assert list(iter(loader)) == list(iter(loader)) == [i for i in range(90) if i % 3]
    assert (tmp_path / "calls").read_text() == "x" * 90


@pytest.mark.parametrize("wrap", [iter, lambda items: IterableWrapper(items, deepcopy=False)])
def test_a_generator_that_failed_is_not_taken_for_a_shorter_one(wrap):
    mapped = IterToMapConverter(wrap(item for item in [1, threading.Lock(), 3]))
    with pytest.raises(cp.CorpusError, match="Record 1"):
        len(mapped)
    with pytest.raises(cp.CacheError, match="written whole"):
        len(mapped)


def test_a_type_error_in_a_reader_is_not_hidden_by_list():
    class Mistaken(cp.DatasetReader):
        def read_raw_data(self, path):
            yield len(5)

        deserialize_raw_data = make_instance = dict

    with pytest.raises(cp.CacheError, match="has no len") as caught:
        list(Mistaken().read("anything"))
    assert isinstance(caught.value.__cause__, TypeError)


def test_spools_are_deleted(tmp_path):
    script = """if True:
        import gc, os, pathlib
        from corpuspipes.datapipes import IterToMapConverter
        kept, dropped = IterToMapConverter(range(9)), IterToMapConverter(range(9))
        files = lambda: {path for path in pathlib.Path(os.environ["TMPDIR"]).rglob("*") if path.is_file()}
        len(kept); before = files(); len(dropped)
        assert files() != before
        del dropped; gc.collect()
        assert files() == before
    """
    python("-c", script, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert not files_in(tmp_path)


def test_checkpoints_are_stored_once(file, torch_home):
    files = file("a\nb\n")
    len(files.read_lines())
    built = checkpoint_file(torch_home).stat()
    assert len(files.read_lines()) == 2
    assert checkpoint_file(torch_home).stat()[:7] == built[:7]


def test_a_changed_file_is_indexed_again(file, tmp_path, torch_home):
    text = "abc\n" * 100_000
    assert len(file(text).read_lines()) == 100_000
    # The same size, and a change between the sampled places.
    assert len(file(text[:20_001] + "\n" + text[20_002:]).read_lines()) == 100_001
    before = (tmp_path / "data.txt").stat()
    files = file("\n" + text[1:20_001] + "\n" + text[20_002:])
    os.utime(tmp_path / "data.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(files.read_lines()) == 100_002
    assert checkpoint_file(torch_home)


def test_damaged_checkpoints_are_rebuilt(file, torch_home):
    lines = ["x" * (i % 7) + str(i) for i in range(100)]
    files = file("\n".join(lines))
    len(files.read_lines())
    path = checkpoint_file(torch_home)
    good, pick = path.read_bytes(), random.Random(0)
    flipped = [good[:i] + bytes([good[i] ^ 1 << pick.randrange(8)]) + good[i + 1 :] for i in range(len(good))]
    zeroed = [good[:i] + bytes(100) + good[i + 100 :] for i in range(0, len(good) - 100, 7)]
    other_version = good.replace(b"checkpoints 1", b"checkpoints 0")
    for number, bad in enumerate([b"", good[:-1], good[:200], good + b"x", other_version, *flipped, *zeroed]):
        path.unlink()
        path.write_bytes(bad)
        mapped = files.read_lines().to_map_dataset()
        assert (mapped.__getitems__(range(100)) if number % 2 else [mapped[i] for i in range(100)]) == lines
        assert path.read_bytes() == good


def test_globs_and_lists(file, tmp_path, monkeypatch):
    for name in ("b/x.txt", "a/x.txt", "a-2/x.txt", "a/deep/y.txt", "[a].txt"):
        file(name, f"corpus/{name}")
    monkeypatch.chdir(tmp_path / "corpus")
    pipe = cp.files(["b/x.txt", "*/**/*.txt", "[a].txt", "b/x.txt"], index_dir="a").read_lines()
    monkeypatch.chdir(tmp_path)
    assert_records(pipe, ["b/x.txt", "a/deep/y.txt", "a/x.txt", "a-2/x.txt", "[a].txt", "b/x.txt"])
    assert len(cp.files("corpus/a/**", index_dir="corpus/a").read_lines()) == 2
    with pytest.raises(FileNotFoundError, match=r"\*.csv"):
        len(cp.files("*.csv").read_lines())
    with pytest.raises(cp.CorpusError, match="glob"):
        len(cp.files("corpus").read_lines())


def test_a_copy_in_a_worker_refuses_files_that_changed_since(file, tmp_path):
    file("1\n", "b.txt")
    mapped = cp.files(tmp_path / "*.txt").read_lines().to_map_dataset()
    len(mapped)
    pickled = pickle.dumps(mapped)
    file("0\n", "a.txt")
    with pytest.raises(cp.FileChanged, match=r"a\.txt"):
        pickle.loads(pickled)[0]


def test_parallel_text(file):
    german, english = file("eins\nzwei\n", "de").read_lines(), file("one\n", "en").read_lines()
    assert_records(german.take(1).zip(english), [("eins", "one")])
    with pytest.raises(cp.ParseError, match=r"de has 2, .*en has 1"):
        next(iter(german.zip(english)))


def test_ten_thousand_files_under_256_descriptors(big_folder):
    for i in range(10_000):
        (big_folder / f"{i:05}.txt").write_text(f"{2 * i}\n{2 * i + 1}")

    def read():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        cp.files(big_folder / "00*.txt", index_dir=big_folder).read_lines().build_index(workers=4)
        # On files this small, more threads only wait for each other.
        pipe = cp.files(big_folder / "*.txt", index_dir=big_folder).read_lines().map(int).build_index(workers=1)
        assert list(pipe) == sorted(pipe.shuffle()) == list(range(20_000))
        return len(pickle.dumps(pipe.to_map_dataset()))

    assert Child(read).result() < 3000


def test_a_file_over_four_gigabytes(big_folder):
    with open(big_folder / "sparse", "wb") as output:
        for i in range(1, 131):
            output.seek(i << 25)
            output.write(b"\n")
        output.write(b"".join(b"%d\n" % i for i in range(100)))
    pipe = cp.files(big_folder / "sparse").read_lines().skip(144).map(int)
    assert_records(pipe, list(range(14, 100)))


def test_more_records_than_32_bits_count(numbers):
    pipe = numbers(2**20)
    for _ in range(3):
        pipe = pipe.concat(*[pipe] * 16)
    assert len(pipe) == 17**3 * 2**20 > 2**32
    assert list(pipe.skip(len(pipe) - 20)) == list(range(2**20 - 20, 2**20))
    mixed = cp.mix([pipe, pipe], [0.123456789012, 0.2]).shuffle(seed=1)
    tail, mapped = list(mixed.skip(len(mixed) - 30)), mixed.to_map_dataset()
    assert tail == [mapped[i] for i in range(-30, 0)]
