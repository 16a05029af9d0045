"""torchtext.vocab's mapping between tokens and numbers. Its errors are RuntimeError, as torchtext's are."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import nn

from corpuspipes.compat import _left_out
from corpuspipes.compat._scripted import ScriptedVocab

__all__ = ["Vocab", "build_vocab_from_iterator", "vocab"]


class SavedVocab:
    """Receives what torchtext's compiled vocabulary pickled."""

    def __setstate__(self, state: tuple[str, list[int], list[str], list[Any]]) -> None:
        version, default, self.itos_, _ = state
        if version != "0.0.2":
            raise RuntimeError(f"This vocabulary has torchtext's format {version}, and we read 0.0.2. Build it again.")
        self.default_index_ = default[0] if default else None


class Vocab(nn.Module):
    """Numbers tokens in the order given. Calling it on a list of tokens gives their numbers.

    Args:
        tokens: The tokens, or a vocabulary to copy.
        vocab: torchtext's name for `tokens`.
        **old: The arguments from before torchtext 0.12. Each is an error that says what to use.

    Example:
        >>> Vocab(["red", "kite"])(["kite", "red"])
        [1, 0]
    """

    is_jitable = False

    def __init__(self, tokens: "Iterable[str] | Vocab" = (), *, vocab: "Vocab | None" = None, **old: Any) -> None:
        if old:
            raise TypeError(f"Vocab(counter, {next(iter(old))}=...) {_left_out.OLD_API} Or call vocab(counter).")
        super().__init__()
        self._fill(tokens if vocab is None else vocab)

    def _fill(self, source: Any) -> None:
        self._tokens: list[str] = []
        self._numbers: dict[str, int] = {}
        self._default: int | None = source.default_index_ if isinstance(source, Vocab | SavedVocab) else None
        for token in source.itos_ if isinstance(source, Vocab | SavedVocab) else source:
            self.append_token(token)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if isinstance(state.get("vocab"), SavedVocab):
            self._fill(vars(self).pop("vocab"))

    def __prepare_scriptable__(self) -> ScriptedVocab:
        return ScriptedVocab(self.get_itos(), self._default)

    def __getattr__(self, name: str) -> Any:
        if name in ("stoi", "itos", "freqs", "vectors", "load_vectors"):
            raise AttributeError(f"Vocab.{name} {_left_out.OLD_API} Here there are get_stoi() and get_itos().")
        if name == "vocab":  # torchtext wraps a compiled object with the same methods, and scripts reach into it.
            return self._modules.get(name, self)
        return super().__getattr__(name)

    @property
    def itos_(self) -> list[str]:
        """The same as `get_itos()`.

        Example:
            >>> Vocab(["red", "kite"]).itos_
            ['red', 'kite']
        """
        return self.get_itos()

    @property
    def default_index_(self) -> int | None:
        """The same as `get_default_index()`.

        Example:
            >>> Vocab(["red", "kite"]).default_index_ is None
            True
        """
        return self._default

    def forward(self, tokens: Iterable[str]) -> list[int]:
        """The same as `lookup_indices`."""
        return self.lookup_indices(tokens)

    def __len__(self) -> int:
        return len(self._tokens)

    def __contains__(self, token: str) -> bool:
        return token in self._numbers

    def __getitem__(self, token: str) -> int:
        if not isinstance(token, str):  # Or iterating over a vocabulary with a default would never end.
            raise TypeError(f"A token must be a string, not {token!r}. lookup_token finds a token by its number.")
        number = self._numbers.get(token, self._default)
        if number is None:
            raise RuntimeError(f"Token {token} not found and default index is not set. Call set_default_index.")
        return number

    def set_default_index(self, index: int | None) -> None:
        """Set the number that unknown tokens get.

        Args:
            index: That number. With None they are an error.

        Example:
            >>> birds = Vocab(["red", "kite"])
            >>> birds.set_default_index(0)
            >>> birds["dodo"]
            0
        """
        self._default = index

    def get_default_index(self) -> int | None:
        """The number that unknown tokens get.

        Example:
            >>> Vocab(["red", "kite"]).get_default_index() is None
            True
        """
        return self._default

    def insert_token(self, token: str, index: int) -> None:
        """Give a new token the number `index`, and move the later tokens up by one.

        Args:
            token: A token that the vocabulary lacks.
            index: Its number.

        Example:
            >>> birds = Vocab(["red", "kite"])
            >>> birds.insert_token("<pad>", 0)
            >>> birds["kite"]
            2
        """
        if token in self._numbers:
            raise RuntimeError(f"The token {token!r} is in the vocabulary already, as {self._numbers[token]}")
        if not 0 <= index <= len(self):
            raise RuntimeError(f"Cannot insert at {index} in a vocabulary of {len(self)} tokens")
        self._tokens.insert(index, token)
        self._numbers.update((later, number) for number, later in enumerate(self._tokens[index:], index))

    def append_token(self, token: str) -> None:
        """Give a new token the next number.

        Args:
            token: A token that the vocabulary lacks.

        Example:
            >>> birds = Vocab(["red", "kite"])
            >>> birds.append_token("owl")
            >>> birds["owl"]
            2
        """
        self.insert_token(token, len(self))

    def lookup_token(self, index: int) -> str:
        """The token with this number.

        Args:
            index: The number.

        Example:
            >>> Vocab(["red", "kite"]).lookup_token(1)
            'kite'
        """
        if not 0 <= index < len(self):
            raise RuntimeError(f"There is no token {index} in a vocabulary of {len(self)} tokens")
        return self._tokens[index]

    def lookup_tokens(self, indices: Iterable[int]) -> list[str]:
        """The token with each number.

        Args:
            indices: The numbers.

        Example:
            >>> Vocab(["red", "kite"]).lookup_tokens([1, 0])
            ['kite', 'red']
        """
        return [self.lookup_token(index) for index in indices]

    def lookup_indices(self, tokens: Iterable[str]) -> list[int]:
        """The number of each token.

        Args:
            tokens: A list of tokens, and not one string.

        Example:
            >>> Vocab(["red", "kite"]).lookup_indices(["kite", "red"])
            [1, 0]
        """
        if isinstance(tokens, str):
            raise TypeError("Expected a list of tokens, not a string. Tokenize it first.")
        numbers = self._numbers
        return [numbers[token] if token in numbers else self[token] for token in tokens]

    def get_stoi(self) -> dict[str, int]:
        """A new dict from each token to its number.

        Example:
            >>> Vocab(["red", "kite"]).get_stoi()
            {'red': 0, 'kite': 1}
        """
        return dict(self._numbers)

    def get_itos(self) -> list[str]:
        """A new list of the tokens in order.

        Example:
            >>> Vocab(["red", "kite"]).get_itos()
            ['red', 'kite']
        """
        return list(self._tokens)


def vocab(
    ordered_dict: Mapping[str, int],
    min_freq: int = 1,
    specials: Sequence[str] | None = None,
    special_first: bool = True,
) -> Vocab:
    """A vocabulary of counted tokens, in their order.

    Args:
        ordered_dict: Each token with its count.
        min_freq: Tokens that were counted less often are left out.
        specials: Tokens to add, such as "<unk>".
        special_first: Put those first. With False they go last.

    Example:
        >>> vocab({"red": 1, "kite": 5}, min_freq=2, specials=["<unk>"]).get_itos()
        ['<unk>', 'kite']
    """
    extra = list(specials or ())
    tokens = [token for token, count in ordered_dict.items() if count >= min_freq and token not in extra]
    return Vocab(extra + tokens if special_first else tokens + extra)


def build_vocab_from_iterator(
    iterator: Iterable[Iterable[str]],
    min_freq: int = 1,
    specials: Sequence[str] | None = None,
    special_first: bool = True,
    max_tokens: int | None = None,
) -> Vocab:
    """A vocabulary of the tokens in some texts, numbered by falling frequency and then alphabetically.

    Args:
        iterator: Gives a list of tokens for each text.
        min_freq: Tokens that were counted less often are left out.
        specials: Tokens to add, such as "<unk>".
        special_first: Put those first. With False they go last.
        max_tokens: The greatest size, `specials` included.

    Example:
        >>> build_vocab_from_iterator([["red", "kite"], ["kite"]]).get_itos()
        ['kite', 'red']
    """
    room = None if max_tokens is None else max_tokens - len(specials or ())
    if room is not None and room < 1:
        raise AssertionError(f"max_tokens={max_tokens} leaves no room beside the specials. Raise it.")
    counts = Counter(token for tokens in iterator for token in tokens)
    ranked = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    return vocab({token: counts[token] for token in ranked[:room]}, min_freq, specials, special_first)
