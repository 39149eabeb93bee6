"""Innocent suspects, with the collection drawn afresh under each key."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import toy
from scipy import special

from countermark.audit.collection import Collection
from countermark.audit.evidence import RewordingEvidence
from countermark.audit.exchanges import Exchange
from countermark.audit.outputs import OutputCounts, read_outputs
from countermark.audit.weights import read_drafts
from countermark.editing.reword_decoding import choose
from countermark.editing.reword_sample import Draft
from countermark.engines.sampling import row_seeds
from countermark.schemes.interfaces import Goal
from countermark.stats.martingales import Martingale

PIECES, LENGTH, WORDS = 8, 6, toy.LATIN[:5]
# Five words and one likely favourite, so contexts repeat and a leak would be large.
LOGITS = np.array([-np.inf] * 3 + [1.0, 0, 0, 0, 0], np.float32)
FAVOURITE = 3


def collection(variant, secret, *, only_passed=False):
    """Drafts pass if they lean to the favourite, as real ones do if they stay near the original."""
    key = toy.profile(variant, secret, words=WORDS)
    marker, seeds = key.marker(Goal()), row_seeds(secret, range(PIECES))
    tokens, chances = np.zeros((PIECES, 0), np.int64), []
    for _ in range(LENGTH):
        drawn, odds = choose(torch.tensor(LOGITS).repeat(PIECES, 1), tokens, seeds, marker)
        tokens, chances = np.column_stack((tokens, drawn)), [*chances, odds]
    drafts = [
        Draft(str(row), "", None if ids.count(FAVOURITE) > 2 else "meaning", 1, ids, list(odds))
        for row, (ids, *odds) in enumerate(zip(tokens.tolist(), *chances, strict=True))
    ]
    return Collection(key, [[draft for draft in drafts if not (only_passed and draft.flaw)]])


def liking(strength):
    def read(texts):
        best = f" {WORDS[0]}"
        return [[([strength * (w == best) for w in ws], best) for _, ws in text] for text in texts]

    return read


def read(opened):
    list(read_drafts(evidence := RewordingEvidence(opened), liking(1.0), liking(0.0), 10**6))
    return evidence


def assert_fair(martingales):
    chances, z = np.exp([it.log_p for it in martingales]), np.array([it.z for it in martingales])
    assert (chances <= 0.05).mean() <= 0.05 and (chances <= 0.25).mean() <= 0.25
    assert abs(z.mean()) < 3.5 / len(z) ** 0.5 and 0.7 < z.std() < 1.2


@pytest.mark.parametrize(("variant", "keys"), [("gumbel", 200), ("kgw-window-3", 60)])
def test_a_model_that_knows_the_originals_is_not_accused(variant, keys):
    opened = [collection(variant, secret) for secret in range(keys)]
    audits = list(map(read, opened))
    assert_fair([evidence.draws_test for evidence in audits])
    assert_fair([evidence.tickets_test for evidence in audits])

    text = toy.text(None, 40, words=WORDS)
    for evidence in (audits := list(map(RewordingEvidence, opened))):
        outputs = OutputCounts(evidence)
        for _ in range(3):
            outputs.add(text)
        outputs.compare(evidence.collection.drafts)
    assert_fair([evidence.draws_test for evidence in audits])
    assert_fair([evidence.tickets_test for evidence in audits])


def test_reading_only_the_published_drafts_would_favour_it():
    audits = [read(collection("gumbel", secret, only_passed=True)) for secret in range(50)]
    assert np.mean([evidence.draws_test.z for evidence in audits]) > 0.6


def test_stopping_at_the_best_moment_keeps_the_bound():
    """Every path of ten steps, each chosen by the outcomes before it, is weighed exactly."""
    chances, paths = np.array([0.7, 0.3]), []
    for path in np.ndindex((2,) * 10):
        martingale = Martingale(np.array([0.5, 2.0]))
        for step, outcome in enumerate(path):
            scores = np.array([0.0, 1.0 + sum(path[:step])])
            martingale.add(step % 3, chances, scores, np.array([outcome]))
        paths.append((martingale.log_p, np.log(chances[list(path)]).sum()))
    log_ps, log_chances = np.array(paths).T
    for level in np.log([0.5, 0.1, 0.01, 0.001]):
        assert level - 3 < special.logsumexp(log_chances[log_ps <= level]) <= level


def weighed(opened, rows, *, clean=False):
    exchanges = [Exchange("row", output, prompt, True) for prompt, output in rows]
    list(read_outputs(evidence := RewordingEvidence(opened), lambda: iter(exchanges), clean, -10))
    return evidence


def test_doubtful_rows_never_help_whichever_of_them_are_innocent():
    """Each prompt matches the drafts. It may have been cut from them, or match by chance."""
    prompts = [f"{word} {word}" for word in ("one", "two", "three")]
    for secret in range(8):
        opened = collection("gumbel", secret)
        drafts = [replace(it, text=" ".join(prompts)) for it in opened.drafts]
        opened = Collection(opened.profile, [drafts])
        texts = [opened.tokenizer.decode(it.tokens) for it in drafts]
        rows = [(prompt, " ".join(texts[n::4])) for n, prompt in enumerate(prompts)]
        sure = [("zzz", " ".join(texts[3::4]))]
        bound = weighed(opened, sure + rows).draws_test.log_p
        for innocent in product((False, True), repeat=3):
            fair = sure + [
                ("zzz", text) for (_, text), it in zip(rows, innocent, strict=True) if it
            ]
            assert bound >= weighed(opened, fair).draws_test.log_p - 1e-9
