"""Recipients who mix their copies word by word."""

import random
import re

import pytest
from format.covers import long_prose

from countermark import Detector, Profile, mark

TEXT = long_prose(6000, seed=3)


def mixed(copies, rng):
    """Each word, with the gap after it, from any of the copies."""
    words = [re.findall(r"[^\s\u200c]+[\s\u200c]*", it) for it in copies]
    return "".join(map(rng.choice, zip(*words, strict=True)))


@pytest.mark.parametrize("scheme", ["invisible", "homoglyph", "unispach"])
@pytest.mark.parametrize("count", [2, 3])
def test_those_who_mixed_are_named_and_nobody_else(scheme, count):
    key, rng = Profile.create("k", scheme=scheme), random.Random(0)
    names = [it.name for it in key.add_recipients(map(str, range(1000)))]
    for _ in range(3):
        guilty = rng.sample(names, count)
        found = Detector(key).detect(mixed([mark(key, TEXT, recipient=it) for it in guilty], rng))
        assert {it.recipient for it in found.spans} == set(guilty) and found.recipient in guilty


def test_a_mix_by_people_who_are_not_recorded_names_none_who_are():
    key, rng = Profile.create("k", scheme="invisible"), random.Random(0)
    key.add_recipients(map(str, range(1000)))
    copies = [mark(key, TEXT, payload=f"{it:08x}") for it in range(3)]
    for found in Detector(key).detect_many(mixed(copies, rng) for _ in range(5)):
        assert not any(it.recipient for it in found.spans)
