"""Records as JSON lines."""

import json
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.tokens import IDS

_CONTROLS = re.compile("[\x7f-\x9f]")  # JSON lets these stand, and a terminal obeys some.


def as_json(record: object) -> str:
    text = json.dumps(record, ensure_ascii=False, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def decoder(name: str) -> Callable[[Any], Any]:
    """It gives a record with text in place of its ids and of the labels that count."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise CorpusError("--tokenizer needs the package tokenizers. Install it with pip.") from None
    path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
    try:
        tokenizer = Tokenizer.from_file(path) if path.endswith(".json") else Tokenizer.from_pretrained(name)
    except Exception as error:  # It raises nothing narrower.
        raise CorpusError(f"No tokenizer could be loaded from {name} ({error}). Name a tokenizer.json.") from None
    return partial(_decoded, tokenizer)


def _decoded(tokenizer: Any, record: Any) -> Any:
    if isinstance(record, Mapping) and IDS in record:
        has_ids = (name for name in (IDS, "labels") if np.ndim(record.get(name, 0)) == 1)
        return {**record, **{name: _decoded(tokenizer, record[name]) for name in has_ids}}
    if not isinstance(record, list | np.ndarray) or not all(isinstance(token, int | np.integer) for token in record):
        raise CorpusError(f"--tokenizer decodes token ids, and a record is {record!r:.80}. Leave it out.")
    ids = [int(token) for token in record if token >= 0]
    if unknown := [token for token in set(ids) if token >= 2**32 or tokenizer.id_to_token(token) is None]:
        raise CorpusError(f"The tokenizer has no token {unknown[0]}. Name the one that these records were made with.")
    return tokenizer.decode(ids, skip_special_tokens=False)
