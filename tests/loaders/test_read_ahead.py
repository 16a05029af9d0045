"""Reading ahead and in blocks changes nothing that a user can see."""

import os
from itertools import islice

import pytest
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.map import SequenceWrapper

import corpuspipes as cp
from tests.chains import flat


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (3, 0), (2, 2)])
@pytest.mark.parametrize("kind", ["plain", "shuffled", "mixed"])
def test_the_batches_are_those_of_a_loader_that_starts_at_each(numbers, kind, ranks, workers):
    pipe = {
        "plain": numbers(500),
        "shuffled": numbers(500).shuffle(seed=0),
        "mixed": cp.mix([numbers(250), numbers(250, 500)]),
    }[kind]

    def loader(position=0, **options):
        made = cp.ResumableLoader(pipe, 4, rank=ranks - 1, world_size=ranks, collate_fn=list, **options)
        made.load_state_dict(made.state_dict() | {"position": position})
        return made

    batches = list(islice(loader(num_workers=workers), 40))
    assert batches == [next(iter(loader(step * 4 * ranks))) for step in range(40)]


def test_functions_are_not_called_early(numbers):
    seen = []
    plain = numbers(900).map(lambda number: seen.append(number) or number)
    batched = numbers(900).map_batches(lambda batch: seen.extend(batch) or batch, 50, one_to_one=True)
    for pipe in (plain, cp.mix([plain, plain]), batched):
        seen.clear()
        given = []
        for batch in cp.ResumableLoader(pipe, 3, shuffle=True, collate_fn=list):
            given += batch
            assert seen == given


def test_an_error_comes_in_its_own_batch(file):
    pipe = file("".join("{\n" if i == 300 else f"{i}\n" for i in range(900))).read_jsonl()
    order = list(cp.datapipes.IterToMapConverter(range(900)).to_iter_datapipe().shuffle(seed=1))
    loader, given = cp.ResumableLoader(pipe.shuffle(seed=1), 5, collate_fn=list), []
    with pytest.raises(cp.ParseError, match="line 301"):
        given.extend(loader)
    assert flat(given) == order[: order.index(300) // 5 * 5] != []
    assert loader.state_dict()["position"] == len(flat(given))


def test_a_changed_file_is_still_noticed(file, tmp_path):
    pipe = file(("x" * 99 + "\n") * 20_000).read_lines()
    os.utime(tmp_path / "data.txt", (0, 0))
    batches = iter(cp.ResumableLoader(pipe, 32, shuffle=True))
    list(islice(batches, 100))
    file(("y" * 99 + "\n") * 20_000)
    with pytest.raises(cp.FileChanged):
        assert all(set(batch) == {"x" * 99} for batch in batches)


def test_a_dataloader_reads_our_map_a_batch_at_a_time(numbers, monkeypatch):
    monkeypatch.setattr(cp.datapipes.IterToMapConverter, "__getitem__", lambda *_: pytest.fail("one by one"))
    assert list(DataLoader(numbers(5).to_map_dataset(), 3, collate_fn=list)) == [[0, 1, 2], [3, 4]]
    assert not hasattr(DataLoader(SequenceWrapper([1])).dataset, "__getitems__")
