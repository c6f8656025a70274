"""Prepared suites for the tests that need a real simulator."""

from functools import cache

import pytest

from udvla_bench import UsageError, load_suite

BACKENDS = ("ms2", "ms3")


@cache
def _prepare(backend, **options):
    suite = load_suite("simpler_widowx", {"backend": backend, **options})
    suite.prepare()
    return suite


def prepared_suite(backend, **options):
    """Skips the test, with the remedy, where the backend cannot run."""
    try:
        return _prepare(backend, **options)
    except UsageError as error:
        pytest.skip(str(error).splitlines()[0])
