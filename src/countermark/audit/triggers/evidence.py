"""The exact test: does the suspect favour the key's options more than other draws of them?"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from countermark.audit.triggers.base import Probe, Question
from countermark.kernels.arrays import Floats
from countermark.stats.nulls import log_lattice_tail

# Points are rounded to this many steps, so that the tail can be summed exactly.
STEPS = 64
_LEXEME = re.compile(r"\w+|\n|\S")


def mentions(question: Question, reply: str) -> Floats:
    """From text alone: 1 for the ending that the reply shows first, 1/2 for the next, and so on."""
    # Chat models often repeat the line that they were asked to complete.
    echo = question.prompt.rpartition("\n")[2].strip()
    said = _LEXEME.findall(reply.rpartition(echo)[2] if echo else reply)
    heads = ["".join(_LEXEME.findall(ending)[:1]) for ending in question.endings]
    shown = [lexeme for lexeme in dict.fromkeys(said) if lexeme in heads]
    return np.array([1 / (1 + shown.index(head)) if head in shown else 0.0 for head in heads])


def ranks(scores: Floats) -> Floats:
    """For each option, how many score as well or better."""
    return np.asarray((scores[None, :] >= scores[:, None]).sum(axis=1), np.float64)


def points(probes: Sequence[Probe], scores: Sequence[Floats]) -> list[Floats]:
    """What each option would earn if it were the key's. The key has no say in this.

    A noun earns by its rank. A spelling earns by how far the model leans to it after this cue,
    beyond how it leans after the other cues of that rule.
    """
    families = defaultdict(list)
    for probe, score in zip(probes, scores, strict=True):
        families[probe.family].append(score - score.mean())
    habits = {name: np.mean(rows, axis=0) for name, rows in families.items() if name}
    return [
        probe.weight * (score - habits[probe.family])
        if probe.family
        else -np.log(ranks(score) + probe.rivals)
        for probe, score in zip(probes, scores, strict=True)
    ]


def z_score(rows: Sequence[Floats], answers: Sequence[int]) -> float:
    excess = sum(row[answer] - row.mean() for row, answer in zip(rows, answers, strict=True))
    return float(excess / max(np.sqrt(sum(row.var() for row in rows)), 1e-9))


def log_p_value(rows: Sequence[Floats], answers: Sequence[int]) -> float:
    """The chance that answers drawn afresh would earn at least as much as these."""
    widest = max(float(np.ptp(row)) for row in rows) if rows else 0.0
    if widest < 1e-9:
        return 0.0
    draws, total = [], 0
    for row, answer in zip(rows, answers, strict=True):
        steps = np.rint((row - row.min()) * STEPS / widest).astype(np.int64)
        values, counts = np.unique(steps, return_counts=True)
        draws.append((values, counts / len(steps), 1))
        total += int(steps[answer])
    return float(log_lattice_tail(draws, total))
