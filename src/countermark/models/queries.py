"""The two ways in which an audit queries a local model: for samples, and for word probabilities."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import takewhile

import torch
from torch.nn.utils.rnn import pad_sequence

from countermark.models.causal_lm import LanguageModel
from countermark.models.continuing import text_after, tokens_after
from countermark.models.conversation import CompletionClient, OnReplies
from countermark.models.kv_cache import LockstepBatch
from countermark.models.scoring import CHUNK_TOKENS

ROWS_AT_ONCE = 64


class LocalSampler(CompletionClient):
    """Draws unmarked continuations from a local model.

    Even a chat model gets the bare text, as it would from an endpoint's /completions.
    """

    chat = False

    def __init__(self, model: LanguageModel, seed: int | None) -> None:
        self._model, self._generator = model, torch.Generator()
        self._generator.manual_seed(self._generator.seed() if seed is None else seed % 2**64)
        encode = partial(model.tokenizer.encode, add_special_tokens=False)
        self._text = lru_cache(1 << 16)(lambda it: text_after(encode, model.decode, list(it)))

    def sample(
        self,
        counts: Mapping[str, int],
        *,
        max_tokens: int,
        temperature: float,
        on_replies: OnReplies | None = None,
    ) -> dict[str, list[str]]:
        """Draw `counts[prompt]` independent continuations of each prompt."""
        # One-token replies are all drawn from one row's logits. A longer reply needs its own row.
        rows = list(counts.items())
        if max_tokens > 1:
            rows = [(prompt, 1) for prompt, count in rows for _ in range(count)]
        replies: dict[str, list[str]] = {prompt: [] for prompt in counts}
        for first in range(0, len(rows), ROWS_AT_ONCE):
            prompts, wanted = zip(*rows[first : first + ROWS_AT_ONCE], strict=True)
            drawn = self._tokens(prompts, max(wanted), max_tokens, temperature)
            for prompt, count, samples in zip(prompts, wanted, drawn, strict=True):
                replies[prompt] += map(self._reply, samples[:count])
        if on_replies:
            on_replies(replies)
        return replies

    def _reply(self, tokens: list[int]) -> str:
        return self._text(tuple(takewhile(lambda it: it not in self._model.end_tokens, tokens)))

    @torch.inference_mode()
    def _tokens(
        self, prompts: tuple[str, ...], count: int, length: int, temperature: float
    ) -> list[list[list[int]]]:
        """Sampled token ids [prompts, count, length]. Either `count` or `length` must be 1."""
        model = self._model
        room = int(min(model.context_limit - length, 2**31))
        encoded = model.tokenizer(list(prompts), verbose=False)["input_ids"]
        batch, steps = LockstepBatch.prefilled(model, [tokens[-room:] for tokens in encoded]), []
        while True:
            probabilities = (batch.logits / temperature).softmax(dim=1).cpu()
            steps.append(torch.multinomial(probabilities, count, True, generator=self._generator))
            if len(steps) == length:
                return torch.stack(steps, dim=2).tolist()
            batch.read(steps[-1].tolist())


class WordReader:
    """Reads how likely a model finds given next words, whatever its tokenizer is.

    A text is given in chunks. Each is tokenized alone, so no result depends on the text after it.
    """

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._encode = partial(model.tokenizer.encode, add_special_tokens=False, verbose=False)
        self._tokens = lru_cache(1 << 16)(partial(tokens_after, self._encode))
        self._text = lru_cache(1 << 16)(lambda it: text_after(self._encode, model.decode, [it]))

    def __call__(
        self, texts: Sequence[Sequence[tuple[str, Sequence[str]]]]
    ) -> list[list[tuple[list[float], str]]]:
        """For each chunk of each text: its words' log-probabilities, and the top token's text.

        A text is a list of (chunk, words that may follow it). A word is scored by its first token
        alone. Chunks past the model's context or `CHUNK_TOKENS` all get the result at that limit.
        """
        rows = [self._row([chunk for chunk, _ in text]) for text in texts]
        order = sorted(range(len(rows)), key=lambda row: len(rows[row][0]))
        size = max(1, CHUNK_TOKENS // len(rows[order[-1]][0]))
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
                        at[[self._first_token(word) for word in words]].tolist(),
                        self._text(at.argmax().item()),
                    )
                    for at, (_, words) in zip(logs, texts[row], strict=True)
                ]
        return [found[row] for row in range(len(rows))]

    def _first_token(self, word: str) -> int:
        return [*self._tokens(word), self._model.opening][0]

    def _row(self, chunks: Sequence[str]) -> tuple[list[int], list[int]]:
        """The tokens of the joined chunks, and the index of each chunk's last token."""
        limit = int(min(CHUNK_TOKENS, self._model.context_limit))
        tokens: list[int] = [self._model.opening]
        ends: list[int] = []
        for chunk in chunks:
            tokens += self._tokens(chunk) if ends else self._encode(chunk)
            ends.append(min(len(tokens), limit) - 1)
        return tokens[:limit], ends
