"""Marked text is stored data. If these fail, old marks have become unreadable: mend the code."""

import json
from pathlib import Path

import pytest

from countermark.schemes.format.homoglyph import Homoglyph, restore
from countermark.schemes.payload import Payload

VECTORS = json.loads(Path(__file__).with_name("golden.json").read_text())


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_the_format_is_unchanged(vector):
    scheme, key = Homoglyph(**vector["settings"]), bytes.fromhex(vector["key"])
    payload = vector["payload"] and Payload.parse(vector["payload"])
    (finding,) = scheme.read(key, vector["marked"])
    assert (finding.payload, finding.intact) == (payload, vector["intact"])
    assert "".join(scheme.embed(key, [restore(vector["marked"])], payload)) == vector["marked"]
