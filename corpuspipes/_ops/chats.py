"""`tokenize_chat`: conversations as the ids of the tokenizer's own template, with labels for the assistant's turns."""

import copy
import datetime
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Literal

import msgspec
import numpy as np

from corpuspipes._arguments import at_least, one_of
from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Array
from corpuspipes._index.documents import IGNORED
from corpuspipes._index.flat import Block, Flat
from corpuspipes._ops.tokenizing import Encoder, Field, Keep, column_of, kept_fields, refuse_spelt, require_encodable
from corpuspipes._tokenizers.base import SpecialTokens, any_of, hash_of
from corpuspipes._tokenizers.libraries import adapted, is_of_transformers
from corpuspipes._tokenizers.rust import Rust
from corpuspipes._tokenizers.turns import Chat, Span, Turns

_ALIAS, _BREAK = "\U000f0003", "\U000f0004"  # For private use, as in `turns`.


class Chats(Encoder):
    name = "tokenize_chat"

    def __init__(
        self,
        tokenizer: Any,
        messages: Field | Sequence[Field],
        train_on: Literal["assistant", "all"],
        max_length: int | None,
        keep: Keep,
        spelt: SpecialTokens,
        date: str | None,
        fast: bool,
    ) -> None:
        if not is_of_transformers(tokenizer) or not tokenizer.chat_template:
            raise ValueError("tokenize_chat needs a tokenizer of transformers that has a chat_template")
        self._fields = [messages] if isinstance(messages, str | int) else list(messages)
        if len(self._fields) not in (1, 2):
            raise ValueError(f"messages must be one field, or a prompt's and a completion's, and is {messages!r}")
        self._train_on = one_of("train_on", train_on, ("assistant", "all"))
        self._spelt = one_of("special_tokens", spelt, ("text", "parse", None))
        self._most = None if max_length is None else at_least(1, "max_length", max_length)
        self._keep, self._tokenizer = kept_fields(keep, ["input_ids", "labels"]), _as_it_is_now(tokenizer)
        self.adapter = adapted(tokenizer, False, None, fast)
        if spelt == "text" and not isinstance(self.adapter, Rust):
            raise ValueError(f'special_tokens="text" cannot be set for the chats of a {type(tokenizer).__name__}')
        self._closers = sorted({*tokenizer.get_added_vocab(), *tokenizer.all_special_tokens})
        self._closers = [token for token in self._closers if token.strip()]
        options = {"train_on": train_on, "max_length": self._most, "keep": keep, "special_tokens": spelt}
        self._date = datetime.date.today() if date is None else datetime.date.fromisoformat(date)
        shown = self._date.isoformat() if "strftime_now" in str(tokenizer.chat_template) else None
        super().__init__(tokenizer, messages=messages, **options, date=shown)

    def recipe(self) -> Mapping[str, Any]:
        settings = [self._tokenizer.chat_template, self._tokenizer.special_tokens_map, self.adapter.cuts_left]
        return {**super().recipe(), "template": hash_of(settings)}

    def __call__(self, records: list[Any]) -> Block:
        texts, spans, escaped = zip(*map(self._rendered, records), strict=True)
        if self._train_on == "all" and not any(escaped):
            labels = ids = self.adapter.truncated(self.adapter.encode(texts), self._most)
        else:
            found = list(self._labelled(list(texts), spans, escaped))
            flats = (Flat.sized(np.concatenate(side), list(map(len, side))) for side in zip(*found, strict=True))
            ids, labels = (self.adapter.truncated(flat, self._most) for flat in flats)
        if any((view[1:] == IGNORED).all() for view in labels.views()):  # No label is predicted for a first token.
            cut = "" if self._most is None else f" within max_length={self._most}. Raise that, or"
            raise CorpusError(
                f'This chat has nothing to learn: no turn of the role "assistant"{cut or ". Check the roles, or"} '
                "filter() such chats out."
            )
        kept = {name: column_of(records, field) for name, field in self._keep.items()}
        return {"input_ids": ids, "labels": labels, **kept}

    def _rendered(self, record: Any) -> tuple[str, list[Span], bool]:
        """Its text, where it is trained on, and whether the template's special tokens stand under aliases there."""
        is_bare = isinstance(record, list) and self._fields == ["messages"]
        values = [record] if is_bare else [column_of([record], field)[0] for field in self._fields]
        roles = ["user", "assistant"] if len(values) > 1 else [None]
        parts = list(map(_messages, values, roles))
        chat = [message for part in parts for message in part]
        tools, options = _decoded(record, "tools"), _decoded(record, "chat_template_kwargs") or {}
        said = list[str]()
        _mapped([chat, tools], said.append)
        require_encodable(said)
        if not self._spelt:
            refuse_spelt(self.adapter, said)
        escaped = self._spelt == "text" and self.adapter.spelt_in(said) is not None
        if escaped:
            controls = any_of(self.adapter.controls)
            chat, tools = _mapped([chat, tools], partial(controls.sub, lambda found: _BREAK.join(found[0])))
        closers = [*self._closers, *self._aliases().values()] if escaped else self._closers
        render = partial(self._render, {"tools": tools, **options}, escaped)
        turns = Turns(render, _dated(self._tokenizer.get_chat_template(None, tools), self._date), closers)
        text = turns.text(chat)
        first = len(parts[0]) if len(parts) > 1 else 0
        return text, [(0, len(text))] if self._train_on == "all" else turns.spans(chat, text, first), escaped

    def _aliases(self) -> dict[str, str]:
        return {token: _ALIAS + token for token in self.adapter.controls}

    def _render(self, options: Mapping[str, Any], escaped: bool, chat: Chat, template: str, prompt: bool) -> str:
        from jinja2 import TemplateError

        try:
            text: str = self._tokenizer.apply_chat_template(
                list(chat), chat_template=template, add_generation_prompt=prompt, tokenize=False, **options
            )
        except (TemplateError, TypeError) as error:
            raise CorpusError(f"The chat template refuses this chat: {error}. Mend it, or filter() it out.") from None
        return any_of(self.adapter.controls).sub(rf"{_ALIAS}\g<0>", text).replace(_BREAK, "") if escaped else text

    def _labelled(
        self, texts: list[str], spans: Sequence[list[Span]], escaped: Sequence[bool]
    ) -> Iterator[tuple[Array, Array]]:
        adapter = self.adapter
        if not isinstance(adapter, Rust):
            yield from map(self._labelled_by_prefixes, texts, spans)
            return
        plain = adapter.placed([text for text, is_escaped in zip(texts, escaped, strict=True) if not is_escaped])
        for text, own, is_escaped in zip(texts, spans, escaped, strict=True):
            ids, places = next(adapter.placed([text], self._aliases()) if is_escaped else plain)
            labels = np.full(len(ids), IGNORED)
            for start, stop in own:
                inside = ((places[:, 1] > start) | (places[:, 0] >= start)) & (places[:, 0] < stop)
                labels[inside] = ids[inside]
            yield ids, labels

    def _labelled_by_prefixes(self, text: str, spans: list[Span]) -> tuple[Array, Array]:
        """A tokenizer that is written in Python does not say where its tokens lie."""
        whole, *starts = self.adapter.encode([text, *(text[:place] for span in spans for place in span)]).lists()
        ids, labels = np.array(whole, np.int64), np.full(len(whole), IGNORED)
        for before, through in zip(starts[::2], starts[1::2], strict=True):
            inside = slice(_alike(whole, before), _alike(whole, through))
            labels[inside] = ids[inside]
        return ids, labels


def _as_it_is_now(tokenizer: Any) -> Any:
    """Its template and special tokens. A deep copy would take a second, for a vocabulary that renders nothing."""
    own = copy.copy(tokenizer)
    vars(own).update({name: value.copy() for name, value in vars(own).items() if isinstance(value, dict | list)})
    return own


@lru_cache(8)
def _dated(template: str, date: datetime.date) -> str:
    """With that date spelt out wherever it asks for today's, so that a run past midnight gives the same ids."""
    return re.sub(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""", lambda call: repr(date.strftime(call[2])), template)


def _alike(whole: list[int], start: list[int]) -> int:
    """How many tokens they begin with in common."""
    return next((at for at, (a, b) in enumerate(zip(whole, start, strict=False)) if a != b), len(start))


def _messages(value: Any, role: str | None) -> Chat:
    """A prompt or a completion may be one text."""
    if isinstance(value, str) and role:
        return [{"role": role, "content": value}]
    if not isinstance(value, list | tuple) or not value:
        raise CorpusError(f"A chat must be a list of one or more messages, and is {value!r:.80}. Check messages=.")
    for message in value:
        is_whole = isinstance(message, Mapping) and isinstance(message.get("role"), str)
        kinds = str | list | Mapping if is_whole and message["role"] in ("tool", "ipython") else str | list
        if not is_whole or not (isinstance(message.get("content"), kinds) or message.get("tool_calls")):
            raise CorpusError(
                f'Each message needs a "role" and a text as its "content", and one is {message!r:.80}. Give it '
                "those with map(), or filter() the chat out."
            )
    return value


def _decoded(record: Any, name: str) -> Any:
    """A field that may be missing, or be JSON, as in a table whose columns have one type."""
    value = record.get(name) if isinstance(record, Mapping) else None
    try:
        return msgspec.json.decode(value or "null") if isinstance(value, str) else value
    except msgspec.DecodeError:
        raise CorpusError(f"{name!r} is a text and no JSON: {value!r:.80}. Mend it with map().") from None


def _mapped(value: Any, function: Callable[[str], Any]) -> Any:
    """With `function` of each text in it."""
    if isinstance(value, Mapping):
        return {key: _mapped(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, function) for item in value]
    return function(value) if isinstance(value, str) else value
