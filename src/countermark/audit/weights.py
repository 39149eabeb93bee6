"""The audit of a model with open weights: it and a reference model read each draft.

This is the reading mode of Sander et al. (2024), with the draws test beside their top-token test.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from countermark.audit.collection import Collection, Step
from countermark.audit.evidence import RewordingEvidence
from countermark.editing.reword_sample import Draft
from countermark.kernels.arrays import Floats

# A text cut before each step, as pairs of a chunk and the words that may follow it.
Chunks = Sequence[tuple[str, Sequence[str]]]
# For each chunk of each text: the words' log-probabilities, and the model's likeliest next token.
Reader = Callable[[Sequence[Chunks]], list[list[tuple[list[float], str]]]]

DRAFTS_AT_ONCE = 32
# Added to the scores' variance, in nats squared, so that scaling does not magnify mere noise.
SMALL_VARIANCE = 0.1


def chunks(collection: Collection, draft: Draft, steps: list[Step]) -> Chunks:
    """The draft's text up to each readable step, with the words that the step could have drawn."""
    cut: list[tuple[str, Sequence[str]]] = []
    done = 0
    for step in (step for step in steps if step.readable):
        if done:
            chunk = collection.text_after(draft.tokens[done : step.position])
        else:
            chunk = collection.opening(draft, step.position)
        cut.append((chunk, [collection.spelling(token) for token in step.candidates]))
        done = step.position
    return cut


def _scores(
    words: Sequence[str], step: Step, suspect: list[float], reference: list[float]
) -> Floats:
    """Each candidate's log-probability under the suspect less that under the reference,
    standardised.

    The end token has no text, so it gets the mean score of the others.
    """
    scores = np.nan_to_num(np.subtract(suspect, reference)).clip(-100, 100)
    if (spoken := np.array([bool(word) for word in words])).any():
        scores[~spoken] = np.average(scores[spoken], weights=step.probabilities[spoken])
    scores -= step.probabilities @ scores
    return np.asarray(scores / np.sqrt(SMALL_VARIANCE + step.probabilities @ scores**2))


def read_drafts(
    evidence: RewordingEvidence, suspect: Reader, reference: Reader, budget: int
) -> Iterator[int]:
    """Score drafts until `budget` tokens are read. Yields the number read after each draft."""
    collection, read = evidence.collection, 0
    for first in range(0, len(collection.drafts), DRAFTS_AT_ONCE):
        drafts = collection.drafts[first : first + DRAFTS_AT_ONCE]
        steps = [collection.steps(draft) for draft in drafts]
        texts = [chunks(collection, *pair) for pair in zip(drafts, steps, strict=True)]
        readings = zip(texts, suspect(texts), reference(texts), strict=True)
        for draft, its_steps, reading in zip(drafts, steps, readings, strict=True):
            places = zip(*reading, strict=True)
            for step in its_steps:
                new, before = evidence.claim(step), draft.tokens[: step.position]
                if step.readable:
                    (_, words), (liked, top), (usual, _) = next(places)
                    if new:
                        evidence.score_draw(
                            draft.original, step, _scores(words, step, liked, usual)
                        )
                    guess = before + collection.tokens_after(top)[:1]
                    evidence.score_tickets(draft.original, guess, step.position)
                evidence.show(draft.tokens[: step.position + 1], step.position)
            yield (read := read + len(draft.tokens))
            if read >= budget:
                return
