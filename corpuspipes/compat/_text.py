"""torchtext.data.utils."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

__all__ = ["get_tokenizer", "interleave_keys", "ngrams_iterator"]

Tokenizer = Callable[[str], list[str]]

# In this order: a quote goes before a line-break tag is looked for, so `<br "/>` is one too.
_BASIC_ENGLISH = (
    ('"', ""),
    ("<br />", " "),
    *((mark, f" {mark} ") for mark in "'.,()!?"),
    *((mark, " ") for mark in ";:"),
)


def get_tokenizer(tokenizer: str | Tokenizer | None, language: str = "en") -> Tokenizer:
    """A function from a string to its tokens.

    Args:
        tokenizer: None to split at white space, "basic_english", "spacy", or a function, which is returned as it is.
        language: For "spacy", the name of a pipeline, or a language code for that language's plain tokenizer.

    Example:
        >>> get_tokenizer("basic_english")("Red kites!")
        ['red', 'kites', '!']
    """
    if tokenizer is None:
        return str.split
    if callable(tokenizer):
        return tokenizer
    if tokenizer == "basic_english":
        if language != "en":
            raise ValueError(f"basic_english is for language='en', not {language!r}")
        return _basic_english
    if tokenizer == "spacy":
        return partial(_spacy_tokens, _spacy_pipeline(language).tokenizer)
    raise ValueError(f"There is no tokenizer {tokenizer!r}. Pass None, 'basic_english', 'spacy' or a function.")


def _basic_english(line: str) -> list[str]:
    line = line.lower()
    for old, new in _BASIC_ENGLISH:
        line = line.replace(old, new)
    return line.split()


def _spacy_pipeline(language: str) -> Any:
    try:
        spacy = importlib.import_module("spacy")
    except ImportError as error:
        raise ImportError("The 'spacy' tokenizer needs spaCy: pip install spacy") from error
    is_code = len(language) == 2 and language.isalpha()  # spaCy 3 no longer loads a pipeline by such a name.
    return spacy.blank(language) if is_code else spacy.load(language)


def _spacy_tokens(tokenizer: Any, line: str) -> list[str]:
    return [token.text for token in tokenizer(line)]


def ngrams_iterator(token_list: Sequence[str], ngrams: int) -> Iterator[str]:
    """The tokens, then each run of 2, and so on up to `ngrams`, joined by spaces.

    Args:
        token_list: The tokens of one text.
        ngrams: The longest run.

    Example:
        >>> list(ngrams_iterator(["red", "kite"], 2))
        ['red', 'kite', 'red kite']
    """
    yield from token_list
    for size in range(2, ngrams + 1):
        for start in range(len(token_list) - size + 1):
            yield " ".join(token_list[start : start + size])


def interleave_keys(a: int, b: int) -> int:
    """One sort key from two lengths, which keeps pairs together that are alike in both.

    Args:
        a: The length whose bits take the higher places.
        b: The other length.

    Example:
        >>> bin(interleave_keys(0b11, 0b00))
        '0b1010'
    """
    return 2 * int(f"{a:b}", 4) + int(f"{b:b}", 4)  # Binary digits read in base 4 have a free bit between them.
