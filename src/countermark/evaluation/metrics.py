"""What an evaluation measures in an arm's replies: how often they are found, and their quality.

The embedding success ratio (ESR) is the share of replies that detection finds.
"""

import codeop
import math
import re
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from random import Random
from statistics import fmean
from typing import Any

from countermark.detection.detector import Detector
from countermark.detection.result import Detection
from countermark.editing.marking import finish
from countermark.evaluation.diversity import ngrams
from countermark.evaluation.edits import EDITS, edit_tokens
from countermark.evaluation.intervals import Estimate, mean, median, rate
from countermark.evaluation.plan import Arm
from countermark.evaluation.replies import CachedModels, RecordedReply
from countermark.models.conversation import transcript
from countermark.schemes.sentences.base import counted_sentences
from countermark.stats.corrections import DEFAULT_ALPHA
from countermark.text.document import Weigher
from countermark.text.tokenizer import Tokenizer

FALSE_POSITIVE_RATES = (1e-2, 1e-3, 1e-4, 1e-6)
LENGTH_STEP = 5


def opening(arm: Arm, reply: RecordedReply, length: int) -> str:
    """The reply as it would have gone out had it stopped after `length` tokens."""
    assert arm.profile.tokenizer
    return finish(arm.profile, arm.profile.tokenizer.decode(reply.tokens[:length]))


def detection_rates(arm: Arm, found: Sequence[Detection]) -> dict[str, Estimate | None]:
    """The ESR at the default threshold and at p < 0.01, and how the payload fared."""
    summary = {
        "esr": rate([one.marked for one in found]),
        "loose_esr": rate([one.log10_p < math.log10(FALSE_POSITIVE_RATES[0]) for one in found]),
    }
    if arm.payload:
        summary["payload_named"] = rate([one.payload == arm.payload for one in found])
        summary["payload_wrong"] = rate([one.payload not in (arm.payload, None) for one in found])
    return summary


def _layer_rates(arm: Arm, found: Sequence[Detection]) -> dict[str, Estimate | None]:
    """The ESR of each layer alone, for a key with several."""
    names = arm.profile.scheme.layer_names
    return {
        name: rate([any(it.found and it.name == name for it in one.layers) for one in found])
        for name in names
        if len(names) > 1
    }


def weighted_rates(arm: Arm, texts: Sequence[str], weighers: Sequence[Weigher]) -> dict[str, Any]:
    """The rates of detection that weights each token by a model's entropy."""
    pairs = zip(texts, weighers, strict=True)
    found = [Detector(arm.profile, weigher=weigher).detect(text) for text, weigher in pairs]
    measures = {**detection_rates(arm, found), "layer_esr": _layer_rates(arm, found)}
    return {f"weighted_{name}": value for name, value in measures.items()}


def unweighted_rates(arm: Arm, texts: Sequence[str]) -> dict[str, Any]:
    """The ESR from text alone: at several thresholds, by layer, and by Fisher's method."""
    found = Detector(arm.profile).detect_many(texts)
    fishers = [one.fisher.log10_p for one in found if one.fisher]
    return {
        **detection_rates(arm, found),
        "found_at_rate": {
            f"{alpha:g}": rate([one.log10_p < math.log10(alpha) for one in found])
            for alpha in FALSE_POSITIVE_RATES
        },
        "layer_esr": _layer_rates(arm, found),
        "fisher_esr": rate([log10_p < math.log10(DEFAULT_ALPHA) for log10_p in fishers]),
    }


def _sentence_ends(reply: RecordedReply, tokenizer: Tokenizer) -> list[int]:
    """How many tokens it takes to finish each sentence that counts."""

    def characters(count: int) -> int:
        return len(tokenizer.decode(reply.tokens[:count]))

    counts = range(len(reply.tokens))
    return [bisect_left(counts, it.end, key=characters) for it in counted_sentences(reply.text)]


def cut_after(sentences: int, reply: RecordedReply, tokenizer: Tokenizer) -> RecordedReply:
    """The reply up to the end of this number of sentences, or all of it if it has fewer."""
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
    arm: Arm, replies: Sequence[RecordedReply], weighers: Sequence[Weigher] = ()
) -> Estimate | None:
    """The median length at which a reply is first found. Some never are.

    Lengths go in steps of five tokens, or of one sentence for a scheme that reads sentences.
    """

    def first_found(reply: RecordedReply, weigher: Weigher | None) -> float:
        detector = Detector(arm.profile, weigher=weigher)
        lengths: Sequence[int] = range(
            2 * LENGTH_STEP, len(reply.tokens) + LENGTH_STEP, LENGTH_STEP
        )
        if arm.profile.tokenizer and arm.profile.scheme.unit == "sentences":
            lengths = _sentence_ends(reply, arm.profile.tokenizer)
        found = (n for n in lengths if detector.detect(opening(arm, reply, n)).marked)
        return next(found, math.inf)

    return median([first_found(*pair) for pair in zip_longest(replies, weighers)])


def rates_after_edits(arm: Arm, texts: Sequence[str], human: str, seed: int) -> dict[str, Any]:
    """The rates of detection after each edit. `human` is text for the edits to borrow from."""
    detector, rng = Detector(arm.profile), Random(seed)
    assert arm.profile.tokenizer
    edits = EDITS | {"edit 30% of tokens": edit_tokens(0.3, arm.profile.tokenizer)}
    return {
        name: detection_rates(arm, detector.detect_many(edit(text, rng, human) for text in texts))
        for name, edit in edits.items()
    }


# Quality: likelihood, repetition, diversity, and a judge's preference.

JUDGE_PROMPT = """Two replies to one request follow. Both may be cut off; ignore that.

Request: {prompt}

Reply A:
{first}

Reply B:
{second}

Which reply is more fluent and more useful? Answer with one word: A, B or Tie."""

# A measure's value for each prompt whose reply reached the length.
Values = dict[str, dict[int, float]]


def quality_values(replies: Sequence[RecordedReply], length: int, tokenizer: Tokenizer) -> Values:
    """Each reply's negative log-likelihood (NLL), repetition and diversity, over `length` tokens.

    Repetition is the share of a reply's token trigrams that came earlier in it. Diversity is the
    share of its distinct trigrams that no other reply has.
    """
    reached = [reply for reply in replies if reply.reaches(length)]
    trigrams = [ngrams(reply.tokens[:length], 3) for reply in reached]
    holders = Counter(trigram for own in trigrams for trigram in set(own))
    values: Values = {"nll": {}, "second_nll": {}, "repetition": {}, "diversity": {}}
    for reply, own in zip(reached, trigrams, strict=True):
        values["nll"][reply.number] = -fmean(reply.log_probabilities[:length])
        values["repetition"][reply.number] = 1 - len(set(own)) / len(own)
        values["diversity"][reply.number] = fmean(holders[trigram] == 1 for trigram in set(own))
        characters = len(tokenizer.decode(reply.tokens[:length]))
        if second := [value for end, value in reply.second if end <= characters]:
            values["second_nll"][reply.number] = -fmean(second)
    return values


def quality_summary(values: Values, unmarked: Values | None) -> dict[str, Any]:
    """Each measure's mean, and its mean change from the unmarked reply to the same prompt."""
    summary = {name: mean(list(column.values())) for name, column in values.items()}
    for name, base in (unmarked or {}).items():
        changes = [value - base[number] for number, value in values[name].items() if number in base]
        summary[f"{name}_change"] = mean(changes)
    return summary


def _choice(answer: str) -> str | None:
    match = re.match(r"\W*(?:(?:reply|answer)\W+)*(a|b|tie)\b(?! [a-z])", answer, re.IGNORECASE)
    return match[1].lower() if match else None


def judge(
    models: CachedModels,
    model: str,
    pairs: Sequence[tuple[RecordedReply, RecordedReply]],
    label: str,
) -> dict[str, Any]:
    """A model's preference between marked and unmarked replies (Zheng et al., 2023).

    Each pair is asked in both orders, and a split verdict is a tie. A pair with an unreadable
    answer counts only under `unreadable`.
    """
    prompts = [
        JUDGE_PROMPT.format(prompt=transcript(first.prompt), first=first.text, second=second.text)
        for pair in pairs
        for first, second in (pair, pair[::-1])
    ]
    answers = models.ask(f"Judging: {label}", model, prompts, max_tokens=6, temperature=0)
    choices = [_choice(answer) for answer in answers]
    verdicts = list(zip(choices[::2], choices[1::2], strict=True))
    read = [verdict for verdict in verdicts if None not in verdict]
    return {
        "win": rate([verdict == ("a", "b") for verdict in read]),
        "loss": rate([verdict == ("b", "a") for verdict in read]),
        "tie": rate([set(verdict) != {"a", "b"} for verdict in read]),
        "unreadable": rate([None in verdict for verdict in verdicts]),
    }


# Code: whether the Python in a reply is still Python.

_FENCED = re.compile(r"^```[^\n]*\n(.*?)(^```|\Z)", re.MULTILINE | re.DOTALL)


def code_in(reply: str) -> tuple[str, bool]:
    """The first fenced block, else the whole reply, and whether a fence is seen to close it."""
    block = _FENCED.search(reply)
    return (block[1], bool(block[2])) if block else (reply, False)


def parses(reply: str, *, cut_off: bool) -> bool:
    """Whether a reply's code compiles or, if it was `cut_off`, can be continued. Nothing is run."""
    code, closed = code_in(reply)
    unfinished = cut_off and not closed
    if unfinished:
        code = code.rpartition("\n")[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            compiled = codeop.compile_command(code, symbol="exec")
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            return False
    return bool(code.strip()) and (unfinished or compiled is not None)
