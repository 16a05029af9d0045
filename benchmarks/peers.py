"""The other readers, each used as its own users would use it."""

import csv
import json
import os

import numpy as np


def bare_lines(path):
    with open(path, encoding="utf-8") as file:
        for line in file:
            yield line.rstrip("\n")


def bare_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        for row in csv.reader(file):
            yield int(row[0]), " ".join(row[1:])


def bare_jsonl(path):
    with open(path, encoding="utf-8") as file:
        for line in file:
            yield json.loads(line)


class NemoMethod:
    """Our rendering of how NeMo's TextMemMapDataset indexes and reads. It is not NeMo's code."""

    def __init__(self, path):
        self.text = np.memmap(path, np.uint8, "r")
        self.ends = np.asarray(np.where(self.text == 10)[0].tolist(), np.int64)
        self.files = np.cumsum([len(self.ends)])

    def __len__(self):
        return len(self.ends)

    def __getitem__(self, i):
        file = np.digitize(i, self.files)
        i -= self.files[file - 1] if file else 0
        start = self.ends[i - 1] + 1 if i else 0
        return self.text[start : self.ends[i]].tobytes().decode()


def hugging_face():
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    import datasets

    datasets.disable_progress_bars()
    return datasets.Dataset


def hugging_face_news(path, cache):
    """The texts are joined ahead of time, so that reading does only what Hugging Face does best."""
    table = hugging_face().from_csv(str(path), cache_dir=str(cache), names=["label", "title", "body"], na_filter=False)

    def join(batch):
        return {"text": list(map(" ".join, zip(batch["title"], batch["body"], strict=True)))}

    return table.map(join, batched=True, remove_columns=["title", "body"])


def array_record(lines, path):
    """With the settings that its makers give for random access, and no compression."""
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
    for line in lines:
        writer.write(line.encode())
    writer.close()
    return ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
