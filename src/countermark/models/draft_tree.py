"""A KV cache in which the drafts of each reply form a tree that shares the reply's prefix.

Every draft's token goes through the model in one packed row, and attends to its own reply and its
own ancestors. The prefix is stored and read once for all of them, and drafts that begin alike share
their work until they part.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from countermark.errors import ModelError
from countermark.models.causal_lm import LanguageModel
from countermark.models.kv_cache import check_full_attention

_ATTENTION = "countermark_draft_tree"
# The slots of a draft's tokens in its reply's cache, from the first on.
Lineage = tuple[int, ...]


class _Segment(NamedTuple):
    """One reply's part of a packed row: its `columns` there, its cache `slots`, and its `mask`."""

    reply: int
    columns: slice
    slots: slice
    mask: torch.Tensor


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    _mask: object,
    *,
    draft_tree: "DraftTree",
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise ModelError("this scheme needs plain attention, with no soft cap, sink or bias")
    return draft_tree.attend(module.layer_idx, query, key, value, scaling), None


AttentionInterface.register(_ATTENTION, _attend)


class DraftTree:
    """The caches of `count` replies, each of up to `max_length` tokens and `spare` of its drafts.

    `settled` says how many tokens each cache holds for good. Use it within `in_use`.
    """

    def __init__(self, model: LanguageModel, count: int, max_length: int, spare: int) -> None:
        check_full_attention(model, max_length)
        self._model, self._network = model, model.model
        self._shape = count, max_length + spare
        self._tensors: dict[tuple[int, int], torch.Tensor] = {}
        self._segments: list[_Segment] = []
        self.settled, self._used = np.zeros(count, np.int64), np.zeros(count, np.int64)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have the model attend through this cache, and afterwards as it did before."""
        usual = self._network.config._attn_implementation
        self._network.set_attn_implementation(_ATTENTION)
        try:
            if self._network.config._attn_implementation != _ATTENTION:
                raise ModelError(
                    f"this scheme needs transformers' attention interface, which "
                    f"{self._model.name} does not use"
                )
            with torch.inference_mode():
                yield
        finally:
            self._network.set_attn_implementation(usual)

    def prefill(self, reply: int, tokens: Sequence[int]) -> None:
        """Read a reply's prompt."""
        if count := len(tokens):
            visible = np.tri(count, dtype=np.bool_)
            self._segments = [self._segment(reply, 0, visible)]
            self._run(tokens, range(count), logits_to_keep=1)
            self.settled[reply] = count

    def step(
        self, replies: Sequence[int], lineages: Sequence[Lineage], tokens: Sequence[int]
    ) -> tuple[torch.Tensor, list[Lineage]]:
        """Read one more token of each draft. Those of one reply must be next to each other.

        Returns the logits [drafts, vocabulary], and each lineage with its new slot.
        """
        self._segments, grown = [], []
        _, firsts, sizes = np.unique(replies, return_index=True, return_counts=True)
        for first, size in sorted(zip(firsts.tolist(), sizes.tolist(), strict=True)):
            reply = replies[first]
            used = int(self._used[reply])
            visible = np.zeros((size, used + size), np.bool_)
            visible[:, : self.settled[reply]] = True
            for row in range(size):
                grown.append((*lineages[first + row], used + row))
                visible[row, grown[-1]] = True
            self._segments.append(self._segment(reply, first, visible))
        positions = self.settled[list(replies)] + [len(it) for it in lineages]
        return self._run(tokens, positions.tolist()).logits[0].float(), grown

    def keep(self, reply: int, lineage: Lineage) -> None:
        """Settle one draft's tokens, and drop the reply's other drafts."""
        start, slots = self.settled[reply], torch.tensor(lineage, device=self._network.device)
        for tensor in self._tensors.values():
            tensor[reply, :, start : start + len(lineage)] = tensor[reply].index_select(1, slots)
        self.settled[reply] = self._used[reply] = start + len(lineage)

    def _segment(self, reply: int, first: int, visible: Any) -> _Segment:
        size, end = visible.shape
        self._used[reply] = end
        mask = torch.from_numpy(np.where(visible, np.float32(0), np.float32(-np.inf)))
        mask = mask.to(self._network.device, self._network.dtype)
        return _Segment(reply, slice(first, first + size), slice(end - size, end), mask)

    def _run(self, tokens: Sequence[int], positions: Sequence[int], **options: int) -> Any:
        device = self._network.device
        return self._network(
            input_ids=torch.tensor([list(tokens)], device=device),
            position_ids=torch.tensor([list(positions)], device=device),
            use_cache=False,
            draft_tree=self,
            **options,
        )

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
    ) -> torch.Tensor:
        """[1, tokens, heads, size], from a packed row's states [1, heads, tokens, size]."""
        for name, new in (((layer, 0), key), ((layer, 1), value)):
            if name not in self._tensors:
                count, length = self._shape
                self._tensors[name] = new.new_empty(count, new.shape[1], length, new.shape[3])
        keys, values = self._tensors[layer, 0], self._tensors[layer, 1]
        heads, groups, mixed = key.shape[1], query.shape[1] // key.shape[1], []
        for reply, columns, slots, mask in self._segments:
            keys[reply, :, slots], values[reply, :, slots] = (
                key[0, :, columns],
                value[0, :, columns],
            )
            # Query heads that share a key head go end to end, so that the cache is not copied.
            queries = query[:, :, columns].reshape(1, heads, groups * len(mask), -1)
            seen = slice(reply, reply + 1), slice(None), slice(slots.stop)
            output = scaled_dot_product_attention(
                queries, keys[seen], values[seen], mask.repeat(groups, 1), scale=scale
            )
            mixed.append(output.reshape(1, heads * groups, len(mask), -1).transpose(1, 2))
        return torch.cat(mixed, dim=1)
