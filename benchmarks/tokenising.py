"""From JSON lines to stored tokens and padded batches, with GPT-2's tokenizer, on Python's docstrings."""

import ast
import json
import os
import random
import sysconfig
import tempfile
from collections import deque
from itertools import islice
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import pyarrow as pa
from torch.utils.data import DataLoader

import corpuspipes as cp
from benchmarks import peers
from benchmarks.measure import Reader, Row, added_peak, in_fresh_process, medians, race

OURS, HF = "corpuspipes", "Hugging Face"
_OFFLINE = os.environ.get("HF_HUB_OFFLINE", "0")  # As the user has it, before `peers` sets it for Hugging Face's cases.
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "FASTOKENS_BPE_THREADS": "1", "RAYON_NUM_THREADS": "1"}
_CHATML = (
    "{% for m in messages %}<|endoftext|>{{ m.role }}\n{{ m.content }}<|endoftext|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|endoftext|>assistant\n{% endif %}"
)


def _fetched():
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("openai-community/gpt2").to_str()


def _gpt2(settings=None):
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    with mock.patch.dict(os.environ, HF_HUB_OFFLINE=_OFFLINE):  # The hub's client reads this once, on import.
        backend = Tokenizer.from_str(settings or in_fresh_process(_fetched))
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<|endoftext|>", chat_template=_CHATML)


def _paragraphs():
    """About 1.5 MB of English that every machine has."""
    library, found = Path(sysconfig.get_path("stdlib")), set()
    for path in [*library.glob("*.py"), *library.glob("[a-k]*/*.py")]:
        kinds = ast.Module | ast.ClassDef | ast.FunctionDef
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, kinds):
                found.update(" ".join(text.split()) for text in (ast.get_docstring(node) or "").split("\n\n"))
    return sorted(text for text in found if len(text) > 40 and text.isprintable())


def _written(path, count, record):
    """`record(text, pick)` makes a record, and `text(n)` gives n paragraphs."""
    pick, paragraphs = random.Random(0), _paragraphs()
    records = (record(lambda count: "\n".join(pick.choices(paragraphs, k=count)), pick) for _ in range(count))
    path.write_text("".join(json.dumps(one) + "\n" for one in records))
    return path


def _document(text, pick):
    return {"text": text(pick.randint(6, 26))}


def _bare_loop(engine, path, target):
    """It checks nothing, and keeps no origins."""
    decode = msgspec.json.Decoder(msgspec.defstruct("Document", ["text"])).decode
    schema = pa.schema({"ids": pa.large_list(pa.uint16())})
    with open(path, "rb") as lines, pa.ipc.new_file(target, schema) as writer:
        while texts := [decode(line).text for line in islice(lines, 512)]:
            ids, offsets = engine.encode_batch_flat(texts)
            ids = np.frombuffer(ids, np.uint32).astype(np.uint16)
            writer.write(
                pa.record_batch([pa.LargeListArray.from_arrays(np.frombuffer(offsets, np.int64), ids)], schema)
            )


@mock.patch.dict(os.environ, _ONE_THREAD)
def tokenising(folder, fraction):
    """The slow engines get the first fiftieth of the documents."""
    import fastokens

    dataset, tokenizer, count = peers.hugging_face(), _gpt2(), max(int(200_000 * fraction), 5000)
    large, small = (_written(folder / f"{n}.jsonl", n, _document) for n in (count, count // 50))
    engine = fastokens.Tokenizer.from_json_str(tokenizer.backend_tokenizer.to_str())
    pipes = {
        fast: cp.files(path, index_dir=folder).read_jsonl(columns="text").tokenize(tokenizer, fast=fast)
        for fast, path in ((True, large), (False, small))
    }

    def ours(fast, workers=1):
        with tempfile.TemporaryDirectory(dir=folder) as target:
            return pipes[fast].save(target, workers=workers).num_tokens

    def theirs():
        texts = dataset.from_json(str(small), cache_dir=tempfile.mkdtemp(dir=folder))
        return texts.map(
            lambda batch: tokenizer(batch["text"], return_attention_mask=False), batched=True, remove_columns=["text"]
        )

    saved, table = pipes[True].save(folder / "saved"), theirs()
    if not list(saved.take(len(table))) == list(pipes[False]) == table["input_ids"][:]:
        raise AssertionError("Tokenise and save: the tokens differ")
    runs = {1: lambda: ours(True), 2: lambda: ours(True, 2), "bare": lambda: _bare_loop(engine, large, folder / "bare")}
    runs |= {"plain": lambda: ours(False), HF: theirs}
    tokens = dict.fromkeys(runs, saved.num_tokens) | dict.fromkeys(["plain", HF], pipes[False].num_tokens)
    times = {name: seconds / tokens[name] * 1e9 for name, seconds in medians(runs).items()}
    mapped = os.path.getsize(table.cache_files[0]["filename"]) / tokens[HF]
    return [
        Row("Tokenise and save with `fast`, a token", times[1], "a bare loop", times["bare"], "ns", 0.5),
        Row("Tokenise and save with `fast`, a token", times[1], f"{HF}'s `map`", times[HF], "ns", 25),
        Row("The same with 2 workers", times[2], "1 worker", times[1], "ns", 1.7),
        Row("The same with plain tokenizers", times["plain"], f"{HF}'s `map`", times[HF], "ns", 1),
        Row("Disk, a token", _size(folder / "saved") / tokens[1], f"{HF}'s mapped table", mapped, "B"),
    ]


def _size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def _memory_to_save(settings, path, fast):
    tokens = cp.files(path, index_dir=path.parent).read_text().tokenize(_gpt2(settings), fast=fast)
    deque(cp.files(path.with_name("short.txt")).read_text().tokenize(_gpt2(settings), fast=fast), 0)
    return added_peak(lambda: tokens.save(path.with_name(f"saved-{fast}")))


@mock.patch.dict(os.environ, _ONE_THREAD)
def long_document(folder, fraction):
    settings, text = _gpt2().backend_tokenizer.to_str(), "\n".join(_paragraphs())
    (path := folder / "long.txt").write_text((text * 20)[: int(20e6 * fraction)])
    path.with_name("short.txt").write_text("a")
    for fast, name in ((True, "`fast`"), (False, "plain tokenizers")):
        added = in_fresh_process(_memory_to_save, settings, path, fast)
        ids = 4e-6 * cp.load(folder / f"saved-{fast}").num_tokens
        yield Row(f"Memory to save a document of 20 MB, with {name}", added, "its ids as int32", ids, "MB")


def _chat(text, pick):
    turns = [("user", pick.randint(1, 4)), ("assistant", pick.randint(2, 8))] * pick.randint(1, 3)
    return {"messages": [{"role": role, "content": text(count)} for role, count in turns]}


@mock.patch.dict(os.environ, _ONE_THREAD)
def fine_tuning(folder, fraction):
    from transformers import DataCollatorWithPadding

    dataset, tokenizer = peers.hugging_face(), _gpt2()
    path = _written(folder / "rows.jsonl", int(20_000 * fraction), lambda text, pick: {"text": text(3), "label": 1})
    saved = (
        cp.files(path, index_dir=folder)
        .read_jsonl()
        .tokenize(tokenizer, text="text", keep="label")
        .save(folder / "rows")
    )
    ours = cp.ResumableLoader(saved, 32, shuffle=True, collate_fn=cp.collate_padded(tokenizer.pad_token_id))
    table = dataset.from_json(str(path), cache_dir=str(folder))
    table = table.map(lambda batch: tokenizer(batch["text"]), batched=True, remove_columns=["text"])
    theirs = DataLoader(table, 32, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer))

    def rows_in(batch):
        return [
            ids[mask == 1].numpy().tobytes()
            for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
        ]

    readers = {OURS: Reader(lambda: ours, rows_in), f"{HF} with its collator": Reader(lambda: theirs, rows_in, 5)}
    yield from race("A record of shuffled, padded batches of 32", readers, ordered=False)
    path = _written(folder / "chats.jsonl", int(4000 * fraction), _chat)
    chats = cp.files(path, index_dir=folder).read_jsonl().tokenize_chat(tokenizer).save(folder / "chats")
    yield Row(
        "Disk, a token of a chat with its label", _size(folder / "chats") / chats.num_tokens, "the bound", 6.2, "B", 1
    )


CASES = {"tokenising": tokenising, "long_document": long_document, "fine_tuning": fine_tuning}
