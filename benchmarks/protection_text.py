"""Text-only audits that really sample each model, and their plot for docs/figures.md.

Each is `audit` with its defaults, but for stopping early. The references' passes are stored, and
the smaller budgets take the first of the replies that the default budget drew.
"""

import json
import sys
from collections import Counter
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

from matplotlib.figure import Figure
from protection_readings import Kept, Readings
from protection_setup import BASE, KEYS, REWRITER, RUNS, collection, keyring, tuned

from countermark.audit import audit, auditing
from countermark.engines.continuer import Continuer

BUDGETS = (auditing.QUERIES, 50_000, 15_000, 4000)
REFERENCES = {"The default reference": REWRITER, "The suspect's base as reference": BASE}
ARMS = {
    "33%, 3 epochs": lambda name: tuned([name], 33, 3),
    "5%, 2 epochs": lambda name: tuned(KEYS, 5, 2),
    "0% (originals), 3 epochs": lambda name: tuned([KEYS[KEYS.index(name) - 1]], 33, 3),
}
PLOT = Path("docs/protect-text-only.png")


class Replies(Kept):
    chat = False

    def __init__(self, model, label):
        super().__init__(model, f"{label}.replies")
        self._used = Counter()

    @cached_property
    def _speaker(self):
        return Continuer(self._model, seed=0)

    def sample(self, counts, **settings):
        before = {prompt: self._used[prompt] for prompt in counts}
        self._used.update(counts)
        held = {prompt: self._kept.get(prompt, []) for prompt in counts}
        if lacking := +Counter({it: self._used[it] - len(held[it]) for it in counts}):
            new = self._speaker.sample(lacking, **settings)
            self._keep({prompt: held[prompt] + replies for prompt, replies in new.items()})
        return {it: self._kept[it][before[it] : self._used[it]] for it in counts}


def audited(model, name, reference, budget):
    with (
        patch.object(auditing, "_speaker", lambda *_: Replies(model, name)),
        patch.object(auditing, "_reader", lambda _: Readings(reference, name)),
        patch.object(auditing, "load_model", str),
    ):
        options = {"text_only": True, "budget": budget, "stop_at": 0, "keys": keyring()}
        report = audit(collection(name), model=model, **options)
    return report.queries, round(report.log10_p, 1)


def curve(model, name, reference):
    path = RUNS / "kept" / f"{Path(model).name}.{name}.{Path(reference).name}.curve.json"
    if not path.exists():
        path.write_text(json.dumps([audited(model, name, reference, it) for it in BUDGETS]))
    return json.loads(path.read_text())


def main(arms):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, title in zip(figure.subplots(1, 2, sharey=True), REFERENCES, strict=True):
        for colour, label in enumerate(arms):
            for name in KEYS:
                points = curve(ARMS[label](name), name, REFERENCES[title])
                print(title, label, name, points, sep="; ", flush=True)
                legend = label if name == KEYS[0] else None
                axes.semilogx(*zip(*points, strict=True), ".-", color=f"C{colour}", label=legend)
        axes.axhline(-5, color="grey", linestyle=":")
        axes.set(xlabel="Queries", title=title)
    figure.axes[0].set_ylabel("log10 p")
    figure.axes[0].legend(title="Protected share of the training")
    if len(arms) == len(ARMS):
        figure.savefig(PLOT, dpi=90)


if __name__ == "__main__":
    main([label for label in ARMS if label.startswith(tuple(sys.argv[1:]) or "")])
