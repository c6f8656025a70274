import pytest

from tests.calvin.checkouts import needs_checkout
from tests.golden import GOLDEN_DIR
from tests.harness.support import cli
from udvla_bench import load_run


@pytest.mark.golden
@needs_checkout
def test_udvla_runs_on_calvin_and_prints_the_table(tmp_path):
    files = GOLDEN_DIR / "udvla"
    done = cli(
        *("run", "--suite", "calvin", "--policy", "udvla", "--checkpoint", files / "checkpoint"),
        *("--episodes", 2, "-P", "steps=4"),
        *("-S", "step_limit=20"),  # all 360 would take minutes on a CPU
        *("-P", f"text_tokenizer={files / 'text_tokenizer'}"),
        *("-P", f"vision_tokenizer={files / 'vision_tokenizer'}"),
        *("-P", f"action_tokenizer={files / 'fast/fast_calvin_abcd_a10_s50'}"),
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert all(
        heading in done.stdout for heading in ("Avg. length", "Split", "ms/chunk", "rotate_blue_block_right")
    )
    assert "tokens/s" in done.stdout.lower()
    (folder,) = (tmp_path / "runs").iterdir()
    records = load_run(folder).records
    assert [record.status for record in records] == ["scored"] * 2
    assert all(record.chunks == 2 and record.decode["tokens"] > 0 for record in records)
