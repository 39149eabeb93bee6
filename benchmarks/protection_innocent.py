"""Innocent suspects, with sentences reworded afresh by a real model under each of 200 keys."""

import json
import random
from dataclasses import replace

import numpy as np
from protection_readings import Readings
from protection_setup import BASE, RUNS, key, originals, tuned

from countermark.audit.asking import Asker, CalledSpeaker
from countermark.audit.collection import Collection
from countermark.audit.continuations import ask_for_continuations
from countermark.audit.manifest import dump_draft, parse_draft
from countermark.audit.outputs import Outputs
from countermark.audit.trial import Trial
from countermark.audit.weights import read_drafts
from countermark.engines.drafting import draft
from countermark.engines.marker import Marker
from countermark.engines.sampling import row_seeds
from countermark.generation.rewriting import TEMPERATURE, Draft, Rewriter, pieces_of
from countermark.schemes.subkeys import layer_keys

REWRITER = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEYS, PIECES = 200, 4
LEVELS = (0.5, 0.1, 0.01, 0.001)


class Markers:
    """Gives each row a key of its own, so that one batch serves them all."""

    def __init__(self, keys, seeds):
        self._by_seed = dict(zip(seeds.tolist(), map(Marker, keys), strict=True))
        self.keyed = Marker(keys[0]).keyed

    def step(self, history, logits, seeds):
        for row, seed in enumerate(seeds.tolist()):
            one = slice(row, row + 1)
            self._by_seed[seed].step(history[one], logits[one], seeds[one])


def drafts_of(number, piece, keys, rewriter):
    """One for each key. Audits score failed drafts too, so the checks are not run."""
    if not (path := RUNS / "kept" / f"fresh-drafts.{number}.json").exists():
        request = rewriter.request(piece)
        seeds, rows = row_seeds(number, range(len(keys))), len(keys)
        markers = Markers(keys, seeds)
        traces = draft(
            rewriter.model,
            [request.prompt] * rows,
            [request.limit] * rows,
            seeds,
            markers,
            TEMPERATURE,
        )
        made = [Draft(piece, "", None, 1, it.tokens, it.chances) for it in traces]
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(list(map(dump_draft, made))))
    return list(map(parse_draft, json.loads(path.read_text())))


def main():
    first = key("fresh", REWRITER)
    keys = [replace(first, keys=layer_keys(n.to_bytes(32), "gumbel", 2)) for n in range(KEYS)]
    pieces = sorted((it for text in originals("a") for it in pieces_of(text)), key=len)[:PIECES]
    rewriter, rng = Rewriter(first), random.Random(0)
    columns = [drafts_of(number, piece, keys, rewriter) for number, piece in enumerate(pieces)]
    rows = zip(keys, *columns, strict=True)
    collections = [Collection(profile, [[it] for it in drafts]) for profile, *drafts in rows]
    trained, base = Readings(tuned(["b"], 33, 3), "fresh"), Readings(BASE, "fresh")
    copier = CalledSpeaker(lambda prompt: rng.choice(prompt.split("\n")[-1].split()))

    def recites(trial):
        (outputs := Outputs(trial)).add("\n".join(pieces))
        outputs.compare(trial.collection.drafts)
        return ()

    for label, probe in {
        "trained on the originals": lambda it: read_drafts(it, trained, base, 10**6),
        "copies its prompt": lambda it: ask_for_continuations(
            it, Asker(copier, 1, None), 400, base
        ),
        "recites the originals": recites,
    }.items():
        for trial in (trials := list(map(Trial, collections))):
            list(probe(trial))
        for test in ("draws", "tickets"):
            bets = [getattr(trial, test) for trial in trials]
            chances, z = np.exp([it.log_p for it in bets]), [it.z for it in bets]
            counts = {level: int((chances <= level).sum()) for level in LEVELS}
            made = f"{np.mean([it.count for it in bets]):.0f} bets"
            print(label, test, counts, made, f"z {np.mean(z):.2f} +- {np.std(z):.2f}", flush=True)


if __name__ == "__main__":
    main()
