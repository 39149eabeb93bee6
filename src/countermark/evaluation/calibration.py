"""`calibrate`: measure one key's false-positive rate on unmarked documents, and lower it.

A p-value holds over the draw of the key. Once a key is fixed, boilerplate that many documents share
scores high or low in all of them at once, so that key's rate on that corpus can be far above alpha.
Calibration lists the PRF inputs that recur across documents, which detection then leaves unscored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from countermark.detection.detector import Detector
from countermark.errors import InputError, KeyringError
from countermark.evaluation.intervals import Estimate, rate
from countermark.kernels.arrays import Words
from countermark.keys.profile import Profile
from countermark.stats.corrections import DEFAULT_ALPHA
from countermark.text.document import Document

MIN_DOCUMENTS = 20
# A ticket is boilerplate if this share of the documents draws it, and at least three of them.
BOILERPLATE_SHARE = 0.02
# A log10 p that no shared template reaches by luck.
SURELY_MARKED = -12


@dataclass(frozen=True)
class Rates:
    """The share of documents flagged at `alpha`, before and after boilerplate is left out."""

    alpha: float
    before: Estimate
    after: Estimate


@dataclass(frozen=True)
class Calibration:
    """What `calibrate` found. `profile` is the key with the boilerplate left unscored.

    Store that boilerplate with `Keyring.set_boilerplate`.
    """

    profile: Profile
    documents: int
    rates: list[Rates]


def _tickets_drawn(profile: Profile, document: Document) -> list[Words]:
    """For each layer, the distinct names of the tickets that any view of the document draws."""
    keyed = profile.keyed()
    names = np.concatenate(
        [
            keyed.ticket_names(view.tokens, np.arange(1, len(view.tokens)))
            for view in document.tokenized(keyed.segmenter)
        ]
    )
    return [np.unique(layer) for layer in names.T]


def _boilerplate(drawn: Sequence[list[Words]]) -> Words:
    """[count, 2]: the name and layer of each ticket that enough of the documents draw."""
    rows = []
    for layer, by_document in enumerate(zip(*drawn, strict=True)):
        names, counts = np.unique(np.concatenate(by_document), return_counts=True)
        common = names[counts >= max(3, BOILERPLATE_SHARE * len(drawn))]
        rows.append(np.column_stack((common, np.full_like(common, layer))))
    return np.concatenate(rows)


def calibrate(
    profile: Profile,
    texts: Sequence[str],
    *,
    alpha: float = DEFAULT_ALPHA,
    on_progress: Callable[[], None] = lambda: None,
) -> Calibration:
    """Learn the boilerplate of unmarked `texts`, and the false-positive rates without and with it.

    The rates are cross-validated: each half of the texts is tested with the other half's
    boilerplate. The result keeps whatever boilerplate `profile` knew, or documents of an earlier
    kind would be flagged again. `on_progress` is called twice for each text.
    """
    if not profile.scheme.hashes_contexts:
        raise KeyringError(f"a {profile.scheme.name} key has no tokens to calibrate")
    uncalibrated = Detector(replace(profile, boilerplate=None), alpha=alpha)
    usable, drawn, before, after = [], [], [], []
    for number, document in enumerate(map(Document, texts), start=1):
        found = uncalibrated.examine(document)
        if found.log10_p < SURELY_MARKED:
            raise InputError(
                f"document {number} is marked with this key, and calibrating on it could hide "
                "real marks: find it with countermark scan, and leave it out"
            )
        if found.verdict != "too_short":
            usable.append(document.text)
            drawn.append(_tickets_drawn(profile, document))
            before.append(found.log10_p)
        on_progress()
    if len(texts := usable) < MIN_DOCUMENTS:
        raise InputError(
            f"calibration needs {MIN_DOCUMENTS} documents long enough to test, and got {len(texts)}"
        )
    # Shuffled, since a corpus may alternate between its templates.
    halves = np.array_split(np.random.default_rng(0).permutation(len(texts)), 2)
    for learned, tested in (halves, halves[::-1]):
        taught = _boilerplate([drawn[index] for index in learned])
        detector = Detector(replace(profile, boilerplate=taught))
        for index in tested:
            after.append(detector.detect(texts[index]).log10_p)
            on_progress()

    def flagged(log10_ps: list[float], threshold: float) -> Estimate:
        estimate = rate([10**log10_p < threshold for log10_p in log10_ps])
        assert estimate
        return estimate

    thresholds = sorted({1e-2, 1e-3, alpha}, reverse=True)
    rates = [Rates(level, flagged(before, level), flagged(after, level)) for level in thresholds]
    return Calibration(profile.with_more_boilerplate(_boilerplate(drawn)), len(texts), rates)
