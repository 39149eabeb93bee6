"""What the sentence schemes share: rejection sampling by meaning, and its exact test.

An encoder maps each sentence to a vector, and a scheme divides the vectors into regions. After each
region, the key allows a share `gamma` of all regions. A hit is a sentence whose region is allowed
after that of the sentence before it.

Similar sentences fall into the same region, so each pair of regions counts once. Under a random key
the hits after one region are then hypergeometric, and independent of those after another.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from countermark.kernels.arrays import Flags, Floats, Ints
from countermark.kernels.prf import hash_contexts
from countermark.kernels.siphash import key_words
from countermark.nlp import encoder as embedding
from countermark.nlp.encoder import Embeddings
from countermark.schemes.base import Scheme, TextDetector
from countermark.schemes.interfaces import (
    Finding,
    Goal,
    Issued,
    KeyMaterial,
    Marker,
    SchemeDetector,
)
from countermark.schemes.subkeys import subkey
from countermark.stats.corrections import DEFAULT_ALPHA, best_of
from countermark.stats.nulls import log_urns_tail
from countermark.text.caches import holds_text
from countermark.text.frozen.sentences import sentence_spans
from countermark.text.normalize import views

# Greetings, headings and sign-offs leave no choice, so shorter sentences do not count.
MIN_BYTES = 30
# With fewer, no test is made, and the encoder is spared.
MIN_SENTENCES = 4
# A longer text is also searched in sliding windows of this many sentences, twice as many, and so
# on.
WINDOW = 16
# Stands for the region before the first sentence.
START = -1
# The grade of a sentence that needs no further tries.
ACCEPTED = math.inf


class CountedSentence(NamedTuple):
    """A sentence that is long enough to be scored, with its offsets in the original text."""

    text: str
    start: int
    end: int


def counted_sentences(text: str) -> list[CountedSentence]:
    """The sentences of `MIN_BYTES` or more, normalised, with their offsets in `text`."""
    view = views(text)[-1]
    spans = np.array(sentence_spans(view.text), np.int64).reshape(-1, 2)
    cleaned = (" ".join(view.text[start:end].split()) for start, end in spans.tolist())
    return [
        CountedSentence(sentence, *place)
        for sentence, place in zip(cleaned, view.source_offsets(spans).tolist(), strict=True)
        if len(sentence.encode(errors="replace")) >= MIN_BYTES
    ]


@holds_text
@lru_cache(maxsize=1)
def _vectors(sentences: tuple[str, ...], encoder: str) -> Embeddings:
    """The sentences' embeddings. They are cached, since every key reads the same text in turn."""
    return embedding.embed(sentences, encoder)


def _windows(count: int) -> Iterator[tuple[int, int]]:
    """The sliding windows over `count` sentences. Each moves by a quarter of its size."""
    size = WINDOW
    while size < count:
        for start in (*range(0, count - size, size // 4), count - size):
            yield start, start + size
        size *= 2


class SentenceScheme(Scheme):
    """The template for a scheme that samples a sentence again until its region is allowed.

    The writer makes up to `tries` attempts, and accepts a sentence that lies at least `margin`
    inside an allowed region.
    """

    needs_model = True
    unit = "sentences"

    gamma: float = Field(default=0.25, ge=0.05, le=0.5)
    tries: int = Field(default=32, ge=1, le=1000)
    margin: float = Field(ge=0, le=0.5)
    encoder: str = embedding.DEFAULT

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("sentences",)

    @property
    @abstractmethod
    def region_count(self) -> int: ...

    @abstractmethod
    def locate(self, key: bytes, vectors: Embeddings) -> tuple[Ints, Floats]:
        """For `vectors` [sentences, dimensions]: each one's region, and its margin inside that."""

    def build_detector(self, key: KeyMaterial, issued: Issued) -> SchemeDetector:
        return TextDetector("sentences", partial(self.read, key.keys[0]), self.could_hold_mark)

    def build_marker(self, key: KeyMaterial, goal: Goal) -> Marker:
        return SentenceMarker(self, key, goal)

    def fitted(self, keys: Sequence[bytes], texts: Sequence[str] | None) -> Self:
        super().fitted(keys, texts)
        return self.model_copy(update={"encoder": embedding.pinned(self.encoder)})

    @property
    def allowed_count(self) -> int:
        """How many regions the key allows after each one."""
        return max(1, round(self.gamma * self.region_count))

    def allowed(self, key: bytes) -> Flags:
        """[previous region, next region]: whether the key allows it. The last row is `START`'s."""
        count = self.region_count
        pairs = np.indices((count + 1, count), np.int64).reshape(2, -1).T.copy()
        hashes = hash_contexts(key_words(subkey(key, "allowed"))[None], pairs).reshape(-1, count)
        return np.asarray(hashes.argsort(axis=1).argsort(axis=1) < self.allowed_count)

    def grade(self, allowed: Flags, earlier: Sequence[int], region: int, margin: float) -> float:
        """A candidate's rank, given the regions of the `earlier` sentences. Higher is better.

        A new hit is best, then a repeated pair, which is not scored, and then a miss. The margin
        breaks ties.
        """
        path = [START, *earlier]
        if (path[-1], region) in zip(path, earlier, strict=False):
            return 2 + margin
        if not allowed[path[-1], region]:
            return margin
        return ACCEPTED if margin >= self.margin else 4 + margin

    def could_hold_mark(self, text: str) -> bool:
        share = self.allowed_count / self.region_count
        return share ** len(counted_sentences(text)) < DEFAULT_ALPHA

    def read(self, key: bytes, text: str) -> list[Finding]:
        if len(sentences := counted_sentences(text)) < MIN_SENTENCES:
            return []
        regions, _ = self.locate(key, _vectors(tuple(it.text for it in sentences), self.encoder))
        log_p, first, last = self.search(key, regions)
        return [Finding(sentences[first].start, sentences[last - 1].end, log_p)]

    def search(self, key: bytes, regions: Ints) -> tuple[float, int, int]:
        """(log p, start, end) of the best span of sentences, corrected for the search.

        The whole text gets half of the false-positive rate, and the windows share the rest.
        """
        allowed, count = self.allowed(key).ravel(), self.region_count
        pairs = (np.append(START, regions[:-1]) * count + regions) % len(allowed)

        def test(start: int, end: int, searches: int) -> tuple[float, int, int]:
            distinct = np.unique(pairs[start:end])
            draws, hits = np.bincount(distinct // count), int(allowed[distinct].sum())
            log_p = log_urns_tail(count, self.allowed_count, draws, hits)
            return best_of(searches).corrected(log_p), start, end

        windows = list(_windows(len(regions)))
        whole = test(0, len(regions), 2 if windows else 1)
        return min([whole, *(test(*window, 2 * len(windows)) for window in windows)])


@dataclass(frozen=True, eq=False, repr=False)
class SentenceMarker(Marker):
    """The marker of a sentence scheme. It grades the candidates of a rejection sampler."""

    scheme: SentenceScheme
    decoding = "rejection"

    @cached_property
    def _allowed(self) -> Flags:
        return self.scheme.allowed(self.key.keys[0])

    def grades(
        self, sentences: Sequence[str], earlier: Sequence[Sequence[int]]
    ) -> list[tuple[int, float]]:
        """Each candidate's region and grade, given the regions of the sentences before it."""
        scheme = self.scheme
        vectors = embedding.embed(sentences, scheme.encoder)
        regions, margins = scheme.locate(self.key.keys[0], vectors)
        return [
            (region, scheme.grade(self._allowed, before, region, margin))
            for before, region, margin in zip(earlier, regions.tolist(), margins, strict=True)
        ]
