"""The copies of calvin_env that tests run on. They are not part of this project."""

import importlib.util
import os

import pytest

from udvla_bench import UsageError
from udvla_envs.calvin.checkout import find_checkout

PINNED_ROOT = os.environ.get("CALVIN_ENV_PINNED_ROOT")

try:
    ROOT = find_checkout()
except UsageError:
    ROOT = None

needs_checkout = pytest.mark.skipif(
    ROOT is None or importlib.util.find_spec("pybullet") is None,
    reason="needs a checkout of calvin_env (CALVIN_ENV_ROOT) and the calvin extra",
)
needs_pinned_checkout = pytest.mark.skipif(
    not PINNED_ROOT, reason="needs a checkout of calvin_env at 1431a46 (CALVIN_ENV_PINNED_ROOT)"
)
