import textwrap

import pytest

from countermark.text.frozen.sentences import sentence_spans, sentences

PROSE = [
    "Dr. Okafor met J. R. Hale at 3.30 p.m. on page 12.",
    '"Is it far?" she asked - twice - and nobody knew, e.g. Tom.',
    "It rained!",
    "(So they stayed in.)",
    "Nor did I.",
    "The end",
]


@pytest.mark.parametrize("line_break", ["\n", "\r\n", " \n  "])
def test_wrapping_at_any_column_moves_no_boundary(line_break):
    for width in range(10, 200):
        assert sentences(line_break.join(textwrap.wrap(" ".join(PROSE), width))) == PROSE


def test_headings_items_and_paragraphs_stand_alone():
    text = "# Soup\nYou need:\n1. Two leeks\n2. Salt, to\n   taste.\n- a pot\n\nno more"
    expected = ["# Soup", "You need:", "1. Two leeks", "2. Salt, to taste.", "- a pot", "no more"]
    assert sentences(text) == expected


def test_spans_are_places_in_the_text():
    text = "  你好。「走吧！」 Then go.  \n"
    assert [text[a:b] for a, b in sentence_spans(text)] == ["你好。", "「走吧！」", "Then go."]
    assert sentence_spans("") == sentence_spans(" \n\n ") == []
