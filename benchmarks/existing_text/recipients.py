"""What a character mark costs the document's users, and whether mixed copies are traced."""

import re
import subprocess

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import count_of
from benchmarks.common.corpora import plain_passages
from benchmarks.common.keys import key
from countermark import mark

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
