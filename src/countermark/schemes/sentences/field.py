"""The keyed Gaussian field of the `meaning` scheme, and its exact test.

A text is a path of sentence embeddings. Let rᵢ be the unit direction of sentence i from their
mean, times its weight. The signed area that the path sweeps (its Lévy area) is the matrix

    U = Σ over i < j of DECAY^distance(i, j) · (rᵢrⱼᵀ - rⱼrᵢᵀ).

The key gives a matrix G of independent standard normals. U owes nothing to the key, so
z = ⟨G, U⟩ / ‖U‖ is exactly standard normal for any text. U changes sign when the sentences are
reversed, so what the texts of one topic have in common cancels: one key does not favour a topic.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from countermark.kernels.arrays import Floats, Tickets
from countermark.kernels.jit import kernel
from countermark.nlp import encoder as embedding
from countermark.nlp.batch_cache import BatchCache
from countermark.nlp.encoder import Embeddings
from countermark.schemes.subkeys import subkey
from countermark.stats.nulls import normal_quantile

# A sentence of this many of the encoder's tokens has a weight of 1, and a shorter one its share.
# Distances are sums of weights, so they change little when sentences are split or joined.
FULL_TOKENS = 24
DECAY = 0.55
# Between these cosines with one of the last `ECHO_REACH` sentences, a weight falls to nothing.
ECHO_COSINES, ECHO_REACH = (0.88, 0.96), 64


class Path(NamedTuple):
    """Sentences in order: their `vectors` [sentences, dimensions] and their `weights`."""

    vectors: Embeddings
    weights: Floats

    def part(self, start: int, end: int | None = None) -> "Path":
        return Path(self.vectors[start:end], self.weights[start:end])


@cache
def _embedder(encoder: str, kind: str = "sentences") -> BatchCache[str, tuple[Embeddings, int]]:
    """Every key reads the same sentences in turn, and a writer reads its reply again and again."""
    return BatchCache(
        lambda texts: zip(
            embedding.embed(texts, encoder), embedding.token_counts(texts, encoder), strict=True
        )
    )


def path_of(sentences: Sequence[str], encoder: str, before: Path | None = None) -> Path:
    """The path through one or more sentences, continuing the path `before`, if there is one."""
    rows, lengths = zip(*_embedder(encoder)(sentences), strict=True)
    vectors, weights = np.array(rows), np.minimum(np.array(lengths) / FULL_TOKENS, 1.0)
    if before:
        vectors, weights = np.vstack((before.vectors, vectors)), np.append(before.weights, weights)
    for at in range(max(len(vectors) - len(sentences), 1), len(vectors)):
        nearest = (vectors[max(at - ECHO_REACH, 0) : at] @ vectors[at]).max()
        weights[at] *= np.interp(nearest, ECHO_COSINES, (1, 0))
    return Path(vectors, weights)


def prepare(sentences: Sequence[str], encoder: str) -> None:
    """Embed these in one batch, for later calls of `path_of`."""
    _embedder(encoder)(sentences)


def word_vectors(words: Sequence[str], encoder: str) -> Embeddings:
    """Each word's embedding on its own, which says roughly how it would move a sentence's."""
    return np.array([vector for vector, _ in _embedder(encoder, "words")(words)])


@kernel
def _normals(uniforms: Tickets) -> Floats:
    normals = np.empty(len(uniforms))
    for at in range(len(uniforms)):
        normals[at] = normal_quantile((uniforms[at] + 0.5) / 2.0**32)
    return normals


def _pairing(weights: Floats) -> Floats:
    """[sentences, sentences]: the antisymmetric M for which U = Σ Mᵢⱼ·rᵢrⱼᵀ."""
    places = weights.cumsum() - weights / 2
    distances = places - places[:, None]
    return np.asarray(np.sign(distances) * DECAY ** np.abs(distances))


def mean_of(path: Path) -> Floats:
    """The weighted mean, shrunk by one sentence of zeros, so that a lone one has a direction."""
    return np.asarray(path.weights @ path.vectors / (path.weights.sum() + 1))


def _scales(path: Path, residuals: Floats) -> Floats:
    """[sentences, 1]: what brings each residual to the length of its weight."""
    return np.asarray(path.weights / np.linalg.norm(residuals, axis=1))[:, None]


def area(path: Path) -> Floats:
    """U / ‖U‖, [dimensions, dimensions]. `Field.z` gives its product with G without forming it."""
    residuals = path.vectors - mean_of(path)
    steps = residuals * _scales(path, residuals)
    swept = steps.T @ _pairing(path.weights) @ steps
    return np.asarray(swept / np.linalg.norm(swept))


@dataclass(frozen=True, repr=False)
class Field:
    """One key's matrix G."""

    matrix: Embeddings

    @classmethod
    def of(cls, key: bytes, dimensions: int) -> Self:
        stream = hashlib.shake_256(subkey(key, "field")).digest(4 * dimensions**2)
        normals = _normals(np.frombuffer(stream, "<u4").astype(np.uint32))
        return cls(normals.astype(np.float32).reshape(dimensions, dimensions))

    def z(self, path: Path) -> float:
        """⟨G, U⟩ / ‖U‖. It is 0 for a path that sweeps no area."""
        residuals = path.vectors - mean_of(path)
        steps, pairing = residuals * _scales(path, residuals), _pairing(path.weights)
        cosines = steps @ steps.T
        square = (cosines @ pairing @ cosines * pairing).sum()
        product = (steps.astype(np.float32) @ self.matrix @ steps.T * pairing).sum()
        return float(product / np.sqrt(square)) if square > 1e-9 else 0.0

    def _pulls(self, before: Path) -> Embeddings:
        """[sentences, dimensions]: the direction in which each sentence wants those after it."""
        residuals = before.vectors - mean_of(before)
        steps = (residuals * _scales(before, residuals)).astype(np.float32)
        return np.asarray(steps @ self.matrix - steps @ self.matrix.T)

    def heading(self, before: Path) -> Embeddings:
        """The best direction for the next sentence. Its entries have a mean square of 1."""
        pull = _pairing(np.append(before.weights, 1))[:-1, -1] @ self._pulls(before)
        return np.asarray(pull / (pull.std() or 1), np.float32)

    def gains(self, before: Path, paths: Sequence[Path]) -> Floats:
        """What each of `paths` adds to ⟨G, U⟩ beyond `before`, with which it begins.

        All are taken about the mean of `before`, which the later text will move only a little.
        """
        count, mean, pulls = len(before.weights), mean_of(before), self._pulls(before)
        gains = []
        for path in paths:
            new = path.part(count)
            residuals = new.vectors - mean
            products = pulls @ (residuals * _scales(new, residuals)).T
            gains.append((products * _pairing(path.weights)[:count, count:]).sum())
        return np.array(gains)
