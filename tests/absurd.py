"""Puts absurd numbers into loader states, manifests, recipes and Megatron's index, under a cap on memory.

Each reader must refuse with an error of ours, or give right records. `python -m tests.absurd 20000` is the long form.
"""

import base64
import json
import random
import re
import shutil
import sys
import tempfile
import warnings
import zlib
from itertools import islice
from pathlib import Path

import corpuspipes as cp
from tests.helpers import capped, files_in
from tests.tokens import megatron, numbered

NUMBERS = [0, 1, 2, -1, 7, 10**4, 10**8, 2**31, 2**40, 2**55, 2**63 - 1, 2**63, 10**30, -(10**30)]
DOCUMENTS = numbered([3, 1, 4, 1, 5, 9, 2, 6] * 8)


def spoilt(pick, text):
    """With another of its numbers."""
    match = pick.choice(list(re.finditer(r"(?<![\w.-])\d+(?![\w.])", text)))
    number = pick.choice([*NUMBERS, int(match[0]) + 1, int(match[0]) - 1, "1e999999999"])
    return f"{text[: match.start()]}{number}{text[match.end() :]}"


def tokens_in(folder):
    return cp.files(megatron(folder / "tokens", DOCUMENTS), index_dir=folder).read_tokens()


def state(folder):
    """A state has no checksum, so another place is as good as the true one."""
    tokens = tokens_in(folder)

    def loader(weight, ranks, earlier=None):
        sources = {"a": tokens.shuffle(by="blocks"), "b": tokens.take(9).shuffle(by="blocks")}
        options = {"rank": 0, "world_size": ranks, "collate_fn": list, "allow_changes": True}
        made = cp.ResumableLoader(cp.mix(sources, {"a": weight, "b": 1}, total=200), 3, **options)
        earlier and made.load_state_dict(earlier)
        assert all(document in DOCUMENTS for batch in islice(made, 3) for document in batch)
        made.usage()
        return made.state_dict()

    sound = loader(3, 3, loader(2, 2))
    words, plans = sound["data"].split(" plans=")
    plans = zlib.decompress(base64.b64decode(plans)).decode()

    def attempt(pick):
        if pick.random() < 0.5:
            text = base64.b64encode(zlib.compress(spoilt(pick, plans).encode())).decode()
            yield (given := sound | {"data": f"{words} plans={text}"}), zlib.decompress(base64.b64decode(text))
        else:
            given = json.loads(spoilt(pick, json.dumps(sound | {"data": words})))
            yield (given := given | {"data": given["data"] + sound["data"].removeprefix(words)})
        loader(pick.choice([3, 4]), 2, given)

    return attempt


def saved_folder(name):
    def prepare(folder):
        tokens = tokens_in(folder).filter(bool)
        tokens.save(folder / "sound")

        def attempt(pick):
            shutil.rmtree(folder / "copy", ignore_errors=True)
            copy = shutil.copytree(folder / "sound", folder / "copy")
            (copy / name).write_text(text := spoilt(pick, (copy / name).read_text()))
            if name == "recipe.json" and pick.random() < 0.7:
                (copy / "manifest.json").unlink()
            yield " ".join(text.split())
            saved = tokens.save(copy) if name == "recipe.json" or pick.random() < 0.3 else cp.load(copy)
            rows = [row["input_ids"][row["attention_mask"] == 1].tolist() for row in saved.pack(50)]
            assert (list(saved), sum(rows, [])) == (DOCUMENTS, sum(DOCUMENTS, []))  # noqa: RUF017 - they are few
            saved.report()

        return attempt

    return prepare


def index(folder):
    """It has no checksum either, so documents may be parted elsewhere."""
    sound = megatron(folder / "tokens", DOCUMENTS[:8], sentence=2).with_suffix(".idx").read_bytes()

    def attempt(pick):
        for path in files_in(folder / "cache"):
            path.unlink()
        place, width = pick.choice([9, 17, 18, 26, *range(34, len(sound) - 7, 4)]), pick.choice([1, 4, 8])
        number = (pick.choice(NUMBERS) % 256**width).to_bytes(width, "little")
        (folder / "tokens.idx").write_bytes(sound[:place] + number + sound[place + width :])
        yield place, number
        documents = cp.files(folder / "tokens.bin", index_dir=folder / "cache").read_tokens()
        assert [token for document in documents for token in document] == list(range(1, 32))

    return attempt


READERS = {
    "state": state,
    "manifest": saved_folder("manifest.json"),
    "recipe": saved_folder("recipe.json"),
    "idx": index,
}


def check(name, folder, seeds):
    """How many were refused."""
    warnings.simplefilter("ignore")
    attempt, refused = READERS[name](folder), 0
    for seed in seeds:
        given = next(steps := attempt(random.Random(seed)))
        try:
            with capped(seconds=2):
                next(steps, None)
        except cp.CorpusError:
            refused += 1
        except BaseException as error:
            error.add_note(f"The {name} of seed {seed}: {given}")
            raise
    return refused


if __name__ == "__main__":
    for name in sys.argv[2:] or READERS:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {check(name, Path(folder), range(count := int(sys.argv[1]) // 4))} of {count} were refused")
