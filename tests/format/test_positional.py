import pytest
from format.covers import ALICE, KEY, POSITIONAL, PROSE, mark

from countermark.errors import CapacityError
from countermark.schemes.format import positional
from countermark.text.frozen.homoglyphs import HOMOGLYPHS, SPACES


def algorithm_2(text, watermark):
    """The thesis's pseudocode, a character at a time."""
    output, cursor = [], 0
    for character in text:
        if character in SPACES:
            bits = "".join(watermark[(cursor + step) % 64] for step in range(3))
            character, cursor = SPACES[int(bits, 2)], cursor + 3
        elif character in HOMOGLYPHS:
            character = HOMOGLYPHS[character] if watermark[cursor % 64] == "1" else character
            cursor += 1
        output.append(character)
    return "".join(output)


def test_plain_prose_is_marked_as_published():
    text = PROSE + " Kings, Lords, Dukes and Xerxes"
    marked = "".join(positional.write([text], ALICE))
    assert marked == algorithm_2(text, f"{ALICE.value:064b}")
    assert positional.extract(marked) == ALICE


def test_a_short_text_holds_no_watermark():
    assert positional.extract("") is None
    assert positional.extract(PROSE[:50]) is None
    with pytest.raises(CapacityError, match="64 bits needed"):
        next(positional.write([PROSE[:50]], ALICE))


def test_the_span_ends_where_the_repeats_break():
    (finding,) = POSITIONAL.read(KEY, f"{mark(POSITIONAL, PROSE)} {PROSE}")
    assert len(PROSE) <= finding.end < len(PROSE) + 30
