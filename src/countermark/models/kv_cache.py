"""A model's state on many prompts, for loops that choose each token themselves.

`model.generate` would read a shared opening again for each row and run finished rows to the end,
which more than doubles the work for replies of one sentence.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from transformers import Cache, DynamicCache, DynamicLayer
from transformers.cache_utils import DynamicSlidingWindowLayer

from countermark.engines.transformers_hook import CACHE
from countermark.errors import CountermarkError
from countermark.kernels.arrays import Ints
from countermark.models.causal_lm import LanguageModel


class LockstepBatch:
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


# Texts of unequal length in one model's attention cache, which can be copied and rewound.
#
# transformers' own caches keep all rows in step, so a rejected sentence would have to be paid for by
# reading its whole text again.


class _RaggedCache(Cache):
    """Each pass reads the slots in `rows` up to `length`, and writes at their `positions`."""

    rows: slice | torch.Tensor
    positions: torch.Tensor
    length: int

    def __init__(self, slots: int, room: int) -> None:
        super().__init__(layers=[])
        self._row_count, self._room = slots, room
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
                self._row_count, new.shape[1], self._room, new.shape[3]
            )
        # A slice gives a view and so is kept. A list of rows gives a copy, which is dropped.
        seen = self.tensors[name][self.rows, :, : self.length]
        return seen.scatter_(2, self.positions[:, None, :, None].expand_as(new), new)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length - self.positions.shape[1]

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self.length, 0


class RaggedBatch:
    """`lengths` says how many tokens each row has read. Call under `torch.inference_mode`."""

    def __init__(self, model: LanguageModel, count: int, room: int) -> None:
        for layer in DynamicCache(config=model.model.config).layers:
            plain = type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
            if not plain or getattr(layer, "sliding_window", room) < room:
                raise CountermarkError(
                    f"this scheme needs a model that attends to all of its {room} tokens in every "
                    f"layer, and {model.name} does not"
                )
        self._model, self._store = model.model, _RaggedCache(count, room)
        self.lengths = np.zeros(count, np.int64)

    def prefill(self, first: int, prompts: Sequence[Sequence[int]]) -> None:
        """Read these into the slots from `first` on."""
        rows = slice(first, first + len(prompts))
        self.lengths[rows] = [len(prompt) for prompt in prompts]
        if width := int(self.lengths[rows].max()):
            padded = np.array([[*prompt, *[0] * (width - len(prompt))] for prompt in prompts])
            self._run(self._model.base_model, rows, padded, np.indices(padded.shape)[1])

    def step(self, tokens: Ints) -> tuple[torch.Tensor, torch.Tensor]:
        """The first slots read one more token each. Gives their logits and last hidden states."""
        rows = slice(len(tokens))
        output = self._run(self._model, rows, tokens[:, None], self.lengths[rows, None].copy())
        self.lengths[rows] += 1
        return output.logits[:, 0].float(), output.hidden_states[-1][:, 0]

    def peek(self, slots: Ints, tokens: Ints) -> torch.Tensor:
        """The last hidden states that `step` would give. A row may come more than once."""
        rows, positions = torch.from_numpy(slots), self.lengths[slots, None]
        output = self._run(self._model.base_model, rows, tokens[:, None], positions)
        return torch.as_tensor(output.hidden_states[-1][:, 0])

    def copy(self, source: int, target: int, length: int) -> None:
        """Make `target` hold the first `length` tokens of `source`."""
        for tensor in self._store.tensors.values():
            tensor[target, :, :length] = tensor[source, :, :length]
        self.lengths[target] = length

    def _run(self, module: Any, rows: slice | torch.Tensor, tokens: Ints, positions: Ints) -> Any:
        store, device = self._store, self._model.device
        store.rows, store.length = rows, int(positions.max()) + 1
        store.positions = torch.as_tensor(positions, device=device)
        return module(
            input_ids=torch.as_tensor(tokens, device=device),
            attention_mask=torch.arange(store.length, device=device) <= store.positions[:, -1:],
            position_ids=store.positions,
            use_cache=True,
            output_hidden_states=True,
            **{CACHE: store},
        )
