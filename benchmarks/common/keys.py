"""The models that benchmarks use, and their keys.

Each secret follows from its key's name, so that runs repeat. Never mark real text with these.
"""

from dataclasses import replace
from functools import cache

from countermark import Profile

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
PAYLOAD = "5eedc0de"

# The scheme and settings of each key that is not simply named after its scheme.
VARIANTS = {
    "context-2": ("gumbel", {"context": 2}),
    "context-4": ("gumbel", {"context": 4}),
    "single-3.0": ("kgw", {"gamma": 0.5, "delta": 3.0}),
    "single-3.5": ("kgw", {"gamma": 0.5, "delta": 3.5}),
    "single-4.0": ("kgw", {"gamma": 0.5, "delta": 4.0}),
    "kgw-3.5": ("kgw", {"delta": 3.5}),
    "kgw-4": ("kgw", {"delta": 4}),
    "kgw-context-4": ("kgw", {"context": 4}),
    "kgw-minhash": ("kgw", {"hashing": "minhash"}),
    "kgw-selfhash": ("kgw", {"hashing": "selfhash"}),
    "sweet-8": ("sweet", {"delta": 8}),
    "kth-its": ("kth", {"sampling": "its"}),
    "homoglyph": ("homoglyph", {"letters": True, "reach": "narrow"}),
    "spaces-only": ("homoglyph", {"letters": False, "reach": "narrow"}),
    "positional": ("homoglyph", {"code": "positional"}),
    "line-shift-1": ("line-shift", {"bits": 1}),
}


@cache
def key(name, *, payload_bits=None, fit=None):
    """The key of this name, for the small model if its scheme needs one."""
    if payload_bits:
        return key(name).with_payload_bits(payload_bits)
    scheme, settings = VARIANTS.get(name, (name, {}))
    secret = f"{name:40}.".encode()
    return Profile.create(
        name, model=SMALL, scheme=scheme, settings=settings, secret=secret, fit=fit
    )


def rekeyed(profile, rng):
    """The same profile with new random keys."""
    return replace(profile, keys=tuple(rng.randbytes(32) for _ in profile.keys))


def random_payload(bits, rng):
    return f"{rng.getrandbits(bits):0{bits // 4}x}"
