import subprocess
import sys

import ftfy.bad_codecs  # noqa: F401  Registers the "sloppy" codecs, which decode as Windows does.
import pytest

from countermark.text.frozen.homoglyphs import HOMOGLYPHS, NARROW_SPACES, SPACES
from countermark.text.mojibake import repaired
from countermark.text.normalize import View, views

PAGES = ["sloppy-cp1252", "latin-1", "cp437", "cp850", "mac_roman", "sloppy-cp1250"]
TEXTS = {
    "apostrophe": "It’s a fine day.",
    "quotes": "He said “no” — twice.",
    "accent": "The café is open.",
    "german": "Die Tür ist schön und groß.",
    "russian": "Паром снова вышел в море после долгого ремонта.",
    "chinese": "渡轮于周一重新起航。",
    "emoji": "Good 🎉 news",
    "homoglyphs": "word".join([*HOMOGLYPHS.values(), *SPACES]),
    "narrow spaces": "word ".join(NARROW_SPACES),
}


def garbled(text, page, errors="strict"):
    return text.encode().decode(page, errors)


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize("name", TEXTS)
def test_mojibake_gives_the_clean_texts_views(name, page):
    text = TEXTS[name]
    once = garbled(text, page)
    assert repaired(View(once)).text == repaired(View(garbled(once, page))).text == text
    assert [view.text for view in views(once)] == [view.text for view in views(text)]


def test_two_different_pages_are_undone_in_turn():
    text = TEXTS["quotes"]
    assert repaired(View(garbled(garbled(text, "cp850"), "sloppy-cp1252"))).text == text


@pytest.mark.parametrize("errors", ["replace", "ignore"])
def test_common_characters_survive_a_lost_byte(errors):
    text = "“It’s\u205fhere”, she said."
    damaged = garbled(text, "cp1252", errors)
    assert (
        repaired(View(damaged)).text == repaired(View(damaged.replace("\ufffd", "?"))).text == text
    )


def test_a_lost_byte_costs_only_its_own_word():
    words = repaired(View(garbled(TEXTS["russian"], "cp1252", "replace"))).text.split()
    assert [word for word in TEXTS["russian"].split() if word not in words] == ["снова", "после"]


def test_a_no_break_space_survives_being_made_a_space():
    assert repaired(View("tenÂ miles away")).text == "ten\xa0miles away"


def test_a_garbled_passage_is_repaired_among_clean_ones():
    clean = "“Voilà”, l’été — 北京\n"
    assert repaired(View(clean + garbled(TEXTS["quotes"], "cp850"))).text == clean + TEXTS["quotes"]


@pytest.mark.parametrize(
    "text",
    [
        *TEXTS.values(),
        "C’était l’été",
        "Un café\xa0»",
        "AT THE CAFÉ”",
        "The letter Â is rare, as in IRMÃ or HÂLÂ too.",
        "Ні",
        "╔╗\n╚╝\n─┤",
        "A\u2008marked\u2005\u217cine that quotes \u2170t: donâ€™t\u205fwr\u2170te th\u2170s",
    ],
)
def test_clean_text_is_untouched(text):
    assert repaired(View(text)).text is text


def test_offsets_point_into_the_garbled_text():
    source = garbled(TEXTS["chinese"], "cp850")
    assert source[slice(*repaired(View(source)).source_span(3, 5))] == garbled("周一", "cp850")


def test_ordinary_typography_does_not_load_ftfy():
    program = (
        "import sys; from countermark.text.normalize import views;"
        "views('Jos\\xe9\\u2019s \\u201cbest\\u201d'); sys.exit('ftfy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
