import sys
from types import SimpleNamespace

import pytest

from udvla_bench.cli import app


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the program in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app.signal, "signal", lambda *_: None)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["udvla-bench", *(str(getattr(w, "folder", w)) for w in words)])
        with pytest.raises(SystemExit) as stop:
            app.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    return run
