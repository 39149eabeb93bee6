"""The fountain code for any kind of carrier: a word with synonyms, a clause, a line on a page.

A scheme lists its carriers in the order of the text. To mark, it sets each to the value that
`wanted` gives, where it can. To read, it lists them again with the values that it sees.

The p-values hold for any text and any way of finding carriers and values, provided that this way
uses neither `wanted` nor the subkey `sites`.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from countermark.kernels.arrays import Words
from countermark.kernels.siphash import key_words
from countermark.schemes.format.fountain import equations
from countermark.schemes.format.fountain.decoder import Decoder
from countermark.schemes.format.fountain.equations import SITE, Sites
from countermark.schemes.format.fountain.solver import SHORT_BITS
from countermark.schemes.interfaces import Finding
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import subkey

# With this many equations to spare, about 1 key in 2**16 leaves the shortest cover unsolvable.
SPARE_BITS = 16
# The bits needed beyond a short payload: 15 for the default threshold, 7 for the search, and 6 for
# a keyring of up to 64 keys.
_PROOF_BITS = 28
# The corruption rates that the test averages over. They are higher than for characters, since a
# word or a clause often cannot be set at all.
_CORRUPTION_RATES = (1 / 256, 1 / 8, 1 / 3, 2 / 3)


class Carrier(NamedTuple):
    """A place in the cover text that can take one of 2^width values."""

    # The PRF's input: something that marking leaves alone, so that the reader finds it again.
    # Carriers with equal contexts count once.
    context: str
    # 1 to 8 bits.
    width: int = 1
    # The value that the reader sees, below 2**width.
    value: int = 0
    # Its place in the text, for the findings' spans.
    start: int = 0
    end: int = 0


def site_key(key: bytes) -> Words:
    """The SipHash key from which the sites' seeds and the message's tag come."""
    return key_words(subkey(key, "sites"))


def message_of(key: bytes, payload: Payload | None) -> Words:
    """The message [head, body] that carries this payload, or no payload."""
    bits, value = (payload.bits, payload.value) if payload else (0, 0)
    return np.array([equations.head_of(site_key(key), bits, np.uint64(value)), value], np.uint64)


def capacity(carriers: Sequence[Carrier]) -> int:
    """How many bits the carriers hold, counting each context once."""
    return sum({carrier.context: carrier.width for carrier in reversed(carriers)}.values())


def bits_needed(payload: Payload | None) -> int:
    """The least capacity from which `read` names the payload, if every carrier was set."""
    bits = payload.bits if payload else 0
    return bits + (_PROOF_BITS if bits <= SHORT_BITS else equations.HEAD_BITS + SPARE_BITS)


def wanted(key: bytes, carriers: Sequence[Carrier], payload: Payload | None) -> list[int]:
    """The value to give each carrier. It depends only on the key, payload, context and width."""
    values: list[int] = equations.expected_values(
        _sites(key, carriers), message_of(key, payload)
    ).tolist()
    return values


def read(key: bytes, carriers: Sequence[Carrier]) -> list[Finding]:
    """One finding for all the carriers, or one for each marked span if that is stronger."""
    sites = _sites(key, carriers)
    decoder = Decoder(site_key(key), _CORRUPTION_RATES, exhaustive=True)
    found = decoder.prefer_whole(decoder.search(sites), sites)
    return [it.finding(carriers[it.start].start, carriers[it.end - 1].end) for it in found]


def _sites(key: bytes, carriers: Sequence[Carrier]) -> Sites:
    """The carriers as the decoder's records, with each context hashed to a seed."""
    secret = subkey(key, "sites")
    contexts = (carrier.context.encode(errors="surrogatepass") for carrier in carriers)
    seeds = b"".join(hashlib.blake2b(it, digest_size=8, key=secret).digest() for it in contexts)
    sites = np.zeros(len(carriers), SITE)
    sites["seed"] = np.frombuffer(seeds, "<u8")
    sites["width"] = [carrier.width for carrier in carriers]
    sites["value"] = [carrier.value for carrier in carriers]
    # The solver samples consecutive gap sites. That suits all these carriers, whose errors come in
    # bursts.
    sites["is_gap"] = True
    return sites
