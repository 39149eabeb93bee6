"""Whether an audit tells which of three collections a retrieval system holds.

There are three systems. Each holds one protected collection, the originals of the other two, and
1,000 more paragraphs. Each is audited for its own collection, and for the next one as a control.
"""

import json
import sys

import numpy as np
from protection_setup import KEYS, RUNS, collection, keyring, originals, paragraphs, protected

from countermark import load_model
from countermark.audit.asking import Asker
from countermark.audit.auditing import RAG_QUERIES, RAG_TEMPERATURE
from countermark.audit.collection import Collection
from countermark.audit.journal import Journal
from countermark.audit.manifest import Manifest
from countermark.audit.report import Finding
from countermark.audit.retrieval import ask_about_passages
from countermark.audit.trial import Trial
from countermark.engines.sampling import Sampling, row_seeds
from countermark.stats.tails import DEFAULT_ALPHA
from countermark.text.embedding import embed

GENERATOR = "HuggingFaceTB/SmolLM2-135M-Instruct"
OTHERS, RETRIEVED, LONGEST_ANSWER = 1000, 2, 80


class Rag:
    """A sentence encoder retrieves, and a chat model answers from what it finds."""

    chat = True

    def __init__(self, documents, generator):
        self._documents = documents + paragraphs()[-1][-OTHERS:]
        if not (stored := RUNS / "others.npy").exists():
            np.save(stored, embed(self._documents[-OTHERS:]))
        self._vectors = np.concatenate((embed(documents), np.load(stored)))
        self._generator, self._asked = generator, 0

    def sample(self, counts, *, max_tokens, temperature):
        """An audit of retrieval asks each question once."""
        prompts = list(counts)
        nearest = np.argsort(embed(prompts) @ self._vectors.T)[:, -RETRIEVED:]
        sources = ["\n\n".join(self._documents[place] for place in row) for row in nearest]
        asked = [
            f"Context:\n{source}\n\n{prompt}"
            for source, prompt in zip(sources, prompts, strict=True)
        ]
        sampling = Sampling(min(max_tokens, LONGEST_ANSWER), temperature=temperature)
        seeds = row_seeds(0, enumerate(asked, start=self._asked))
        self._asked += len(asked)
        replies = self._generator.complete(asked, sampling, seeds)
        return {prompt: [reply.text] for prompt, reply in zip(prompts, replies, strict=True)}


def run(audited, held, generator):
    """The finding after each round. Answers are kept, so a rerun asks nothing."""
    folder, profile = collection(audited), keyring()[audited]
    trial = Trial(Collection.open(folder, Manifest.read(folder), [profile]))
    unmarked = [text for name in KEYS if name != held[0] for text in originals(name)]
    system = Rag(protected(held) + unmarked, generator)
    asker = Asker(system, RAG_TEMPERATURE, Journal(RUNS / f"rag-{audited}-{held}", profile))
    for queries in ask_about_passages(trial, asker, RAG_QUERIES):
        yield Finding.of(trial, audited, queries, "queries", 2, DEFAULT_ALPHA)


if __name__ == "__main__":
    generator = load_model(GENERATOR)
    for pair in sys.argv[1:] or ["a:a", "b:b", "c:c", "a:c", "b:a", "c:b"]:
        for found in run(*pair.split(":"), generator):
            tests = {test.name: round(test.log10_p, 1) for test in found.tests}
            print(pair, found.spent, found.verdict, json.dumps(tests), flush=True)
            if found.verdict == "marked":
                break
