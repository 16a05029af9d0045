"""`tokenize`: texts, or the fields of records, as token ids."""

import copy
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, filterfalse
from typing import Any

import numpy as np

from corpuspipes._arguments import at_least
from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Index, named
from corpuspipes._index.documents import IGNORED
from corpuspipes._index.flat import Block, Flat, records_of
from corpuspipes._index.one_to_one import Naming
from corpuspipes._ops.base import Node, Origin
from corpuspipes._ops.mapping import MapOneToOne, in_lists
from corpuspipes._ops.shard import Latest, ShardSpec
from corpuspipes._ops.wording import call
from corpuspipes._tokenizers.base import Adapter, SpecialTokens
from corpuspipes._tokenizers.libraries import adapted
from corpuspipes._tokenizers.vocabulary import Vocabulary

Field = str | int
Keep = Field | Sequence[str] | Mapping[str, Field] | None

_BATCH = 256


class Encoder(ABC):
    """Turns some records into as many documents."""

    name: str
    adapter: Adapter

    def __init__(self, tokenizer: Any, **options: object) -> None:
        self.kind, self.options = type(tokenizer).__name__, options

    @abstractmethod
    def __call__(self, records: list[Any]) -> Block: ...

    def recipe(self) -> Mapping[str, Any]:
        return {"tokenizer": self.adapter.recipe(), **self.options}


class Tokenize(MapOneToOne):
    fn: Encoder  # type: ignore[assignment]
    as_lists = True

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, _BATCH)  # type: ignore[arg-type]
        vars(self)["name"] = encoder.name

    def giving_arrays(self) -> "Tokenize":
        """For a stage of ours, which needs no lists."""
        twin = copy.copy(self)
        vars(twin)["as_lists"] = False
        return twin

    def _results(self, batch: list[Any]) -> Iterator[Any]:
        return records_of(self.fn(batch)) if self.as_lists else records_of(self.fn(batch), np.asarray)

    def naming(self, records: Iterator[Any], name: Callable[[int], str]) -> Iterator[Any]:
        """`stream`, whose errors say which record is at fault. `name` takes its number among these."""
        for first, batch in zip(count(0, _BATCH), in_lists(records, _BATCH), strict=False):
            try:
                results = self._results(batch)
            except CorpusError:
                for number, record in enumerate(batch, first):
                    try:
                        self.fn([record])
                    except CorpusError as error:
                        raise CorpusError(f"{name(number)}: {error}") from None
                raise
            yield from results

    def index(self, source: Index[Any]) -> Index[Any]:
        return Naming(source, self.naming)

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        (source,), latest, places = node.inputs, Latest(), deque[Any](maxlen=_BATCH)
        streams = [each.op for each in source.walk(lambda each: () if each.seeks else each.inputs) if not each.seeks]
        if not all(op.sees is self.sees and op.origin in (Origin.LATEST, Origin.MOVED) for op in streams):
            return self.naming(source.read(shard), "Record {} of this reader".format)

        def noted(records: Iterator[Any]) -> Iterator[Any]:
            for number, record in enumerate(records):
                places.append((number, latest.place))
                yield record

        return self.naming(noted(source.read(replace(shard, latest=latest))), lambda n: named(*dict(places)[n]))

    def vocabulary(self, node: Node) -> Vocabulary:
        return self.fn.adapter

    def pin(self, node: Node) -> None:
        self.fn.adapter.load()

    def recipe(self) -> Mapping[str, Any]:
        return self.fn.recipe()

    def describe(self, inputs: Sequence[str]) -> str:
        return f"{inputs[0]}.{call(self.name, first=[self.fn.kind], **self.fn.options)}"


@dataclass(frozen=True)
class _Side:
    """The inputs or the targets."""

    adapter: Adapter
    eos: int | None
    max_length: int | None
    parses: bool

    @cached_property
    def ending(self) -> list[int]:
        """T5's tokenizer adds `eos` itself."""
        return [] if self.eos is None or self.adapter.frame[1][-1:] == [self.eos] else [self.eos]

    @cached_property
    def most(self) -> int | None:
        if self.max_length is None:
            return None
        if self.max_length <= (added := sum(map(len, (*self.adapter.frame, self.ending)))):
            raise ValueError(f"max_length={self.max_length} leaves no room beside {added} special tokens")
        return self.max_length - len(self.ending)

    def texts(self, texts: list[str]) -> Flat:
        documents = self.adapter.encode(texts)
        if self.parses and (before := self.adapter.frame[0]):  # A rendered chat starts with that token already.
            doubled = [view[:2].tolist() == before[:1] * 2 for view in documents.views()]
            documents = documents.without(0, np.array(doubled, np.int64))
        return self.ended(documents, self.ending)

    def ended(self, documents: Flat, ending: list[int]) -> Flat:
        return self.adapter.truncated(documents, self.most).framed([], ending)

    def pairs(self, firsts: list[str], seconds: list[str]) -> dict[str, Flat]:
        ids, types = self.adapter.pairs(list(zip(firsts, seconds, strict=True)), self.most)
        found = {"input_ids": ids.framed([], self.ending)}
        if types is not None:
            found["token_type_ids"] = types.framed([], [1] * len(self.ending))
        return found

    def words(self, sentences: list[Sequence[str]], tags: Flat) -> dict[str, Flat]:
        """Each word alone, as `is_split_into_words` does it."""
        pieces = self.adapter.encode([word for words in sentences for word in words], specials=False)
        labels, has_pieces = np.full(len(pieces.values), IGNORED), pieces.lengths > 0
        labels[pieces.offsets[:-1][has_pieces]] = tags.values[has_pieces]
        offsets, (before, after) = pieces.offsets[tags.offsets], self.adapter.frame
        ignored = [[IGNORED] * len(tokens) for tokens in (before, after, self.ending)]
        return {
            "input_ids": self.ended(Flat(pieces.values, offsets).framed(before, after), self.ending),
            "labels": self.ended(Flat(labels, offsets).framed(*ignored[:2]), ignored[2]),
        }


class Texts(Encoder):
    name = "tokenize"

    def __init__(
        self,
        tokenizer: Any,
        eos: int | None,
        text: Field | Sequence[Field] | None,
        target: Field | None,
        word_labels: Field | None,
        keep: Keep,
        max_length: int | tuple[int | None, int | None] | None,
        add_special_tokens: bool,
        spelt: SpecialTokens,
        fast: bool,
    ) -> None:
        if isinstance(eos, bool):
            raise TypeError(f"eos must be a token's number, such as tokenizer.eos_token_id, not {eos}")
        self.eos = None if eos is None else at_least(0, "eos", eos)
        self._text = [] if text is None else [text] if isinstance(text, str | int) else list(text)
        if text is None and (target, word_labels, keep) != (None, None, None):
            raise ValueError("target=, word_labels= and keep= name fields of a record, and so need text= too")
        if text is not None and len(self._text) not in ((1, 2) if word_labels is None else (1,)):
            raise ValueError(f"text must be one field or, without word_labels=, a pair of them, and is {text!r}")
        if target is not None and word_labels is not None:
            raise ValueError("target= and word_labels= both give the labels. Pass one of them.")
        self.is_plain = text is None and max_length is None
        self._target, self._word_labels, self._spelt = target, word_labels, spelt
        has_labels, has_types = (target, word_labels) != (None, None), len(self._text) > 1
        self._keep = kept_fields(keep, ["input_ids", *["labels"] * has_labels, *["token_type_ids"] * has_types])
        both = max_length if isinstance(max_length, tuple | list) else (max_length, max_length)
        limits = [None if limit is None else at_least(1, "max_length", limit) for limit in both]
        adapt = partial(adapted, tokenizer, add_special_tokens, spelt, fast)
        self.adapter = adapt()
        self._inputs = _Side(self.adapter, self.eos, limits[0], spelt == "parse")
        self._targets = None if target is None else replace(self._inputs, adapter=adapt(True), max_length=limits[1])
        fields = {"text": text, "target": target, "word_labels": word_labels, "keep": keep}
        super().__init__(tokenizer, eos=self.eos, **fields, max_length=max_length, special_tokens=spelt)

    def recipe(self) -> Mapping[str, Any]:
        left = True if self.adapter.cuts_left and self.options["max_length"] else None
        return {**super().recipe(), "targets": self._targets and self._targets.adapter.recipe(), "cuts_left": left}

    def __call__(self, records: list[Any]) -> Block:
        if not self._text:
            return self._inputs.texts(self._checked(records, "each record"))
        columns, block = [column_of(records, field) for field in self._text], dict[str, Any]()
        if self._word_labels is not None:
            block |= self._inputs.words(columns[0], self._tags(columns[0], column_of(records, self._word_labels)))
        else:
            texts = [self._checked(column, repr(field)) for column, field in zip(columns, self._text, strict=True)]
            block |= self._inputs.pairs(*texts) if len(texts) > 1 else {"input_ids": self._inputs.texts(*texts)}
        if self._targets is not None and self._target is not None:
            block["labels"] = self._targets.texts(self._checked(column_of(records, self._target), repr(self._target)))
        return block | {name: column_of(records, field) for name, field in self._keep.items()}

    def _checked(self, texts: list[Any], what: str) -> list[str]:
        try:
            require_encodable(texts)
        except TypeError:  # A tokenizer would take two fields for a pair of sentences.
            other = next(text for text in texts if not isinstance(text, str))
            raise CorpusError(
                f"tokenize needs {what} to be a str, and got {other!r:.80}. Name the field that has the text with "
                "text=, and filter() out the records that have none."
            ) from None
        if not self._spelt:
            refuse_spelt(self.adapter, texts)
        return texts

    def _tags(self, sentences: list[Any], tags: list[Any]) -> Flat:
        for words, own in zip(sentences, tags, strict=True):
            if not isinstance(words, list | tuple) or not isinstance(own, list | tuple | np.ndarray):
                raise CorpusError(f"word_labels= needs lists of words and of tags, not {words!r:.60} and {own!r:.60}.")
            if len(words) != len(own):
                raise CorpusError(f"There are {len(words)} words and {len(own)} tags: {words!r:.80}. Mend the record.")
            if not all(isinstance(tag, int | np.integer) for tag in own):
                raise CorpusError(f"The tags must be numbers, and are {own!r:.60}. Look each up with map() first.")
        self._checked([word for words in sentences for word in words], "each word")
        return Flat.of(tags)


def kept_fields(keep: Keep, taken: Sequence[str]) -> dict[str, Field]:
    """By their names in the result. One position in a tuple is the label."""
    listed = [keep] if isinstance(keep, str) else {"label": keep} if isinstance(keep, int) else keep or ()
    fields = dict(listed) if isinstance(listed, Mapping) else {name: name for name in listed}
    if not all(isinstance(name, str) for name in fields):
        raise ValueError(f'keep={keep!r} has positions, which need names, as in keep={{"label": 0, "id": 2}}')
    if clashes := fields.keys() & set(taken):
        raise ValueError(f"The result has its own {min(clashes)!r}. Keep that field under another name, with a dict.")
    return dict(fields)


def column_of(records: list[Any], field: Field) -> list[Any]:
    try:
        if isinstance(field, int) and any(isinstance(record, str) for record in records):
            raise TypeError  # It would give a letter.
        return [record[field] for record in records]
    except (LookupError, TypeError):
        raise CorpusError(f"There is no field {field!r} in {records[0]!r:.120}. Check its name or position.") from None


def require_encodable(texts: Iterable[str]) -> None:
    try:
        for text in filterfalse(str.isascii, texts):
            text.encode()
    except UnicodeEncodeError as error:
        raise CorpusError(
            f"A text has half of a surrogate pair, which is no character: {text[max(error.start - 30, 0) :]!a:.80}. "
            'Mend it with map(), as by text.encode(errors="replace").decode(), or filter() it out.'
        ) from None


def refuse_spelt(adapter: Adapter, texts: Sequence[str]) -> None:
    if found := adapter.spelt_in(texts):
        raise CorpusError(
            f"A text spells out the special token {found[0]}: {found.string[max(found.start() - 30, 0) :]!r:.80}. "
            'Pass special_tokens="text" to keep that as text, or special_tokens="parse" to make it the token.'
        )
