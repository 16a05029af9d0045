"""torchtext.data.functional. What it returns is made with `partial`, so that it pickles."""

import os
import re
import string
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from corpuspipes._errors import ParseError
from corpuspipes.compat._extras import extra
from corpuspipes.compat._utils import PathLike
from corpuspipes.datapipes import IterToMapConverter

__all__ = [
    "custom_replace",
    "filter_wikipedia_xml",
    "generate_sp_model",
    "load_sp_model",
    "numericalize_tokens_from_iterator",
    "sentencepiece_numericalizer",
    "sentencepiece_tokenizer",
    "simple_space_split",
    "to_map_style_dataset",
]

T = TypeVar("T")
OverLines = Callable[[Iterable[str]], Iterator[T]]


def to_map_style_dataset(iter_data: Iterable[T]) -> IterToMapConverter[T]:
    """Random access to any iterable, without holding its records in memory.

    Args:
        iter_data: The records.

    Example:
        >>> to_map_style_dataset(iter(["red", "kite"]))[1]
        'kite'
    """
    dataset = IterToMapConverter(iter_data)
    len(dataset)  # torchtext reads the source at once, and scripts go on to change what it depends on.
    return dataset


def generate_sp_model(
    filename: PathLike, vocab_size: int = 20000, model_type: str = "unigram", model_prefix: PathLike = "m_user"
) -> None:
    """Train a SentencePiece model, and write it to `<model_prefix>.model` and `<model_prefix>.vocab`.

    Args:
        filename: A text file with one sentence a line.
        vocab_size: The number of pieces.
        model_type: "unigram", "bpe", "char" or "word".
        model_prefix: The path of the two files, without their suffixes.

    Example:
        >>> generate_sp_model("birds.txt", vocab_size=24, model_type="bpe", model_prefix="small")
        >>> load_sp_model("small.model").GetPieceSize()
        24
    """
    extra("sentencepiece", "generate_sp_model").SentencePieceTrainer.train(
        input=os.fspath(filename), vocab_size=vocab_size, model_type=model_type, model_prefix=os.fspath(model_prefix)
    )


def load_sp_model(spm: PathLike | BinaryIO) -> Any:
    """A SentencePiece model, as a `sentencepiece.SentencePieceProcessor`.

    Args:
        spm: The model's path, or its file, opened as binary.

    Example:
        >>> model = load_sp_model("birds.model")
        >>> model.DecodeIds(model.EncodeAsIds("red kite"))
        'red kite'
    """
    library = extra("sentencepiece", "A SentencePiece model")
    if not isinstance(spm, str | os.PathLike) and not hasattr(spm, "readinto"):
        raise TypeError(f"spm must be a path or a file opened with 'rb', not a {type(spm).__name__}")
    data = Path(spm).read_bytes() if isinstance(spm, str | os.PathLike) else spm.read()
    model = library.SentencePieceProcessor(out_type=str)  # torchtext's `Encode` gives pieces.
    try:
        model.LoadFromSerializedProto(data)
    except (RuntimeError, ValueError) as error:
        raise ParseError(f"{spm} is not a SentencePiece model ({error}). Pass the file that ends in .model.") from None
    return model


def sentencepiece_tokenizer(sp_model: Any) -> OverLines[list[str]]:
    """A function that takes lines, and yields the pieces of each.

    Args:
        sp_model: What `load_sp_model` gave.

    Example:
        >>> pieces = sentencepiece_tokenizer(load_sp_model("birds.model"))
        >>> ["".join(line) for line in pieces(["red kite"])]
        ['▁red▁kite']
    """
    return partial(_encoded, sp_model, "EncodeAsPieces")


def sentencepiece_numericalizer(sp_model: Any) -> OverLines[list[int]]:
    """A function that takes lines, and yields the numbers of each one's pieces.

    Args:
        sp_model: What `load_sp_model` gave.

    Example:
        >>> model = load_sp_model("birds.model")
        >>> [model.DecodeIds(line) for line in sentencepiece_numericalizer(model)(["red kite"])]
        ['red kite']
    """
    return partial(_encoded, sp_model, "EncodeAsIds")


def _encoded(model: Any, method: str, txt_iter: Iterable[str]) -> Iterator[Any]:
    return map(getattr(model, method), txt_iter)


def custom_replace(replace_pattern: Iterable[tuple[str, str]]) -> OverLines[str]:
    r"""A function that takes lines, and yields each with some replacements made in turn.

    Args:
        replace_pattern: Pairs of a pattern and its replacement, as `re.sub` takes them.

    Example:
        >>> list(custom_replace([(r"\d", "#"), ("#+", "N")])(["42 kites"]))
        ['N kites']
    """
    return partial(_replaced, [(re.compile(pattern), replacement) for pattern, replacement in replace_pattern])


def _replaced(rules: list[tuple[re.Pattern[str], str]], txt_iter: Iterable[str]) -> Iterator[str]:
    for text in txt_iter:
        for pattern, replacement in rules:
            text = pattern.sub(replacement, text)
        yield text


def simple_space_split(iterator: Iterable[str]) -> Iterator[list[str]]:
    """The words of each line.

    Args:
        iterator: The lines.

    Example:
        >>> list(simple_space_split(["red  kite"]))
        [['red', 'kite']]
    """
    return (line.split() for line in iterator)


def numericalize_tokens_from_iterator(
    vocab: Any, iterator: Iterable[Iterable[str]], removed_tokens: Container[str] | None = None
) -> Iterator[Iterator[int]]:
    """For each list of tokens, an iterator over their numbers.

    Args:
        vocab: A `Vocab`, or a dict from each token to its number.
        iterator: The lists of tokens.
        removed_tokens: Tokens to leave out.

    Example:
        >>> [list(ids) for ids in numericalize_tokens_from_iterator({"kite": 7}, [["a", "kite"]], {"a"})]
        [[7]]
    """
    unwanted = () if removed_tokens is None else removed_tokens
    return ((vocab[token] for token in tokens if token not in unwanted) for tokens in iterator)


# The steps by which Matt Mahoney made text8 and fil9 from Wikipedia, in torchtext's order.
_WITHOUT_MARKUP = custom_replace(
    [
        ("<.*>", ""),
        *((f"&{name};", sign) for name, sign in zip(("amp", "lt", "gt"), "&<>", strict=True)),
        *((markup, "") for markup in ("<ref[^<]*</ref>", "<[^>]*>")),
        (r"(?<=\[)http:[^] ]*", ""),
        *((rf"\|{layout}", "") for layout in ("thumb", "left", "right", r"\d+px")),
        (r"\[\[image:[^][]*\|", ""),
        (r"\[\[category:[^]]*]]", "[[$1]]"),  # torchtext leaves Perl's $1 as it is, so a category reads "one".
        (r"\[\[[-a-z]*:[^]]*]]", ""),
        (r"\[\[[^]|]*\|", "[["),
        *((markup, "") for markup in ("{{[^}]*}}", "{[^}]*}", "[][]")),
        ("&[^;]*;", " "),
    ]
)
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SPELLED = str.maketrans(string.ascii_uppercase, string.ascii_lowercase) | {
    ord(str(digit)): f" {name} " for digit, name in enumerate(_DIGITS)
}


def filter_wikipedia_xml(text_iterator: Iterable[str]) -> Iterator[str]:
    """The lines of a Wikipedia dump as lower-case words, without markup, redirects and empty lines.

    Args:
        text_iterator: The lines, such as EnWik9's.

    Example:
        >>> list(filter_wikipedia_xml(["<id>7</id>", "The [[Milvus|Kite]] lays 3 eggs."]))
        ['the kite lays three eggs']
    """
    for line in _WITHOUT_MARKUP(line for line in text_iterator if not re.search("#(redirect|REDIRECT)", line)):
        # A line break joins two words if anything but a letter follows it, as in torchtext.
        if words := re.findall("[a-z]+", re.sub("\n[^a-z\n]+", "", line.translate(_SPELLED))):
            yield " ".join(words)
