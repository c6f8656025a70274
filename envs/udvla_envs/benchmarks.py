"""How papers name and lay out each benchmark. Tables load this, so it imports no suite."""

from pathlib import Path

from udvla_bench.toolkit import Benchmark

_PUBLISHED = Path(__file__).with_name("published.toml")

CALVIN = Benchmark(
    "CALVIN",
    summary="Follow five instructions in a row at a desk. The score is the mean number done, from 0 to 5.",
    chain_length=5,
    needs_split=True,
    published=_PUBLISHED,
    dataset_reader="udvla_envs.calvin.dataset:open_dataset",
    episode_name=r"seq_(\d{1,9})",
)
LIBERO = Benchmark(
    "LIBERO",
    {"libero_spatial": "Spatial", "libero_object": "Object", "libero_goal": "Goal", "libero_10": "Long"},
    summary="Forty tabletop tasks that vary the layout, the object, the goal or the length. "
    "The score is the success rate.",
    title_fields={"settings.pro_variant": "PRO {}", "settings.sentence": "{} sentence"},
    published=_PUBLISHED,
    dataset_reader="udvla_envs.libero.dataset:open_dataset",
)
WIDOWX = Benchmark(
    "SimplerEnv-WidowX",
    {"spoon": "Spoon", "carrot": "Carrot", "stack": "Stack", "eggplant": "Eggplant"},
    summary="Four tasks in a simulated copy of a real scene, for policies trained on real robot data. "
    "The score is the success rate.",
    title_fields={"settings.backend": "{} backend"},
    published=_PUBLISHED,
)
TABLETOP = Benchmark(
    "Tabletop",
    summary="A toy for testing the harness: five easy tasks in a row. "
    "Its scores do not compare with CALVIN's.",
    chain_length=5,
)
