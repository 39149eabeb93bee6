import math
import random

import pytest
from format.covers import ALICE, BOB, KEY

from countermark.schemes.format import carriers
from countermark.schemes.format.carriers import Carrier
from countermark.schemes.payload import Payload

THRESHOLD = math.log(3.17e-5)


def written(count, payload, *, key=KEY, first=0, corrupted=0.0, width=1):
    rng = random.Random(first)
    blank = [Carrier(f"word {at}", width, 0, at, at + 1) for at in range(first, first + count)]
    return [
        carrier._replace(value=rng.getrandbits(width) if rng.random() < corrupted else value)
        for carrier, value in zip(blank, carriers.wanted(key, blank, payload), strict=True)
    ]


@pytest.mark.parametrize("payload", [None, Payload(7, 8), Payload(0xBEEF, 16), BOB, ALICE])
def test_the_bits_needed_are_enough_in_a_ring_of_fifty_keys(payload):
    for seed in range(10):
        key, count = random.Random(seed).randbytes(32), carriers.bits_needed(payload)
        (finding,) = carriers.read(key, written(count, payload, key=key))
        assert (finding.payload, finding.start, finding.end) == (payload, 0, count)
        assert finding.log_p + math.log(50) < THRESHOLD


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("payload", [None, Payload(0xBEEF, 16)])
def test_a_short_payload_is_read_with_a_third_of_the_carriers_unset(payload, width):
    (finding,) = carriers.read(KEY, written(200, payload, corrupted=1 / 3, width=width))
    assert finding.payload == payload
    assert finding.log_p < THRESHOLD


def test_each_recipient_has_a_span():
    row = written(150, BOB) + written(300, None, first=150, corrupted=1)
    bob, alice = carriers.read(KEY, row + written(200, ALICE, first=450))
    assert (bob.payload, alice.payload) == (BOB, ALICE)
    assert (bob.start, bob.end, alice.start, alice.end) == pytest.approx((0, 150, 450, 650), abs=20)


def test_chance_findings_keep_to_their_p_value():
    rng, row = random.Random(0), [Carrier(f"word {at}") for at in range(60)]
    log_ps = [it.log_p for _ in range(100) for it in carriers.read(rng.randbytes(32), row)]
    assert sum(log_p < math.log(0.05) for log_p in log_ps) <= 5


def test_a_repeated_context_counts_once():
    row = written(10, None) * 50
    assert carriers.capacity(row) == 10
    assert all(finding.log_p > -10 * math.log(2) for finding in carriers.read(KEY, row))
    assert carriers.read(KEY, []) == []


def test_the_values_are_pinned():
    row = [Carrier(context, 8) for context in ("mill", "paper", "wire", "é")]
    assert carriers.wanted(KEY, row, BOB) == [200, 254, 181, 240]
