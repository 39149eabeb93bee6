import json
import math
import random
import textwrap
import unicodedata

import numpy as np
import pytest
from format.covers import ALICE, BOB, FOUNTAIN, KEY, PROSE, SPACES_ONLY, long_prose, mark, payloads
from hypothesis import given, settings
from hypothesis import strategies as st

from countermark.errors import CapacityError
from countermark.schemes.format import carriers, homoglyph_code
from countermark.schemes.format.fountain import equations
from countermark.schemes.format.fountain.equations import SITE
from countermark.schemes.format.fountain.solver import solve
from countermark.schemes.format.homoglyph import restore
from countermark.schemes.payload import PAYLOAD_BITS, Payload

COVER = long_prose(1500)

HARMLESS = {
    "CRLF and BOM": lambda text: "\ufeff" + textwrap.fill(text, 72).replace("\n", "\r\n"),
    "quoted reply": lambda text: textwrap.indent(textwrap.fill(text, 72), "> "),
    "curly quotes": lambda text: f"“{text}”".replace("'", "’"),
    "JSON string": lambda text: json.dumps({"body": text}, ensure_ascii=False),
    "code fence": lambda text: f"```\n{text}\n```",
    "collapsed whitespace": lambda text: " ".join(text.split()),
    "upper case": str.upper,
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_reformatting_keeps_the_payload(change):
    (finding,) = FOUNTAIN.read(KEY, change(mark(FOUNTAIN, COVER)))
    assert (finding.payload, finding.intact) == (ALICE, False)


def test_nfc_changes_nothing_and_nfkc_erases_the_mark():
    marked = mark(FOUNTAIN, PROSE)
    assert unicodedata.normalize("NFC", marked) == marked
    assert unicodedata.normalize("NFKC", marked) == PROSE


@pytest.mark.parametrize(("before", "after"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accented_words_are_read_in_either_normal_form(before, after):
    cover = unicodedata.normalize(before, PROSE.replace("e", "é"))
    assert payloads(FOUNTAIN, unicodedata.normalize(after, mark(FOUNTAIN, cover))) == [ALICE]


def test_any_long_enough_excerpt_holds_the_payload():
    marked = mark(FOUNTAIN, COVER)
    for start in range(0, 1001, 20):
        (finding,) = FOUNTAIN.read(KEY, marked[start : start + 500])
        assert (finding.payload, finding.intact) == (ALICE, False)


@pytest.mark.parametrize("seed", range(10))
def test_a_tenth_of_the_words_may_be_edited(seed):
    rng = random.Random(seed)
    marked = mark(FOUNTAIN, COVER)
    gaps = [at for at, character in enumerate(COVER) if character == " "]
    for index in sorted(rng.sample(range(len(gaps) - 1), len(gaps) // 10), reverse=True):
        start, end = gaps[index], gaps[index + 1]
        edit = rng.choice(["", " civil", marked[start:end] + " mixed"])
        marked = marked[:start] + edit + marked[end:]
    assert set(payloads(FOUNTAIN, marked)) == {ALICE}


def test_saving_on_windows_is_no_edit():
    saved = "\ufeff" + mark(FOUNTAIN, f"{PROSE}\n\n{PROSE}").replace("\n", "\r\n") + "\r\n"
    assert [finding.intact for finding in FOUNTAIN.read(KEY, saved)] == [True]


def test_only_the_whole_unaltered_text_is_intact():
    marked = mark(FOUNTAIN, f"It cost 100 pounds. {PROSE}\n\n```\nrm a\n```\n")
    assert [finding.intact for finding in FOUNTAIN.read(KEY, marked)] == [True]
    edits = [marked.replace("100", "900"), marked.replace("rm a", "rm b"), marked[:-2], marked * 2]
    edits += [marked[:at] + marked[at + 1 :] for at in range(0, len(marked) - 1, 7)]
    for edited in edits:
        assert {finding.intact for finding in FOUNTAIN.read(KEY, edited)} == {False}


@pytest.mark.parametrize("second_start", [0, 50, 600])
@pytest.mark.parametrize("seed", range(8))
def test_two_recipients_joined_give_both_payloads_with_spans(second_start, seed):
    key = random.Random(seed).randbytes(32)
    first = mark(FOUNTAIN, COVER, ALICE, key)[:600]
    second = mark(FOUNTAIN, COVER, BOB, key)[second_start:][:700]
    alice, bob = FOUNTAIN.read(key, f"{first} {second}")
    assert (alice.payload, bob.payload) == (ALICE, BOB)
    assert (alice.start, alice.end, bob.start, bob.end) == pytest.approx(
        (0, 600, 600, 1300), abs=60
    )


def test_a_span_between_two_of_another_recipient_is_not_swallowed():
    ours, theirs = mark(FOUNTAIN, COVER, BOB), mark(FOUNTAIN, COVER, ALICE)
    assert payloads(FOUNTAIN, ours[:500] + theirs[500:1000] + ours[1000:]) == [BOB, ALICE, BOB]


def test_many_recipients_are_found_among_unmarked_text():
    issued = [Payload(number, 32) for number in range(40)]
    parts = [mark(FOUNTAIN, COVER, payload)[:500] + f" {PROSE} " for payload in issued]
    findings = FOUNTAIN.read(KEY, "".join(parts))
    assert [finding.payload for finding in findings] == issued
    for index, finding in enumerate(findings):
        start = index * len(parts[0])
        assert (finding.start, finding.end) == pytest.approx((start, start + 500), abs=60)


def test_three_copies_combined_name_nobody_else():
    """The code is linear, so without the tag this would name recipient 1 ^ 2 ^ 4."""
    copies = [mark(FOUNTAIN, COVER, Payload(number, 16)) for number in (1, 2, 4)]
    spaces = set(" \u2005\u2008\u205f")
    combined = "".join(
        c if a == b else b if a == c else a if b == c else (spaces - {a, b, c}).pop()
        for a, b, c in zip(*copies, strict=True)
    )
    assert payloads(FOUNTAIN, combined) == []


def test_an_old_mark_does_not_linger_in_markup():
    twice = mark(FOUNTAIN, f"```\n{mark(FOUNTAIN, PROSE, BOB)}\n```\n{PROSE}")
    assert payloads(FOUNTAIN, twice) == [ALICE]
    assert PROSE in twice


def test_repeats_add_no_capacity_and_no_evidence():
    with pytest.raises(CapacityError):
        mark(FOUNTAIN, "yes no " * 200, None)
    rng = random.Random(0)
    assert not any(FOUNTAIN.read(rng.randbytes(32), "yes\u2005no " * 200) for _ in range(100))


def test_spaces_only_leaves_every_word_searchable():
    marked = mark(SPACES_ONLY, PROSE)
    assert marked.split() == PROSE.split()
    assert " " in marked
    assert restore(marked) == PROSE


@pytest.mark.parametrize("corrupted", [1 / 256, 1 / 4])
def test_the_likelihood_ratio_has_mean_one_by_chance(corrupted):
    for width, (miss, hit) in enumerate(2 ** equations.gains(corrupted)):
        assert hit / 2**width + miss * (1 - 2**-width) == pytest.approx(1)


def test_a_message_one_bit_off_agrees_only_by_chance():
    """What the bound on a wrong payload rests on."""
    rng, agreeing, expected = random.Random(0), 0, 0.0
    for _ in range(200):
        (part,) = homoglyph_code.sites_by_piece(rng.randbytes(32), [PROSE], letters=True)
        sites = part.sites[np.unique(part.sites["seed"], return_index=True)[1]]
        message = np.array([rng.getrandbits(16), rng.getrandbits(64)], np.uint64)
        near = message ^ np.array([0, 1 << rng.randrange(64)], np.uint64)
        agreeing += sum(
            equations.expected_values(sites, message) == equations.expected_values(sites, near)
        )
        expected += sum(0.5 ** sites["width"])
    assert agreeing == pytest.approx(expected, abs=4 * math.sqrt(expected))


KEYS = st.binary(min_size=32, max_size=32)
PAYLOADS = st.sampled_from(PAYLOAD_BITS).flatmap(
    lambda bits: st.builds(Payload, st.integers(0, 2**bits - 1), st.just(bits))
)


@given(KEYS, PAYLOADS, st.integers(1, 8), st.integers(0, 2**32))
def test_any_payload_is_solved_from_any_sites_that_hold_enough(key, payload, width, seed):
    sites = np.zeros(112 // width + 1, SITE)
    sites["seed"] = np.random.default_rng(seed).integers(2**63, size=len(sites))
    sites["width"], message = width, carriers.message_of(key, payload)
    sites["value"] = equations.expected_values(sites, message)
    assert solve(carriers.site_key(key), sites, 1).tolist() == message.tolist()


@settings(max_examples=60)
@given(KEYS, PAYLOADS, st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 300)), max_size=8))
def test_pieces_put_together_in_any_order_name_the_payload_or_none(key, payload, cuts):
    marked = mark(FOUNTAIN, COVER, payload, key)
    scraps = "".join(marked[start : start + length] for start, length in cuts)
    assert set(payloads(FOUNTAIN, scraps, key)) <= {payload}
    assert set(payloads(FOUNTAIN, scraps + marked[:700], key)) == {payload}


@pytest.mark.parametrize("edited", [False, True])
def test_a_span_is_found_within_a_long_text_of_another_key(edited):
    other = mark(FOUNTAIN, long_prose(250_000), BOB, bytes(32))
    ours = mark(FOUNTAIN, long_prose(9000 if edited else 800, 1))
    if edited:
        ours = " civil ".join(ours[at : at + 150] for at in range(0, len(ours), 150))
    assert set(payloads(FOUNTAIN, other[:99_000] + ours + other[99_000:])) == {ALICE}
