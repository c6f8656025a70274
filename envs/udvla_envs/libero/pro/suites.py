"""A suite for each variant. Tasks keep the names, groups and step limits of those that they vary."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from udvla_bench import Protocol, Simulator, Task
from udvla_envs.libero.options import LiberoOptions
from udvla_envs.libero.pro.files import checked_files
from udvla_envs.libero.suite import Libero
from udvla_envs.libero.task_files import TaskFiles


class ProOptions(LiberoOptions):
    files: Path | None = Field(None, exclude=True)
    """The folder with LIBERO-PRO's bddl_files and init_files. By default LIBERO_PRO_FILES, else the Hub's."""


class RewordedOptions(ProOptions):
    sentence: Literal["changed", "original"] = "changed"
    """What the policy is told. The usual loops give it the original task's sentence, by mistake."""


class _Pro(Libero):
    options_type: ClassVar[type[ProOptions]] = ProOptions
    options: ProOptions
    variant: ClassVar[str]
    suffix: ClassVar[str]

    @property
    def protocol(self) -> Protocol:
        protocol = super().protocol
        settings = {**protocol.settings, "pro_variant": self.variant}
        return protocol.model_copy(
            update={"settings": settings | self.options.model_dump(include={"sentence"})}
        )

    def _checked_task_files(self) -> TaskFiles:
        return checked_files(self.options.files, self.groups, self.suffix)


class _Reworded(_Pro):
    options_type = RewordedOptions
    options: RewordedOptions

    def _instruction(self, task: Task) -> str:
        if self.options.sentence == "original":
            return super()._instruction(task)
        from libero.libero.envs.bddl_utils import get_problem_info

        return str(get_problem_info(str(self._files.definition(task)))["language_instruction"])

    def _departures(self) -> list[str]:
        withheld = ["the changed sentence is withheld"] if self.options.sentence == "original" else []
        return [*super()._departures(), *withheld]


class ProObject(_Pro):
    """LIBERO-PRO, Object: the forty tasks with recoloured or resized objects."""

    variant, suffix = "Object", "_object"
    asset_lists = ("assets", "pro_assets")

    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        simulator = super().make_simulator(cameras, gpu)
        from udvla_envs.libero.pro.objects import register_objects

        register_objects()
        return simulator


class ProPosition(_Pro):
    """LIBERO-PRO, Position: the forty tasks with objects that have swapped places."""

    variant, suffix = "Position", "_swap"


class ProSemantic(_Reworded):
    """LIBERO-PRO, Semantic: the forty tasks in other words."""

    variant, suffix = "Semantic", "_lan"


class ProTask(_Reworded):
    """LIBERO-PRO, Task: the forty scenes with other goals."""

    variant, suffix = "Task", "_task"
