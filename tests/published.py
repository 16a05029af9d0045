"""Published tokenizers. The suite reaches no hub, so `python -m tests.published` fetches them beforehand."""

import copy
import os
from functools import cache

from tests.helpers import ROOT

FOLDER = ROOT / ".tokenizers"
NAMES = {
    "gpt2": "openai-community/gpt2",
    "bert": "google-bert/bert-base-cased",
    "roberta": "FacebookAI/roberta-base",
    "t5": "google-t5/t5-small",
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


@cache
def tokenizer(name):
    import pytest
    from transformers import AutoTokenizer

    if not (FOLDER / name).is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs python -m tests.published")
    return AutoTokenizer.from_pretrained(FOLDER / name)


def changed(name, **settings):
    own = copy.copy(tokenizer(name))
    for key, value in settings.items():
        setattr(own, key, value)
    return own


if __name__ == "__main__":
    from transformers import AutoTokenizer

    for name, published in NAMES.items():
        AutoTokenizer.from_pretrained(published).save_pretrained(FOLDER / name)
