import pytest

from countermark.schemes.wording.syntax import Syntax, other_forms
from countermark.text.frozen.english import Prose

PAIRS = [
    ("We stay indoors if the river is high.", "If the river is high, we stay indoors."),
    ("The town grew quickly during the war.", "During the war, the town grew quickly."),
    ("The trains are usually late.", "Usually, the trains are late."),
    ("The plan, however, failed badly.", "However, the plan failed badly."),
    ("The board approved the plans.", "The plans were approved by the board."),
    ("The workers will build the bridge.", "The bridge will be built by the workers."),
    ("These engineers write the manual.", "The manual is written by these engineers."),
    ("This fault caused a long delay.", "It was this fault that caused a long delay."),
    ("The soup was salty and cold.", "The soup was cold and salty."),
    ("The index is updated automatically.", "The index is automatically updated."),
    ("We clean the tools used in class.", "We clean the tools that are used in class."),
    ("We know the name of the ship.", "We know the ship's name."),
]


@pytest.mark.parametrize(("plain", "marked"), PAIRS)
def test_each_form_leads_to_the_other(plain, marked):
    there, back = other_forms([plain, marked])
    assert (there.text, back.text) == (marked, plain)
    assert there.was_unusual != back.was_unusual


@pytest.mark.parametrize(
    "sentence",
    [
        "We did not leave because the river was high.",
        "If the file exists, it is opened.",
        "She asked if the river is high.",
        "We stay only if the river is high.",
        "The trains are usually not late.",
        "Some trains are usually late.",
        "Every student wrote the report.",
        "The board approved no plan.",
        "The plan was approved by noon.",
        "The box weighs the same.",
        "We sell old books and maps.",
        "The film is black and white.",
        "They cost pounds and shillings, respectively.",
        "We fought the state and capitalism.",
        "The lock is not easily opened.",
        "They sang in the name of the king.",
    ],
)
def test_what_would_change_its_meaning_is_left(sentence):
    assert other_forms([sentence]) == [None]


def flipped(text):
    prose = Prose(text)
    return prose.changed(choice.options[1 - choice.chosen] for choice in Syntax().choices(prose))


def test_only_what_differs_is_rewritten():
    tail = " fails on `a  b` and “odd”\r\n  input."
    assert flipped(f"However, the author’s\r\nscript{tail}") == (
        f"The author’s script,\r\nhowever,{tail}"
    )


@pytest.mark.parametrize(
    "text", ['"Look. The trains are usually late. Wait."', "The `x` tool usually fails."]
)
def test_quotations_and_code_do_not_move(text):
    assert flipped(text) == text
