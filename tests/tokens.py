"""Token files as other tools write them, and packing and mixing done with plain lists."""

import struct
from fractions import Fraction
from itertools import accumulate

import numpy as np

import corpuspipes as cp


def megatron(path, documents, dtype="uint16", sentence=None):
    """Write `path`.bin and .idx, with each document cut into sequences of `sentence` tokens. Returns the .bin."""
    parts = [[doc[i : i + sentence] for i in range(0, len(doc), sentence)] if sentence else [doc] for doc in documents]
    sizes = np.array([len(sequence) for part in parts for sequence in part], "<i4")
    pointers = (np.cumsum(sizes, dtype="<i8") - sizes) * np.dtype(dtype).itemsize
    bounds = np.array([0, *accumulate(map(len, parts))], "<i8")
    code = {"uint8": 1, "int32": 4, "int64": 5, "uint16": 8}[dtype]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sizes), len(bounds))
    path.with_suffix(".idx").write_bytes(header + sizes.tobytes() + pointers.tobytes() + bounds.tobytes())
    np.array([token for doc in documents for token in doc], dtype).tofile(path.with_suffix(".bin"))
    return path.with_suffix(".bin")


def stored(path, documents, dtype="uint16"):
    return cp.files(megatron(path, documents, dtype), index_dir=path.parent).read_tokens()


def numbered(lengths, first=1):
    """Documents in which no token occurs twice."""
    return [
        list(range(end - length, end))
        for length, end in zip(lengths, [*accumulate([first, *lengths])][1:], strict=True)
    ]


def plain(row):
    return {key: value.tolist() for key, value in row.items()}


def windows(documents, size, pad=0):
    """The rows, and the numbers of the documents in each. With `pad=None` a short last row is dropped."""
    tokens = [(token, number) for number, document in enumerate(documents) for token in document]
    rows, held = [], []
    for start in range(0, len(tokens) if pad is not None else len(tokens) - size + 1, size):
        ids, numbers = map(list, zip(*tokens[start : start + size], strict=True))
        positions, padding = [numbers[:i].count(number) for i, number in enumerate(numbers)], size - len(ids)
        rows.append({"input_ids": ids + [pad] * padding, "position_ids": positions + [0] * padding})
        rows[-1] |= {} if pad is None else {"attention_mask": [1] * len(ids) + [0] * padding}
        held.append(sorted(set(numbers)))
    return rows, held


def pieces_in(row):
    ids, positions = (row[key][: sum(row["attention_mask"])] for key in ("input_ids", "position_ids"))
    starts = [i for i, position in enumerate(positions) if position == 0]
    pieces = [ids[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]
    assert positions == [i for piece in pieces for i in range(len(piece))]
    return pieces


def best_fit(sizes, capacity):
    """How many tokens each row holds, in order of size."""
    rows = []
    for size in sorted(sizes, reverse=True):
        fullest = max((used for used in rows if used + size <= capacity), default=0)
        if fullest:
            rows.remove(fullest)
        rows.append(fullest + size)
    return sorted(rows)


def turns(weights):
    """For ever, whose turn it is. The sources are halved again and again, and each half keeps to its share."""

    def among(sources):
        while len(sources) == 1:
            yield sources[0]
        halves = sources[: len(sources) // 2], sources[len(sources) // 2 :]
        first, second = (sum(Fraction(str(float(weights[source]))) for source in half) for half in halves)
        below, owed = [among(half) for half in halves], 0
        while True:
            due, owed = divmod(owed + second, first + second)
            yield next(below[due])

    return among([source for source, weight in enumerate(weights) if weight])
