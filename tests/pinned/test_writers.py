"""With a stored key and a seed, every scheme writes just what it wrote when it was recorded."""

import pytest
from pinned.material import recorded
from pinned.reading import FOREIGN_KEYS
from pinned.writing import WRITERS

WRITTEN = recorded("written")


@pytest.mark.parametrize("case", WRITERS)
def test_marking_gives_the_recorded_output(case, material):
    assert WRITERS[case](material) == WRITTEN[case]


def test_every_stored_key_that_can_write_has_a_case(material):
    assert {case.split("/")[0] for case in WRITERS} >= set(material.keys) - set(FOREIGN_KEYS)
