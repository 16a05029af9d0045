"""Renders chats with a tokenizer's own template, and finds the characters of the assistant's turns."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from corpuspipes._errors import CorpusError
from corpuspipes._tokenizers.base import any_of

Chat = Sequence[Mapping[str, Any]]
Span = tuple[int, int]

# From a plane for private use, which no text is likely to hold.
_OPEN, _CLOSE, _CONTENT = "\U000f0000", "\U000f0001", "\U000f0002"
_MARK = re.compile(r"\{%([-+]?)\s*(end)?generation\s*([-+]?)%\}")


class Turns:
    def __init__(self, render: Callable[[Chat, str, bool], str], template: str, closers: Sequence[str]) -> None:
        """`render` takes a chat, a template and whether to add the generation prompt. `closers` may end a turn."""
        self._render, self._template = render, template
        self._closers = any_of(closers)
        self._closer = self._closers.pattern

    def text(self, chat: Chat, prompt: bool = False) -> str:
        return self._render(chat, self._template, prompt)

    def spans(self, chat: Chat, text: str, first: int) -> list[Span]:
        """Those of the assistant's messages from number `first` on. Each includes its end token."""
        numbers = [number for number, message in enumerate(chat) if message["role"] == "assistant"]
        if _MARK.search(self._template):
            prompt = self._marked(chat[:first], self.text(chat[:first])) if numbers and numbers[0] < first else []
            return self._marked(chat, text)[len(prompt) :]
        return [self._found(chat, number, text) for number in numbers if number >= first]

    def _marked(self, chat: Chat, text: str) -> list[Span]:
        def visible(tag: re.Match[str]) -> str:
            """Block tags on both sides, so that white space is trimmed as it was."""
            if tag[2]:
                return f"{{%{tag[1]} endif %}}{_CLOSE}{{% if true %}}{{% endif {tag[3]}%}}"
            return f"{{%{tag[1]} if true %}}{{% endif %}}{_OPEN}{{% if true {tag[3]}%}}"

        pieces = re.split(f"[{_OPEN}{_CLOSE}]", self._render(chat, _MARK.sub(visible, self._template), False))
        if "".join(pieces) != text or len(pieces) % 2 == 0:
            raise _untold("its generation marks cannot be followed")
        spans, start = [], 0
        for outside, inside in zip(pieces[::2], pieces[1::2], strict=False):
            start += len(outside)
            has_end = re.search(rf"({self._closer})\s*\Z", inside)
            end = None if has_end else re.compile(rf"\s*({self._closer})").match(text, start + len(inside))
            spans.append((start, end.end() if end else start + len(inside)))
            start += len(inside)
        return spans

    def _found(self, chat: Chat, number: int, text: str) -> Span:
        """By rendering the chat up to this turn, wherever the whole chat still starts with that."""
        content = chat[number].get("content")

        def around_content() -> tuple[str, str, str]:
            stand_in = _CONTENT if isinstance(content, str | None) else [{"type": "text", "text": _CONTENT}]
            return self.text([*chat[:number], {"role": "assistant", "content": stand_in}]).partition(_CONTENT)

        before = self.text(chat[:number], True) if number and "add_generation_prompt" in self._template else None
        if before is None or not text.startswith(before):
            before, is_shown, _ = around_content()
            if not (is_shown and text.startswith(before)):
                raise _untold(f"it renders what precedes message {number + 1} in another way once more follows")
        through = text if number == len(chat) - 1 else self.text(chat[: number + 1])
        if text.startswith(through) and len(through) > len(before):
            # With no end token, the turn's closing words are what ends it.
            ends = [found.end() for found in self._closers.finditer(through, len(before))]
            is_closed = ends and (not through[ends[-1] :].strip() or self._closers.search(around_content()[2]))
            return len(before), ends[-1] if is_closed else len(through)
        # Some templates give the last turn more, such as an empty thought. Its content and its end are the same.
        closing = re.match(rf"\s*({self._closer})", around_content()[2])
        end = closing and re.compile(re.escape(closing[0])).search(text, len(before))
        said = end and text[len(before) : end.start()].strip()
        if not (end and isinstance(content, str) and said and content.strip().endswith(said)):
            raise _untold(f"it renders message {number + 1} in another way once another follows")
        return len(before), end.end()


def _untold(why: str) -> CorpusError:
    return CorpusError(
        f"The assistant's turns cannot be told with this chat template: {why}. Put {{% generation %}} and "
        '{% endgeneration %} around them in tokenizer.chat_template, or pass train_on="all".'
    )
