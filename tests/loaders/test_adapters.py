"""How foreign loaders are told of our pipes, and what that leaves alone."""

import re
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader, IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.datapipes.map import SequenceWrapper
from torch.utils.data.graph_settings import apply_sharding
from torchdata.stateful_dataloader import StatefulDataLoader

import corpuspipes as cp
from tests.chains import flat
from tests.helpers import ROOT, on_ranks, python


def test_nothing_looks_at_the_call_stack():
    looks = r"_getframe|currentframe|inspect\.stack|f_back|f_locals|f_globals|walk_stack|extract_stack"
    assert [path.name for path in (ROOT / "corpuspipes").rglob("*.py") if re.search(looks, path.read_text())] == []


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_a_loader_over_other_data_holds_that_data(kind):
    for dataset in (range(5), SequenceWrapper(range(5)), IterableWrapper(range(5)).shuffle().sharding_filter()):
        loader = kind(dataset, 2, False)
        assert getattr(loader.dataset, "_datapipe", loader.dataset) is dataset
        assert torch.cat(list(loader)).tolist() == list(range(5))


_FOREIGN_ORDERS = """
import sys, torch
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata.stateful_dataloader import StatefulDataLoader

def orders():
    torch.manual_seed(0)
    datasets = [range(20), IterableWrapper(range(20)).shuffle().sharding_filter()]
    loaders = [kind(each, 4, True, num_workers=n) for kind in (DataLoader, StatefulDataLoader) for each in datasets
               for n in (0, 1)]
    return [torch.cat(list(loader)).tolist() for loader in loaders for _ in range(2)], torch.rand(1).item()

before = orders()
import corpuspipes
print(before == orders())
"""


def test_the_import_changes_no_order_of_other_data():
    assert python("-c", _FOREIGN_ORDERS, cwd=ROOT).stdout == "True\n"


def test_a_loaders_settings_stay_with_it(numbers):
    pipe = numbers(50)
    shuffled, plain = (iter(DataLoader(pipe, 5, shuffle, collate_fn=list)) for shuffle in (True, False))
    first, second = zip(*zip(shuffled, plain, strict=True), strict=True)
    assert flat(second) == sorted(flat(first)) == list(pipe) != flat(first)


def test_a_subclass_of_dataloader_is_served_on_two_ranks(numbers):
    class Mine(DataLoader):
        def __init__(self, pipe):
            super().__init__(batch_size=3, dataset=pipe, shuffle=True, num_workers=2, collate_fn=list)

        def __iter__(self):
            yield from super().__iter__()

    pipe = numbers(50)
    assert sorted(flat(on_ranks(2, lambda: flat(Mine(pipe))))) == list(range(50))


def test_a_loader_made_of_anothers_dataset_has_its_own_settings(numbers):
    first = DataLoader(numbers(50), 5, True, collate_fn=list)
    second = DataLoader(first.dataset, 5, False, num_workers=2, collate_fn=list)
    assert sorted(flat(second)) == sorted(flat(first)) == list(range(50)) != flat(first)
    assert next(iter(second)) == [0, 2, 4, 6, 8]


class Counting(IterDataPipe):
    per_record = True

    def __init__(self, source):
        self.source, self.seen = source, 0

    def __iter__(self):
        for record in self.source:
            self.seen += 1
            yield record


def test_a_users_stage_keeps_what_it_notes_under_a_loader(numbers):
    stage = Counting(numbers(20))
    assert sorted(flat(DataLoader(stage, 3, True, collate_fn=list))) == list(range(20))
    assert stage.seen == 20


class Stage(IterDataPipe):
    def __init__(self, source, records):
        self.source, self.records = source, records

    def __iter__(self):
        yield from self.records(self)


def test_a_users_stage_may_call_its_pipes_methods(numbers):
    def in_epoch(stage):
        stage.source.set_epoch(3)
        return stage.source

    def shortened(stage):
        stage.source = stage.source.skip(1)
        return stage.source

    def read(pipe, records):
        return flat(DataLoader(Stage(pipe, records), 4, collate_fn=list))

    third = numbers(12).shuffle()
    third.set_epoch(3)
    assert read(numbers(12).shuffle(), in_epoch) == list(third)
    assert read(numbers(12), lambda stage: stage.source.shuffle(seed=1)) == list(numbers(12).shuffle(seed=1))
    assert read(numbers(12), lambda stage: stage.source.select([5, 2])) == [5, 2]
    assert read(numbers(12), shortened) == list(range(1, 12))


class Declared(Counting):
    def __len__(self):
        return 12


class Following(Counting):
    def __len__(self):
        return len(self.source)


def test_a_declared_length_counts_once_for_all_workers(numbers):
    for stage in (Declared(numbers(12)), Following(numbers(12)), Declared(numbers(12)).map(abs)):
        loader = DataLoader(stage, 3, num_workers=2)
        assert len(loader) == len(list(loader)) == 4


def shard_as_torchtext_said(worker):
    info = get_worker_info()
    assert len(info.dataset) in (6, 12)
    apply_sharding(info.dataset, info.num_workers, worker)


@pytest.mark.parametrize("as_map", [False, True])
def test_a_worker_init_fn_finds_the_pipe(numbers, as_map):
    data = numbers(12).to_map_dataset() if as_map else numbers(12)
    loader = DataLoader(data, num_workers=2, worker_init_fn=shard_as_torchtext_said, collate_fn=list)
    assert sorted(flat(loader)) == list(range(12))


def test_a_subclass_that_makes_its_own_iterator_is_served(numbers):
    class Direct(DataLoader):
        def __iter__(self):
            return self._get_iterator()

    pipe = numbers(50)
    first, second = on_ranks(2, lambda: flat(Direct(pipe, 5, True, collate_fn=list)))
    assert sorted(first + second) == list(range(50)) and first != sorted(first)


class Nested(IterDataPipe):
    def __init__(self, first, nest):
        self.first, self.nest = first, nest

    def __iter__(self):
        yield from self.first
        inner = self.nest
        while not isinstance(inner, IterDataPipe):
            (inner,) = inner
        yield from inner


def test_a_pipe_inside_a_users_stage_is_sharded_or_refused(numbers):
    first, second = numbers(5), numbers(5, 9)
    for nest in (second, {second}, [(second,)]):
        assert sorted(flat(DataLoader(Nested(first, nest), num_workers=2, collate_fn=list))) == list(range(9))
    with pytest.raises(cp.CorpusError, match="Keep each pipe in an attribute"):
        DataLoader(Nested(first, [[[second]]]), num_workers=2)


_SKIPS = """
from torch.utils.data import DataLoader
read = []
pipe = cp.files(sys.argv[1]).read_lines().map(lambda line: read.append(int(line)) or int(line))
for loader in (cp.ResumableLoader(pipe, 10), DataLoader(pipe, 10)):
    read.clear()
    rest = skip_first_batches(Accelerator(cpu=True).prepare(loader), 4998)
    print([int(batch[0]) for batch in rest], len(read) < 5000)
"""


@pytest.mark.needs("accelerate")
@pytest.mark.parametrize("step", [1, -1])
def test_either_may_be_imported_first(tmp_path, step):
    (tmp_path / "numbers").write_text("".join(f"{i}\n" for i in range(50_000)))
    imports = ["import sys, corpuspipes as cp", "from accelerate import Accelerator, skip_first_batches"][::step]
    found = python("-c", "\n".join([*imports, _SKIPS]), tmp_path / "numbers", cwd=ROOT)
    assert found.stdout == "[49980, 49990] True\n" * 2


_ANOTHER_VERSION = """
import sys, corpuspipes as cp
import pytorch_lightning.strategies.strategy
from torch.utils.data import DataLoader
print(len(list(DataLoader(range(3)))))
try:
    list(DataLoader(cp.files(sys.argv[1]).read_lines()))
except cp.CorpusError as error:
    print(error)
"""


def test_a_library_that_lacks_what_is_wrapped_stops_only_our_loaders(tmp_path):
    (tmp_path / "pytorch_lightning/strategies").mkdir(parents=True)
    for name in ("__init__", "strategies/__init__", "strategies/strategy"):
        (tmp_path / f"pytorch_lightning/{name}.py").write_text("class Strategy: ...")
    others, ours = python("-c", _ANOTHER_VERSION, ROOT / "README.md", cwd=tmp_path).stdout.splitlines()
    assert others == "3"
    assert "This version of pytorch_lightning lacks" in ours and "process_dataloader" in ours


def test_a_loader_that_lacks_what_is_read_from_it_raises(numbers):
    loader = StatefulDataLoader(numbers(9), 3)
    assert len(list(islice(loader, 1))) == 1
    del loader._initial_iter_for_state_dict
    with pytest.raises(cp.CorpusError, match="This version of torchdata lacks"):
        iter(loader)
