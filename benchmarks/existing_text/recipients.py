"""What a character mark costs the document's users, and whether mixed copies are traced."""

import re
import subprocess
from collections import Counter
from dataclasses import replace
from random import Random

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.cells import count_of
from benchmarks.common.corpora import plain_passages
from benchmarks.common.keys import key
from countermark import Detector, mark
from countermark.keys.recipients import Recipients

_WORD_AND_GAP = re.compile(r"[^\s\u200c]+[\s\u200c]*")
_KEYS = {
    "`invisible`": "invisible",
    "`homoglyph`": "spaces-only",
    "`homoglyph`, `letters=true`": "homoglyph",
    "`unispach`": "unispach",
}


def _output(line, text):
    return subprocess.run(line.split(), input=text, capture_output=True, encoding="utf-8").stdout


def _uses(text, words):
    """Search hits, spelling flags, and the phonemes of a reading aloud."""
    hits = _output(f"grep -owE {'|'.join(words)}", text).split()
    flags = _output("hunspell -i utf-8 -d en_US -l", text).split()
    return len(hits), len(flags), "".join(_output("espeak-ng -q -x --stdin", text).split())


@benchmark(
    kept="Key | `grep -w` hits | Hunspell's flags | Length of eSpeak's phonemes | Spoken the same",
    quick={"count": 1},
)
def document_uses(count=10):
    """Word search, spelling and speech, before and after marking."""
    texts, rows = plain_passages(count, 2000, seed=0), []
    words = sorted(set(re.findall(r"\b[a-z]{5,}\b", " ".join(texts))))[::10]
    before = [_uses(text, words) for text in texts]
    for label, name in {"None": None, **_KEYS}.items():
        marked = (mark(key(name), text, payload="c0ffee42") if name else text for text in texts)
        hits, flags, speech = zip(*(_uses(text, words) for text in marked), strict=True)
        same = count_of(it == original for it, (*_, original) in zip(speech, before, strict=True))
        rows.append([label, sum(hits), sum(flags), sum(map(len, speech)), same])
    return {"kept": rows}


# Each takes the copies' spellings of one word and its gap, and gives the leak's.
_MIXINGS = {
    "Any one's word": lambda forms, rng: rng.choice(forms),
    "The commonest form": lambda forms, rng: max(rng.sample(forms, len(forms)), key=forms.count),
    "The rarest form": lambda forms, rng: min(rng.sample(forms, len(forms)), key=forms.count),
    "A plain space where they differ": lambda forms, rng: (
        forms[0] if len(set(forms)) == 1 else forms[0].replace("\u200c", "")
    ),
}


def _leak(profile, text, numbers, mixing, rng):
    copies = [_WORD_AND_GAP.findall(mark(profile, text, payload=it)) for it in numbers]
    return "".join(mixing(forms, rng) for forms in zip(*copies, strict=True))


@benchmark(
    traced="They take | Recipients | Words | One is named | All are named | Another is named",
    totals=TOTALS,
    quick={"trials": 1, "short_trials": 2, "recorded": 50},
)
def collusion(trials=50, short_trials=9450, recorded=1000):
    """Recipients of `invisible` copies mix them word by word. Each trial has a new key."""
    rng, rows, tally = Random(0), [], Counter()
    texts = plain_passages(trials, 9000, seed=1)
    record = replace(key("invisible"), recipients=Recipients())
    numbers = [it.number for it in record.add_recipients(map(str, range(recorded)))]

    def trial(words, writers, mixing):
        profile = replace(record, keys=(rng.randbytes(32),))
        text = "".join(_WORD_AND_GAP.findall(rng.choice(texts))[:words])
        spans = Detector(profile).detect(_leak(profile, text, writers, mixing, rng)).spans
        named = {span.payload for span in spans} - {None}
        tally.update(trials=1, wrong=bool(named - set(writers)))
        return bool(named & set(writers)), named >= set(writers), bool(named - set(writers))

    cases = [("Any one's word", count, 1000) for count in (2, 3, 5)]
    cases += [("Any one's word", count, 300) for count in (2, 3)]
    cases += [(label, count, 1000) for label in [*_MIXINGS][1:] for count in (2, 3)]
    for label, count, words in cases:
        outcomes = [
            trial(words, rng.sample(numbers, count), _MIXINGS[label]) for _ in range(trials)
        ]
        rows.append([label, count, words, *map(count_of, zip(*outcomes, strict=True))])
    # Short texts lie near the threshold. In half of these, the writers are not in the record.
    for index in range(short_trials):
        pool = numbers if index % 2 else [f"{rng.getrandbits(32):08x}" for _ in range(4)]
        trial(150, rng.sample(pool, rng.randint(1, 4)), rng.choice([*_MIXINGS.values()]))
    totals = [
        ["Trials of all kinds that named anyone else", f"{tally['wrong']} of {tally['trials']:,}"]
    ]
    return {"traced": rows, "totals": totals}
