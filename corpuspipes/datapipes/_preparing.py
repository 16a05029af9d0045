"""The forms that prepare a corpus once: `tokenize`, `save` and `num_tokens`."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.documents import count_tokens
from corpuspipes._index.plans import Epoch
from corpuspipes.datapipes._chaining import Chaining
from corpuspipes.datapipes._flows import Share, Sought
from corpuspipes.datapipes._steering.insides import form, has_functional_form
from corpuspipes.datapipes._tokenizers import BATCH, Tokenize

if TYPE_CHECKING:
    from corpuspipes.datapipes._records import Records

T_co = TypeVar("T_co", covariant=True)


class Preparing(Chaining[T_co]):
    @form
    def tokenize(self: Any, tokenizer: Any, eos: int | None = None, *, add_special_tokens: bool = True) -> Any:
        """Each text as a list of token ids, never truncated or padded. A seekable pipe stays seekable.

        Args:
            tokenizer: One of `tokenizers`, `transformers`, tiktoken or SentencePiece, which is left as it is,
                or a function from a text to its ids.
            eos: An id to put at the end of each document.
            add_special_tokens: With False, leave out what the tokenizer itself adds, such as BERT's [CLS].

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.files("abcd.txt").read_lines().tokenize(lambda text: list(text.encode()), eos=0))
            [[97, 0], [98, 0], [99, 0], [100, 0]]
        """
        function = Tokenize(tokenizer, eos, add_special_tokens)
        pipe = type(self).map_batches(self, function, BATCH, one_to_one=True)
        pipe._chain = self._then(f"tokenize({type(tokenizer).__name__}{'' if eos is None else f', eos={eos}'})")
        return pipe

    @form
    def save(
        self,
        folder: str | os.PathLike[str],
        version: str | int | None = None,
        *,
        workers: int | None = None,
        executor: Executor | None = None,
        check: bool = True,
        overwrite: bool = False,
    ) -> "Records[T_co]":
        """Write the records to `folder`, unless they are there already, and return them as a seekable pipe.

        A killed run goes on from its finished parts, and processes that call it together share the work.
        A folder that was saved from other files, options or functions is an error.

        Args:
            folder: Where the Arrow parts and their manifest go.
            version: Stands for your own functions in the chain, which cannot be compared. Change it when you edit one.
            workers: How many processes do the work. By default this one does.
            executor: Any `concurrent.futures.Executor`, to do the work in their place.
            check: With False, recompute no sample of what is saved. That is for functions that draw random numbers.
            overwrite: Save anew if the folder does not match. One that matches is kept.

        Example:
            >>> import corpuspipes as cp
            >>> kept = cp.files("abcd.txt").read_lines().filter(lambda letter: letter > "a").save("kept", version="1")
            >>> len(kept), kept.to_map_dataset()[0]
            (3, 'b')
        """
        # Not above: they need Arrow, and the pipes that are built on this class.
        from corpuspipes.datapipes._loading import load, local_folder
        from corpuspipes.datapipes._saving.folder import save

        save(self._flow, self._seed or 0, local_folder(folder), version, workers, executor, check, overwrite)
        return load(folder)

    @property
    def num_tokens(self) -> int:
        """How many tokens the documents hold. Stored tokens are counted at once, and any others in a pass.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("abcd.txt").read_lines().tokenize(lambda text: list(text.encode()), eos=0).num_tokens
            8
        """
        if has_functional_form("num_tokens"):  # A program's own form wins, as with `form`.
            return self.__getattr__("num_tokens")  # type: ignore[no-any-return]
        if isinstance(self._flow, Sought):
            return count_tokens(self._flow.plan.open(Epoch(self._seed or 0)))
        return _count(self._flow.read(Share.of(self._seed or 0)))


def _count(documents: Iterable[Any]) -> int:
    total = 0
    for document in documents:
        is_flat = isinstance(document, list | tuple | np.ndarray)
        if not is_flat or (len(document) and not isinstance(document[0], int | np.integer)):
            raise CorpusError(f"num_tokens needs lists of token ids, and got {document!r:.60}. Call tokenize() first.")
        total += len(document)
    return total
