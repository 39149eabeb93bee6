"""Keys and marked text are stored data. If these fail, mend the code: old marks are being lost.

A new scheme adds its own vector, with `python tests/schemes/test_golden.py`.
"""

import json
import shutil
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from countermark import Keyring, detect, mark
from countermark.files.documents import text_in
from countermark.schemes import SCHEMES, foreign
from countermark.schemes.format.pages.geometry import lines_in
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload
from countermark.schemes.tokens.base import TokenScheme
from countermark.text.extracted import Printed

# pytest sets this path, but the file is also run as a script.
sys.path.append(str(Path(__file__).parents[1]))
import samples

GOLDEN = Path(__file__).with_name("golden")
VECTORS = [json.loads(path.read_text()) for path in sorted(GOLDEN.glob("vectors/*.json"))]


def observe(key, payload):
    """Integers only: the tickets that detection draws, and what one marking step does."""
    payload = payload and Payload.parse(payload)
    keyed = key.keyed(payload.bits if payload else 0)
    scored = keyed.scored(np.array([5, 70_000, 151_935, 0, 5, 70_000, 9]))
    logits = np.zeros((4, 64), np.float32)
    history = np.arange(20).reshape(4, 5) ** 3
    key.marker(Goal(payload=payload, can_look_ahead=True)).step(
        history, logits, np.arange(4, dtype=np.uint64)
    )
    return {
        "tickets": keyed.tickets(scored, keyed.code.message(payload) if payload else 0).tolist(),
        "favoured": [np.flatnonzero(row == row.max())[:4].tolist() for row in logits],
    }


def stored_text(vector):
    if "html" in vector:
        return text_in("stored.html", vector["html"].encode())
    pdf = vector.get("pdf", "").encode("latin-1")
    return text_in("stored.pdf", pdf) if pdf else vector["text"]


def test_every_scheme_has_a_vector():
    assert {profile.scheme.name for profile in Keyring(GOLDEN / "keyring")} == set(SCHEMES)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["key"])
def test_stored_keys_find_stored_text(vector, tmp_path):
    keyring = Keyring(shutil.copytree(GOLDEN / "keyring", tmp_path / "copy"))
    key = keyring[vector["key"]]
    if vector["secret"] is not None:
        assert key.keys == key.scheme.keys_from(vector["secret"].to_bytes(32))
    found = detect(stored_text(vector), keyring)
    assert (found.key, found.payload, found.intact) == (
        key.name,
        vector["payload"],
        vector["intact"],
    )
    assert all(layer.found for layer in found.layers)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["key"])
def test_stored_keys_write_what_they_wrote(vector, tmp_path):
    """A scheme that hashes tokens repeats its recorded step, and any other its whole text."""
    key = Keyring(shutil.copytree(GOLDEN / "keyring", tmp_path / "copy"))[vector["key"]]
    if vector["observed"]:
        assert observe(key, vector["payload"]) == vector["observed"]
        return
    stored, payload = stored_text(vector), vector["payload"]
    if key.scheme.name == "homoglyph":
        # These vectors have a cover of their own, which NFKC restores.
        written = mark(key, unicodedata.normalize("NFKC", stored), payload=payload)
    else:
        written = samples.of(key.name.rpartition("-")[0]).golden_text(key, payload)
    assert written == stored
    if "html" in vector:
        assert written.layouts[0].data == stored.layouts[0].data
    if "pdf" in vector:
        # The mark is in the layout, and a PDF's bytes depend on the library that wrote it.
        assert written.pages(lines_in) == stored.pages(lines_in)


def add_missing_vectors():
    keyring = Keyring(GOLDEN / "keyring")
    cases = [(name, None) for name in samples.NAMES]
    cases += [("gumbel", "5a"), ("gumbel", "deadbeef"), ("gumbel", "0123456789abcdef")]
    for name, payload in [*cases, ("mpac", "c0de"), ("homoglyph", "c0ffee"), ("words", "c0de")]:
        secret = len(payload or "") + 100 * sum(name.encode())
        key = samples.of(name).profile(name, secret)
        if key.name in keyring:
            continue
        if key.scheme.hashes_contexts and payload:
            key = key.with_payload_bits(4 * len(payload))
        text = samples.of(name).golden_text(key, payload)
        keyring.add(key)
        vector = {
            "key": key.name,
            # Another tool's key is held as it was given, and not derived from a secret.
            "secret": None if type(key.scheme) in foreign.REGISTERED else secret,
            "payload": payload,
            "text": text,
            "intact": detect(text, key).intact,
            "observed": observe(key, payload) if isinstance(key.scheme, TokenScheme) else {},
        }
        if isinstance(text, Printed):
            vector["pdf"] = text.data.decode("latin-1")
        elif getattr(text, "layouts", ()):
            vector["html"] = text.layouts[0].data.decode()
        (GOLDEN / "vectors" / f"{key.name}.json").write_text(json.dumps(vector) + "\n")


if __name__ == "__main__":
    add_missing_vectors()
