"""Audits of a system that answers from retrieved documents."""

import numpy as np

from benchmarks.audits.study import DOCUMENTS, NAMES, QUICK, Study, audit_key, previous
from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import THRESHOLD
from benchmarks.common.keys import SMALL
from countermark import load_model
from countermark.audit.asking import Asker
from countermark.audit.auditing import RAG_QUERIES, RAG_TEMPERATURE
from countermark.audit.journal import Journal
from countermark.audit.report import Finding
from countermark.audit.retrieval import ask_about_passages
from countermark.audit.trial import Trial
from countermark.engines.sampling import Sampling, row_seeds
from countermark.text.embedding import embed

RETRIEVED, LONGEST_ANSWER = 2, 80


class Rag:
    """A sentence encoder retrieves, and a chat model answers from what it finds."""

    chat = True

    def __init__(self, documents, vectors, generator):
        self._documents, self._vectors, self._generator = documents, vectors, generator
        self._asked = 0

    def sample(self, counts, *, max_tokens, temperature):
        """An audit of retrieval asks each question once."""
        prompts = list(counts)
        nearest = np.argsort(embed(prompts) @ self._vectors.T)[:, -RETRIEVED:]
        sources = ["\n\n".join(self._documents[place] for place in row) for row in nearest]
        asked = list(map("Context:\n{}\n\n{}".format, sources, prompts))
        sampling = Sampling(min(max_tokens, LONGEST_ANSWER), temperature=temperature)
        seeds = row_seeds(0, enumerate(asked, start=self._asked))
        self._asked += len(asked)
        replies = self._generator.complete(asked, sampling, seeds)
        return {prompt: [reply.text] for prompt, reply in zip(prompts, replies, strict=True)}


def _audited(study, name, system, journal):
    """The result when the collection is first found, or else after the last question."""
    trial = Trial(study.collection(name))
    asker = Asker(system, RAG_TEMPERATURE, Journal(study.path(journal), audit_key(name)))
    for queries in ask_about_passages(trial, asker, RAG_QUERIES):
        found = Finding.of(trial, name, queries, "queries", 2, THRESHOLD)
        if found.verdict == "marked":
            break
    return f"{found.log10_p:.1f} in {found.spent} queries"


@benchmark(found="The system holds | a | b | c", quick=QUICK | {"others": 4})
def retrieval(documents=DOCUMENTS, others=1000):
    """Three systems, each with one protected collection and the originals of the other two."""
    study, generator = Study(documents), load_model(SMALL)
    filler = study.other_paragraphs[-others:]
    filler_vectors = embed(filler)

    def audited(name, held):
        own = study.protected(held)
        own += [text for other in NAMES if other != held for text in study.originals(other)]
        system = Rag(own + filler, np.concatenate((embed(own), filler_vectors)), generator)
        return _audited(study, name, system, f"rag-{others}-{name}-{held}")

    return {
        "found": [
            ["The protected copy", *(audited(name, name) for name in NAMES)],
            ["The originals", *(audited(name, previous(name)) for name in NAMES)],
        ]
    }
