"""Both kinds of batch give what the model gives with no cache."""

import numpy as np
import pytest
import torch

from countermark import ModelError
from countermark.models.kv_cache import LockstepBatch, RaggedBatch


@torch.inference_mode()
def test_a_ragged_batch_agrees_with_reading_each_text_afresh(toy_model):
    def afresh(tokens):
        output = toy_model.model(torch.tensor([tokens]), output_hidden_states=True)
        return output.logits[0, -1], output.hidden_states[-1][0, -1]

    batch = RaggedBatch(toy_model, 3, 10)
    batch.prefill(0, [[5, 6, 7, 8], [], [9]])
    batch.step(np.array([10, 11]))
    batch.copy(0, 2, 2)
    peeked = batch.peek(np.array([2, 0, 2]), np.array([20, 21, 22]))
    for state, text in zip(peeked, ([5, 6, 20], [5, 6, 7, 8, 10, 21], [5, 6, 22]), strict=True):
        torch.testing.assert_close(state, afresh(text)[1], atol=1e-4, rtol=0)
    logits, states = batch.step(np.array([30, 31, 32]))
    for row, text in enumerate(([5, 6, 7, 8, 10, 30], [11, 31], [5, 6, 32])):
        torch.testing.assert_close((logits[row], states[row]), afresh(text), atol=1e-4, rtol=0)


def test_a_model_that_forgets_within_the_reply_is_refused(toy_model, monkeypatch):
    monkeypatch.setattr(toy_model.model.config, "sliding_window", 16, raising=False)
    RaggedBatch(toy_model, 1, 16)
    with pytest.raises(ModelError, match="attends to all"):
        RaggedBatch(toy_model, 1, 17)


def test_a_lockstep_batch_agrees_with_reading_each_text_afresh(toy_model):
    with torch.inference_mode():
        batch = LockstepBatch.prefilled(toy_model, [[5, 6, 7], [5, 6, 8, 9]])
        batch.keep([1, 0, 1])
        batch.read([[10], [11, 12], [13]])
        texts = [5, 6, 8, 9, 10], [5, 6, 7, 11, 12], [5, 6, 8, 9, 13]
        afresh = toy_model.model(torch.tensor(texts)).logits[:, -1]
    torch.testing.assert_close(batch.logits, afresh, atol=1e-4, rtol=0)
