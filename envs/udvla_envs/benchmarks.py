"""How papers name and lay out each benchmark. Tables load this, so it imports no suite."""

from pathlib import Path

from udvla_bench.toolkit import Benchmark

_PUBLISHED = Path(__file__).with_name("published.toml")

CALVIN = Benchmark(
    "CALVIN",
    chain_length=5,
    needs_split=True,
    published=_PUBLISHED,
    dataset_reader="udvla_envs.calvin.dataset:open_dataset",
    episode_name=r"seq_(\d{1,9})",
)
LIBERO = Benchmark(
    "LIBERO",
    {"libero_spatial": "Spatial", "libero_object": "Object", "libero_goal": "Goal", "libero_10": "Long"},
    published=_PUBLISHED,
    dataset_reader="udvla_envs.libero.dataset:open_dataset",
)
WIDOWX = Benchmark(
    "SimplerEnv-WidowX",
    {"spoon": "Spoon", "carrot": "Carrot", "stack": "Stack", "eggplant": "Eggplant"},
    title_fields={"settings.backend": "{} backend"},
    published=_PUBLISHED,
)
TABLETOP = Benchmark("Tabletop", chain_length=5)
