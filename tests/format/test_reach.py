"""What a new character key marks: lists and other scripts, with every word left as it was."""

import hashlib
import json
import random
import re
import unicodedata

import pytest
import toy
from format.covers import long_prose

from countermark import CapacityError, Profile, detect, mark
from countermark.keys.profile_file import dump_profile

SCHEMES = ["invisible", "homoglyph", "unispach", "whitesteg"]
each_scheme = pytest.mark.parametrize("scheme", SCHEMES)
PROSE = long_prose(1500, seed=1)
ALPHABETS = {
    "Cyrillic": "абвгдежзийклмнопрстуфхцчшщыэюя",
    "Greek": "αβγδεζηθικλμνξοπρστυφχψωάέ",
    "Arabic": "ابتثجحخدذرزسشصضطظعغفقكلمنهوي",
    "Hebrew": "אבגדהוזחטיכלמנסעפצקרשת",
    "Devanagari": [a + b for a in "कखगचजतदनपबमरलस" for b in ("", "\u093e", "\u0940")],
    "Hangul": "가나다라마바사아자차카타파하고노도로모보소",
}


def new_key(scheme, **settings):
    return Profile.create("k", scheme=scheme, settings=settings)


def made_up(letters, count=220):
    rng = random.Random(0)
    return " ".join("".join(rng.choices(letters, k=rng.randint(2, 7))) for _ in range(count))


def words(text):
    return re.findall(r"[^\s\u200c]+", text)


@each_scheme
@pytest.mark.parametrize("script", ALPHABETS)
def test_other_scripts_are_traced_from_an_excerpt(scheme, script):
    key, text = new_key(scheme), made_up(ALPHABETS[script])
    marked = mark(key, text, recipient="Ann")
    assert words(marked) == words(text)
    assert detect(marked[len(marked) // 3 :], key).recipient == "Ann"


@pytest.mark.parametrize("script", ["Cyrillic", "Greek"])
def test_case_and_decomposition_leave_the_mark(script):
    key = new_key("invisible")
    marked = mark(key, made_up(ALPHABETS[script]), recipient="Ann")
    assert detect(unicodedata.normalize("NFD", marked).upper(), key).recipient == "Ann"


@each_scheme
def test_a_list_is_marked_and_stays_a_list(scheme):
    key, plain = new_key(scheme), PROSE.split()
    items = [" ".join(plain[at : at + 8]) for at in range(0, len(plain), 8)]
    text = "".join(f"{'- ' if at % 2 else '1. '}{it}\n" for at, it in enumerate(items))
    code = "- `do not touch this`\n- $ nor this command line\n"
    marked = mark(key, text + code, recipient="Ann")
    assert detect(marked, key).recipient == "Ann" and marked.endswith(code)
    assert all(re.match(r"(-|1\.) \S", line) for line in marked.splitlines())


def test_invisible_adds_only_non_joiners_between_a_space_and_a_letter():
    text = f"A **(note)** {PROSE}"
    marked = mark(new_key("invisible"), text, recipient="Ann")
    assert re.sub(r"(?<= )\u200c{1,3}(?=[a-zA-Z])", "", marked) == text != marked


def test_an_earlier_invisible_mark_goes_even_from_code():
    key = new_key("invisible")
    old = mark(key, PROSE, recipient="Ann")
    new = mark(key, f"```\n{old}\n```\n\n{long_prose(1500, seed=2)}", recipient="Bob")
    assert new.startswith(f"```\n{PROSE}\n```")


def test_text_without_spaces_is_refused_for_that_reason():
    with pytest.raises(CapacityError, match="no spaces between its words"):
        mark(new_key("invisible"), "文本没有空格，所以无法加标记。" * 80)


def test_letters_are_swapped_only_on_request():
    assert words(mark(new_key("homoglyph"), PROSE)) == words(PROSE)
    assert words(mark(new_key("homoglyph", letters=True), PROSE)) != words(PROSE)


@pytest.mark.parametrize("scheme", SCHEMES[1:])
def test_a_stored_key_keeps_its_rules_and_its_bytes(scheme):
    stored = toy.profile(scheme)
    assert "reach" not in json.loads(dump_profile(stored))["settings"]
    assert json.loads(dump_profile(new_key(scheme)))["settings"]["reach"] == "wide"
    with pytest.raises(CapacityError, match="Latin script"):
        mark(stored, made_up(ALPHABETS["Cyrillic"]))


@pytest.mark.parametrize(
    ("scheme", "digest"),
    [
        ("invisible", "fa8dd826cb056de6"),
        ("homoglyph", "11a068b6e3515eea"),
        ("unispach", "b4fd665a0bfcc34c"),
        ("whitesteg", "ab5d5ed3b463f465"),
    ],
)
def test_the_format_is_pinned(scheme, digest):
    """Stored copies depend on this, and on the hash that gives a name its number."""
    text = "\n- ".join(made_up(it, 40) for it in ALPHABETS.values()) + "\n\n" + PROSE
    marked = mark(Profile.create("k", scheme=scheme, secret=bytes(32)), text, recipient="Zo\xeb")
    assert hashlib.sha256(marked.encode()).hexdigest()[:16] == digest
