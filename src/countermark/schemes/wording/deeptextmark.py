"""DeepTextMark (Munyer et al., 2024): synonym substitution with a learned detector.

Word vectors propose substitutes, and a sentence encoder picks the one that changes the sentence
least, or refuses them all. The reader runs no neural model and cannot know which were refused. So a
logistic regression estimates the probability that a choice in marked text holds the key's bit. In
unmarked text that is 1/2, so the log-odds are the weights of the most powerful test.

A target is a word that has substitutes in the lexicon. The lexicon lists them under a headword.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from countermark.errors import InputError, KeyringError
from countermark.nlp.encoder import embed
from countermark.schemes.payload import Payload
from countermark.schemes.wording.base import Choice, WordingScheme, word_choice
from countermark.schemes.wording.lexicon import Target, whole_lexicon
from countermark.schemes.wording.substitution import fitting_words
from countermark.text.frozen.english import Change, Prose

Coefficients = tuple[tuple[str, float], ...]

# Integer weights keep the tail exact. Edits corrupt some choices, so the weights are capped.
_STEPS_PER_NAT, _TOP_WEIGHT = 2, 6
_RIDGE, _NEWTON_ROUNDS = 1.0, 60


class TrainingExample(NamedTuple):
    """A target's features after marking, and whether it then holds the key's bit."""

    features: tuple[str, ...]
    agrees: bool


def features(target: Target, word: str) -> tuple[str, ...]:
    """The regression's features for a target that holds `word`. None depends on a key."""
    doubt = min(it.doubt for it in target.substitutes if word in (target.headword, it.word))
    return (
        f"word {word}",
        f"doubt {doubt} {'hub' if word == target.headword else 'partner'}",
        f"length {len(target.sentence.tokens).bit_length()}",
    )


def choice_weight(coefficients: Mapping[str, float], seen: Sequence[str]) -> int:
    """The log-odds for these features, as an integer from 0 to `_TOP_WEIGHT`."""
    log_odds = sum(coefficients.get(feature, 0.0) for feature in seen)
    return min(max(round(_STEPS_PER_NAT * log_odds), 0), _TOP_WEIGHT)


def fit_detector(examples: Sequence[TrainingExample], prior: Mapping[str, float]) -> Coefficients:
    """Logistic regression with a ridge penalty towards `prior`, so a few texts only adjust it."""
    names = sorted({*prior, *(name for example in examples for name in example.features)})
    rows = np.searchsorted(names, [example.features for example in examples])
    labels = np.array([example.agrees for example in examples])
    start = np.array([prior.get(name, 0.0) for name in names])
    values = start.copy()
    # Each example has one feature of each kind, so a kind's Newton steps are independent.
    for column in [*rows.T] * _NEWTON_ROUNDS:
        probabilities = 1 / (1 + np.exp(-values[rows].sum(axis=1)))
        slope = np.bincount(column, labels - probabilities, len(names)) - _RIDGE * (values - start)
        curve = np.bincount(column, probabilities * (1 - probabilities), len(names)) + _RIDGE
        values[column] += np.clip(slope / curve, -1, 1)[column]
    return tuple(zip(names, values.round(2).tolist(), strict=True))


@cache
def default_detector() -> dict[str, float]:
    """The shipped coefficients, from the benchmark `deeptextmark_fit`. Unfitted keys use them."""
    return dict(json.loads(files(__package__).joinpath("data/detector-1.json").read_text()))


# The scheme.

_FEWEST_EXAMPLES = 100


def _targets(prose: Prose) -> Iterator[Target]:
    """The targets with only those substitutes whose word vectors are near the headword's."""
    for target in whole_lexicon().targets(prose):
        near = tuple(substitute for substitute in target.substitutes if substitute.near)
        if near and target.word in (target.headword, *(substitute.word for substitute in near)):
            yield target._replace(substitutes=near)


class DeepTextMark(WordingScheme):
    """DeepTextMark (Munyer et al., 2024), with a keyed and exact test. It has no payload."""

    name: ClassVar[str] = "deeptextmark"

    # The least cosine between a sentence and the same sentence with one swap.
    similarity: float = Field(0.95, ge=0, le=1)
    # What `keygen --fit` learned. Without it, `default_detector` is used.
    detector: Coefficients = Field((), repr=False)

    def fitted(self, keys: Sequence[bytes], texts: Sequence[str] | None) -> Self:
        if texts is None:
            return self
        examples = [example for text in texts for example in self.examples(Prose(text))]
        if len(examples) < _FEWEST_EXAMPLES:
            raise InputError("too little to learn from: give 1,000 words of English or more")
        return self.model_copy(update={"detector": fit_detector(examples, default_detector())})

    def examples(self, prose: Prose) -> Iterator[TrainingExample]:
        """Two examples for each target: the key wants the bit that it has, or the other one."""
        targets = list(_targets(prose))
        swaps = self._swaps(prose, targets)
        for target in targets:
            yield TrainingExample(features(target, target.word), agrees=True)
            swap = swaps.get(target.span)
            yield TrainingExample(features(target, swap or target.word), agrees=bool(swap))

    def bits_needed(self, payload: Payload | None) -> int:
        if payload:
            raise KeyringError("deeptextmark carries no payload: use invariant or cals")
        return super().bits_needed(None)

    def choices(self, prose: Prose) -> Iterator[Choice]:
        coefficients = dict(self.detector) or default_detector()
        for target in _targets(prose):
            other = target.substitutes[0].word if target.word == target.headword else target.word
            weight = choice_weight(coefficients, features(target, target.word))
            yield word_choice(
                target, [target.headword, other], whole_lexicon().is_invariant
            )._replace(weight=weight)

    def permitted(self, prose: Prose, changes: Sequence[Change]) -> Iterable[Change]:
        """Of the changes that the key asks for, those that the encoder and masked model accept."""
        ends = {change.end for change in changes}
        targets = [target for target in _targets(prose) if target.span[1] in ends]
        swaps = self._swaps(prose, targets)
        return [target.change(swaps[target.span]) for target in targets if target.span in swaps]

    def _swaps(self, prose: Prose, targets: Sequence[Target]) -> dict[tuple[int, int], str]:
        """For each target's span, the best word with the other bit, if it reaches `similarity`."""
        # The encoder is blind to grammar, which the masked model checks in its place.
        fitting = {
            target.span: words
            for target, words in fitting_words(list(whole_lexicon().targets(prose)))
        }
        proposals = [
            (target, word)
            for target in targets
            for word in (
                [it.word for it in target.substitutes]
                if target.word == target.headword
                else [target.headword]
            )
            if word in fitting.get(target.span, ())
        ]
        pairs = [_before_and_after(prose, target, word) for target, word in proposals]
        texts = list({text: None for pair in pairs for text in pair})
        vectors = dict(zip(texts, embed(texts), strict=True))
        cosines = [float(vectors[before] @ vectors[after]) for before, after in pairs]
        ranked = sorted(zip(cosines, proposals, strict=True), key=lambda pair: pair[0])
        return {target.span: word for cosine, (target, word) in ranked if cosine >= self.similarity}


def _before_and_after(prose: Prose, target: Target, word: str) -> tuple[str, str]:
    text, sentence, change = prose.text, target.sentence, target.change(word)
    after = text[sentence.start : change.start] + change.words + text[change.end : sentence.end]
    return text[sentence.start : sentence.end], after
