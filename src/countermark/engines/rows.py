"""A model's state on many prompts, for loops that choose each token themselves.

`model.generate` would read a shared opening again for each row and run finished rows to the end,
which more than doubles the work for replies of one sentence.
"""

from collections.abc import Sequence
from itertools import takewhile

import torch

from countermark.engines.language_model import LanguageModel
from countermark.engines.transformers_version import CACHE


class Rows:
    """A batch in the model's cache, whose rows can be dropped or copied."""

    def __init__(self, model: LanguageModel, prompts: Sequence[list[int]]) -> None:
        self._network, self._cache = model.model, None
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        self._mask = self._tensor([[]] * (1 if shared else len(prompts)))
        if shared:
            self.read([prompts[0][:shared]])
            self.keep([0] * len(prompts))
        self.read([prompt[shared:] for prompt in prompts])

    def _tensor(self, rows: Sequence[object]) -> torch.Tensor:
        return torch.tensor(rows, dtype=torch.int64, device=self._network.device)

    def read(self, rows: Sequence[list[int]]) -> None:
        width = max(map(len, rows))
        mask = self._tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        self._mask = torch.cat((self._mask, mask), dim=1)
        output = self._network(
            input_ids=self._tensor([[0] * (width - len(row)) + row for row in rows]),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(dim=1)[:, -width:] - 1).clamp(min=0),
            use_cache=True,
            logits_to_keep=1,
            **{CACHE: self._cache},
        )
        self._cache, self.logits = output[CACHE], output.logits[:, -1].float()

    def keep(self, rows: list[int]) -> None:
        assert self._cache is not None
        self._cache.reorder_cache(self._tensor(rows))
        self._mask = self._mask[rows]
