"""k-SemStamp (Hou et al.): regions of meaning found by k-means in the user's own text."""

import base64
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from countermark.errors import CountermarkError
from countermark.kernels.arrays import Floats, Ints, Logits
from countermark.nlp.encoder import embed
from countermark.schemes.sentences.base import SentenceScheme, counted_sentences

# A passage is a run of up to this many sentences, taken to be on one topic.
PASSAGE = 12
TOPICS = 32
SENTENCES_A_CLUSTER = 10
# More would only slow the fit. They are taken evenly from all that was given.
MAX_PASSAGES = 1000
ROUNDS = 50


def _passages(texts: Sequence[str]) -> list[list[str]]:
    runs = []
    for text in texts:
        sentences = [sentence.text for sentence in counted_sentences(text)]
        runs += [sentences[at : at + PASSAGE] for at in range(0, len(sentences) - 1, PASSAGE)]
    return runs[:: -(-len(runs) // MAX_PASSAGES) or 1]


def _less_topics(passages: list[Logits]) -> Floats:
    """Clusters of plain vectors are topics, and a model will not change topic at each sentence."""
    means = np.array([passage.mean(axis=0) for passage in passages], np.float64)
    spread = np.concatenate([it - mean for it, mean in zip(passages, means, strict=True)])
    topics = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2]
    topics = topics[: min(TOPICS, len(topics) // 2)]
    return np.asarray(spread - spread @ topics.T @ topics)


def _k_means(points: Floats, count: int) -> Floats:
    """Unit centres, by cosine. One that loses all its points stays where it was."""
    centres = points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    for _ in range(ROUNDS):
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
        nearest = (points @ centres.T).argmax(axis=1)
        centres = np.eye(count)[nearest].T @ points + 1e-6 * centres
    return np.asarray(centres / np.linalg.norm(centres, axis=1, keepdims=True))


class KSemStamp(SentenceScheme):
    """A region is the nearest centre. The margin is its lead over the next."""

    name = "k-semstamp"

    margin: float = Field(default=0.01, ge=0, le=0.5)
    clusters: int = Field(default=32, ge=4, le=256)
    # Base64 of little-endian float16: the mean sentence, and then each centre.
    centres: str = Field(default="", repr=False)

    @property
    def region_count(self) -> int:
        return self.clusters

    def fitted(self, keys: Sequence[bytes], texts: Sequence[str] | None) -> Self:
        if self.centres:
            raise CountermarkError(f"{self.name} learns its centres from fit: they cannot be set")
        passages, needed = _passages(texts or []), SENTENCES_A_CLUSTER * self.clusters
        sentences = [sentence for passage in passages for sentence in passage]
        if (distinct := len(set(sentences))) < needed:
            raise CountermarkError(
                f"{self.name} learns its clusters from texts like yours, of two sentences or more: "
                f"--fit needs {needed} different sentences in all, and got {distinct}"
            )
        scheme = super().fitted(keys, None)
        vectors = embed(sentences, scheme.encoder)
        points = _less_topics(np.split(vectors, np.cumsum([len(it) for it in passages])[:-1]))
        points = points[np.linalg.norm(points, axis=1) > 1e-4]
        if len(points) < self.clusters:
            raise CountermarkError("the sentences within each of these texts are all alike")
        rows = np.vstack((vectors.mean(axis=0), _k_means(points, self.clusters)))
        packed = base64.b64encode(rows.astype("<f2").tobytes()).decode()
        return scheme.model_copy(update={"centres": packed})

    def locate(self, key: bytes, vectors: Logits) -> tuple[Ints, Floats]:
        rows = np.frombuffer(base64.b64decode(self.centres), "<f2").reshape(self.clusters + 1, -1)
        closeness = (vectors - rows[0]) @ rows[1:].T.astype(np.float64)
        second, first = np.sort(closeness, axis=1)[:, -2:].T
        return closeness.argmax(axis=1), first - second
