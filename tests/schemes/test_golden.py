"""Keys and marked text are stored data. If these fail, mend the code: old marks are being lost.

A new scheme adds its own vector, with `python tests/schemes/test_golden.py`.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from countermark import Keyring, detect, mark
from countermark.engines.marker import Marker
from countermark.schemes import SCHEMES
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import layer_keys

GOLDEN = Path(__file__).with_name("golden")
VECTORS = json.loads((GOLDEN / "vectors.json").read_text())


def observe(key, payload):
    """Integers only: the tickets that detection draws, and what one marking step does."""
    if not key.tokenizer:
        return {}
    payload = payload and Payload.parse(payload)
    keyed = key.writer(payload)
    scored = keyed.scored(np.array([5, 70_000, 151_935, 0, 5, 70_000, 9]))
    logits = np.zeros((4, 64), np.float32)
    history = np.arange(20).reshape(4, 5) ** 3
    Marker(key, payload=payload).step(history, logits, np.arange(4, dtype=np.uint64))
    return {
        "tickets": keyed.tickets(scored, keyed.ring.message(payload) if payload else 0).tolist(),
        "favoured": [np.flatnonzero(row == row.max())[:4].tolist() for row in logits],
    }


def test_every_scheme_has_a_vector():
    assert {profile.scheme.name for profile in Keyring(GOLDEN / "keyring")} == set(SCHEMES)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["key"])
def test_stored_keys_find_stored_text(vector, tmp_path):
    keyring = Keyring(shutil.copytree(GOLDEN / "keyring", tmp_path / "copy"))
    key = keyring[vector["key"]]
    assert key.keys == layer_keys(vector["secret"].to_bytes(32), key.scheme.name, len(key.keys))
    assert observe(key, vector["payload"]) == vector["observed"]
    found = detect(vector["text"], keyring)
    assert (found.key, found.payload, found.intact) == (
        key.name,
        vector["payload"],
        vector["intact"],
    )
    assert all(layer.found for layer in found.layers)


def add_missing_vectors():
    sys.path.append(str(GOLDEN.parents[1]))
    import toy

    from countermark.generation.marking import finish

    keyring = Keyring(GOLDEN / "keyring")
    cases = [(name, None) for name in sorted({*SCHEMES, *toy.TOKEN_VARIANTS})]
    cases += [("gumbel", "5a"), ("gumbel", "deadbeef"), ("gumbel", "0123456789abcdef")]
    for name, payload in [*cases, ("mpac", "c0de"), ("homoglyph", "c0ffee")]:
        secret = len(payload or "") + 100 * sum(name.encode())
        key = toy.profile(name, secret)
        if key.name in keyring:
            continue
        if key.tokenizer:
            key = key.with_payload_bits(4 * len(payload)) if payload else key
            text = finish(
                key, toy.text(key, 900 if name == "mpac" else 250, payload=payload, spread=1)
            )
        else:
            text = mark(key, toy.text(None, 100), payload=payload)
        keyring.add(key)
        vector = {"key": key.name, "secret": secret, "payload": payload, "text": text}
        VECTORS.append(vector | {"intact": detect(text, key).intact})
        VECTORS[-1]["observed"] = observe(key, payload)
    (GOLDEN / "vectors.json").write_text("[\n" + ",\n".join(map(json.dumps, VECTORS)) + "\n]\n")


if __name__ == "__main__":
    add_missing_vectors()
