import pytest

from tests.golden import GOLDEN_DIR


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("golden") and GOLDEN_DIR is None:
            item.add_marker(pytest.mark.skip(reason="UDVLA_GOLDEN_DIR is not set"))
