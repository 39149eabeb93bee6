"""Each layer's own evidence, as a result shows it."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from countermark.detection.result import Fisher, Layer, log10
from countermark.kernels.arrays import Floats, Ints, Tickets
from countermark.kernels.batches import sums
from countermark.schemes.base import LayerEvidence
from countermark.schemes.tokens.base import TokenScheme
from countermark.stats.tails import log_gamma_tail, log_normal_tail

Layers = tuple[tuple[Layer, ...], Fisher | None]
NO_LAYERS: Layers = ((), None)


def token_layers(
    scheme: TokenScheme, tickets: Tickets, bounds: Ints, log_choices: Floats
) -> Iterator[tuple[LayerEvidence, ...]]:
    """For each text of a batch. `log_choices` pays for whatever selected that text's tickets."""
    tests, columns = scheme.layer_tests(tickets), []
    log_searches = log_choices + math.log(len(tests))
    for name, test in zip(scheme.layer_names, tests, strict=False):
        counts = np.diff(bounds) if test.counted is None else sums(test.counted, bounds)
        counts, totals = counts.astype(np.int64), sums(test.scores, bounds)
        log_p = np.minimum(test.null.log_tails(counts, totals) + log_searches, 0.0)
        pairs = zip(log_p.tolist(), test.null.z(counts, totals).tolist(), strict=True)
        columns.append([LayerEvidence(name, *pair) for pair in pairs])
    return zip(*columns, strict=True)


def reported(evidence: Iterable[LayerEvidence], log_alpha: float) -> Layers:
    layers = tuple([Layer(name, log_p < log_alpha, log10(log_p), z) for name, log_p, z in evidence])
    tails = [log_normal_tail(layer.z) for layer in layers if layer.z is not None]
    if len(tails) < 2:
        return layers, None
    return layers, Fisher(-2 * sum(tails), log10(log_gamma_tail(len(tails), -sum(tails))))


def inner_is_missing(layers: tuple[Layer, ...]) -> bool:
    """A writer with the whole key gives each layer a like score."""
    scores = [layer.z for layer in layers if layer.z is not None]
    return len(scores) > 1 and layers[0].found and max(scores[1:]) < min(scores[0] / 4, 3)
