"""Many independent continuations of each prompt, from a local model."""

from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import takewhile

import torch

from countermark.models.causal_lm import LanguageModel
from countermark.models.continuing import text_after
from countermark.models.kv_cache import Rows
from countermark.models.replies import OnReplies

ROWS_AT_ONCE = 64


class Continuer:
    """A chat model too gets the bare text, as it would from an endpoint's /completions."""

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
        # Replies of one token all come from one pass over their prompt.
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
        """[prompts, count, length], where the count or the length is 1."""
        model = self._model
        room = int(min(model.context_limit - length, 2**31))
        encoded = model.tokenizer(list(prompts), verbose=False)["input_ids"]
        rows, steps = Rows(model, [tokens[-room:] for tokens in encoded]), []
        while True:
            chances = (rows.logits / temperature).softmax(dim=1).cpu()
            steps.append(torch.multinomial(chances, count, True, generator=self._generator))
            if len(steps) == length:
                return torch.stack(steps, dim=2).tolist()
            rows.read(steps[-1].tolist())
