"""Text written with only the outer key, which gets all of the mark's strength."""

from dataclasses import replace

from shared_runs import KEYS, replies, share

from countermark import Detector
from countermark.schemes import make_scheme

FORGED = {"gumbel": {"layers": 1}, "nested": {"deltas": [4.0]}}

for name, settings in FORGED.items():
    key = KEYS[name]
    forger = replace(key, scheme=make_scheme(name, settings), keys=key.keys[:1])
    genuine = replies("robustness", key)
    for kind, written in (
        ("genuine", genuine),
        ("forged", replies("forgery", forger, prompts=slice(64))),
    ):
        found = [Detector(key).detect(reply.text) for reply in written]
        for depth, layer in enumerate(key.scheme.layer_names):
            print(name, kind, layer, share([one.layers[depth].found for one in found]))
    export = Detector(key.outer_only())
    print(name, "genuine, by the export", share([export.detect(it.text).marked for it in genuine]))
