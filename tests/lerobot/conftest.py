import importlib.util

import pytest


@pytest.fixture(scope="session", autouse=True)
def needs_lerobot():
    if importlib.util.find_spec("lerobot") is None:
        pytest.skip("LeRobot is not installed; .ci/lerobot runs these")
