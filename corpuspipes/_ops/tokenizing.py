"""`tokenize`, with one face for every library's tokenizer. None of the libraries is required."""

import copy
import hashlib
import operator
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, Literal

import msgspec

from corpuspipes._arguments import at_least, one_of
from corpuspipes._errors import CorpusError
from corpuspipes._ops.base import Node
from corpuspipes._ops.mapping import MapOneToOne
from corpuspipes._ops.vocabulary import Vocabulary, byte_level_names, marks_of
from corpuspipes._ops.wording import call

_BATCH = 256
_CHARACTERS_AT_ONCE = 1 << 20  # A tokenizer works with some hundred bytes for each token that it gives.


SpecialTokens = Literal["text", "parse"] | None


class _Adapter(ABC):
    controls: Sequence[str] = ()  # The special tokens that it would parse where a text spells them out.

    def added(self) -> list[int]:
        """The tokens of its own that it puts around each text."""
        return self.encode([""])[0]

    def ids(self) -> Mapping[str, int]:
        """Of each token, as `tokenizers` spells it."""
        return {}

    @cached_property
    def _marks(self) -> bytes:
        return marks_of(self.ids())

    def marks(self) -> bytes:
        return self._marks

    @abstractmethod
    def encode(self, texts: list[str]) -> list[list[int]]: ...

    @abstractmethod
    def recipe(self) -> object:
        """Everything that decides the tokens."""


class Tokenize(MapOneToOne):
    name = "tokenize"
    fn: "_Encoder"

    def __init__(self, tokenizer: Any, eos: int | None, add_special_tokens: bool, spelt: SpecialTokens) -> None:
        super().__init__(_Encoder(tokenizer, eos, add_special_tokens, spelt), _BATCH)

    def recipe(self) -> Mapping[str, Any]:
        return {"tokenizer": self.fn.adapter.recipe(), "eos": self.fn.eos, "special_tokens": self.fn.spelt}

    def vocabulary(self, node: Node) -> Vocabulary:
        return self.fn.adapter

    def describe(self, inputs: Sequence[str]) -> str:
        return f"{inputs[0]}.{call(self.name, first=[self.fn.kind], eos=self.fn.eos)}"


class _Encoder:
    """Turns a batch of texts into as many lists of tokens."""

    def __init__(self, tokenizer: Any, eos: int | None, add_special_tokens: bool, spelt: SpecialTokens) -> None:
        if isinstance(eos, bool):
            raise TypeError(f"eos must be a token's number, such as tokenizer.eos_token_id, not {eos}")
        self.eos = None if eos is None else at_least(0, "eos", eos)
        self.spelt = one_of("special_tokens", spelt, ("text", "parse", None))
        self.adapter, self.kind = _adapted(tokenizer, add_special_tokens, spelt), type(tokenizer).__name__
        controls = [] if spelt else self.adapter.controls
        self._refused = re.compile("|".join(map(re.escape, controls))) if controls else None

    @cached_property
    def _added(self) -> list[int]:
        return self.adapter.added()

    @cached_property
    def _ends_with_eos(self) -> bool:
        """As T5's does. Some models have one token for both ends, and their tokenizers add it only at the start."""
        return self._added[-1:] == [self.eos] and self.adapter.encode(["a"])[0][-1] == self.eos

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        documents = self.encoded(texts)
        if self._refused and (found := next(filter(None, map(self._refused.search, texts)), None)):
            raise CorpusError(
                f'A text spells out the special token {found[0]}: {found.string!r:.80}. Pass special_tokens="text" '
                'to keep that as text, or special_tokens="parse" to make it the token.'
            )
        if self.spelt == "parse" and self._added:  # A rendered chat starts with the token that the tokenizer adds.
            for tokens in documents:
                del tokens[: tokens[:2] == self._added[:1] * 2]
        if self.eos is not None and not self._ends_with_eos:
            for tokens in documents:
                tokens.append(self.eos)
        return documents

    def encoded(self, texts: Sequence[str]) -> list[list[int]]:
        return [tokens for group in _groups(texts) for tokens in self.adapter.encode(group)]


def _groups(texts: Sequence[str]) -> Iterator[list[str]]:
    group: list[str] = []
    size = 0
    for text in texts:
        if not isinstance(text, str):  # A tokenizer would take two fields for a pair of sentences.
            raise CorpusError(
                f"tokenize needs each record to be a str, and got a {type(text).__name__}: {text!r:.80}. "
                "Choose the text first, with the reader's columns= or with map(), and filter() out what has none."
            )
        group.append(text)
        size += len(text)
        if size >= _CHARACTERS_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _adapted(tokenizer: Any, specials: bool, spelt: SpecialTokens) -> _Adapter:
    def splits(by_itself: bool) -> bool:
        return by_itself if spelt is None else spelt == "text"

    if _is(tokenizer, "tokenizers", "Tokenizer"):
        return _Tokenizers(tokenizer.to_str(), specials, splits(getattr(tokenizer, "encode_special_tokens", False)))
    if _is(tokenizer, "tokenizers", "CompiledTokenizer"):
        _, (json,) = tokenizer.__reduce__()  # Only its pickle gives its settings.
        return _Tokenizers(json, specials, splits(False))
    if _is(tokenizer, "tokenizers.implementations", "BaseTokenizer"):
        return _adapted(tokenizer._tokenizer, specials, spelt)
    if _is(tokenizer, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
        if _is(getattr(tokenizer, "backend_tokenizer", None), "tokenizers", "Tokenizer"):
            return _Tokenizers(tokenizer.backend_tokenizer.to_str(), specials, splits(tokenizer.split_special_tokens))
        return _Transformers(tokenizer, specials, splits(tokenizer.split_special_tokens))
    if _is(tokenizer, "tiktoken", "Encoding"):
        return _Tiktoken(tokenizer, parses=spelt == "parse")
    is_sentencepiece = _is(tokenizer, "sentencepiece", "SentencePieceProcessor")
    if is_sentencepiece and spelt != "parse":
        return _SentencePiece(tokenizer, specials)
    if spelt and (is_sentencepiece or callable(tokenizer)):
        raise ValueError(f"special_tokens={spelt!r} cannot be set for a {type(tokenizer).__name__}. Leave it out.")
    if callable(tokenizer):
        return _Function(tokenizer)
    raise TypeError(
        "tokenize needs a loaded tokenizer of tokenizers, transformers, tiktoken or SentencePiece, or a function "
        f"from a text to its tokens' numbers, not {tokenizer!r:.80}"
    )


def _is(value: object, module: str, name: str) -> bool:
    """An instance can exist only if its library is imported already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _controls(specials: Iterable[str]) -> list[str]:
    """Corpora such as WikiText spell out the unknown token, and mean it."""
    return [token for token in specials if token.lower() not in ("<unk>", "[unk]")]


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value, order="sorted")).hexdigest()[:16]


class _Tokenizers(_Adapter):
    """Works on a copy, since truncation and padding are settings that any earlier call may have left on."""

    def __init__(self, json: str | bytes, specials: bool, split_specials: bool) -> None:
        settings = msgspec.json.decode(json, type=dict[str, msgspec.Raw])
        self._json = msgspec.json.encode(settings | {"truncation": None, "padding": None}).decode()
        self._specials, self._split_specials = specials, bool(split_specials)
        added = msgspec.json.decode(settings.get("added_tokens", b"[]")) or []
        self.controls = _controls(token["content"] for token in added if token.get("special") and not split_specials)

    def encode(self, texts: list[str]) -> list[list[int]]:
        encode = _batch_encoder(self._json, self._split_specials)
        return [encoding.ids for encoding in encode(texts, add_special_tokens=self._specials)]

    def ids(self) -> Mapping[str, int]:
        settings = msgspec.json.decode(self._json)
        listed = settings["model"].get("vocab") or {}  # Unigram's is a list of (token, score).
        ids = listed if isinstance(listed, dict) else {token: number for number, (token, _) in enumerate(listed)}
        return ids | {token["content"]: token["id"] for token in settings.get("added_tokens") or ()}

    def recipe(self) -> object:
        return ["tokenizers", _hash([self._json, self._specials, self._split_specials])]


@lru_cache(8)  # Each job of an executor brings its own pickled copy.
def _batch_encoder(json: str, split_specials: bool) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(json)
    if hasattr(tokenizer, "compile"):  # From version 1.
        return partial(tokenizer.compile().encode_batch, encode_special_tokens=split_specials)
    tokenizer.encode_special_tokens = split_specials  # Neither the JSON nor a pickle holds this.
    return tokenizer.encode_batch_fast


class _Transformers(_Adapter):
    """One that is written in Python."""

    def __init__(self, tokenizer: Any, specials: bool, split_specials: bool) -> None:
        self._tokenizer, self._specials = copy.deepcopy(tokenizer), specials
        self._tokenizer.split_special_tokens = split_specials
        self.controls = [] if split_specials else _controls(tokenizer.all_special_tokens)

    def encode(self, texts: list[str]) -> list[list[int]]:
        options = {"truncation": False, "padding": False, "return_attention_mask": False, "verbose": False}
        return list(self._tokenizer(texts, add_special_tokens=self._specials, **options)["input_ids"])

    def ids(self) -> Mapping[str, int]:
        return dict(self._tokenizer.get_vocab())

    def recipe(self) -> object:
        tokenizer = self._tokenizer
        switches = {name: value for name, value in tokenizer.init_kwargs.items() if isinstance(value, bool)}
        switches = {name: value for name, value in switches.items() if "local" not in name}  # How it was loaded.
        switches["split_special_tokens"] = tokenizer.split_special_tokens
        specials = sorted(tokenizer.all_special_ids)
        return [type(tokenizer).__name__, _hash([tokenizer.get_vocab(), specials, switches, self._specials])]


class _Tiktoken(_Adapter):
    def __init__(self, encoding: Any, parses: bool) -> None:
        self._encoding, self._parses = encoding, parses

    def encode(self, texts: list[str]) -> list[list[int]]:
        if self._parses:
            return [self._encoding.encode(text, allowed_special="all") for text in texts]
        # Its plain `encode` raises on a text that mentions a special token, and its batches start threads.
        return list(map(self._encoding.encode_ordinary, texts))

    def ids(self) -> Mapping[str, int]:
        return {**byte_level_names(self._encoding._mergeable_ranks), **self._encoding._special_tokens}

    def recipe(self) -> object:
        ranks = self._encoding._mergeable_ranks
        return ["tiktoken", _hash([self._encoding._pat_str, sorted(ranks.items())]), *["parse"] * self._parses]


class _SentencePiece(_Adapter):
    """A pickle of the processor holds its model and none of its options."""

    _OPTIONS = ("add_bos", "add_eos", "reverse", "enable_sampling", "nbest_size", "alpha")

    def __init__(self, processor: Any, specials: bool) -> None:
        self._processor = processor
        self._options = {name: getattr(processor, f"_{name}") for name in self._OPTIONS}
        if not specials:
            self._options.update(add_bos=False, add_eos=False)

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [self._processor.encode(text, out_type=int, **self._options) for text in texts]

    def ids(self) -> Mapping[str, int]:
        return {self._processor.id_to_piece(number): number for number in range(len(self._processor))}

    def recipe(self) -> object:
        return ["sentencepiece", _hash([self._processor.serialized_model_proto(), self._options])]


class _Function(_Adapter):
    def __init__(self, function: Any) -> None:
        self._function = function

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [_numbers(self._function(text)) for text in texts]

    def added(self) -> list[int]:
        return []  # It is not asked about texts that the user never gave it.

    def recipe(self) -> object:
        return self._function


def _numbers(tokens: Any) -> list[int]:
    try:
        return list(map(operator.index, tokens.tolist() if hasattr(tokens, "tolist") else tokens))
    except TypeError:
        raise CorpusError(
            f"The function given to tokenize must return a list of integers, and returned {tokens!r:.80}. "
            "Look each token up in a vocabulary, or pass the tokenizer itself."
        ) from None
