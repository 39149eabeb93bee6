"""A layer that outsiders can learn shows a mark, and never that the text is authentic."""

import numpy as np
import pytest
import samples
import toy
from samples.meaning import by_words

from countermark import detect
from countermark.schemes.sentences import meaning
from countermark.schemes.sentences.field import Path
from countermark.service.forgery import ForgeryCheck
from countermark.stats.corrections import DEFAULT_ALPHA


@pytest.mark.parametrize("has_words_mark", [False, True])
def test_a_strong_field_needs_the_inner_layer_to_be_authentic(monkeypatch, has_words_mark):
    key = samples.of("meaning").profile("meaning")
    text = by_words(key, 200) if has_words_mark else toy.text(None, 200)
    reading = meaning.Reading(Path(np.ones((1, 4)), np.ones(1)), np.array([[0, len(text)]]))
    monkeypatch.setattr(meaning, "read", lambda *_: reading)
    monkeypatch.setattr(meaning, "search_field", lambda *_: (-40.0, 0, 1))
    found = detect(text, key)
    assert found.marked and found.layers[-1].found
    assert found.inner_missing != has_words_mark
    assert ForgeryCheck([key], DEFAULT_ALPHA).passes(text, found) == has_words_mark
