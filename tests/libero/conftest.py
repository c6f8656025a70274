import pytest


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    for variable in ("OMP_NUM_THREADS", "LP_NUM_THREADS"):
        monkeypatch.setenv(variable, "1")
