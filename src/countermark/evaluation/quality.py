"""How good replies are: likelihood, repetition, diversity, and a judge's preference."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from countermark.evaluation.intervals import mean, rate
from countermark.evaluation.model_work import ModelWork, Reply
from countermark.models.conversation import transcript
from countermark.text.tokenizer import Tokenizer

JUDGE_PROMPT = """Two replies to one request follow. Both may be cut off; ignore that.

Request: {prompt}

Reply A:
{first}

Reply B:
{second}

Which reply is more fluent and more useful? Answer with one word: A, B or Tie."""

# A measure's value for each prompt whose reply reached the length.
Values = dict[str, dict[int, float]]


def _trigrams(tokens: Sequence[int]) -> list[tuple[int, ...]]:
    return list(zip(tokens, tokens[1:], tokens[2:], strict=False))


def measure(replies: Sequence[Reply], length: int, tokenizer: Tokenizer) -> Values:
    """On the first `length` tokens.

    Repetition is the share of a reply's token trigrams that came earlier in it. Diversity is the
    share of its distinct trigrams that no other reply has.
    """
    reached = [reply for reply in replies if reply.reaches(length)]
    trigrams = [_trigrams(reply.tokens[:length]) for reply in reached]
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


def summarise(values: Values, unmarked: Values | None) -> dict[str, Any]:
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
    work: ModelWork, model: str, pairs: Sequence[tuple[Reply, Reply]], label: str
) -> dict[str, Any]:
    """Marked against unmarked. Each pair is asked in both orders, and a split verdict is a tie.

    A pair with an unreadable answer counts only under `unreadable`.
    """
    prompts = [
        JUDGE_PROMPT.format(prompt=transcript(first.prompt), first=first.text, second=second.text)
        for pair in pairs
        for first, second in (pair, pair[::-1])
    ]
    answers = work.ask(f"Judging: {label}", model, prompts, max_tokens=6, temperature=0)
    choices = [_choice(answer) for answer in answers]
    verdicts = list(zip(choices[::2], choices[1::2], strict=True))
    read = [verdict for verdict in verdicts if None not in verdict]
    return {
        "win": rate([verdict == ("a", "b") for verdict in read]),
        "loss": rate([verdict == ("b", "a") for verdict in read]),
        "tie": rate([set(verdict) != {"a", "b"} for verdict in read]),
        "unreadable": rate([None in verdict for verdict in verdicts]),
    }
