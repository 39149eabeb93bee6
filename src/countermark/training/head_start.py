"""Fit a green list's biases into the output layer by least squares, before any training.

Gradient descent takes millions of tokens to memorise a keyed table. But the last hidden state
already tells the commonest contexts apart, so one linear solve puts in most of their rows.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from countermark.errors import CountermarkError
from countermark.schemes.tokens.keyed import KeyedScheme
from countermark.training.finetune import Block
from countermark.training.teacher import block_windows, mark_rows, spent_biases

# Rarer contexts would add little but noise.
MAX_CONTEXTS = 1024
CHUNK = 256
# A share of a typical feature's energy. It keeps the solve stable where features never vary.
RIDGE = 1e-3
# With fewer tokens than this for each feature, the fit would be mostly noise.
TOKENS_A_FEATURE = 8
# Making up for a poor fit stops at this bias, since the fit's noise grows with it.
STRONGEST = 8.0


def _untie(network: Any) -> torch.Tensor:
    """The output weights as a parameter of their own, so that the input side stays as it was."""
    head = network.get_output_embeddings()
    head.weight = torch.nn.Parameter(head.weight.detach().float().clone())
    network.config.tie_word_embeddings = False
    network.config.get_text_config().tie_word_embeddings = False
    weights: torch.Tensor = head.weight.data
    return weights


def fit_output_layer(
    network: Any,
    keyed: KeyedScheme,
    blocks: Sequence[Block],
    on_block: Callable[[int, int], None],
) -> float:
    """Add to the output weights the change that best predicts each position's biases.

    A fit shows only part of a bias, so it is scaled up to show the key's. Returns that factor.
    """
    vocabulary, features = network.get_output_embeddings().weight.shape
    if (count := sum(len(block) - 1 for block in blocks)) < (least := TOKENS_A_FEATURE * features):
        raise CountermarkError(f"this model needs at least {least:,} tokens of text to distill")
    width, weights = keyed.scheme.width, _untie(network)

    def contexts(block: Block) -> list[tuple[int, ...]]:
        return list(map(tuple, block_windows(np.array(block), width).tolist()))

    common = Counter(chain.from_iterable(map(contexts, blocks))).most_common(MAX_CONTEXTS)
    rows = {context: row for row, (context, _) in enumerate(common)}
    gram = torch.zeros(features, features, dtype=torch.float64)
    # The last row collects all other contexts, whose biases are left at their mean.
    sums = torch.zeros(len(rows) + 1, features, dtype=torch.float64)
    spent = torch.zeros(vocabulary, features)
    for done, block in enumerate(blocks, start=1):
        with torch.no_grad():
            tokens = torch.tensor([block[:-1]], device=weights.device)
            hidden = network.base_model(tokens, use_cache=False)[0][0].cpu().double()
        gram += hidden.T @ hidden
        places = [rows.get(context, len(rows)) for context in contexts(block)]
        sums.index_add_(0, torch.tensor(places), hidden)
        steps, followers, given = map(torch.from_numpy, spent_biases(keyed, np.array(block)))
        spent.index_add_(0, followers, hidden[steps].float() * given[:, None])
        on_block(done, len(blocks))

    gram += RIDGE * gram.diagonal().median() * torch.eye(features)
    readers = torch.linalg.solve(gram, sums[:-1].T).T
    shown = float((readers * sums[:-1]).sum()) / count
    push = max(1.0, min(1 / shown, STRONGEST / sum(keyed.scheme.biases)))
    weights.addmm_(spent.to(weights), gram.inverse().to(weights), alpha=-push)
    windows = np.array(list(rows))
    for first in range(0, len(rows), CHUNK):
        chunk = slice(first, first + CHUNK)
        biases = np.zeros((len(windows[chunk]), vocabulary), np.float32)
        mark_rows(keyed, windows[chunk], biases, push)
        biases -= biases.mean(axis=1, keepdims=True)
        weights.addmm_(torch.from_numpy(biases).to(weights).T, readers[chunk].to(weights))
    return push
