import json

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from countermark import CountermarkError
from countermark.keys.profile_file import dump_profile, parse_profile

STORED = dump_profile(toy.profile("nested"))


def parse(data):
    return parse_profile("k", data, lambda _: toy.tokenizer())


shares, biases, contexts = st.floats(0.01, 0.99), st.floats(1e-6, 100), st.integers(1, 16)
profiles = st.one_of(
    st.builds(toy.profile, st.just("gumbel"), context=contexts, random_share=st.floats(0, 0.9)),
    st.builds(toy.profile, st.just("kgw"), gamma=shares, delta=biases, context=contexts),
    st.builds(toy.profile, st.just("nested"), deltas=st.lists(biases, min_size=1, max_size=8)),
    st.builds(toy.profile, st.just("homoglyph"), st.integers(0, 2**256 - 1), letters=st.booleans()),
)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=5,
)


@given(
    profiles,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([None, 4, "\t"]),
    st.booleans(),
)
def test_a_profile_opens_however_an_editor_saved_it(key, encoding, line_end, indent, sort_keys):
    saved = json.dumps(json.loads(dump_profile(key)), indent=indent, sort_keys=sort_keys)
    read = parse(saved.replace("\n", line_end).encode(encoding))
    assert (read.keys, read.scheme, read.model) == (key.keys, key.scheme, key.model)


@given(st.sampled_from(list(json.loads(STORED))), any_json)
def test_any_value_in_any_field_is_refused_or_is_a_new_name_for_the_model(field, value):
    record = json.loads(STORED)
    saved = json.dumps(record | {field: value}).encode()
    if (field == "model" and isinstance(value, str)) or saved == json.dumps(record).encode():
        assert parse(saved).keys == parse(STORED).keys
    else:
        with pytest.raises(CountermarkError, match=r"damaged|newer"):
            parse(saved)


def test_a_newer_profile_asks_for_an_upgrade():
    with pytest.raises(CountermarkError, match="newer"):
        parse(b'{"format": 3, "anything": []}')


@given(st.integers(0, len(STORED) - 1), st.binary(max_size=2), st.integers(0, 3))
def test_damage_is_named_or_changes_nothing_that_matters(place, inserted, removed):
    key = toy.profile("nested")
    try:
        read = parse(STORED[:place] + inserted + STORED[place + removed :])
    except CountermarkError as error:
        assert key.keys[0].hex()[:8] not in str(error)
    else:
        assert (read.keys, read.scheme) == (key.keys, key.scheme)
