"""The library `tokenizers`, which is also inside most tokenizers of transformers."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import msgspec
import numpy as np

from corpuspipes._index.base import Array
from corpuspipes._index.flat import Flat
from corpuspipes._tokenizers import fast
from corpuspipes._tokenizers.base import Adapter, controls_among, hash_of
from corpuspipes._tokenizers.vocabulary import marks_of

_PROCESS = os.getpid()
_PIECE, _AROUND = 1 << 17, 256  # Characters.
_BETWEEN_WORDS = re.compile(r"(?<=\w)(?=[ \n]\w)|(?<=\w)(?=[^\w\s]\w)")


class Rust(Adapter):
    """Works on a copy, since truncation and padding are settings that any earlier call may have left on."""

    def __init__(self, json: str | bytes, specials: bool, splits: bool, may_swap: bool, owner: Any = None) -> None:
        """`splits` makes text of spelt-out special tokens. `owner` is the tokenizer of transformers, if any."""
        self.json = _changed(json, truncation=None, padding=None)
        self.specials, self._splits, self._may_swap = specials, bool(splits), may_swap
        self.cuts_left = owner is not None and owner.truncation_side == "left"
        self._has_types = None if owner is None else "token_type_ids" in owner.model_input_names
        settings = msgspec.json.decode(json, type=dict[str, msgspec.Raw])
        added: list[dict[str, Any]] = msgspec.json.decode(settings.get("added_tokens", b"[]")) or []
        self.controls = controls_among(token["content"] for token in added if token.get("special") and not splits)
        self._has_words = bytes(settings.get("pre_tokenizer", b"null")) != b"null"

    def run(self, texts: list[str], specials: bool) -> Flat:
        if not self._has_words or max(map(len, texts)) < 2 * _PIECE:
            return self._at_once(texts, specials)
        bodies = Flat.joined([self._in_pieces(text) for text in texts])
        return bodies.framed(*self.frame) if specials else bodies

    def _at_once(self, texts: list[str], specials: bool = False) -> Flat:
        engine = self._fast()
        return _plainly(self.json, self._splits, texts, specials) if engine is None else engine.run(texts, specials)

    def _in_pieces(self, text: str) -> Flat:
        ids = np.concatenate([self._at_once([piece]).values.astype(np.uint32) for piece in self._pieces(text)])
        return Flat.sized(ids, [len(ids)])

    def _pieces(self, text: str) -> Iterator[str]:
        """A long text, cut between words where the tokens around the cut show that it changes nothing."""
        start = 0
        for near in range(_PIECE, len(text) - _AROUND, _PIECE):
            if found := _BETWEEN_WORDS.search(text, near, near + _PIECE // 2):
                cut = found.start()
                left, right = text[cut - _AROUND : cut], text[cut : cut + _AROUND]
                together, *apart = self._at_once([left + right, left, right]).lists()
                if together == apart[0] + apart[1]:
                    yield text[start : (start := cut)]
        yield text[start:]

    def _fast(self) -> fast.Checked | None:
        return _swapped(self.json, self._splits, tuple(self.controls[:4])) if self._may_swap else None

    def load(self) -> None:
        self._fast()
        _loaded(self.json, self._splits)

    def pairs(self, pairs: list[tuple[str, str]], most: int | None) -> tuple[Flat, Flat | None]:
        encode = _encoder(_truncating(self.json, most, self.cuts_left), self._splits)
        encodings = encode(pairs, add_special_tokens=self.specials)
        types = Flat.of([encoding.type_ids for encoding in encodings]) if self._gives_types else None
        return Flat.of([encoding.ids for encoding in encodings]), types

    @cached_property
    def _gives_types(self) -> bool:
        if self._has_types is not None:
            return self._has_types
        return any(_encoder(self.json, self._splits)([("a", "a")], add_special_tokens=True)[0].type_ids)

    def placed(self, texts: list[str], aliases: Mapping[str, str] | None = None) -> Iterator[tuple[Array, Array]]:
        """Each text's ids, and the characters where each starts and ends. It adds no tokens.

        With `aliases`, the special tokens are text, and each is parsed under its alias alone.
        """
        _no_threads_after_a_fork()
        tokenizer, renamed = (
            _aliased(self.json, tuple(aliases.items())) if aliases else (_loaded(self.json, self._splits), {})
        )
        for encoding in tokenizer.encode_batch(texts, add_special_tokens=False):
            ids = [renamed.get(number, number) for number in encoding.ids] if renamed else encoding.ids
            yield np.array(ids, np.int64), np.array(encoding.offsets, np.int64).reshape(-1, 2)

    def marks(self) -> bytes:
        return _marks(self.json)

    def recipe(self) -> object:
        return ["tokenizers", hash_of([self.json, self.specials, self._splits])]


def _ids(json: str) -> dict[str, int]:
    settings = msgspec.json.decode(json)
    listed = settings["model"].get("vocab") or {}  # Unigram's is a list of (token, score).
    ids = listed if isinstance(listed, dict) else {token: number for number, (token, _) in enumerate(listed)}
    return ids | {token["content"]: token["id"] for token in settings.get("added_tokens") or ()}


def _changed(json: str | bytes, **changes: object) -> str:
    return msgspec.json.encode(msgspec.json.decode(json, type=dict[str, msgspec.Raw]) | changes).decode()


def _no_threads_after_a_fork() -> None:
    """Its pool of threads does not survive one, and it would wait for them if the variable is true."""
    if os.getpid() != _PROCESS:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"


def _plainly(json: str, splits: bool, texts: list[str], specials: bool) -> Flat:
    return Flat.of([encoding.ids for encoding in _encoder(json, splits)(texts, add_special_tokens=specials)])


def _encoder(json: str, splits: bool) -> Any:
    _no_threads_after_a_fork()
    tokenizer = _loaded(json, splits)
    if hasattr(tokenizer, "encode_batch_fast"):
        return tokenizer.encode_batch_fast
    return partial(tokenizer.encode_batch, encode_special_tokens=splits)


# These are kept by their JSON, because each job of an executor brings its own pickled copy of the adapter.


@lru_cache(8)
def _loaded(json: str, splits: bool) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(json)
    if hasattr(tokenizer, "compile"):  # From version 1.
        return tokenizer.compile()
    tokenizer.encode_special_tokens = splits  # Neither the JSON nor a pickle holds this.
    return tokenizer


@lru_cache(8)
def _marks(json: str) -> bytes:
    return marks_of(_ids(json))


@lru_cache(8)
def _swapped(json: str, splits: bool, controls: Sequence[str]) -> fast.Checked | None:
    return fast.checked(json, splits, partial(_plainly, json, splits), controls)


@lru_cache(8)
def _truncating(json: str, most: int | None, left: bool) -> str:
    how = {"direction": "Left" if left else "Right", "max_length": most, "strategy": "LongestFirst", "stride": 0}
    return json if most is None else _changed(json, truncation=how)


@lru_cache(2)
def _aliased(json: str, aliases: Sequence[tuple[str, str]]) -> tuple[Any, dict[int, int]]:
    from tokenizers import AddedToken, Tokenizer

    tokenizer, renamed = Tokenizer.from_str(json), dict[Any, int]()
    tokenizer.encode_special_tokens = True
    known = {token.content: (number, token) for number, token in tokenizer.get_added_tokens_decoder().items()}
    for content, alias in aliases:
        number, token = known[content]
        tokenizer.add_tokens([AddedToken(alias, lstrip=token.lstrip, rstrip=token.rstrip, normalized=False)])
        renamed[tokenizer.token_to_id(alias)] = number
    return tokenizer, renamed
