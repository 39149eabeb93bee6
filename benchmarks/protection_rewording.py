"""`mark` with a model's key on human passages of six kinds, each under a key of its own.

python benchmarks/protection_rewording.py [COUNT]. Marked passages are kept, so a run resumes.
"""

import json
import random
import sys
import time
from difflib import SequenceMatcher

from prose import passages
from protection_setup import REWRITER, RUNS

from countermark import CapacityError, Profile, detect, load_model, mark
from countermark.evaluation.edits import _edit_words
from countermark.text.embedding import embed

edit = _edit_words(0.05, "delete", "insert", "replace")
model = load_model(REWRITER)
(folder := RUNS / "reworded").mkdir(parents=True, exist_ok=True)
# The search was redesigned after reading what it made of the first four.
cases = passages(2)[4:] + passages(1, words=1000)
for number, (kind, text) in enumerate(cases[: int([*sys.argv, len(cases)][1])]):
    key = Profile.create("key", model=REWRITER, secret=number.to_bytes(32))
    if not (path := folder / f"{number}.json").exists():
        start = time.process_time()
        try:
            marked = mark(key, text, model=model)
        except CapacityError:
            marked = None
        path.write_text(json.dumps([marked, time.process_time() - start]))
    marked, seconds = json.loads(path.read_text())
    row = {
        "kind": kind,
        "words": len(text.split()),
        "CPU seconds": round(seconds),
        "refused": marked is None,
    }
    if marked:
        pairs = [embed(pair) for pair in zip(text.split("\n\n"), marked.split("\n\n"), strict=True)]
        same = SequenceMatcher(None, text.split(), marked.split(), autojunk=False).ratio()
        edited = edit(marked, random.Random(0), text)
        row["log10 p"] = [round(detect(it, key).log10_p, 1) for it in (text, marked, edited)]
        row["words kept"] = round(same, 3)
        row["least cosine of a paragraph"] = round(min(float(a @ b) for a, b in pairs), 3)
    print(json.dumps(row), flush=True)
