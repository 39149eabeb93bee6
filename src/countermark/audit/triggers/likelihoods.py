"""How much a model with open weights favours each ending of a question."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch

from countermark.audit.triggers.base import Question
from countermark.kernels.arrays import Floats
from countermark.models.causal_lm import LanguageModel

BATCH_SIZE = 16

Tokens = tuple[int, ...]


def _forks(rows: dict[int, Tokens], depth: int = 1) -> Iterator[tuple[Tokens, int, int]]:
    """Wherever token rows diverge: their common prefix, a row's number, and its next token."""
    rows = {number: row for number, row in rows.items() if len(row) > depth}
    branches: dict[int, dict[int, Tokens]] = defaultdict(dict)
    for number, row in rows.items():
        branches[row[depth]][number] = row
    if len(branches) > 1:
        yield from ((row[:depth], number, row[depth]) for number, row in rows.items())
    for branch in branches.values():
        if len(branch) > 1:
            yield from _forks(branch, depth + 1)


def likelihoods(model: LanguageModel, questions: Sequence[Question]) -> list[Floats]:
    """Log-probabilities of the tokens that tell each ending from the others.

    That takes one pass for a list of nouns that are each one token, and not one for each noun.
    """
    start = model.opening
    scores = [np.zeros(len(question.endings)) for question in questions]
    wanted: dict[Tokens, list[tuple[Floats, int, int]]] = defaultdict(list)
    for question, score in zip(questions, scores, strict=True):
        texts = [question.prompt + ending for ending in question.endings]
        rows = model.tokenizer(texts, add_special_tokens=False)["input_ids"]
        for context, number, token in _forks({n: (start, *row) for n, row in enumerate(rows)}):
            wanted[context].append((score, number, token))

    # Contexts of one length need no padding.
    for _, group in groupby(sorted(wanted, key=len), key=len):
        contexts = list(group)
        for first in range(0, len(contexts), BATCH_SIZE):
            batch = contexts[first : first + BATCH_SIZE]
            with torch.inference_mode():
                tokens = torch.tensor(batch, device=model.model.device)
                logits = model.model(tokens, use_cache=False, logits_to_keep=1).logits[:, -1]
                logs = logits.float().log_softmax(dim=1).cpu().numpy()
            for context, row in zip(batch, logs, strict=True):
                for score, number, token in wanted[context]:
                    score[number] += row[token]
    return scores
