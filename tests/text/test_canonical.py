import re
import textwrap
import unicodedata

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from countermark.text.frozen.homoglyphs import HOMOGLYPHS, SPACES
from countermark.text.mojibake import repaired
from countermark.text.normalize import View, views

ARTICLE = """\
# The ferry returns

The town's well-known ferry sailed again on Monday, after a long-awaited and much-delayed \
refit that cost 40 million. "I did not expect a civil crowd," said the harbour master; \
Lisbon and Vigo had sent their own boats, and the café by the pier ran out of crêpes.

What changes for passengers:
- Tickets are now sold on board, and anyone who holds a season pass from last year may use \
it until the end of May.
- Bicycles travel free.
  - Tandems count as two.

1. Arrive early.
2. Keep your ticket until you have left the terminal on the far side, since it is checked twice.

Kind regards,
The harbour office"""

CURLY = {ord("'"): "’", ord('"'): "”"}
CYRILLIC = str.maketrans("aceopxyABCEHKMOPT", "асеорхуАВСЕНКМОРТ")
GREEK = str.maketrans("oABEIKMNOT", "οΑΒΕΙΚΜΝΟΤ")
FULLWIDTH = {code: code + 0xFEE0 for code in range(ord("a"), ord("z") + 1)}

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def texts(text):
    return [view.text for view in views(text)]


def wrap(text, width=72, **options):
    return "\n".join(textwrap.fill(line, width, **options) for line in text.split("\n"))


def quote(text, prefix="> "):
    return "\n".join((prefix + line).rstrip() for line in text.split("\n"))


def with_carriers(text):
    spaces = iter(SPACES * len(text))
    return re.sub(" ", lambda _: next(spaces), text.translate(str.maketrans(HOMOGLYPHS)))


FOREIGN_CHANGES = {
    "none": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n") + "\r\n",
    "cr": lambda text: text.replace("\n", "\r"),
    "trailing whitespace": lambda text: text + " \t\n\n",
    "nfd": lambda text: unicodedata.normalize("NFD", text),
    "zero-width spaces": "\u200b".join,
    "joiners": "\u200d\u200c".join,
    "soft hyphens": lambda text: text.replace("er", "e\xadr"),
    "carriers": with_carriers,
    "carriers, then nfd": lambda text: unicodedata.normalize("NFD", with_carriers(text)),
    "cyrillic": lambda text: text.translate(CYRILLIC),
    "greek": lambda text: text.translate(GREEK).replace("sail", "sαil"),
    "fullwidth": lambda text: text.translate(FULLWIDTH),
}

EDITS = {
    "curly quotes": lambda text: text.translate(CURLY),
    "no-break spaces": lambda text: text.replace("the ", "the\xa0"),
    "wrapped": wrap,
    "hanging indent": lambda text: wrap(text, subsequent_indent="  "),
    "flowed": lambda text: wrap(text, drop_whitespace=False, break_on_hyphens=False),
    "quoted": quote,
    "quoted twice": lambda text: quote(quote(text)),
    "quoted tightly": lambda text: quote(text, ">>> "),
    "wrapped, then quoted": lambda text: quote(quote(wrap(text))),
    "quoted, then wrapped": lambda text: wrap(quote(text)),
    "mailed": lambda text: quote(wrap(text.translate(CURLY))).replace("\n", "\r\n") + "\r\n>\r\n",
}


@pytest.mark.parametrize("change", FOREIGN_CHANGES)
def test_what_no_model_writes_is_undone_in_a_single_view(change):
    assert texts(FOREIGN_CHANGES[change](ARTICLE)) == [ARTICLE]


@pytest.mark.parametrize("edit", EDITS)
def test_editing_is_undone_in_the_second_view(edit):
    cautious, bold = texts(EDITS[edit](ARTICLE))
    assert cautious != ARTICLE
    assert bold == ARTICLE


@pytest.mark.parametrize("width", range(40, 121, 4))
def test_a_paragraph_is_rejoined_at_any_width(width):
    paragraph = ARTICLE.split("\n\n")[1]
    assert texts(textwrap.fill(paragraph, width))[-1] == paragraph


@pytest.mark.parametrize(
    "text",
    [
        "Мы купили iPhone с Android-часами, а сосед ушёл в море, и с ним его пёс по кличке Рекс.",
        "Ο καιρός είναι πολύ καλός σήμερα και το πλοίο φεύγει νωρίς από το λιμάνι της πόλης μας.",
        "渡轮在经过长时间的整修之后于周一重新起航，许多居民一早就来到码头排队等候上船。" * 3,
    ],
)
def test_other_scripts_are_rejoined(text):
    assert texts(textwrap.fill(text, 40))[-1] == text


def test_a_break_after_a_hyphen_leaves_no_space():
    text = "After many long months in the dry dock, the well-\nknown ferry sailed again."
    assert texts(text)[-1] == text.replace("\n", "")


def test_a_quote_wrapped_twice_is_rejoined():
    paragraph = "the ferry sailed again on monday after a long refit " * 6 + "and that was all"
    assert texts(wrap(quote(quote(wrap(paragraph)))))[-1] == paragraph


def test_a_wrapped_quote_is_rejoined_under_an_unwrapped_answer():
    answer = "Thanks, that is good to know and I will pass it on. " * 4 + "\nSee you there.\n\n"
    assert texts(answer + quote(wrap(ARTICLE)))[-1] == answer + ARTICLE


@pytest.mark.parametrize(
    "text",
    [
        "",
        " a leading space belongs to the first token",
        "第Ⅴ章：Ⅹ射线与ＮＨＫ的报道，使用Python分析。😀",
        "Я купил iPhone с Android, а сосед — орех и сахар. В ⅩⅩ веке всё ещё хуже. 🙂",
        "Он је рекао да је ово моја кућа, а ја сам јој веровао.",
        "Ο Νίκος και ο ΑΝΤΩΝΗΣ ήρθαν. Τι ώρα είναι\u037e",
        "The word Москва is Russian, and 北京 is Chinese.",
        "With α = 0.05, the energy hν, the pressure ρgh and TNFα levels all rose by 5 μm.",
        "👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 👩🏽\u200d💻 1\ufe0f\u20e3 🏳\ufe0f\u200d🌈",
        "من می\u200cخواهم کتاب\u200cها را بخوانم",
        "क्\u200dष और ल\u095cका, বা\u09dcি",
        "م\u064fح\u064eم\u0651\u064eد",
        "ភាសា\u200bខ្មែរ",
        "The sea is calm tonight along the bay,\nThe tide is full, the boats have gone away",
        "def total(price, quantity, tax):\n    amount = price * quantity + tax\n    return amount",
        "Things that you will need for the trip\na) a ticket that is valid for the day\nb) a coat",
        "Subject: Our meeting about the new timetable\nDear all,\nplease come if 3 > 2.",
    ],
)
def test_the_models_own_text_is_the_only_view(text):
    assert texts(text) == [text]


@pytest.mark.parametrize(
    "text",
    [
        "«\u202fVraiment\u202f?\u202f» Oui\xa0: 10\u202f000\xa0€, déjà\u202f! 🎉",
        "It’s “only” 10\u202fkm away.",
        "> A quotation that the model chose to write",
    ],
)
def test_typography_that_a_model_may_write_survives_in_the_first_view(text):
    cautious, _ = texts(text)
    assert cautious == text


@pytest.mark.parametrize("text", ["civil", "I did", "ja i ti", "Vraiment\u202f? Oui, dix mille."])
def test_words_made_wholly_of_twins_are_restored(text):
    assert texts(with_carriers(text))[0] == text


def test_every_composed_letter_is_recomposed():
    letters = [
        letter
        for letter in map(chr, range(0xC0, 0xAE00))
        if unicodedata.is_normalized("NFC", letter) and not unicodedata.is_normalized("NFD", letter)
    ]
    text = " ".join(letters)
    assert texts(unicodedata.normalize("NFD", text))[0] == texts(text)[0]


def test_a_span_points_at_the_characters_of_the_input():
    source = "\ufeff> The well\u200b-known ferry sailed again past the\r\n> cafe\u0301 at noon.\r\n"
    view = views(source)[-1]
    start = view.text.index("the café")
    assert source[slice(*view.source_span(start, start + 8))] == "the\r\n> cafe\u0301"
    assert view.source_span(0, len(view.text)) == (3, len(source) - 2)


@pytest.mark.parametrize(
    "unit",
    [
        *" >a\n\u200d\u0430\u202f\ufb01",
        "> ",
        "\r\n",
        "\u0301\u0316",
        "ab-\n",
        "   \n",
        "Ã©",
        "Ã©\n",
    ],
)
def test_long_runs_finish(unit):
    """Anything quadratic would take minutes here."""
    opening = "> an opening line that is long enough to look\nwrapped é"
    assert texts(opening + unit * 150_000 + "x")[-1].endswith("x")


FRAGMENTS = [
    *" \t\n\r>-#ae1’\xa0\xad\u0301\u200b\u200d\u2004\u202f\u0430\u0436\u2170\ud800字😀",
    "\r\n",
    "\n> ",
    "\ufb03",
    "   \n",
    "\xe2\u20ac\u2122",
    "a short line of\nwrapped prose. It\n" * 4,
    "a line of prose that is long enough to be full",
]
any_text = st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)


@seeded
@given(any_text)
def test_any_string_gives_distinct_views_with_ordered_offsets(text):
    found = views(text)
    assert len(found) == len({view.text for view in found}) in (1, 2)
    for view in found:
        offsets = view.source_offsets(np.arange(len(view.text) + 1))
        assert offsets[0] >= 0
        assert offsets[-1] <= len(text)
        assert (np.diff(offsets) > 0).all() or re.search("[\ufb00-\ufb06]", text)
        assert (np.diff(offsets) >= 0).all()
        assert view.source_span(0, len(view.text)) == (offsets[0], offsets[-1])
        for character, offset in zip(view.text, offsets, strict=False):
            if character.isascii() and character.isalnum() and text[offset].isascii():
                assert text[offset] == character


@seeded
@given(any_text)
def test_the_first_view_is_idempotent(text):
    once = texts(text)[0]
    # Mojibake is left alone among homoglyphs, where it belongs to a marked text's cover.
    assume(repaired(View(once)).text == once)
    assert texts(once)[0] == once


written = st.lists(
    st.sampled_from(
        ["civil", "Lax", "café", "naïve", "Việt", "мир", "한글", "10", "well-known", ";"]
    )
    | st.sampled_from([" ", " ", "\n", "\n\n"]),
    max_size=40,
).map("".join)


@seeded
@given(
    written,
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["NFC", "NFD"]),
    st.sampled_from(["", "\n", " \n\n"]),
)
def test_no_way_of_saving_changes_what_is_scored(text, mark, line_end, form, tail):
    saved = mark + unicodedata.normalize(form, text + tail).replace("\n", line_end)
    assert texts(saved) == texts(text)


STORY = (
    "The ferry sailed again on Monday, after a refit that took far longer than anyone in the town "
    "had been promised. Her captain, who has crossed the sound for thirty years, said that the "
    "new engines were remarkably quiet and that the first crossing had been entirely uneventful. "
    "Passengers found a well-known face behind the counter, and the office staff handed out "
    "coffee to everyone who had waited on the pier since dawn. The council expects the service "
    "to pay for itself within five years, although several members doubt the figures and have "
    "asked for an independent review of the long-term accounts before the winter timetable starts."
)
STORIES = f"{STORY}\n\n{STORY}"


def each_line(text, change):
    return "\n".join(map(change, text.split("\n")))


def broken(width, gap="\n", **options):
    def fill(line):
        return gap.join(textwrap.wrap(line, width, **options))

    return each_line(STORIES, fill)


def justified(line, width):
    words = line.split(" ")
    for extra in range((width - len(line)) * (len(words) > 1 and not line.endswith("starts."))):
        words[extra % (len(words) - 1)] += " "
    return " ".join(words)


LAYOUTS = {
    "plain": broken,
    "padded by a terminal": lambda width: each_line(
        broken(width), lambda line: f"  {line}".ljust(width + 4)
    ),
    "flowed": lambda width: broken(width, " \n", break_on_hyphens=False),
    "flowed with delsp": lambda width: broken(width, "  \n", break_on_hyphens=False),
    "indented": lambda width: textwrap.indent(broken(width), "    "),
    "quoted": lambda width: quote(broken(width)),
    "indented and quoted": lambda width: quote(broken(width), "  > "),
    "boxed": lambda width: quote(broken(width), "│ "),
    "justified": lambda width: each_line(broken(width), lambda line: justified(line, width)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_width_is_rejoined(layout):
    assert [width for width in range(15, 201) if texts(LAYOUTS[layout](width))[-1] != STORIES] == []


@pytest.mark.parametrize("width", [20, 40, 80])
def test_lines_cut_inside_words_are_rejoined(width):
    cut = "\n".join(STORY[start : start + width] for start in range(0, len(STORY), width))
    assert texts(cut)[-1] == STORY


def test_a_narrow_column_is_rejoined_beside_a_wide_one():
    assert texts(f"{wrap(STORY, 100)}\n\n{wrap(STORY, 20)}")[-1] == STORIES


@pytest.mark.parametrize("hyphen", ["-", "\u2010", "\xad"])
def test_added_hyphens_go_and_real_ones_stay(hyphen):
    text = wrap(STORY, 40, break_on_hyphens=False).replace("-", "-\n")
    for word in ("prom-ised", "cross-ing", "remark-ably", "Passen-gers", "inde-pendent"):
        text = text.replace(word.replace("-", ""), word.replace("-", f"{hyphen}\n"))
    assert texts(text)[-1] == STORY


def test_an_unknown_compound_keeps_its_hyphen_where_nothing_is_hyphenated():
    text = "After many long months in the yard, the storm-\nbattered ferry sailed again."
    assert texts(text)[-1] == text.replace("\n", "")


@pytest.mark.parametrize("sign", "—–/")
def test_a_break_after_a_dash_or_a_slash_leaves_no_space(sign):
    first, rest = wrap(STORY, 40).split("\n", 1)
    assert texts(f"{first}{sign}\n{rest}")[-1] == first + sign + STORY[len(first) + 1 :]


@pytest.mark.parametrize(
    "text",
    [
        "You will need these things.\nbrown sugar\nplain flour\nsalted butter\nfresh lemons\n"
        "ground ginger\nwhole milk\ndried fruit\nlarge eggs\nbaking powder\nicing sugar",
        "the tide goes out\nand leaves a line of weed\ngulls\nwalk along it, slowly\nlooking\n"
        "for what the sea forgot\nthen night\ncomes in.",
        "The harbour lights are burning low tonight,  \nand all the boats are home.",
        "def main():\n    total = 0\n    \n    total += 1\n    \n    return total",
        "| Day | Boats |\n|---|---|\n| Monday | 3 |",
        "    an indented line\n    And another",
    ],
)
def test_the_models_own_layout_is_the_only_view(text):
    assert texts(text) == [text]


def test_ligatures_are_expanded_and_keep_their_place():
    source = "The o\ufb03ce sta\ufb00 \ufb01nd\r\nit."
    [view] = views(source)
    assert view.text == "The office staff find\nit."
    words = [source[slice(*view.source_span(*it.span()))] for it in re.finditer(r"\S+", view.text)]
    assert words == source.split()


def test_padding_beside_no_break_spaces_is_dropped():
    assert texts("The\u200a\xa0ferry\xa0\u2006sailed\xa0again")[-1] == "The ferry sailed again"
