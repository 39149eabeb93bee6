"""How alike two replies to one prompt are. One key tends to fix a distortion-free mark's reply."""

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

from countermark.evaluation.intervals import mean, rate

Tokens = Sequence[int]


def ngrams(tokens: Tokens, size: int) -> list[tuple[int, ...]]:
    return [tuple(tokens[at : at + size]) for at in range(len(tokens) - size + 1)]


def self_bleu(first: Tokens, second: Tokens) -> float:
    """Self-BLEU (Zhu et al., 2018) of a pair, on 1- to 4-grams of tokens, with add-one smoothing.

    Each precision pools both directions, so the order does not matter and length needs no penalty.
    """
    precisions = []
    for size in range(1, 5):
        one, other = Counter(ngrams(first, size)), Counter(ngrams(second, size))
        precisions.append((2 * (one & other).total() + 1) / (one.total() + other.total() + 1))
    return geometric_mean(precisions)


def likeness(pairs: Sequence[tuple[Tokens, Tokens]]) -> dict[str, Any]:
    """The share of pairs that are identical, and their mean Self-BLEU."""
    return {
        "identical": rate([list(first) == list(second) for first, second in pairs]),
        "self_bleu": mean([self_bleu(*pair) for pair in pairs]),
    }
