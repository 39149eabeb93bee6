"""Audits of innocent suspects, whose p-values should be no lower than uniform ones."""

from dataclasses import replace
from random import Random

import numpy as np

from benchmarks.audits.readings import Readings
from benchmarks.audits.study import DOCUMENTS, QUICK, Study, audit_key
from benchmarks.common.benchmark import benchmark
from benchmarks.common.keys import DISTILGPT2, SMALL
from countermark.audit.collection import Collection
from countermark.audit.evidence import RewordingEvidence
from countermark.audit.outputs import OutputCounts
from countermark.audit.queries import FunctionClient, ResumableClient, ask_for_continuations
from countermark.audit.records import dump_draft, parse_draft
from countermark.audit.weights import read_drafts
from countermark.editing.reword_sample import TEMPERATURE, Draft, Rewriter, pieces_of
from countermark.engines.sampling import row_seeds
from countermark.schemes.interfaces import Goal

LEVELS = (0.5, 0.1, 0.01, 0.001)


class Markers:
    """Gives each row a key of its own, so that one batch serves them all."""

    def __init__(self, keys, seeds):
        self._by_seed = dict(zip(seeds.tolist(), [key.marker(Goal()) for key in keys], strict=True))
        self.distortion_free = keys[0].scheme.distortion_free

    def step(self, history, logits, seeds):
        for row, seed in enumerate(seeds.tolist()):
            one = slice(row, row + 1)
            self._by_seed[seed].step(history[one], logits[one], seeds[one])


def _drafts(number, piece, keys, rewriter):
    """One for each key. Audits score rejected drafts too, so no draft is checked."""
    from countermark.editing.reword_decoding import draft

    request, seeds = rewriter.task(piece), row_seeds(number, range(len(keys)))
    prompts, limits = [request.prompt] * len(keys), [request.limit] * len(keys)
    traces = draft(rewriter.model, prompts, limits, seeds, Markers(keys, seeds), TEMPERATURE)
    return [dump_draft(Draft(piece, "", None, 1, it.tokens, it.probabilities)) for it in traces]


def _collections(study, pieces, count):
    first = audit_key("fresh", SMALL)
    keys = [replace(first, keys=first.scheme.keys_from(n.to_bytes(32))) for n in range(count)]
    rewriter = Rewriter(first)
    columns = [
        study.kept(f"drafts/{count}-{number}", _drafts, number, piece, keys, rewriter)
        for number, piece in enumerate(pieces)
    ]
    rows = zip(keys, *columns, strict=True)
    return [Collection(profile, [[parse_draft(it)] for it in drafts]) for profile, *drafts in rows]


@benchmark(
    flagged="Keys with p at or under | 0.5 | 0.1 | 0.01 | 0.001",
    quick=QUICK | {"keys": 2, "sentences": 1},
)
def innocent_suspects(documents=DOCUMENTS, keys=200, sentences=4):
    """Sentences reworded afresh under many keys, and suspects that saw only the originals."""
    study, rng = Study(documents), Random(0)
    pieces = [piece for text in study.originals("a") for piece in pieces_of(text)]
    pieces = sorted(pieces, key=len)[:sentences]
    collections = _collections(study, pieces, keys)
    trained = Readings(study, study.tuned(["b"], 33, 3), "fresh")
    base = Readings(study, DISTILGPT2, "fresh")
    copier = FunctionClient(lambda prompt: rng.choice(prompt.split("\n")[-1].split()))

    def recites(evidence):
        (outputs := OutputCounts(evidence)).add("\n".join(pieces))
        outputs.compare(evidence.collection.drafts)
        return ()

    suspects = {
        "A model trained on the originals": lambda evidence: read_drafts(
            evidence, trained, base, 10**6
        ),
        "A suspect that copies words from its prompt": lambda evidence: ask_for_continuations(
            evidence, ResumableClient(copier, 1, None), 400, base
        ),
        "Outputs that recite the originals": recites,
    }
    rows = [["Expected of a uniform p", *(f"{keys * level:g}" for level in LEVELS)]]
    for label, examine in suspects.items():
        for evidence in (audits := list(map(RewordingEvidence, collections))):
            list(examine(evidence))
        p = np.exp(
            [(evidence.draws_test.log_p, evidence.tickets_test.log_p) for evidence in audits]
        )
        rows.append([label, *("{}, {}".format(*(p <= level).sum(axis=0)) for level in LEVELS)])
    return {"flagged": rows}
