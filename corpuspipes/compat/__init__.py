"""torchtext beyond its datasets, and `install`, which lends it the old name. Most of it is imported on first use."""

from corpuspipes.compat._data_functional import to_map_style_dataset
from corpuspipes.compat._install import install
from corpuspipes.compat._text import get_tokenizer, ngrams_iterator
from corpuspipes.compat._vocab import Vocab, build_vocab_from_iterator, vocab

__all__ = [
    "Vocab",
    "build_vocab_from_iterator",
    "get_tokenizer",
    "install",
    "ngrams_iterator",
    "to_map_style_dataset",
    "vocab",
]
