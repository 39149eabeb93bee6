"""`mark` with a model's key, which has the model reword human text."""

from difflib import SequenceMatcher
from random import Random

from benchmarks.common.benchmark import benchmark
from benchmarks.common.keys import LARGER
from benchmarks.common.prose import prose_passages
from benchmarks.common.timing import timed
from benchmarks.common.workspace import kept
from benchmarks.existing_text.wording_trials import edit
from countermark import CapacityError, Profile, detect, load_model, mark


def _reworded(profile, text):
    """The marked text and its CPU seconds, or None if the text was refused."""
    try:
        return timed(mark, profile, text, model=load_model(LARGER), cpu=True)
    except CapacityError:
        return None


@benchmark(
    found="Passage | log10 p before | Marked | After edits to 5% of words | Words kept"
    " | CPU seconds",
    quick={"count": 1, "words": 60},
)
def rewording(count=2, words=500):
    """Human passages of up to six kinds, each under a key of its own."""
    passages, rows = prose_passages(6, words=words), []
    # The search was designed on the first four.
    for number, (kind, text) in enumerate(passages[4 : 4 + count]):
        profile = Profile.create("key", model=LARGER, scheme="gumbel", secret=number.to_bytes(32))
        if not (result := kept(f"rewording/{words}-{number}", _reworded, profile, text)):
            rows.append([kind, f"{detect(text, profile).log10_p:z.1f}", "Refused", "", "", ""])
            continue
        marked, seconds = result
        versions = text, marked, edit(marked, Random(0), text)
        same = SequenceMatcher(None, text.split(), marked.split(), autojunk=False).ratio()
        found = (f"{detect(version, profile).log10_p:z.1f}" for version in versions)
        rows.append([kind, *found, f"{same:.0%}", round(seconds)])
    return {"found": rows}
