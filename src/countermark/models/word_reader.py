"""Which words a model expects next, in a form that does not depend on its tokenizer."""

from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch.nn.utils.rnn import pad_sequence

from countermark.models.causal_lm import LanguageModel
from countermark.models.continuing import text_after, tokens_after
from countermark.models.scoring import PIECE


class WordReader:
    """Each chunk of a text is tokenized alone, so no reading depends on the text after it."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._encode = partial(model.tokenizer.encode, add_special_tokens=False, verbose=False)
        self._tokens = lru_cache(1 << 16)(partial(tokens_after, self._encode))
        self._text = lru_cache(1 << 16)(lambda it: text_after(self._encode, model.decode, [it]))

    def __call__(
        self, texts: Sequence[Sequence[tuple[str, Sequence[str]]]]
    ) -> list[list[tuple[list[float], str]]]:
        """Each chunk comes with the words that may follow it. It gets the log-probabilities of
        their first tokens, and the text of the model's likeliest token.
        """
        rows = [self._row([chunk for chunk, _ in text]) for text in texts]
        order = sorted(range(len(rows)), key=lambda row: len(rows[row][0]))
        size = max(1, PIECE // len(rows[order[-1]][0]))
        found = {}
        for batch in (order[first : first + size] for first in range(0, len(order), size)):
            # No token attends to its right, so padding needs no mask.
            ids = pad_sequence([torch.tensor(rows[row][0]) for row in batch], batch_first=True)
            with torch.inference_mode():
                output = self._model.model(ids.to(self._model.model.device), use_cache=False)
            for row, logits in zip(batch, output.logits, strict=True):
                logs = logits[rows[row][1]].float().log_softmax(dim=1).numpy(force=True)
                found[row] = [
                    (
                        at[[self._first(word) for word in words]].tolist(),
                        self._text(at.argmax().item()),
                    )
                    for at, (_, words) in zip(logs, texts[row], strict=True)
                ]
        return [found[row] for row in range(len(rows))]

    def _first(self, word: str) -> int:
        return [*self._tokens(word), self._model.opening][0]

    def _row(self, chunks: Sequence[str]) -> tuple[list[int], list[int]]:
        """The tokens, and the last one of each chunk."""
        limit = int(min(PIECE, self._model.context_limit))
        tokens: list[int] = [self._model.opening]
        ends: list[int] = []
        for chunk in chunks:
            tokens += self._tokens(chunk) if ends else self._encode(chunk)
            ends.append(min(len(tokens), limit) - 1)
        return tokens[:limit], ends
