"""Cover texts and short-hands for the character layer's tests."""

import random

from countermark.schemes.format.homoglyph import Homoglyph
from countermark.schemes.payload import Payload

KEY = bytes(range(32))
ALICE = Payload(0x0123456789ABCDEF, 64)
BOB = Payload(0xC0FFEE, 24)

FOUNTAIN = Homoglyph()
SPACES_ONLY = Homoglyph(letters=False)
POSITIONAL = Homoglyph(code="positional")
SCHEMES = {"fountain": FOUNTAIN, "spaces-only": SPACES_ONLY, "positional": POSITIONAL}

PROSE = (
    "The mill stood where the valley narrowed, and every sheet that left it carried two devices: "
    "a fool's cap in one half, and in the other the initials of the maker. Clerks held the paper "
    "to a window before they paid. A well-made mould lasted about two years; its wires slowly "
    "bent, so that an expert can date a letter from the drift of a single line. Very few buyers "
    "knew this, or cared. Much later, historians traced thousands of designs by candle light, "
    "filed them by city and decade, and exposed several famous forgeries that had deceived "
    "judges, kings and collectors alike."
)


def long_prose(length, seed=0):
    """Shuffled words, some of them joined, so that the vocabulary is as wide as real prose's."""
    rng = random.Random(seed)
    stems = [word for word in PROSE.split() if word.isalpha() and word.islower()]
    words = ("".join(rng.choices(stems, k=rng.choice([1, 1, 2]))) for _ in range(length // 3))
    return " ".join(words)[:length]


def mark(scheme, text, payload=ALICE, key=KEY):
    return "".join(scheme.embed(key, [text], payload))


def payloads(scheme, text, key=KEY):
    return [finding.payload for finding in scheme.read(key, text) if finding.payload]
