"""How often an arm's replies are found: by length, by layer, and after edits."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from random import Random
from typing import Any

from countermark.detection.detector import Detector
from countermark.detection.result import Detection
from countermark.editing.marking import finish
from countermark.evaluation.edits import EDITS, edit_tokens
from countermark.evaluation.intervals import Estimate, median, rate
from countermark.evaluation.model_work import Reply
from countermark.evaluation.plan import Arm
from countermark.schemes.sentences.base import counted_sentences
from countermark.stats.corrections import DEFAULT_ALPHA
from countermark.text.document import Weigher
from countermark.text.tokenizer import Tokenizer

FALSE_POSITIVE_RATES = (1e-2, 1e-3, 1e-4, 1e-6)
STEP = 5


def opening(arm: Arm, reply: Reply, length: int) -> str:
    """The reply as it would have gone out had it stopped after `length` tokens."""
    assert arm.profile.tokenizer
    return finish(arm.profile, arm.profile.tokenizer.decode(reply.tokens[:length]))


def outcomes(arm: Arm, found: Sequence[Detection]) -> dict[str, Estimate | None]:
    """The embedding success ratio, and how the payload fared if there is one."""
    summary = {
        "esr": rate([one.marked for one in found]),
        "loose_esr": rate([one.log10_p < math.log10(FALSE_POSITIVE_RATES[0]) for one in found]),
    }
    if arm.payload:
        summary["payload_named"] = rate([one.payload == arm.payload for one in found])
        summary["payload_wrong"] = rate([one.payload not in (arm.payload, None) for one in found])
    return summary


def _layer_rates(arm: Arm, found: Sequence[Detection]) -> dict[str, Estimate | None]:
    names = arm.profile.scheme.layer_names
    return {
        name: rate([any(it.found and it.name == name for it in one.layers) for one in found])
        for name in names
        if len(names) > 1
    }


def weighted(arm: Arm, texts: Sequence[str], weighers: Sequence[Weigher]) -> dict[str, Any]:
    pairs = zip(texts, weighers, strict=True)
    found = [Detector(arm.profile, weigher=weigher).detect(text) for text, weigher in pairs]
    measures = {**outcomes(arm, found), "layer_esr": _layer_rates(arm, found)}
    return {f"weighted_{name}": value for name, value in measures.items()}


def at_length(arm: Arm, texts: Sequence[str]) -> dict[str, Any]:
    found = Detector(arm.profile).detect_many(texts)
    fishers = [one.fisher.log10_p for one in found if one.fisher]
    return {
        **outcomes(arm, found),
        "found_at_rate": {
            f"{alpha:g}": rate([one.log10_p < math.log10(alpha) for one in found])
            for alpha in FALSE_POSITIVE_RATES
        },
        "layer_esr": _layer_rates(arm, found),
        "fisher_esr": rate([log10_p < math.log10(DEFAULT_ALPHA) for log10_p in fishers]),
    }


def _sentence_ends(reply: Reply, tokenizer: Tokenizer) -> list[int]:
    """How many tokens it takes to finish each sentence that counts."""

    def characters(count: int) -> int:
        return len(tokenizer.decode(reply.tokens[:count]))

    counts = range(len(reply.tokens))
    return [bisect_left(counts, it.end, key=characters) for it in counted_sentences(reply.text)]


def cut_after(sentences: int, reply: Reply, tokenizer: Tokenizer) -> Reply:
    if len(ends := _sentence_ends(reply, tokenizer)) < sentences:
        return reply
    tokens = reply.tokens[: ends[sentences - 1]]
    return replace(
        reply,
        text=tokenizer.decode(tokens),
        tokens=tokens,
        log_probabilities=reply.log_probabilities[: len(tokens)],
        discarded=round(reply.discarded * len(tokens) / len(reply.tokens)),
        whole=True,
    )


def tokens_needed(
    arm: Arm, replies: Sequence[Reply], weighers: Sequence[Weigher] = ()
) -> Estimate | None:
    """The median length at which a reply is first found. Some never are.

    Lengths go in steps of five tokens, or of one sentence for a scheme that reads sentences.
    """

    def first_found(reply: Reply, weigher: Weigher | None) -> float:
        detector = Detector(arm.profile, weigher=weigher)
        lengths: Sequence[int] = range(2 * STEP, len(reply.tokens) + STEP, STEP)
        if arm.profile.tokenizer and arm.profile.scheme.unit == "sentences":
            lengths = _sentence_ends(reply, arm.profile.tokenizer)
        found = (n for n in lengths if detector.detect(opening(arm, reply, n)).marked)
        return next(found, math.inf)

    return median([first_found(*pair) for pair in zip_longest(replies, weighers)])


def after_edits(arm: Arm, texts: Sequence[str], human: str, seed: int) -> dict[str, Any]:
    detector, rng = Detector(arm.profile), Random(seed)
    assert arm.profile.tokenizer
    edits = EDITS | {"edit 30% of tokens": edit_tokens(0.3, arm.profile.tokenizer)}
    return {
        name: outcomes(arm, detector.detect_many(edit(text, rng, human) for text in texts))
        for name, edit in edits.items()
    }
