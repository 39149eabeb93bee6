"""Stored keys give the recorded results on stored texts. A result may gain fields."""

import json
import math
from functools import cache

import pytest
from pinned.material import recorded
from pinned.reading import READERS, WITH_PAYLOADS, claims, expanded

WRITTEN, READ, PAYLOADS = map(recorded, ("written", "read", "payloads"))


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


def is_same(actual, expected, tolerance):
    if isinstance(actual, float) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=tolerance)
    return actual == expected


def assert_as_recorded(found, records, tolerance=1e-9):
    """Compare the recorded fields alone, and floats to a relative `tolerance`."""
    actual = flattened(json.loads(json.dumps(found)))
    changes = {
        path: {"recorded": value, "now": actual.get(path, "missing")}
        for path, value in flattened(records).items()
        if not is_same(actual.get(path, "missing"), value, tolerance)
    }
    assert not changes


@pytest.fixture(scope="module")
def results(material):
    return cache(lambda case: READERS[case](material, WRITTEN))


@pytest.mark.parametrize("case", READERS)
def test_detection_gives_the_recorded_results(case, results):
    assert_as_recorded(results(case), [expanded(record) for record in READ[case]])


@pytest.mark.parametrize("case", WITH_PAYLOADS)
def test_payloads_and_their_errors_are_the_recorded_ones(case, results):
    # The error bound is summed in float32, so its fifth digit depends on the CPU.
    assert_as_recorded(claims(results(case)), PAYLOADS[case], tolerance=1e-3)


def test_each_of_the_23_schemes_is_found_in_some_record():
    found = {record.get("scheme") for records in READ.values() for record in records}
    assert len(found - {None}) >= 23


def test_the_command_prints_the_recorded_results(material, cli, tmp_path):
    path = tmp_path / "post.txt"
    path.write_text(WRITTEN["nested/plain"], encoding="utf-8")
    run = cli("detect", path, "--json", "--key", "nested", "--keyring", material.keyring.folder)
    record = expanded(READ["nested/plain/alone"][0])
    del record["shades"]
    assert_as_recorded(json.loads(run.out), record)
