"""How often an arm's replies are found: by length, by layer, and after edits."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

from countermark.detection.detector import Detector
from countermark.detection.result import Detection
from countermark.evaluation.edits import EDITS
from countermark.evaluation.intervals import Estimate, median, rate
from countermark.evaluation.model_work import Reply
from countermark.evaluation.plan import Arm
from countermark.generation.marking import finish
from countermark.stats.tails import DEFAULT_ALPHA

FALSE_POSITIVE_RATES = (1e-2, 1e-3, 1e-4, 1e-6)
STEP = 5


def opening(arm: Arm, reply: Reply, length: int) -> str:
    """The reply as it would have gone out had it stopped after `length` tokens."""
    assert arm.profile.tokenizer
    return finish(arm.profile, arm.profile.tokenizer.decode(reply.tokens[:length]))


def outcomes(arm: Arm, found: Sequence[Detection]) -> dict[str, Estimate | None]:
    """The embedding success ratio, and how the payload fared if there is one."""
    summary = {"esr": rate([one.marked for one in found])}
    if arm.payload:
        summary["payload_named"] = rate([one.payload == arm.payload for one in found])
        summary["payload_wrong"] = rate([one.payload not in (arm.payload, None) for one in found])
    return summary


def at_length(arm: Arm, texts: Sequence[str]) -> dict[str, Any]:
    found = list(map(Detector(arm.profile).detect, texts))
    names = arm.profile.scheme.layer_names
    fishers = [one.fisher.log10_p for one in found if one.fisher]
    return {
        **outcomes(arm, found),
        "found_at_rate": {
            f"{alpha:g}": rate([one.log10_p < math.log10(alpha) for one in found])
            for alpha in FALSE_POSITIVE_RATES
        },
        "layer_esr": {
            name: rate([any(it.found and it.name == name for it in one.layers) for one in found])
            for name in names
            if len(names) > 1
        },
        "fisher_esr": rate([log10_p < math.log10(DEFAULT_ALPHA) for log10_p in fishers]),
    }


def tokens_needed(arm: Arm, replies: Sequence[Reply]) -> Estimate | None:
    """The median length, in steps of five, at which a reply is first found. Some never are."""
    detector = Detector(arm.profile)

    def first_found(reply: Reply) -> float:
        lengths = range(2 * STEP, len(reply.tokens) + STEP, STEP)
        found = (n for n in lengths if detector.detect(opening(arm, reply, n)).marked)
        return next(found, math.inf)

    return median([first_found(reply) for reply in replies])


def after_edits(arm: Arm, texts: Sequence[str], human: str, seed: int) -> dict[str, Any]:
    detector, rng = Detector(arm.profile), Random(seed)
    return {
        name: outcomes(arm, [detector.detect(edit(text, rng, human)) for text in texts])
        for name, edit in EDITS.items()
    }
