"""torchtext.data.metrics."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import or_

__all__ = ["bleu_score"]


def bleu_score(
    candidate_corpus: Sequence[Sequence[str]],
    references_corpus: Sequence[Sequence[Sequence[str]]],
    max_n: int = 4,
    weights: Sequence[float] = (0.25, 0.25, 0.25, 0.25),
) -> float:
    """The BLEU score of a corpus of translations, from 0 to 1, with no smoothing.

    Args:
        candidate_corpus: The translations, each a list of tokens.
        references_corpus: For each translation, a list of right ones.
        max_n: The length of the longest runs of tokens that are compared.
        weights: The weight of each length, from 1 to `max_n`.

    Example:
        >>> bleu_score([["a", "red", "kite", "flies"]], [[["a", "grey", "owl", "flies"]]], max_n=1, weights=[1])
        0.5
    """
    # The exception types are torchtext's.
    if len(weights) != max_n or max_n < 1:
        raise AssertionError(f"max_n={max_n} needs as many weights, and at least one. There are {len(weights)}.")
    if len(candidate_corpus) != len(references_corpus):
        raise AssertionError(f"{len(candidate_corpus)} candidates have {len(references_corpus)} lists of references")
    matched, offered, expected_length = [0] * max_n, [0] * max_n, 0
    for candidate, references in zip(candidate_corpus, references_corpus, strict=True):
        expected_length += min((len(tokens) for tokens in references), key=lambda size: abs(size - len(candidate)))
        for n in range(max_n):
            runs = _runs(candidate, n + 1)
            matched[n] += (runs & reduce(or_, (_runs(tokens, n + 1) for tokens in references))).total()
            offered[n] += runs.total()
    if not all(matched):
        return 0.0
    precision = math.prod((matched[n] / offered[n]) ** weight for n, weight in enumerate(weights))
    return float(precision * math.exp(min(0, 1 - expected_length / offered[0])))


def _runs(tokens: Sequence[str], size: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1))
