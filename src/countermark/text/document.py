"""A text to be searched, with the work that depends on no key done once: views and tokens."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from countermark.errors import InputError
from countermark.kernels.arrays import Floats, Ints
from countermark.text.mojibake import repaired
from countermark.text.normalize import View, views

MAX_CHARACTERS = 32_000_000
# Past this, views are scored one by one, which halves the memory that a long document needs.
BATCH_TOKENS = 100_000


class Segmenter(Protocol):
    """Cuts text into the integers that a key scores: a model's `Tokenizer`, or one for words."""

    # Equal for two segmenters only if they cut alike.
    digest: str
    # If not, only a document's last view is searched.
    needs_all_views: bool

    def encode_many(self, texts: Iterable[str]) -> tuple[Ints, Ints]:
        """All the tokens, and bounds such that text i has `tokens[bounds[i] : bounds[i + 1]]`."""

    def offsets(self, text: str) -> Ints:
        """[tokens, 2]: where each token of the text starts and ends, in characters."""


class Readout(NamedTuple):
    """What a language model says of each token of a finished text. None of it depends on a key.

    `weights` are from 0 to 1. `entropies` are of the step, in nats and after temperature.
    `similarities` hold the greatest cosine of the token's hidden state with a recent one.
    """

    weights: Floats
    entropies: Floats | None = None
    similarities: Floats | None = None


# Where each of a model's own tokens ends in a text, and then one or more fields of `Readout`.
Weighed = tuple[Ints, *tuple[Floats, ...]]
Weigher = Callable[[str], Weighed]


class Tokenized:
    """One view of a document under one tokenizer."""

    def __init__(self, view: View, tokenizer: Segmenter, tokens: Ints) -> None:
        self.view = view
        self._tokenizer = tokenizer
        self.tokens = tokens

    @cached_property
    def view_offsets(self) -> Ints:
        """[tokens, 2]: where each token starts and ends in the view."""
        return self._tokenizer.offsets(self.view.text)

    def source_offsets(self, positions: Ints) -> Ints:
        """[positions, 2]: where these tokens start and end in the input."""
        return self.view.source_offsets(self.view_offsets[positions]).astype(np.int64)


class Document:
    """A text and its normalised views. With a `weigher`, its tokens also get a `Readout`."""

    def __init__(self, text: str, weigher: Weigher | None = None) -> None:
        if not isinstance(text, str):
            raise InputError(f"expected text, not {type(text).__name__}")
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"the text is over the limit of {MAX_CHARACTERS:,} characters")
        self.text = text
        self.weigher = weigher
        self._tokenized: dict[str, list[Tokenized]] = {}
        self._weighed: dict[str, Weighed] = {}

    @cached_property
    def views(self) -> list[View]:
        """One or two normalisations of the text, for token marks."""
        # Tokenizers refuse lone surrogates, which a cut emoji leaves in JSON.
        text = self.text
        return views(text if text.isascii() else text.encode(errors="replace").decode())

    @cached_property
    def repaired(self) -> View:
        """The text without mojibake, but with its homoglyphs and spaces, for character marks."""
        return repaired(View(self.text))

    def tokenized(self, tokenizer: Segmenter) -> list[Tokenized]:
        """Each view's tokens."""
        if tokenizer.digest not in self._tokenized:
            _tokenize([self], tokenizer)
        return self._tokenized[tokenizer.digest]

    def readout(self, tokenized: Tokenized) -> Readout | None:
        """The weigher's values for these tokens, matched by character: it tokenizes its own way."""
        if self.weigher is None or not len(tokenized.tokens):
            return None
        text = tokenized.view.text
        if text not in self._weighed:
            self._weighed[text] = self.weigher(text)
        ends, *columns = self._weighed[text]
        nearest = ends.searchsorted(tokenized.view_offsets[:, 0], side="right")
        return Readout(*(column.take(nearest, mode="clip") for column in columns))


def _tokenize(documents: Sequence[Document], tokenizer: Segmenter) -> None:
    chosen = [it.views if tokenizer.needs_all_views else it.views[-1:] for it in documents]
    tokens, bounds = tokenizer.encode_many([view.text for own in chosen for view in own])
    slices = (tokens[start:end] for start, end in pairwise(bounds.tolist()))
    for document, own in zip(documents, chosen, strict=True):
        tokenized = [Tokenized(view, tokenizer, next(slices)) for view in own]
        document._tokenized[tokenizer.digest] = tokenized


class JoinedViews(NamedTuple):
    """Some `rows` of a batch's views, end to end: view i is `tokens[bounds[i] : bounds[i + 1]]`."""

    rows: slice
    tokens: Ints
    bounds: Ints


class TokenizedBatch(NamedTuple):
    """The views of a batch under one segmenter, numbered in order as rows.

    Document i has `view_counts[i]` rows, from `view_bounds[i]` on. `parts` holds all the tokens, in
    as few arrays as memory allows.
    """

    view_counts: Ints
    view_bounds: Ints
    parts: list[JoinedViews]


class Batch:
    """Documents that are searched together."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.documents = documents
        self._tokenized: dict[str, TokenizedBatch] = {}

    def tokenized(self, tokenizer: Segmenter) -> TokenizedBatch:
        """The tokens of all the views, which keys with one segmenter share."""
        digest = tokenizer.digest
        if digest not in self._tokenized:
            if new := [it for it in self.documents if digest not in it._tokenized]:
                _tokenize(new, tokenizer)
            counts = [len(it._tokenized[digest]) for it in self.documents]
            rows = [view.tokens for it in self.documents for view in it._tokenized[digest]]
            bounds = np.array([0, *accumulate(map(len, rows))])
            if bounds[-1] <= BATCH_TOKENS:
                parts = [JoinedViews(slice(None), np.concatenate(rows), bounds)]
            else:
                parts = [
                    JoinedViews(slice(row, row + 1), tokens, np.array([0, len(tokens)]))
                    for row, tokens in enumerate(rows)
                ]
            view_bounds = np.array([0, *accumulate(counts)])
            self._tokenized[digest] = TokenizedBatch(np.array(counts), view_bounds, parts)
        return self._tokenized[digest]
