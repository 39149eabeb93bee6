"""The masked language model, DistilBERT (Sanh et al., 2019), which predicts hidden words.

The forward pass is in NumPy and not ONNX Runtime, because stored marks depend on its outputs for
the pinned safetensors weights, with the tanh GELU below, and no ONNX export was shown to agree.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from countermark.errors import needs_extra
from countermark.nlp.batch_cache import BatchCache
from countermark.nlp.resources import masked_model_files
from countermark.text.tokenizer import Tokenizer

MASK = "[MASK]"

States = NDArray[np.float32]
Ids = tuple[int, ...]

_LAYERS, _HEADS = 6, 12
# A longer sentence is read in parts, which bounds the cost of attention.
_LONGEST = 128
_BATCH_TOKENS = 768


class MaskPrediction(NamedTuple):
    """The output at one mask: the last hidden state, and the log of the softmax's normaliser."""

    state: States
    log_normaliser: float


def _gelu(x: States) -> States:
    """GELU in its tanh form, which is within 0.0005 of the exact one and vectorised."""
    y: States = x * x
    y *= 0.035677408
    y += 0.79788456
    y *= x
    np.tanh(y, out=y)
    y += 1
    y *= x
    y *= 0.5
    return y


def _attend(queries: States, keys: States, values: States) -> States:
    """Multi-head attention within one sentence. Each argument is [tokens, dimensions]."""
    q, k, v = (it.reshape(len(it), _HEADS, -1).swapaxes(0, 1) for it in (queries, keys, values))
    scores = q @ k.swapaxes(1, 2) / k.shape[2] ** 0.5
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    mixed: States = weights @ v / weights.sum(axis=2, keepdims=True)
    return mixed.swapaxes(0, 1).reshape(queries.shape)


class MaskedModel:
    """DistilBERT with its tokenizer. The weights are loaded on first use."""

    def __init__(self) -> None:
        self._file, tokenizer = masked_model_files()
        self._tokenizer = Tokenizer.from_json(tokenizer.read_bytes())
        # Whole words are numbered from the commonest on.
        self.vocabulary = self._tokenizer.vocabulary
        self._cache = BatchCache(self._run)

    @cached_property
    def _weights(self) -> dict[str, States]:
        with needs_extra("wording"):
            from safetensors.numpy import load_file
        return {name.removeprefix("distilbert."): it for name, it in load_file(self._file).items()}

    @property
    def _words(self) -> States:
        return self._weights["embeddings.word_embeddings.weight"]

    def predict_masks(self, sentences: Sequence[Sequence[str]]) -> Iterator[MaskPrediction]:
        """A prediction for each `MASK` in the sentences, in order. No sentence sees another."""
        batch: list[Ids] = []
        for part in (part for tokens in sentences for part in self._parts(tokens)):
            batch.append(part)
            if sum(map(len, batch)) >= _BATCH_TOKENS:
                yield from chain(*self._cache(batch))
                batch = []
        yield from chain(*self._cache(batch))

    def log_probability(self, prediction: MaskPrediction, word: str) -> float:
        """The word's log probability at a mask. It is -inf unless the word is a single token."""
        if (row := self.vocabulary.get(word)) is None:
            return -np.inf
        logit = self._words[row] @ prediction.state + self._weights["vocab_projector.bias"][row]
        return float(logit) - prediction.log_normaliser

    def _parts(self, tokens: Sequence[str]) -> Iterator[Ids]:
        """A sentence's ids, in parts of at most `_LONGEST`. Parts with no mask are left out."""
        text = " ".join(tokens).encode(errors="replace").decode()
        first, *ids, last = self._tokenizer.framed([text])[0]
        for part in np.array_split(ids, len(ids) // _LONGEST + 1):
            if self.vocabulary[MASK] in part:
                yield first, *part.tolist(), last

    def _run(self, parts: list[Ids]) -> Iterator[list[MaskPrediction]]:
        # The parts are laid end to end with no padding. Only attention takes them one by one.
        ids = np.concatenate(parts)
        bounds = np.cumsum([0, *map(len, parts)])
        places = np.concatenate([np.arange(len(part)) for part in parts])
        x = self._words[ids] + self._weights["embeddings.position_embeddings.weight"][places]
        x = self._norm(x, "embeddings.LayerNorm")
        masks = np.flatnonzero(ids == self.vocabulary[MASK])
        for layer in range(_LAYERS):
            # Nothing reads the last layer but at the masks.
            rows = masks if layer == _LAYERS - 1 else np.arange(len(x))
            x = self._layer(x, f"transformer.layer.{layer}", bounds, rows)
        x = self._norm(_gelu(self._dense(x, "vocab_transform")), "vocab_layer_norm")
        logits = x @ self._words.T + self._weights["vocab_projector.bias"]
        peaks = logits.max(axis=1)
        totals = peaks + np.log(np.exp(logits - peaks[:, None]).sum(axis=1))
        for start, end in pairwise(masks.searchsorted(bounds)):
            yield list(map(MaskPrediction, x[start:end], totals[start:end].tolist()))

    def _layer(
        self, x: States, name: str, bounds: NDArray[np.intp], rows: NDArray[np.intp]
    ) -> States:
        """One transformer layer's output at `rows` of `x`. `bounds` divides `x` into sentences."""
        keys, values = (self._dense(x, f"{name}.attention.{it}_lin") for it in "kv")
        x = x[rows]
        queries = self._dense(x, f"{name}.attention.q_lin")
        asking = np.split(queries, rows.searchsorted(bounds[1:-1]))
        mixed = map(_attend, asking, np.split(keys, bounds[1:-1]), np.split(values, bounds[1:-1]))
        x += self._dense(np.concatenate(list(mixed)), f"{name}.attention.out_lin")
        x = self._norm(x, f"{name}.sa_layer_norm")
        x += self._dense(_gelu(self._dense(x, f"{name}.ffn.lin1")), f"{name}.ffn.lin2")
        return self._norm(x, f"{name}.output_layer_norm")

    def _dense(self, x: States, name: str) -> States:
        y: States = x @ self._weights[f"{name}.weight"].T
        y += self._weights[f"{name}.bias"]
        return y

    def _norm(self, x: States, name: str) -> States:
        x = x - x.mean(axis=1, keepdims=True)
        x /= np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-12)
        scaled: States = x * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
        return scaled


masked_model = cache(MaskedModel)
