"""The tokenizers of torchtext.transforms. Each sets up another library's, and takes a string or a list of them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from torch import nn

from corpuspipes._errors import ParseError
from corpuspipes.compat._data_functional import load_sp_model
from corpuspipes.compat._extras import extra
from corpuspipes.compat._functional import each_text
from corpuspipes.compat._utils import PathLike, get_asset_local_path

__all__ = ["BERTTokenizer", "CLIPTokenizer", "GPT2BPETokenizer", "RegexTokenizer", "SentencePieceTokenizer"]

_CLIP_MARKS = ("<|startoftext|>", "<|endoftext|>")
# Where words end, as torchtext has it. To the models' own tokenizers a no-break space is a space too.
_SPACE, _ENDING = r" \t-\r", "'(?:[stmd]|re|ve|ll)"
_CLIP_WORD = rf"{_ENDING}|\p{{L}}+|\p{{N}}|[^ \t\n\f\r\p{{L}}\p{{N}}]+"
_GPT2_WORD = (
    rf"(?:(?<=[{_SPACE}]) )?{_ENDING}| ?(?:\p{{L}}+|\p{{N}}+|[^{_SPACE}\p{{L}}\p{{N}}]+)"
    rf"|[{_SPACE}]+(?![^{_SPACE}])|[{_SPACE}]"
)
_WORD_END = "</w>"


class _Tokenizer(nn.Module):
    is_jitable = False

    def forward(self, input: Any) -> Any:
        return each_text(self._tokens, input)

    def _tokens(self, text: str) -> list[str]:
        raise NotImplementedError


class RegexTokenizer(nn.Module):
    r"""Makes replacements in turn, and gives what then stands between spaces.

    Args:
        patterns_list: Pairs of a pattern and its replacement, in the syntax of the RE2 library.

    Example:
        >>> RegexTokenizer([(r"(\pP)", r" \1 ")])("Red, grey.")
        ['Red', ',', 'grey', '.']
    """

    is_jitable = False

    def __init__(self, patterns_list: Iterable[tuple[str, str]]) -> None:
        super().__init__()
        self._rules = [(pattern, new, _literal(pattern, new)) for pattern, new in patterns_list]
        self.forward("")  # A wrong pattern fails here, and not in a worker.

    def forward(self, line: Any) -> Any:
        texts = each_text(str, [line] if isinstance(line, str) else line)
        for pattern, new, literal in self._rules:
            if literal:
                texts = [text.replace(literal, new) for text in texts]
                continue
            try:  # Arrow has RE2, as torchtext did. Python's own patterns mean other things by \w, $ and [[:alpha:]].
                texts = pc.replace_substring_regex(pa.array(texts, pa.large_string()), pattern, new).to_pylist()
            except pa.ArrowInvalid as error:
                raise ValueError(f"Cannot replace {pattern!r} by {new!r}: {error}. Use RE2's syntax.") from None
        tokens = [list(filter(None, text.split(" "))) for text in texts]
        return tokens[0] if isinstance(line, str) else tokens


def _literal(pattern: str, replacement: str) -> str | None:
    """The one text that a pattern matches, if it is that plain. Arrow compiles a pattern anew at each call."""
    plain = re.fullmatch(r"(?:[^][\\^$.|?*+(){}]|\\[ -/:-@\[-`{-~])+", pattern) and "\\" not in replacement
    return re.sub(r"\\(.)", r"\1", pattern) if plain else None


class SentencePieceTokenizer(_Tokenizer):
    """Gives a SentencePiece model's pieces.

    Args:
        sp_model_path: The path or URL of the model.

    Example:
        >>> "".join(SentencePieceTokenizer("birds.model")("red kite"))
        '▁red▁kite'
    """

    def __init__(self, sp_model_path: PathLike) -> None:
        super().__init__()
        self.sp_model = load_sp_model(get_asset_local_path(sp_model_path))

    def _tokens(self, text: str) -> list[str]:
        return list(self.sp_model.EncodeAsPieces(text))


class _Subwords(_Tokenizer):
    """Gives the numbers of a `tokenizers.Tokenizer` as strings, as torchtext does, or else its tokens."""

    def __init__(self, backend: Any, return_tokens: bool) -> None:
        super().__init__()
        self._backend, self._return_tokens = backend, return_tokens

    def _tokens(self, text: str) -> list[str]:
        return list(map(self._backend.id_to_token if self._return_tokens else str, self._numbers(text)))

    def _numbers(self, text: str) -> list[int]:
        return list(self._backend.encode(text).ids)  # Not `encode_batch`, whose threads do not survive a fork.


class BERTTokenizer(_Subwords):
    """Gives the numbers of BERT's word pieces, as strings. It adds no [CLS] or [SEP].

    Args:
        vocab_path: The path or URL of a file with one token a line.
        do_lower_case: Make the text lower case.
        strip_accents: Remove accents. By default that goes with `do_lower_case`.
        return_tokens: Give the pieces, and not their numbers.
        never_split: Words that keep their case and punctuation, where they stand between spaces.

    Example:
        >>> BERTTokenizer("vocab.txt", return_tokens=True)("Red kites!")
        ['red', 'kite', '##s', '!']
    """

    def __init__(
        self,
        vocab_path: PathLike,
        do_lower_case: bool = True,
        strip_accents: bool | None = None,
        return_tokens: bool = False,
        never_split: Iterable[str] | None = None,
    ) -> None:
        library = _tokenizers_for("BERTTokenizer")
        numbers = {token: number for number, token in enumerate(_text(vocab_path).removesuffix("\n").split("\n"))}
        if "[UNK]" not in numbers:
            raise ParseError(f"{vocab_path} has no line [UNK]. Pass the model's vocab.txt, with one token a line.")
        backend = library.Tokenizer(library.models.WordPiece(numbers, unk_token="[UNK]"))
        backend.normalizer = library.normalizers.BertNormalizer(strip_accents=strip_accents, lowercase=do_lower_case)
        backend.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
        super().__init__(backend, return_tokens)
        self._whole = frozenset(never_split or ())

    def _numbers(self, text: str) -> list[int]:
        numbers = []
        for whole, words in groupby(text.strip().split(" "), self._whole.__contains__):
            if whole:
                numbers += [piece.id for word in words for piece in self._backend.model.tokenize(word)]
            else:
                numbers += super()._numbers(" ".join(words))
        return numbers


class GPT2BPETokenizer(_Subwords):
    """Gives the numbers of GPT-2's or RoBERTa's tokens, as strings.

    Args:
        encoder_json_path: The path or URL of the JSON file that numbers the tokens.
        vocab_bpe_path: The path or URL of the file of merges.
        return_tokens: Give the tokens, and not their numbers.

    Example:
        >>> gpt2 = GPT2BPETokenizer("encoder.json", "merges.txt")
        >>> gpt2.decode(gpt2("Red kites!"))
        'Red kites!'
    """

    SPECIAL_TOKENS_ATTRIBUTES = (
        *(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")),
        "additional_special_tokens",
    )

    def __init__(self, encoder_json_path: PathLike, vocab_bpe_path: PathLike, return_tokens: bool = False) -> None:
        library = _tokenizers_for("GPT2BPETokenizer")
        backend = _byte_pairs(library, _GPT2_WORD, _encoder(encoder_json_path), _merges(vocab_bpe_path))
        backend.decoder = library.decoders.ByteLevel()
        super().__init__(backend, return_tokens)
        self._special: dict[int, str] = {}

    def add_special_tokens(self, special_tokens_dict: Mapping[str, str | Sequence[str]]) -> int:
        """Keep these tokens whole, and return how many needed a new number. Each absorbs a space on either side.

        Args:
            special_tokens_dict: A token or a list of them, under each of some keys of `SPECIAL_TOKENS_ATTRIBUTES`.

        Example:
            >>> gpt2 = GPT2BPETokenizer("encoder.json", "merges.txt")
            >>> gpt2.add_special_tokens({"sep_token": "<part>"}), len(gpt2("<part>"))
            (1, 1)
        """
        library, size = _tokenizers_for("GPT2BPETokenizer"), self._backend.get_vocab_size()
        if unknown := set(special_tokens_dict) - set(self.SPECIAL_TOKENS_ATTRIBUTES):  # torchtext's exception type.
            raise AssertionError(f"{sorted(unknown)} are not among the keys {self.SPECIAL_TOKENS_ATTRIBUTES}")
        for _, value in sorted(special_tokens_dict.items(), key=lambda item: not isinstance(item[1], str)):
            for token in [value] if isinstance(value, str) else value:
                self._backend.add_tokens([token])
                self._special[self._backend.token_to_id(token)] = token
        if either := "|".join(map(re.escape, self._special.values())):
            beside = library.Regex(f"[{_SPACE}](?={either})|(?<={either})[{_SPACE}]")
            self._backend.normalizer = library.normalizers.Replace(beside, "")
        return int(self._backend.get_vocab_size() - size)

    def decode(self, tokens: Iterable[str | int]) -> str:
        """The text that these numbers stand for.

        Args:
            tokens: The numbers, as integers or as strings.

        Example:
            >>> gpt2 = GPT2BPETokenizer("encoder.json", "merges.txt")
            >>> gpt2.decode(gpt2("Red kites!"))
            'Red kites!'
        """
        numbers, parts = list(map(int, tokens)), []
        for number in numbers:
            if number < 0 or self._backend.id_to_token(number) is None:  # The library would drop it.
                raise IndexError(f"There is no token {number} among the {self._backend.get_vocab_size():,}")
        for special, group in groupby(numbers, self._special.__contains__):
            run = list(group)
            parts += [self._special[number] for number in run] if special else [self._backend.decode(run)]
        return " ".join(parts)


class CLIPTokenizer(_Subwords):
    """Gives the numbers of CLIP's tokens, as strings. It adds no mark for the start or the end.

    Args:
        merges_path: The path or URL of the file of merges.
        encoder_json_path: The path or URL of the JSON file that numbers the tokens. By default the merges do.
        num_merges: How many merges to use, if there is no JSON file. By default, all.
        return_tokens: Give the tokens, and not their numbers.

    Example:
        >>> CLIPTokenizer("merges.txt", return_tokens=True)("A!")
        ['a</w>', '!</w>']
    """

    def __init__(
        self,
        merges_path: PathLike,
        encoder_json_path: PathLike | None = None,
        num_merges: int | None = None,
        return_tokens: bool = False,
    ) -> None:
        library = _tokenizers_for("CLIPTokenizer")
        merges, letters = _merges(merges_path), sorted(library.pre_tokenizers.ByteLevel.alphabet())
        letters += [letter + _WORD_END for letter in letters]
        if encoder_json_path:
            numbers = _encoder(encoder_json_path)
            merges = merges[: len(numbers) - len(letters) - len(_CLIP_MARKS)]
        else:
            merges = merges[: num_merges or None]
            numbers = {token: n for n, token in enumerate([*letters, *map("".join, merges), *_CLIP_MARKS])}
        backend = _byte_pairs(library, _CLIP_WORD, numbers, merges, end_of_word_suffix=_WORD_END)
        backend.add_tokens(list(_CLIP_MARKS))
        super().__init__(backend, return_tokens)

    def _numbers(self, text: str) -> list[int]:
        return super()._numbers(text.lower().strip())


def _tokenizers_for(user: str) -> Any:
    """The library. Its version 1 has dropped steps that these tokenizers are made of."""
    library = extra("tokenizers", user)
    if not library.__version__.startswith("0."):
        raise ImportError(
            f"{user} needs tokenizers before version 1, and {library.__version__} is installed: "
            'pip install "corpuspipes[tokenizers]"'
        )
    return library


def _text(place: PathLike) -> str:
    try:
        return Path(get_asset_local_path(place)).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ParseError(f"{place} is not UTF-8 text ({error}). Unpack it, or save it as UTF-8.") from None


def _encoder(place: PathLike) -> dict[str, int]:
    try:
        return dict(json.loads(_text(place)))
    except json.JSONDecodeError as error:
        raise ParseError(f"{place} is not JSON ({error}). Check the order of the arguments.") from None


def _merges(place: PathLike) -> list[tuple[str, ...]]:
    lines = _text(place).split("\n")
    has_title = not re.fullmatch(rf"\S \S({_WORD_END})?\s*", lines[0])  # The first merge can only join two letters.
    merges = [tuple(line.split()) for line in lines[has_title:] if line.strip()]
    if wrong := next((merge for merge in merges if len(merge) != 2), None):
        raise ParseError(f"{place} has the line {' '.join(wrong)[:80]!r}. A file of merges has two tokens a line.")
    return merges


def _byte_pairs(library: Any, word: str, numbers: dict[str, int], merges: list[tuple[str, ...]], **options: str) -> Any:
    """A tokenizer that merges the bytes within each match of `word`."""
    if lost := next((token for merge in merges for token in (*merge, "".join(merge)) if token not in numbers), None):
        raise ParseError(f"The file of merges uses the token {lost!r}, which has no number. Use one model's files.")
    # With no token for the unknown, a letter that has no number would be dropped. With an absent one it is an error.
    backend = library.Tokenizer(library.models.BPE(numbers, merges, unk_token="<a letter with no number>", **options))
    steps = library.pre_tokenizers
    words = steps.Split(library.Regex(word), "removed", invert=True)
    backend.pre_tokenizer = steps.Sequence([words, steps.ByteLevel(add_prefix_space=False, use_regex=False)])
    return backend
