"""The forgery check that a mark must pass before an ordinary caller is told `marked`.

`detect` reports every mark, with caveats. An ordinary caller gets only a signed verdict, so there
`marked` must mean that some passage needed the whole, secret key to write. Anyone can write under
a guessable key, and any holder of an outer-only export can write the outer layer.
"""

import math
from collections.abc import Iterator, Sequence

from countermark.detection.detector import Detector
from countermark.detection.result import Detection
from countermark.keys.profile import Profile

# Without the inner keys, a text's inner z-score is chance, and passes 2.5 about once in 100 tries.
# A stricter floor would lose short genuine texts, which put only half of their evidence there.
MIN_INNER_Z, LOG10_INNER_ALPHA = 2.5, -2.0
# Genuine layers score alike, so a strong outer layer raises the floor, up to this (p = 3e-5).
MAX_INNER_Z, SHARE_OF_OUTER_Z = 4.0, 0.25
# A span over this share of the characters is the text itself, and no choice among passages.
WHOLE_TEXT = 0.9


def why_forgeable(profile: Profile) -> str | None:
    """Why the service can never tell this key's marks from forgeries, or None if it can."""
    scheme = profile.scheme
    if scheme.is_guessable(profile.keys):
        return "is published or easy to guess"
    if profile.is_partial:
        return "is an outer-only export"
    only_tokens = scheme.hashes_contexts and not scheme.seals_replies
    if only_tokens and profile.keyed().scheme.token_layers < len(scheme.layer_names):
        return "has an inner layer that only its model can read"
    return None


def _shows_inner_layer(found: Detection, *, log10_bonferroni: float | None) -> bool:
    """Whether the inner layers, which an export lacks, support the strongest passage on their own.

    A passage that a search chose may be the luckiest of many forged ones. For it, the inner
    p-value must pass too, after a further correction of `log10_bonferroni`. None is for no search.
    """
    outer, *inner = found.layers
    scores = [layer.z for layer in inner if layer.z is not None]
    if outer.z is None or not scores:
        return any(layer.found for layer in inner)
    needed = min(max(SHARE_OF_OUTER_Z * outer.z, MIN_INNER_Z), MAX_INNER_Z)
    # Stouffer's method joins the inner layers of a key that has several.
    if sum(scores) / math.sqrt(len(scores)) < needed:
        return False
    if log10_bonferroni is None:
        return True
    return min(layer.log10_p for layer in inner) + log10_bonferroni < LOG10_INNER_ALPHA


class ForgeryCheck:
    """Tells a keyring's genuine marks from those that others could have written."""

    def __init__(self, profiles: Sequence[Profile], alpha: float) -> None:
        self.profiles = {it.name: it for it in profiles if not why_forgeable(it)}
        self._detectors = {
            name: Detector(profile, alpha=alpha, keys_searched=len(profiles))
            for name, profile in self.profiles.items()
            if len(profile.scheme.layer_names) > 1
        }

    def passes(self, text: str, found: Detection) -> bool:
        """Whether any mark that was `found` in `text` is genuine.

        Every key and span is tried, or pasting in a stronger forged passage would hide a real one.
        """
        names = {span.key for span in found.spans} & self.profiles.keys()
        if names - self._detectors.keys():
            # A key with one layer has no export that holds less than all of it.
            return True
        return any(any(self._tests(text, found, name)) for name in sorted(names))

    def _tests(self, text: str, found: Detection, name: str) -> Iterator[bool]:
        """The inner test of one key's strongest span, and then of each of its spans alone."""
        detector = self._detectors[name]
        # A detection's layers are those of its strongest key.
        own = found if found.key == name else detector.detect(text)
        if not own.marked:
            return
        spans = [span for span in own.spans if span.key == name]
        whole = len(spans) == 1 and spans[0].end - spans[0].start >= WHOLE_TEXT * len(text.strip())
        yield _shows_inner_layer(own, log10_bonferroni=None if whole else 0.0)
        if len(spans) > 1:
            # n tokens hold fewer than n^2 spans.
            log10_spans = 2 * math.log10(max(own.tokens_scored, 1))
            for alone in detector.detect_many(text[span.start : span.end] for span in spans):
                yield alone.marked and _shows_inner_layer(alone, log10_bonferroni=log10_spans)
