"""Audits of a system that answers from retrieved documents."""

from functools import cache

import numpy as np

from benchmarks.audits.study import DOCUMENTS, NAMES, QUICK, Study, audit_key, previous
from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import THRESHOLD
from benchmarks.common.keys import SMALL
from countermark import load_model
from countermark.audit import audit
from countermark.nlp.encoder import embed


def _system(documents, vectors):
    """A function from a question to a chat model's answer, given the two nearest documents."""
    model = load_model(SMALL)

    def answer(question):
        nearest = np.argsort(vectors @ embed([question])[0])[-2:]
        context = "\n\n".join(documents[place] for place in nearest)
        return model.ask([f"Context:\n{context}\n\n{question}"], max_tokens=80, temperature=0.3)[0]

    return answer


@benchmark(found="The system holds | a | b | c", quick=QUICK | {"others": 4})
def retrieval(documents=DOCUMENTS, others=1000):
    """Three systems, each with one protected collection and the originals of the other two."""
    study = Study(documents)
    filler = study.other_paragraphs[-others:]
    filler_vectors = cache(lambda: embed(filler))

    def audited(name, held):
        own = study.protected(held)
        own += [text for other in NAMES if other != held for text in study.originals(other)]
        system = _system(own + filler, np.concatenate((embed(own), filler_vectors())))
        options = {"rag": True, "stop_at": THRESHOLD, "keys": [audit_key(name)]}
        found = audit(study.folder(name), system=system, **options)
        return f"{found.log10_p:z.1f} in {found.queries} queries"

    def cell(name, held):
        return study.kept(f"retrieval/{others}-{name}-{held}", audited, name, held)

    return {
        "found": [
            ["The protected copy", *(cell(name, name) for name in NAMES)],
            ["The originals", *(cell(name, previous(name)) for name in NAMES)],
        ]
    }
