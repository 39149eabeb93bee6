import re

import pytest
from pinned.material import Material

# These cases read text with a downloaded model.
_WITH_MODEL = re.compile(
    r"pinned/.*\[.*\b(semstamp|cals|deeptextmark|equimark|invariant|syntax|rewording|all-keys)\b"
)


def pytest_collection_modifyitems(items):
    for item in items:
        if _WITH_MODEL.search(item.nodeid):
            item.add_marker(pytest.mark.real_model)


@pytest.fixture(scope="session")
def material(tmp_path_factory):
    return Material(tmp_path_factory.mktemp("pinned"))
