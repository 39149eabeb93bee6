import pytest
from hypothesis import given
from hypothesis import strategies as st

from countermark.editing.prose import lost, prose_spans
from countermark.editing.reword_sample import pieces_of, reworded

SENTENCE = "The committee met on a rainy day and agreed on a plan for the coming year."
ORIGINAL = 'Janet paid Tom $3.50 for two eggs, and did not say "thank you" or run `ls`.'


@pytest.mark.parametrize(
    ("old", "new", "flaw"),
    [
        ("paid", "gave", None),
        ("did not", "didn't", None),
        ("Janet paid", "Then Janet gave", None),
        ("Janet", "She", "names"),
        ("Tom", "Tim", "names"),
        ("eggs", "Easter eggs", "names"),
        ("$3.50", "$3.05", "numbers"),
        ("two", "three", "numbers"),
        ("$3.50 for two eggs", "for two eggs $3.50", "numbers"),
        ("did not", "did", "negation"),
        ("thank you", "thanks", "quotations"),
        ("`ls`", "`dir`", "quotations"),
        ("`.", "`?", "form"),
        ("eggs", "**eggs**", "form"),
        (" for two eggs, and did not", "", "length"),
    ],
)
def test_what_a_rewording_must_keep(old, new, flaw):
    assert lost(ORIGINAL, ORIGINAL.replace(old, new), {"she", "then"}.__contains__) == flaw


@pytest.mark.parametrize(
    "form", ["# {}", "    {}", "```\n{}\n```", "| {} |", '{{"a": "{}"}}', "> {}", "<!-- {} -->"]
)
def test_markup_is_no_prose(form):
    assert pieces_of(f"{form.format(SENTENCE)}\n\n{ORIGINAL}") == [ORIGINAL]


@pytest.mark.parametrize(("opens", "closes"), ['""', "\u201c\u201d", "\u2018\u2019"])
def test_a_quotation_of_several_sentences_is_left_alone(opens, closes):
    quoted = f"She wrote: {opens}{SENTENCE} {SENTENCE}\n{SENTENCE}{closes}"
    assert pieces_of(f"{quoted}\n\nA lone {opens}\n\n{ORIGINAL}") == [ORIGINAL]


def test_a_sentence_with_a_cut_emoji_is_left_alone():
    assert pieces_of(f"Wow \ud83d {SENTENCE} {ORIGINAL}") == [ORIGINAL]


def test_how_a_file_was_saved_does_not_change_its_pieces():
    saved = "\ufeff" + SENTENCE.replace(" and ", " and\r\n")
    assert pieces_of(saved) == [SENTENCE]
    assert reworded(f"{saved}\r\n", {SENTENCE: "New."}) == "\ufeffNew.\r\n"


@given(st.lists(st.sampled_from([SENTENCE, "Short one.", " ", "\n", "`", "# ", "[", "\ufeff"])))
def test_pieces_are_in_order_and_apart(parts):
    text = "".join(parts)
    edges = [edge for span in prose_spans(text) for edge in span]
    assert edges == sorted(edges) and all(0 <= edge <= len(text) for edge in edges)
    assert reworded(text, {piece: piece for piece in pieces_of(text)}) == text
