"""The open-weight audits in docs/figures.md, on stored forward passes, and two run whole."""

import math
import sys
import time
from pathlib import Path

import numpy as np
from protection_readings import Readings, opened
from protection_setup import BASE, KEYS, REWRITER, collection, keyring, protected, tuned

from countermark import detect
from countermark.audit import audit
from countermark.audit.trial import Trial
from countermark.audit.weights import read_drafts

TARGET = -5
# The collections in a model's training, each one's share, and the epochs.
MODELS = [(names, 5, n) for names, n in ((KEYS, 1), (KEYS, 2), ([], 2))]
MODELS += [([name], 33, n) for n in (1, 3) for name in KEYS]


def log10_p(bets, searches=2):
    return min(0.0, (bets.log_p + math.log(searches)) / math.log(10))


def read(model, name, reference=BASE):
    """The trial, and each test's count when it first passed the target, if it did."""
    trial, needed = Trial(opened(name)), {}
    for tokens in read_drafts(trial, Readings(model, name), Readings(reference, name), math.inf):
        for test, bets in (("whole", trial.draws), ("top", trial.tickets)):
            if log10_p(bets) < TARGET:
                needed.setdefault(test, f"{bets.count} scored of {tokens} read")
    return trial, needed


def open_weights(models=MODELS):
    for settings in models:
        for name in KEYS:
            trial, needed = read(model := tuned(*settings), name)
            tests = (
                f"{test} {log10_p(bets):.1f} (z {bets.z:.1f}, {bets.count} tokens)"
                for test, bets in (("whole", trial.draws), ("top", trial.tickets))
            )
            among = f"among three: {log10_p(trial, 6):.1f}"
            default = f"default reference: {log10_p(read(model, name, REWRITER)[0]):.1f}"
            print(Path(model).name, name, *tests, among, default, needed, sep="; ", flush=True)


def open_weights_long():
    open_weights([([name], 5, 2) for name in KEYS])


def end_to_end():
    """Nothing stored, and every option at its default."""
    for label, options in (
        ("open weights", {"model": tuned(KEYS, 5, 2)}),
        ("text only", {"model": tuned(["b"], 33, 3), "text_only": True, "seed": 0}),
    ):
        start = time.process_time()
        [found] = audit(collection("b"), keys=keyring(), **options).collections
        print(label, found, f"{time.process_time() - start:.0f} CPU seconds", flush=True)
    for name in KEYS:
        found = detect("\n\n".join(protected(name)), keyring()[name])
        print(f"detect on all of {name}: {found.log10_p:.1f}")


def schemes():
    """What each setting would leave to bet on, from the chances that the real drafts had."""
    drafts = [draft for name in KEYS for draft in opened(name).drafts]
    steps = [(it.tokens[:n], c) for it in drafts for n, c in enumerate(it.chances) if n]
    rng = np.random.default_rng(0)
    for label, width, share, bias in (
        *((f"gumbel, context {width}", width, 0, 0) for width in (1, 2, 3, 4)),
        ("kgw", 4, 0.25, 2),
        ("kgw, delta 4", 4, 0.25, 4),
    ):
        seen, nats = set(), 0.0
        for number, (before, chances) in enumerate(steps):
            if (window := (number * len(KEYS) // len(steps), *before[-width:])) not in seen:
                seen.add(window)
                odds = np.array([*chances.values()]) * np.exp(
                    bias * (rng.random(len(chances)) < share)
                )
                nats -= odds / odds.sum() @ np.log(odds / odds.sum())
        print(f"{label}: {nats / len(steps):.2f} nats a token")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("open_weights", "end_to_end", "schemes"):
        globals()[part]()
