"""Short marked replies to many prompts, with what else each step could have said."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from countermark.kernels.arrays import Ints, Logits, Words
from countermark.kernels.gumbel_max import plain_sample
from countermark.models.causal_lm import LanguageModel
from countermark.models.kv_cache import Rows
from countermark.schemes.interfaces import Marker

# A step chooses among at most so many tokens, each at least this likely beside the best.
CANDIDATES, LEAST_RATIO = 8, 0.1


@dataclass(frozen=True, eq=False)
class Request:
    """A `prompt` that asks for a `piece` in other words, and in `limit` tokens at most."""

    piece: str
    source: tuple[int, ...]
    prompt: list[int]
    limit: int


@dataclass
class Trace:
    """`tokens` includes the one that ended the reply, if it `ended` in time.

    `chances` has, for each step, the chance of each token that could have been drawn: over the key
    if the scheme is distortion-free, and otherwise given the key.
    """

    tokens: list[int] = field(default_factory=list)
    chances: list[dict[int, float]] = field(default_factory=list)
    ended: bool = False


def likely(raw: torch.Tensor) -> tuple[Logits, Ints]:
    """Each row's best logits and their tokens. Those that are too unlikely get -inf."""
    values, ids = (part.numpy(force=True) for part in raw.topk(min(CANDIDATES, raw.shape[1])))
    values[values < values[:, :1] + np.log(LEAST_RATIO)] = -np.inf
    return values, ids


def ends_line(model: LanguageModel, token: int) -> bool:
    return token in model.end_tokens or "\n" in model.decode([token])


def choose(
    raw: torch.Tensor, history: Ints, seeds: Words, marker: Marker
) -> tuple[Ints, list[dict[int, float]]]:
    """Each row's token, and the chances by which it was drawn."""
    values, ids = likely(raw)
    logits: Logits = np.full(raw.shape, -np.inf, np.float32)
    np.put_along_axis(logits, ids, values, axis=1)
    marker.step(history, logits, seeds)
    if not marker.distortion_free:
        values = np.take_along_axis(logits, ids, axis=1)
    chosen = plain_sample(logits, seeds, history.shape[1])
    chances = torch.from_numpy(values).double().softmax(dim=1).tolist()
    return chosen, [
        {token: chance for token, chance in zip(*row, strict=True) if chance > 0}
        for row in zip(ids.tolist(), chances, strict=True)
    ]


def draft(
    model: LanguageModel,
    prompts: Sequence[list[int]],
    limits: Sequence[int],
    seeds: Words,
    marker: Marker,
    temperature: float,
) -> list[Trace]:
    """One line for each prompt, of at most its limit in tokens."""
    traces = [Trace() for _ in prompts]
    live = list(range(len(prompts)))
    with torch.inference_mode():
        rows = Rows(model, prompts)
        while True:
            history = np.array([traces[row].tokens for row in live], np.int64)
            tokens, chances = choose(rows.logits / temperature, history, seeds[live], marker)
            going = []
            for place, (row, token) in enumerate(zip(live, tokens.tolist(), strict=True)):
                trace = traces[row]
                trace.tokens.append(token)
                trace.chances.append(chances[place])
                trace.ended = ends_line(model, token)
                if not trace.ended and len(trace.tokens) < limits[row]:
                    going.append(place)
            if not going:
                return traces
            if len(going) < len(live):
                rows.keep(going)
                live = [live[place] for place in going]
            rows.read([traces[row].tokens[-1:] for row in live])
