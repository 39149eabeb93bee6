"""Batches of texts with a KV cache, for the decoding loops that choose each token themselves.

`model.generate` would read a shared prefix again for each row and run finished rows to the end,
which more than doubles the work for replies of one sentence.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Self

import numpy as np
import torch
from transformers import Cache, DynamicCache, DynamicLayer
from transformers.cache_utils import DynamicSlidingWindowLayer

from countermark.engines.transformers_hook import CACHE_ARGUMENT
from countermark.errors import ModelError
from countermark.kernels.arrays import Ints
from countermark.models.causal_lm import LanguageModel


class LockstepBatch:
    """A batch in transformers' own KV cache, whose rows all advance together.

    Rows can be dropped or copied, but not rewound. `logits` [rows, vocabulary] predicts each row's
    next token. Use it under `torch.inference_mode`.
    """

    def __init__(self, model: LanguageModel, rows: int) -> None:
        self._network, self._cache = model.model, None
        self._mask = self._tensor([[]] * rows)

    @classmethod
    def prefilled(cls, model: LanguageModel, prompts: Sequence[list[int]]) -> Self:
        """A batch that has read these prompts. A prefix that they all share is read only once."""
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        batch = cls(model, 1 if shared else len(prompts))
        if shared:
            batch.read([prompts[0][:shared]])
            batch.keep([0] * len(prompts))
        batch.read([prompt[shared:] for prompt in prompts])
        return batch

    def _tensor(self, rows: Sequence[object]) -> torch.Tensor:
        return torch.tensor(rows, dtype=torch.int64, device=self._network.device)

    def read(self, rows: Sequence[list[int]]) -> None:
        """Append tokens to each row, and update `logits`. Shorter lists are padded on the left."""
        width = max(map(len, rows))
        mask = self._tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        self._mask = torch.cat((self._mask, mask), dim=1)
        output = self._network(
            input_ids=self._tensor([[0] * (width - len(row)) + row for row in rows]),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(dim=1)[:, -width:] - 1).clamp(min=0),
            use_cache=True,
            logits_to_keep=1,
            **{CACHE_ARGUMENT: self._cache},
        )
        self._cache, self.logits = output[CACHE_ARGUMENT], output.logits[:, -1].float()

    def keep(self, rows: list[int]) -> None:
        """Make the batch these rows, in this order. A row may be listed more than once."""
        assert self._cache is not None
        self._cache.reorder_cache(self._tensor(rows))
        self._mask = self._mask[rows]


def check_full_attention(model: LanguageModel, max_length: int) -> None:
    """Refuse a model with a recurrent layer, or an attention window shorter than `max_length`."""
    for layer in DynamicCache(config=model.model.config).layers:
        plain = type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
        if not plain or getattr(layer, "sliding_window", max_length) < max_length:
            raise ModelError(
                f"this scheme needs a model that attends to all of its {max_length} tokens in "
                f"every layer, and {model.name} does not"
            )


class _RaggedCache(Cache):
    """A preallocated KV cache, in which each row writes at a position of its own.

    Set the three attributes before each forward pass. It attends to the first `length` positions of
    `rows`, and writes at `positions` [rows, new tokens].
    """

    rows: slice | torch.Tensor
    positions: torch.Tensor
    length: int

    def __init__(self, row_count: int, max_length: int) -> None:
        super().__init__(layers=[])
        self._row_count, self._max_length = row_count, max_length
        self.tensors: dict[tuple[int, int], torch.Tensor] = {}

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *_: Any,
        **__: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self._write((layer_idx, 0), key_states), self._write((layer_idx, 1), value_states)

    def _write(self, name: tuple[int, int], new: torch.Tensor) -> torch.Tensor:
        if name not in self.tensors:
            self.tensors[name] = new.new_zeros(
                self._row_count, new.shape[1], self._max_length, new.shape[3]
            )
        # A slice gives a view and so is kept. A list of rows gives a copy, which is dropped.
        seen = self.tensors[name][self.rows, :, : self.length]
        return seen.scatter_(2, self.positions[:, None, :, None].expand_as(new), new)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length - self.positions.shape[1]

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self.length, 0


class RaggedBatch:
    """A batch with a KV cache whose rows have lengths of their own, and can be copied and rewound.

    Rewinding lets a rejected sentence be dropped without reading its whole text again. Unlike
    `LockstepBatch`, it refuses models whose attention window is shorter than `max_length`.
    `lengths` says how many tokens each row holds. Use it under `torch.inference_mode`.
    """

    def __init__(self, model: LanguageModel, count: int, max_length: int) -> None:
        check_full_attention(model, max_length)
        self._model, self._cache = model.model, _RaggedCache(count, max_length)
        self.lengths = np.zeros(count, np.int64)

    def prefill(self, first: int, prompts: Sequence[Sequence[int]]) -> None:
        """Read these prompts into consecutive rows, starting at row `first`."""
        rows = slice(first, first + len(prompts))
        self.lengths[rows] = [len(prompt) for prompt in prompts]
        if width := int(self.lengths[rows].max()):
            padded = np.array([[*prompt, *[0] * (width - len(prompt))] for prompt in prompts])
            self._run(self._model.base_model, rows, padded, np.indices(padded.shape)[1])

    def step(self, tokens: Ints) -> tuple[torch.Tensor, torch.Tensor]:
        """Append one token to each of the first `len(tokens)` rows.

        Returns their logits [rows, vocabulary] and last hidden states [rows, hidden].
        """
        rows = slice(len(tokens))
        output = self._run(self._model, rows, tokens[:, None], self.lengths[rows, None].copy())
        self.lengths[rows] += 1
        return output.logits[:, 0].float(), output.hidden_states[-1][:, 0]

    def peek(self, rows: Ints, tokens: Ints) -> torch.Tensor:
        """The last hidden states that appending these tokens would give. Rows may repeat."""
        index, positions = torch.from_numpy(rows), self.lengths[rows, None]
        output = self._run(self._model.base_model, index, tokens[:, None], positions)
        return torch.as_tensor(output.hidden_states[-1][:, 0])

    def copy(self, source: int, target: int, length: int) -> None:
        """Make `target` hold the first `length` tokens of `source`."""
        for tensor in self._cache.tensors.values():
            tensor[target, :, :length] = tensor[source, :, :length]
        self.lengths[target] = length

    def _run(self, module: Any, rows: slice | torch.Tensor, tokens: Ints, positions: Ints) -> Any:
        cache, device = self._cache, self._model.device
        cache.rows, cache.length = rows, int(positions.max()) + 1
        cache.positions = torch.as_tensor(positions, device=device)
        return module(
            input_ids=torch.as_tensor(tokens, device=device),
            attention_mask=torch.arange(cache.length, device=device) <= cache.positions[:, -1:],
            position_ids=cache.positions,
            use_cache=True,
            output_hidden_states=True,
            **{CACHE_ARGUMENT: cache},
        )
