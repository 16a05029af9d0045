"""Renders chats with a tokenizer's own template, and finds the characters of the assistant's turns."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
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
        start = self._start(chat, number, text)
        through = text if number == len(chat) - 1 else self.text(chat[: number + 1])
        if not text.startswith(through) or len(through) <= start:
            return start, self._earlier_end(chat, number, text, start, through)
        ends = list(self._closers.finditer(through, start))
        last = ends[-1] if ends and not through[ends[-1].end() :].strip() else None
        if last and not str(chat[number].get("content")).rstrip().endswith(last[0]):
            return start, last.end()
        if closing := self._around_content(chat, number)[2]:  # With no end token, its closing words end the turn.
            return start, ends[-1].end() if ends and self._closers.search(closing) else len(through)
        if following := re.compile(rf"\s*({self._closer})").match(text, len(through)):  # The next role's, as in GLM.
            return start, following.end()
        raise CorpusError(
            f"This chat template puts nothing after message {number + 1}, so a model would not learn to stop there. "
            "Add the token that it should stop with to the end of tokenizer.chat_template, inside "
            "{% if not add_generation_prompt %} and {% endif %}."
        )

    def _earlier_end(self, chat: Chat, number: int, text: str, start: int, through: str) -> int:
        """Some templates give the last turn more, such as an empty thought, or another end token."""
        closing = re.match(rf"\s*({self._closer})", self._around_content(chat, number)[2])
        whole = through[start:].rpartition(closing[1])[0].strip() if closing else ""
        closers = takewhile(lambda end: end.start() < len(through), self._closers.finditer(text, start))
        if ends := [end for end in closers if (said := text[start : end.start()].strip()) and whole.endswith(said)]:
            return ends[-1].end()
        raise _untold(f"it renders message {number + 1} in another way once another follows")

    def _start(self, chat: Chat, number: int, text: str) -> int:
        prompt = self.text(chat[:number], True) if number and "add_generation_prompt" in self._template else None
        if prompt is not None and text.startswith(prompt):
            return len(prompt)
        before, is_shown, _ = self._around_content(chat, number)
        if is_shown and text.startswith(before):
            return len(before)
        if prompt is not None:  # It may open a thought, which earlier turns do not have.
            tokens = self._closers.finditer(prompt, len(self.text(chat[:number])) + 1)
            if starts := [token.start() for token in tokens if text.startswith(prompt[: token.start()])]:
                return starts[-1]
        raise _untold(f"it renders what precedes message {number + 1} in another way once more follows")

    def _around_content(self, chat: Chat, number: int) -> tuple[str, str, str]:
        is_text = isinstance(chat[number].get("content"), str | None)
        stand_in = _CONTENT if is_text else [{"type": "text", "text": _CONTENT}]
        return self.text([*chat[:number], {"role": "assistant", "content": stand_in}]).partition(_CONTENT)


def _untold(why: str) -> CorpusError:
    return CorpusError(
        f"The assistant's turns cannot be told with this chat template: {why}. Put {{% generation %}} and "
        '{% endgeneration %} around them in tokenizer.chat_template, or pass train_on="all".'
    )
