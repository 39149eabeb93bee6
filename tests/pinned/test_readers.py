"""Stored keys give the recorded results on stored texts. A result may gain fields."""

import json
import math
from functools import cache

import pytest
from pinned.material import recorded
from pinned.reading import READERS, expanded

WRITTEN, READ = recorded("written"), recorded("read")
# In these texts a span can reach into a passage for another recipient.
JOINED_PAYLOADS = ("joined/payloads", "joined/characters")


def flattened(value, path=()):
    """Every number, string and null by its path, and the length of every list."""
    if isinstance(value, dict):
        parts, leaves = value.items(), {}
    elif isinstance(value, list):
        parts, leaves = enumerate(value), {(*path, "length"): len(value)}
    else:
        return {path: value}
    for name, part in parts:
        leaves |= flattened(part, (*path, name))
    return leaves


def is_same(actual, expected):
    if isinstance(actual, float) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=1e-9)
    return actual == expected


def assert_as_recorded(found, records, wanted=lambda path: True):
    """Compare the recorded fields that are `wanted`, and floats to one part in 10^9."""
    actual = flattened(json.loads(json.dumps(found)))
    expected = flattened([expanded(record) for record in records])
    changes = {
        path: {"recorded": value, "now": actual.get(path, "missing")}
        for path, value in expected.items()
        if wanted(path) and not is_same(actual.get(path, "missing"), value)
    }
    assert not changes


def is_payload_claim(case, path):
    return path[-1] == "payload_error" or (path[-1] == "payload" and case in JOINED_PAYLOADS)


@pytest.fixture(scope="module")
def results(material):
    return cache(lambda case: READERS[case](material, WRITTEN))


@pytest.mark.parametrize("case", READERS)
def test_detection_gives_the_recorded_results(case, results):
    assert_as_recorded(results(case), READ[case], lambda path: not is_payload_claim(case, path))


@pytest.mark.parametrize("case", [case for case in READERS if "payload" in json.dumps(READ[case])])
def test_payload_errors_are_the_recorded_ones(case, results):
    assert_as_recorded(results(case), READ[case], lambda path: is_payload_claim(case, path))


def test_each_of_the_23_schemes_is_found_in_some_record():
    found = {record.get("scheme") for records in READ.values() for record in records}
    assert len(found - {None}) >= 23


def test_the_command_prints_the_recorded_results(material, cli, tmp_path):
    path = tmp_path / "post.txt"
    path.write_text(WRITTEN["nested/plain"], encoding="utf-8")
    run = cli("detect", path, "--json", "--key", "nested", "--keyring", material.keyring.folder)
    records = READ["nested/plain/alone"][:1]
    assert_as_recorded([json.loads(run.out)], records, lambda path: "shades" not in path)
