import os
import re

import pytest

from tests.golden import GOLDEN_DIR


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("golden") and GOLDEN_DIR is None:
            item.add_marker(pytest.mark.skip(reason="UDVLA_GOLDEN_DIR is not set"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_unexpected_skip((yield))


def refuse_unexpected_skip(report):
    """Where ALLOWED_SKIPS is set, a skip whose reason does not match it is a failure."""
    allowed = os.environ.get("ALLOWED_SKIPS")
    if allowed and report.skipped and not re.search(allowed, reason := str(report.longrepr[-1])):
        report.outcome, report.longrepr = "failed", f"This must not skip here. {reason}"
    return report
