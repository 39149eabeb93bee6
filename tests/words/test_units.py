"""Units are what a reader sees, so no way of showing a text may change them."""

import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from countermark.text.frozen.units import PREFIX, UnitSegmenter

SHOWN = "Three tips: rest well, drink water. It's café time! Ask Dr Ng"


def units(text):
    return UnitSegmenter().encode_many([text])[0].tolist()


@pytest.mark.parametrize(
    "written",
    [
        "## Three tips:\n\n1. **Rest well**,\n2. *drink water*.\n\n> It's `café` time! Ask Dr Ng",
        "Three tips:\n- rest well,\n\u2022 drink water.\nIt\u2019s cafe time! Ask Dr\xa0Ng",
        SHOWN.upper(),
        SHOWN.lower(),
        SHOWN.replace(" ", "\r\n  "),
        unicodedata.normalize("NFD", SHOWN),
    ],
)
def test_case_markup_accents_and_spacing_leave_no_trace(written):
    assert units(written) == units(SHOWN) and len(units(SHOWN)) == 16


def test_other_words_are_other_units():
    words = ["the", "then", "theory", "tea", "то", "тот", "天", "地"]
    assert len(set(units(" ".join(words)))) == len(words)
    assert len({unit & PREFIX for unit in units("the then theory")}) == 1


@pytest.mark.parametrize("word", ["Слово", "λόγος", "كلمة", "מילה"])
def test_one_letter_settles_the_prefix_in_other_alphabets(word):
    first, whole, other = (unit & PREFIX for unit in units(f"{word[0]} {word} {word[1:]}"))
    assert first == whole != other


def test_each_chinese_letter_is_a_unit():
    assert units("天地。人") == units("天 地. 人") and len(units("天地。人")) == 4


TEXTS = st.text(st.sampled_from("ab Z.,*'\n1éя天🙂"), max_size=40)


@given(TEXTS)
def test_a_unit_s_place_holds_that_unit(text):
    for unit, (start, end) in zip(units(text), UnitSegmenter().offsets(text), strict=True):
        # Punctuation is a unit only after a word.
        assert units("天" + text[start:end])[1:] == [unit]


@given(st.lists(TEXTS, max_size=5))
def test_a_batch_is_its_texts_end_to_end(texts):
    together, bounds = UnitSegmenter().encode_many(texts)
    assert [together[a:b].tolist() for a, b in pairwise(bounds)] == [*map(units, texts)]
