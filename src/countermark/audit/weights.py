"""Open weights: the suspect and a reference read the drafts."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from countermark.audit.collection import Collection, Step
from countermark.audit.trial import Trial
from countermark.editing.reword_sample import Draft
from countermark.kernels.arrays import Floats

# As `engines.word_reader.WordReader`.
Chunks = Sequence[tuple[str, Sequence[str]]]
Reader = Callable[[Sequence[Chunks]], list[list[tuple[list[float], str]]]]

DRAFTS_AT_ONCE = 32
# Scores are scaled to a variance of about 1, unless theirs is as small as this, in nats squared.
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
    """How much more the suspect likes each word. Ending the draft counts as an average word."""
    scores = np.nan_to_num(np.subtract(suspect, reference)).clip(-100, 100)
    if (spoken := np.array([bool(word) for word in words])).any():
        scores[~spoken] = np.average(scores[spoken], weights=step.chances[spoken])
    scores -= step.chances @ scores
    return np.asarray(scores / np.sqrt(SMALL_VARIANCE + step.chances @ scores**2))


def read_drafts(trial: Trial, suspect: Reader, reference: Reader, budget: int) -> Iterator[int]:
    """Yields the number of tokens read after each draft, until that reaches the budget."""
    collection, read = trial.collection, 0
    for first in range(0, len(collection.drafts), DRAFTS_AT_ONCE):
        drafts = collection.drafts[first : first + DRAFTS_AT_ONCE]
        steps = [collection.steps(draft) for draft in drafts]
        texts = [chunks(collection, *pair) for pair in zip(drafts, steps, strict=True)]
        readings = zip(texts, suspect(texts), reference(texts), strict=True)
        for draft, its_steps, reading in zip(drafts, steps, readings, strict=True):
            places = zip(*reading, strict=True)
            for step in its_steps:
                new, before = trial.claim(step), draft.tokens[: step.position]
                if step.readable:
                    (_, words), (liked, top), (usual, _) = next(places)
                    if new:
                        trial.bet(draft.original, step, _scores(words, step, liked, usual))
                    guess = before + collection.tokens_after(top)[:1]
                    trial.wrote(draft.original, guess, step.position)
                trial.show(draft.tokens[: step.position + 1], step.position)
            yield (read := read + len(draft.tokens))
            if read >= budget:
                return
