"""Marking a text under a new key, and judging what is read back."""

import tempfile
from pathlib import Path

from benchmarks.common.cells import THRESHOLD, below
from benchmarks.common.keys import key, random_payload, rekeyed
from countermark import CapacityError, detect, mark, read_document


def marked_anew(name, text, rng):
    """A new key of the named kind, a random 64-bit payload, and the text marked with both."""
    profile, payload = rekeyed(key(name), rng), random_payload(64, rng)
    return profile, payload, mark(profile, text, payload=payload)


def payloads_in(found):
    return {span.payload for span in found.spans} - {None}


def outcome(found, payload):
    """One of right, wrong and lost. With no payload, it is right to find the mark alone."""
    named = payloads_in(found)
    if named - {payload}:
        return "wrong"
    return "right" if found.marked and (named or not payload) else "lost"


def trial(name, text, change, rng):
    """The outcome after `change(marked, rng)`. A text too short to mark counts as lost."""
    try:
        profile, payload, marked = marked_anew(name, text, rng)
    except CapacityError:
        return "lost"
    return outcome(detect(change(marked, rng), profile), payload)


def null_p(text, profile):
    """The log10 p of a text that the key did not mark, with the search run for a loose level."""
    return detect(text, profile, alpha=0.1).log10_p


def null_counts(log10_ps):
    """How many lie below 0.1, 0.01 and the default threshold."""
    return below(log10_ps, (0.1, 0.01, THRESHOLD))


def wrong_total(tallies):
    tallies = list(tallies)
    wrong, trials = sum(it["wrong"] for it in tallies), sum(it.total() for it in tallies)
    return ["Trials that named a wrong payload", f"{wrong} of {trials:,}"]


def opened(name, data):
    """A file's content as a user's `read_document` gives it, page images included."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(data)
        return read_document(path)
