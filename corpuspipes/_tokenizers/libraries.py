"""Chooses the adapter for a tokenizer, and has those that are short."""

import copy
import operator
import sys
from collections.abc import Mapping
from typing import Any

from corpuspipes._arguments import one_of
from corpuspipes._errors import CorpusError
from corpuspipes._index.flat import Flat
from corpuspipes._tokenizers.base import Adapter, SpecialTokens, controls_among, hash_of
from corpuspipes._tokenizers.rust import Rust
from corpuspipes._tokenizers.vocabulary import byte_level_names


def adapted(tokenizer: Any, specials: bool, spelt: SpecialTokens, fast: bool, for_targets: bool = False) -> Adapter:
    """Translation models' tokenizers treat targets in another way than their inputs."""
    one_of("special_tokens", spelt, ("text", "parse", None))

    def splits(by_itself: bool) -> bool:
        return by_itself if spelt is None else spelt == "text"

    if _is(tokenizer, "tokenizers", "Tokenizer"):
        return Rust(tokenizer.to_str(), specials, splits(getattr(tokenizer, "encode_special_tokens", False)), fast)
    if _is(tokenizer, "tokenizers", "CompiledTokenizer"):
        _, (json,) = tokenizer.__reduce__()  # Only its pickle gives its settings.
        return Rust(json, specials, splits(False), fast)
    if _is(tokenizer, "tokenizers.implementations", "BaseTokenizer"):
        return adapted(tokenizer._tokenizer, specials, spelt, fast)
    if is_of_transformers(tokenizer):
        if not _is(getattr(tokenizer, "backend_tokenizer", None), "tokenizers", "Tokenizer"):
            return _Transformers(tokenizer, specials, splits(tokenizer.split_special_tokens), for_targets)
        if for_targets and hasattr(tokenizer, "_switch_to_target_mode"):
            (tokenizer := copy.deepcopy(tokenizer))._switch_to_target_mode()
        json = tokenizer.backend_tokenizer.to_str()
        return Rust(json, specials, splits(tokenizer.split_special_tokens), fast, tokenizer)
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


def is_of_transformers(tokenizer: object) -> bool:
    return _is(tokenizer, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase")


class _Transformers(Adapter):
    """One that is written in Python."""

    def __init__(self, tokenizer: Any, specials: bool, split_specials: bool, for_targets: bool) -> None:
        self._tokenizer, self.specials = copy.deepcopy(tokenizer), specials
        self._tokenizer.split_special_tokens = split_specials
        self._argument, self.cuts_left = "text_target" if for_targets else "text", tokenizer.truncation_side == "left"
        self.controls = [] if split_specials else controls_among(tokenizer.all_special_tokens)

    def run(self, texts: list[str], specials: bool) -> Flat:
        options = {self._argument: texts, "truncation": False, "padding": False, "return_attention_mask": False}
        return Flat.of(self._tokenizer(add_special_tokens=specials, verbose=False, **options)["input_ids"])

    def pairs(self, pairs: list[tuple[str, str]], most: int | None) -> tuple[Flat, Flat | None]:
        options = {"add_special_tokens": self.specials, "truncation": most is not None, "max_length": most}
        found = self._tokenizer(*map(list, zip(*pairs, strict=True)), padding=False, verbose=False, **options)
        return Flat.of(found["input_ids"]), Flat.of(found["token_type_ids"]) if "token_type_ids" in found else None

    def ids(self) -> Mapping[str, int]:
        ids = self._tokenizer.get_vocab()
        raw = {token: number for token, number in ids.items() if isinstance(token, bytes)}
        return byte_level_names(raw) | {token: number for token, number in ids.items() if token not in raw}

    def recipe(self) -> object:
        tokenizer = self._tokenizer
        switches = {name: value for name, value in tokenizer.init_kwargs.items() if isinstance(value, bool)}
        switches = {name: value for name, value in switches.items() if "local" not in name}  # How it was loaded.
        switches["split_special_tokens"] = tokenizer.split_special_tokens
        specials = sorted(tokenizer.all_special_ids)
        return [type(tokenizer).__name__, hash_of([tokenizer.get_vocab(), specials, switches, self.specials])]


class _Tiktoken(Adapter):
    def __init__(self, encoding: Any, parses: bool) -> None:
        self._encoding, self._parses = encoding, parses

    def run(self, texts: list[str], specials: bool) -> Flat:
        if self._parses:
            return Flat.of([self._encoding.encode(text, allowed_special="all") for text in texts])
        # Its plain `encode` raises on a text that mentions a special token, and its batches start threads.
        return Flat.of(list(map(self._encoding.encode_ordinary, texts)))

    def ids(self) -> Mapping[str, int]:
        return {**byte_level_names(self._encoding._mergeable_ranks), **self._encoding._special_tokens}

    def recipe(self) -> object:
        ranks = self._encoding._mergeable_ranks
        return ["tiktoken", hash_of([self._encoding._pat_str, sorted(ranks.items())]), *["parse"] * self._parses]


class _SentencePiece(Adapter):
    """A pickle of the processor holds its model and none of its options."""

    _OPTIONS = ("add_bos", "add_eos", "reverse", "enable_sampling", "nbest_size", "alpha")

    def __init__(self, processor: Any, specials: bool) -> None:
        self._processor, self.specials = processor, specials
        self._options = {name: getattr(processor, f"_{name}") for name in self._OPTIONS}
        if not specials:
            self._options.update(add_bos=False, add_eos=False)

    def run(self, texts: list[str], specials: bool) -> Flat:
        options = self._options if specials else self._options | {"add_bos": False, "add_eos": False}
        return Flat.of([self._processor.encode(text, out_type=int, **options) for text in texts])

    def ids(self) -> Mapping[str, int]:
        return {self._processor.id_to_piece(number): number for number in range(len(self._processor))}

    def recipe(self) -> object:
        return ["sentencepiece", hash_of([self._processor.serialized_model_proto(), self._options])]


class _Function(Adapter):
    def __init__(self, function: Any) -> None:
        self._function = function

    def run(self, texts: list[str], specials: bool) -> Flat:
        return Flat.of([_numbers(self._function(text)) for text in texts])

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
