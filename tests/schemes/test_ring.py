import numpy as np
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

from countermark.schemes.payload import PAYLOAD_BITS, Payload
from countermark.schemes.tokens.gumbel import Gumbel
from countermark.schemes.tokens.payload_error import SLOPE
from countermark.schemes.tokens.payload_kernels import every_total, message_totals

LENGTHS, SEEDS = st.sampled_from(PAYLOAD_BITS), st.integers(0, 2**32)
PAYLOADS = LENGTHS.flatmap(
    lambda bits: st.builds(Payload, st.integers(0, 2**bits - 1), st.just(bits))
)
SCHEMES = st.sampled_from(["gumbel", "mpac"])


def ring_of(scheme, bits):
    return toy.profile(scheme).with_payload_bits(bits).keyed(bits).code


@given(SCHEMES, PAYLOADS)
def test_a_payload_survives_its_hex_and_its_message(scheme, payload):
    ring = ring_of(scheme, payload.bits)
    assert Payload.parse(f" 0X{payload.hex.upper()}\r\n") == payload
    assert ring.payload(ring.message(payload)) == payload


@settings(max_examples=40)
@given(SCHEMES, PAYLOADS, SEEDS)
def test_a_message_is_read_through_noise_and_a_lost_slot(scheme, payload, seed):
    ring, rng = ring_of(scheme, payload.bits), np.random.default_rng(seed)
    table, message = rng.random(ring.table_shape, np.float32), ring.message(payload)
    table[range(len(table)), ring.symbols(message)] += 2
    if scheme == "gumbel":
        table[rng.integers(len(table))] = 0
    assert ring.best_message(table) == message


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_short_messages_are_all_tried(bits):
    ring = ring_of("gumbel", bits)
    table = np.random.default_rng(bits).random(ring.table_shape, np.float32)
    one_by_one = message_totals(table, np.arange(2**bits, dtype=np.uint64), bits, ring.width, 1)
    np.testing.assert_allclose(every_total(table), one_by_one, rtol=1e-5)


@pytest.mark.parametrize("layers", [1, 2, 8])
def test_a_symbol_s_evidence_follows_its_tickets_and_has_a_null_mean_of_one(layers):
    """The bound on a wrong payload rests on that mean."""
    scheme, rows, size = Gumbel(layers=layers), 128, 2**14
    seeds = np.random.default_rng(0).integers(2**64, size=(rows, layers), dtype=np.uint64)
    tokens = 436 + np.arange(rows)
    table = scheme.symbol_table(toy.in_own_slots(seeds, tokens), (rows, size))
    for kind in np.split(table, 2):
        assert np.exp(kind).mean() == pytest.approx(1, abs=0.006)
    tickets = scheme.tickets(seeds[[0] * size], tokens[[0] * size], np.arange(size))
    scores = scheme.scores(tickets)
    slope, _ = np.polyfit(scores, table[0], 1)
    assert 0.6 * SLOPE < slope < SLOPE and np.corrcoef(scores, table[0])[0, 1] > 0.995
