"""From a model's raw logits to one token a row, for the loops that run the model themselves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import (
    LogitsProcessorList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from countermark.engines.sampling import Sampling
from countermark.kernels.arrays import Flags, Ints


def warpers(sampling: Sampling) -> Any:
    stages = LogitsProcessorList()
    if not sampling.greedy:
        stages.append(TemperatureLogitsWarper(float(sampling.temperature)))
        if sampling.top_k:
            stages.append(TopKLogitsWarper(sampling.top_k))
        if sampling.top_p < 1:
            stages.append(TopPLogitsWarper(sampling.top_p))
    return stages


def shaped(
    raw: torch.Tensor, sampling: Sampling, end_tokens: Sequence[int], goes_on: Flags
) -> torch.Tensor:
    """A copy after temperature and truncation, in which the rows that must go on cannot end."""
    scores = raw.clone()
    scores[np.ix_(np.flatnonzero(goes_on), np.array(end_tokens, np.int64))] = -np.inf
    return torch.as_tensor(warpers(sampling)(None, scores))


def log_probabilities(raw: torch.Tensor, tokens: Ints) -> list[float]:
    return raw.log_softmax(dim=1)[range(len(tokens)), tokens.tolist()].tolist()
