import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def train(
    recipe: Annotated[Path, Argument(help="A recipe's TOML file, such as studies/recipes/nano.toml.")],
    out: Annotated[Path, Option(help="The checkpoint's folder.")],
    data: Annotated[
        Path | None, Option(help="Demonstrations. By default those that the recipe describes are collected.")
    ] = None,
    seed: Annotated[int, Option(help="Decides the first weights, the order of samples and the masks.")] = 0,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change the recipe, as in mask=causal or model.layers=6."),
    ] = None,
    keep_every: Annotated[
        int | None, Option(min=1, help="Keep a checkpoint every N steps, under OUT/steps.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite another training in the folder.")] = False,
) -> None:
    """Train UD-VLA on demonstrations. The same command resumes, and does nothing once it has finished."""
    from udvla_bench import UsageError
    from udvla_bench.toolkit import parse_assignments
    from udvla_policies.udvla.training.recipe_file import read_recipe_file
    from udvla_policies.udvla.training.trainer import UdvlaTrainer

    keeping = {"hardware.keep_every": str(keep_every)} if keep_every else {}
    file = read_recipe_file(recipe, parse_assignments(changes) | keeping)
    trainer = UdvlaTrainer(file.recipe, data or file.data_folder(out), seed, out)
    if data is None:
        file.collect(out)
    if trainer.is_current():
        print(f"{out} already holds this training.", file=sys.stderr)
    elif trainer.holds_other_work() and not replace:
        raise UsageError(
            f"{out} holds a training of another recipe, data or seed. Name a new folder, or add --replace."
        )
    else:
        trainer.run()
