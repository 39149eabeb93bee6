"""DeepTextMark's learned detector: which sites tell marked text from unmarked, and how well.

It is a logistic regression for the chance that a site of a marked text holds the key's bit. In
unmarked text that chance is one half, so the log-odds are the weight of the best test.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from countermark.schemes.wording.slots import Slot

Coefficients = tuple[tuple[str, float], ...]

# Whole weights keep the tail exact. Edits spoil some sites, so none is trusted beyond the top one.
_STEPS_PER_NAT, _TOP_WEIGHT = 2, 6
_RIDGE, _ROUNDS = 1.0, 60


class Example(NamedTuple):
    features: tuple[str, ...]
    agrees: bool


def features(slot: Slot, word: str) -> tuple[str, ...]:
    """Of the slot when it holds `word`. None of them comes from a key."""
    doubt = min(it.doubt for it in slot.partners if word in (slot.hub, it.word))
    return (
        f"word {word}",
        f"doubt {doubt} {'hub' if word == slot.hub else 'partner'}",
        f"length {len(slot.sentence.tokens).bit_length()}",
    )


def weight(coefficients: Mapping[str, float], seen: Sequence[str]) -> int:
    log_odds = sum(coefficients.get(feature, 0.0) for feature in seen)
    return min(max(round(_STEPS_PER_NAT * log_odds), 0), _TOP_WEIGHT)


def fit(examples: Sequence[Example], prior: Mapping[str, float]) -> Coefficients:
    """Pulled towards `prior`, so that a few texts adjust the detector and do not replace it."""
    names = sorted({*prior, *(name for example in examples for name in example.features)})
    rows = np.searchsorted(names, [example.features for example in examples])
    labels = np.array([example.agrees for example in examples])
    start = np.array([prior.get(name, 0.0) for name in names])
    values = start.copy()
    # Each example has one feature of each kind, so a kind's Newton steps are independent.
    for column in [*rows.T] * _ROUNDS:
        chances = 1 / (1 + np.exp(-values[rows].sum(axis=1)))
        slope = np.bincount(column, labels - chances, len(names)) - _RIDGE * (values - start)
        curve = np.bincount(column, chances * (1 - chances), len(names)) + _RIDGE
        values[column] += np.clip(slope / curve, -1, 1)[column]
    return tuple(zip(names, values.round(2).tolist(), strict=True))


@cache
def shipped() -> dict[str, float]:
    """Fitted by the benchmark `deeptextmark_fit`. Keys that were not fitted depend on it."""
    return dict(json.loads(files(__package__).joinpath("data/detector-1.json").read_text()))
