"""What both codes promise."""

import math
import random
import unicodedata
from itertools import count, islice

import pytest
from format.covers import (
    ALICE,
    BOB,
    DOCUMENT,
    FOREIGN,
    KEY,
    PROSE,
    SCHEMES,
    UNTOUCHABLE,
    long_prose,
    mark,
    payloads,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from countermark.errors import CapacityError
from countermark.schemes.format.homoglyph import Homoglyph, restore
from countermark.schemes.payload import PAYLOAD_BITS, Payload
from countermark.text.frozen import words as protected


@pytest.fixture(params=SCHEMES)
def scheme(request):
    return SCHEMES[request.param]


@pytest.mark.parametrize("bits", [None, *PAYLOAD_BITS])
def test_every_payload_length_is_read_back(scheme, bits):
    payload = bits and Payload(random.Random(bits).getrandbits(bits - 4), bits)
    (finding,) = scheme.read(KEY, mark(scheme, PROSE, payload))
    assert (finding.start, finding.end, finding.payload) == (0, len(PROSE), payload)
    assert -math.inf < finding.log_p < math.log(1e-8)
    assert (finding.payload_error is None) == (payload is None)


def test_code_and_markup_stay_byte_identical(scheme):
    marked = mark(scheme, DOCUMENT)
    assert [part for part in UNTOUCHABLE if part not in marked] == []
    assert restore(MarkdownIt().render(marked)) == MarkdownIt().render(DOCUMENT)
    assert payloads(scheme, marked) == [ALICE]


def test_a_stream_split_at_any_offset_gives_the_same_output(scheme):
    text = "\n\n".join([*UNTOUCHABLE[:5], PROSE[:300]])
    whole = mark(scheme, text, BOB)
    for cut in range(len(text) + 1):
        assert "".join(scheme.embed(KEY, [text[:cut], text[cut:]], BOB)) == whole
    assert "".join(scheme.embed(KEY, text, BOB)) == whole


@pytest.mark.parametrize("length", [97, 128, 200])
def test_protection_carries_from_one_piece_to_the_next(scheme, length, monkeypatch):
    monkeypatch.setattr(protected, "PIECE_LENGTH", length)
    parts = [f"```\n{PROSE}\n```", f"- {PROSE}", f'["{PROSE}"]', "/" * (length + 1) + "civil"]
    text = "\n\nSo\n".join([PROSE, *parts, PROSE[:40], "水" * 500])
    marked = "".join(scheme.embed(KEY, text, ALICE))
    assert marked == mark(scheme, text)
    assert all(part in marked for part in parts)
    (finding,) = scheme.read(KEY, marked)
    assert finding.payload == ALICE
    assert finding.intact is not False


def test_an_endless_stream_is_marked_as_it_comes(scheme):
    taken = count()
    output = scheme.embed(KEY, (PROSE + " " for _ in taken), ALICE)
    written = sum(map(len, islice(output, 5)))
    assert next(taken) * len(PROSE) - written < 3 * protected.PIECE_LENGTH


@pytest.mark.parametrize("foreign", FOREIGN)
def test_other_scripts_are_undamaged_and_not_reported(scheme, foreign):
    assert scheme.read(KEY, f"{foreign} " * 50) == []
    cover = f"{PROSE} {foreign} {PROSE}"
    assert scheme.read(KEY, cover) == []
    assert foreign in mark(scheme, cover)


def test_an_accent_keeps_its_letter(scheme):
    cover = unicodedata.normalize("NFD", "façade naïve índice " * 20) + PROSE
    composed = unicodedata.normalize("NFC", mark(scheme, cover))
    assert [composed.count(letter) for letter in "çïí"] == [20, 20, 20]


@pytest.mark.parametrize("payload", [None, BOB, ALICE])
def test_the_shortest_cover_is_readable_and_one_word_less_is_refused(scheme, payload):
    needed, words = scheme.bits_needed(payload), PROSE.split()
    enough = next(n for n in count() if scheme.capacity(" ".join(words[:n])) >= needed)
    cover, short = " ".join(words[:enough]), " ".join(words[: enough - 1])
    for seed in range(20):
        key = random.Random(seed).randbytes(32)
        (finding,) = scheme.read(key, mark(scheme, cover, payload, key))
        assert finding.payload == payload
        assert finding.log_p < math.log(1e-8)
    with pytest.raises(CapacityError) as refusal:
        next(scheme.embed(KEY, [short], payload))
    assert (refusal.value.needed, refusal.value.available) == (needed, scheme.capacity(short))


@pytest.mark.parametrize("cover", ["", " \n", "Hello", "水印是一种标记。" * 10_000])
def test_a_cover_without_room_is_refused_before_any_output(scheme, cover):
    with pytest.raises(CapacityError, match=f"{scheme.bits_needed(ALICE)} bits needed"):
        next(scheme.embed(KEY, [cover], ALICE))


def test_a_flipped_carrier_gives_the_exact_payload_or_none(scheme):
    marked = mark(scheme, PROSE)
    for at in (at for at in range(len(PROSE)) if marked[at] != PROSE[at]):
        findings = scheme.read(KEY, marked[:at] + PROSE[at] + marked[at + 1 :])
        assert all(found.payload in (ALICE, None) and not found.intact for found in findings)


def test_the_wrong_key_gives_no_payload(scheme):
    marked, rng = mark(scheme, PROSE), random.Random(0)
    assert not any(payloads(scheme, marked, rng.randbytes(32)) for _ in range(20))


def test_marking_again_replaces_the_mark(scheme):
    assert mark(scheme, mark(scheme, DOCUMENT, BOB, bytes(32))) == mark(scheme, DOCUMENT)


@pytest.mark.parametrize("first", SCHEMES.values(), ids=SCHEMES)
def test_marking_again_replaces_a_mark_made_with_other_settings(scheme, first):
    twice = mark(scheme, mark(first, long_prose(1500), BOB))
    assert payloads(scheme, twice) == [ALICE]
    assert BOB not in payloads(first, twice)


FRAGMENTS = st.one_of(
    st.sampled_from([*UNTOUCHABLE, *FOREIGN, *PROSE.split(), PROSE, " ", "\n", "\n\n", "\r\n"]),
    st.text('`~[]{}<>$"\\#-=*cdilvx \n\u0301\u2005\u202f\u2170\u0458\ufeff', max_size=8),
    st.text(st.characters(exclude_categories=()), max_size=4),
)


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    fragments=st.lists(FRAGMENTS, max_size=30),
    key=st.binary(min_size=32, max_size=32),
    cut=st.integers(0, 1000),
)
def test_any_text_is_refused_or_marked_without_loss(scheme, fragments, key, cut):
    text = " ".join(fragments)
    assert scheme.read(key, text) == []
    if scheme.capacity(text) < scheme.bits_needed(BOB):
        with pytest.raises(CapacityError):
            mark(scheme, text, BOB, key)
        return
    marked = "".join(scheme.embed(key, [text[:cut], text[cut:]], BOB))
    assert marked == mark(scheme, text, BOB, key) == mark(scheme, marked, BOB, key)
    assert restore(marked) == restore(text)
    assert scheme.capacity(marked) == scheme.capacity(text)
    (finding,) = scheme.read(key, marked)
    assert finding.payload == BOB
    assert finding.intact is not False


def test_the_positional_code_has_no_spaces_only_form():
    with pytest.raises(ValueError, match="needs code=fountain"):
        Homoglyph(code="positional", letters=False)
