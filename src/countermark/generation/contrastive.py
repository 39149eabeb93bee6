"""The decoding loop of Duwak (Zhu et al., 2024), which mixes sampling with contrastive search.

The search needs the hidden state that each candidate token would have, which no logits hook sees.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from countermark.engines import torch_marker
from countermark.engines.sampling import Sampling
from countermark.kernels.arrays import Ints, Words
from countermark.models.causal_lm import (
    LanguageModel,
    OnStep,
    log_probabilities_of,
    warped,
)
from countermark.models.conversation import Completion, Prompt
from countermark.models.kv_cache import RaggedBatch
from countermark.models.scoring import RECENT_STATES
from countermark.schemes.tokens.duwak import ContrastiveMarker, Duwak


def _search(
    scheme: Duwak, batch: RaggedBatch, rows: Ints, logits: torch.Tensor, recent: torch.Tensor
) -> Ints:
    """One step of contrastive search (Su et al., 2022) in these rows of the batch.

    Among the likeliest tokens it takes the best (1 - alpha) * probability - alpha * similarity. The
    similarity is the highest cosine with `recent` [rows, tokens, hidden], which holds unit vectors.
    """
    probabilities, candidates = logits.softmax(dim=1).topk(scheme.candidates)
    states = batch.peek(rows.repeat(scheme.candidates), candidates.ravel().numpy(force=True))
    states = normalize(states.float(), dim=1).view(len(rows), scheme.candidates, -1)
    similarity = (states @ recent.mT).amax(dim=2)
    scores = (1 - scheme.alpha) * probabilities - scheme.alpha * similarity
    best = scores.masked_fill(probabilities == 0, -np.inf).argmax(dim=1, keepdim=True)
    return candidates.gather(1, best)[:, 0].numpy(force=True)


@torch.inference_mode()
def complete_with_contrast(
    model: LanguageModel,
    prompts: Sequence[Prompt],
    sampling: Sampling,
    seeds: Words,
    *,
    marker: ContrastiveMarker,
    on_step: OnStep | None = None,
) -> list[Completion]:
    """Like `LanguageModel.complete`, but the steps that the key selects are searched, not sampled.

    The green-list bias is added first, at every step.
    """
    scheme, count = marker.scheme, len(prompts)
    encoded = [model.encode_prompt(prompt, sampling.max_tokens) for prompt in prompts]
    batch = RaggedBatch(model, count, max(map(len, encoded)) + sampling.max_tokens)
    batch.prefill(0, [prompt[:-1] for prompt in encoded])
    tokens, logs = np.zeros((count, sampling.max_tokens), np.int64), []
    latest, going = np.array([prompt[-1] for prompt in encoded]), np.ones(count, np.bool_)
    lengths = np.zeros(count, np.int64)
    recent: list[torch.Tensor] = []
    for step in range(sampling.max_tokens):
        raw, states = batch.step(latest)
        # The detector has no prompt, so only the reply's own states count.
        recent = [*recent, normalize(states.float(), dim=1)][-RECENT_STATES:] if step else []
        history = tokens[:, :step].copy()
        logits = warped(raw, sampling, model.end_tokens, np.full(count, step < sampling.min_tokens))
        torch_marker.step(marker, history, logits, seeds)
        rows = np.flatnonzero(marker.searches(history) & going & (step > 0))
        searched = logits[rows]
        drawn = (
            logits.argmax(1)
            if marker.goal.greedy
            else torch_marker.choose(None, history, logits, seeds)
        )
        latest = drawn.numpy(force=True)
        if len(rows):
            latest[rows] = _search(scheme, batch, rows, searched, torch.stack(recent, 1)[rows])
        going &= ~np.isin(latest, model.end_tokens)
        tokens[:, step] = np.where(going, latest, model.padding)
        lengths += going
        logs.append(log_probabilities_of(raw, latest))
        if on_step:
            on_step(tokens[:, : step + 1])
        if not going.any():
            break
    kept = zip(tokens.tolist(), np.transpose(logs).tolist(), lengths.tolist(), strict=True)
    return [Completion(model.decode(row[:n]), row[:n], own[:n]) for row, own, n in kept]
