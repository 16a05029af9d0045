"""Random training runs, each beside plain lists: a chain of tokens, a loader, ranks, workers and a history of resumes.

test_runs.py tries a few, and `python -m tests.random_runs 3000` many.
"""

import gzip
import json
import logging
import random
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import corpuspipes as cp
from tests.helpers import on_ranks
from tests.tokens import numbered, stored, turns, windows

EPOCHS = 3
SPAN = 10_000  # Source n has the tokens from n * SPAN on, and none twice.


def ids_in(text):
    return list(map(int, text.split()))


def is_kept(document):
    return document[0] % 5 != 0


def corpus(folder):
    """For each source, its documents and a pipe over each way to store them."""
    made = []
    for number, count in enumerate([40, 23, 7]):
        documents = numbered(random.Random(number).choices(range(1, 12), k=count), number * SPAN + 1)
        for part in range(4):
            some = documents[count * part // 4 : count * (part + 1) // 4]
            text = "".join(" ".join(map(str, document)) + "\n" for document in some).encode()
            Path(folder, f"{number}-{part}.txt").write_bytes(text)
            Path(folder, f"{number}-{part}.gz").write_bytes(gzip.compress(text))
        texts = [cp.files(f"{folder}/{number}-*.{end}", index_dir=folder).read_lines() for end in ("txt", "gz")]
        pipes = [each.tokenize(ids_in) for each in texts]
        pipes += [
            pipes[0].save(Path(folder, f"saved{number}"), version="1"),
            stored(Path(folder, f"t{number}"), documents),
        ]
        made.append((documents, pipes))
    return made


@dataclass
class Model:
    """A pipe, and what a plain read must give: each record as the tuple of its tokens."""

    pipe: object
    records: list
    steps: list
    is_ordered: bool = True  # Otherwise the order differs.
    is_exact: bool = True  # Otherwise the same tokens are cut into other records.
    is_laned: bool = False
    sources: dict = field(default_factory=dict)  # Of a mix, by their numbers.

    def then(self, step, pipe, records=None, **changes):
        changes |= {"pipe": pipe, "records": self.records if records is None else records, "steps": [*self.steps, step]}
        return Model(**vars(self) | changes)


def shuffled(pick, model):
    if pick.random() < 0.5:
        return model.then("shuffle", model.pipe.shuffle(), is_ordered=False)
    return model.then("blocks", model.pipe.shuffle(by="blocks", window=2), is_ordered=False, is_laned=True)


def documents_of(pick, documents, pipes):
    model = Model(pipes[way := pick.randrange(4)], list(map(tuple, documents)), [way])
    if pick.random() < 0.2:
        kept = model.pipe.filter(is_kept).to_map_dataset().to_iter_datapipe()
        model = model.then("filter", kept, list(filter(is_kept, model.records)))
    if pick.random() < 0.3:
        model = model.then("skip", model.pipe.skip(2), model.records[2:])
    if pick.random() < 0.2:  # The rest of a shuffle, whose held-out records must never come.
        whole = shuffled(pick, model)
        held_out = set(map(tuple, whole.pipe.take(2)))
        model = whole.then("held out", whole.pipe.skip(2), [one for one in model.records if one not in held_out])
    return model


def packed(pick, model):
    size, how = pick.choice([5, 16]), pick.choice(["windows", "whole"])
    if how == "whole":
        pieces = [one[at : at + size] for one in model.records for at in range(0, len(one), size)]
        return model.then(how, model.pipe.pack(size, whole=True), pieces, is_exact=False, is_ordered=False)
    rows = list(map(tokens_in, windows(model.records, size)[0]))
    return model.then(how, model.pipe.pack(size), rows, is_exact=model.is_ordered)


def mixed(pick, sources):
    names = {number: f"source {number}" for number in sources}
    lengths = [len(model.records) for model in sources.values()]
    phases = [(pick.randint(1, 45), pick.choices([1, 2, 5], k=len(sources))) for _ in range(pick.randint(1, 2))]
    options = pick.choice([{}, {"weights": phases[0][1]}, {"phases": phases}])
    if "phases" in options:
        order = [turn for length, weights in phases for turn in islice(turns(weights), length)]
    else:
        order = []
        for turn in turns(options.get("weights", lengths)):
            if order.count(turn) == lengths[turn]:
                break
            order.append(turn)
    models = list(sources.values())
    records = [models[turn].records[order[:at].count(turn) % lengths[turn]] for at, turn in enumerate(order)]
    pipe = cp.mix({names[number]: model.pipe for number, model in sources.items()}, **options)
    traits = all(model.is_ordered for model in models), True, any(model.is_laned for model in models)
    return Model(pipe, records, [[model.steps for model in models], options], *traits, sources)


def random_model(pick, sources):
    def source(number):
        return documents_of(pick, *sources[number])

    def perhaps_shuffled(model):
        return shuffled(pick, model) if pick.random() < 0.4 else model

    if pick.random() < 0.5:
        model = source(0)
        if pick.random() < 0.3:
            other = source(1)
            traits = {"is_ordered": model.is_ordered and other.is_ordered, "is_laned": model.is_laned or other.is_laned}
            model = model.then(other.steps, model.pipe + other.pipe, model.records + other.records, **traits)
        model = perhaps_shuffled(model)
        if pick.random() < 0.2:
            options = pick.choice([{"batch_size": 3}, {"max_tokens": 20}])
            buckets = model.pipe.bucket_by_length(**options, pool_size=9)
            seeking = buckets if isinstance(buckets, cp.Records) else buckets.to_map_dataset().to_iter_datapipe()
            return model.then(options, seeking, is_exact=False, is_ordered=False)
        return perhaps_shuffled(packed(pick, model)) if pick.random() < 0.6 else model
    parts = {number: source(number) for number in pick.sample(range(3), pick.randint(1, 3))}
    for number, model in parts.items():
        if model.is_ordered and pick.random() < 0.4:
            rows = list(map(tokens_in, windows(model.records, 6)[0]))
            model = model.then("pack", model.pipe.pack(6), rows)
        parts[number] = perhaps_shuffled(model)
    model = mixed(pick, parts)
    return perhaps_shuffled(model.then("map", model.pipe.map(unchanged)) if pick.random() < 0.3 else model)


def unchanged(record):
    return record


def tokens_in(record):
    if isinstance(record, dict):
        return tuple(map(int, record["input_ids"][: sum(map(int, record["attention_mask"]))]))
    return tuple(chain.from_iterable(record) if isinstance(record[0], list) else record)


def collated(records):
    return list(map(tokens_in, records))


def assert_epochs(model, epochs, shuffle):
    """Each epoch's records, in any order, are those of the model."""
    taken = Counter()
    for records in epochs:
        if not model.sources:
            assert Counter(chain(*records)) == Counter(chain(*model.records))
            assert not model.is_exact or Counter(records) == Counter(model.records)
        taken.update(records)
        for number, source in model.sources.items():
            own, due = ([one for one in each if one[0] // SPAN == number] for each in (records, model.records))
            assert len(own) == len(due) and set(own) <= set(source.records)
            if not shuffle and source.is_ordered and model.steps[-1] not in ("shuffle", "blocks"):
                assert Counter(own) == Counter(due)
                continue
            times = [taken[one] for one in source.records]
            assert max(times) - min(times) <= 1, "a record came again before another had come"
            assert len(own) > len(source.records) or len(set(own)) == len(own)


def interleaved(steps):
    return [record for step in steps for batch in step for record in batch]


def with_resumable(pick, model, shuffle):
    """Every resume has other ranks, workers and batch sizes. Returns each epoch's records."""
    seed, state, epochs, log = pick.randrange(99), None, [[] for _ in range(EPOCHS)], []
    alone = cp.ResumableLoader(model.pipe, 1000, shuffle, seed=seed, collate_fn=collated)
    unbroken = [list(chain(*alone)) for _ in range(EPOCHS)]
    assert shuffle or not model.is_ordered or unbroken == [model.records] * EPOCHS
    while (epoch := state["epoch"] if state else 0) < EPOCHS:
        count, size, even = pick.randint(1, 4), pick.randint(1, 5), pick.choice([None, "share", "pad"])
        options = {"seed": seed, "world_size": count, "even": even, "num_workers": 2 * (pick.random() < 0.04)}
        ranks = [
            cp.ResumableLoader(model.pipe, size, shuffle, rank=n, collate_fn=collated, **options) for n in range(count)
        ]
        for loader in ranks if state else ():
            loader.load_state_dict(json.loads(json.dumps(state)))
        start = state["position"] if state else 0
        left = len(unbroken[epoch]) - start
        steps = pick.choice([None, pick.randint(0, max(left // (count * size) - 2, 0))])
        batches = [list(islice(loader, steps)) for loader in ranks]
        state = ranks[0].state_dict()
        assert all(loader.state_dict() == state for loader in ranks)
        assert even is None or len(set(map(len, batches))) == 1
        got = Counter(interleaved(batches))
        if padding := got.total() - left if steps is None else 0:
            assert even and 0 < padding < count
            rest = Counter(unbroken[epoch]) - Counter(epochs[epoch])
            assert not rest - got and set(got) <= set(unbroken[epoch])
            got = rest
        assert model.is_laned or got == Counter(unbroken[epoch][start : start + got.total()])
        epochs[epoch] += got.elements()
        log += [(epoch, batch) for batch in batches[0]]
    assert list(map(Counter, epochs)) == list(map(Counter, unbroken))
    if "filter" not in str(model.steps) and model.is_exact:
        assert_located(ranks[0], [batch for number, batch in log if number == EPOCHS - 1], pick)
    return epochs


def assert_located(loader, batches, pick):
    """A file's name tells the source. Rank 0 has a batch at each step."""
    step = pick.randrange(len(batches))
    found = [{Path(file).name.lstrip("t")[0] for file, _ in origins} for origins in loader.locate(step, EPOCHS - 1)]
    assert found == [{str(token // SPAN) for token in record} for record in batches[step]]


def with_dataloader(pick, model, shuffle):
    workers, ranks = pick.choice([0, 0, 0, 2]), pick.choice([1, 1, 1, 2])
    options = {"num_workers": workers, "persistent_workers": bool(workers and pick.random() < 0.5)}

    def read():
        loader = DataLoader(model.pipe, 3, shuffle, collate_fn=collated, **options)
        return [list(chain(*loader)) for _ in range(EPOCHS)]

    return [list(chain(*shares)) for shares in zip(*on_ranks(2, read), strict=True)] if ranks > 1 else read()


def with_stateful(pick, model, shuffle):
    state, epochs, workers = None, [], 2 * (pick.random() < 0.1)
    for _ in range(EPOCHS):
        epochs.append([])
        for steps in (pick.randint(0, 3), None):
            loader = StatefulDataLoader(model.pipe, 2, shuffle, num_workers=workers, collate_fn=collated)
            loader.load_state_dict(state or {})
            batches = list(islice(loader, steps))
            epochs[-1] += chain(*batches)
            state = loader.state_dict()
            if steps is not None and len(batches) < steps:
                break
    return epochs


def check(folder, seeds):
    warnings.simplefilter("ignore")
    logging.getLogger("torchdata").setLevel(logging.ERROR)  # It tells of each replay.
    sources = corpus(folder)
    for seed in seeds:
        pick = random.Random(seed)
        torch.manual_seed(seed)
        model, shuffle = random_model(pick, sources), pick.choice([None, True])
        read = pick.choice([with_resumable, with_resumable, with_dataloader, with_stateful])
        try:
            assert_epochs(model, read(pick, model, shuffle), shuffle)
        except Exception as error:
            error.add_note(f"Seed {seed}: {read.__name__}, shuffle={shuffle}, {model.steps}")
            raise


if __name__ == "__main__":
    total, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    with tempfile.TemporaryDirectory() as folder:
        check(folder, range(first, first + total))
    print(f"{total} runs gave their lists' records")
