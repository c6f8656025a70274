"""One task's scene, compiled once, and put back to any episode's start.

The reference run recompiles the scene for every episode. What that leaves behind is restored here
piece by piece, so that the physics goes on from the same bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
import robosuite
from libero.libero.envs import TASK_MAPPING, bddl_utils
from numpy.typing import NDArray
from robosuite.utils.errors import RandomizationError

from udvla_bench import Episode, Task
from udvla_envs.libero.task_files import TaskFiles, read_starts

_MODEL_FIELDS_THAT_EPISODES_ALTER = ("body_pos", "body_quat", "site_rgba")
_ARM_NOISE_RADIANS = 0.02
"""The spread of the arm's joints over the evaluated starts."""


@dataclass(frozen=True)
class _Draws:
    """All that earlier resets pass on to the next one, which places the fixtures."""

    generator: Any
    """The state of numpy's global generator."""
    model_loads: int
    """Each load appends the task's joint samplers again, so each later reset draws more numbers."""

    @classmethod
    def first(cls, seed: int) -> "_Draws":
        return cls(np.random.RandomState(seed).get_state(), model_loads=1)


class Scene:
    def __init__(self, task: Task, files: TaskFiles, env_seed: int, *, textured: bool) -> None:
        self.task = task
        with _global_generator(_Draws.first(0).generator):
            self.env = _build_env(str(files.definition(task)), textured)
        self.model: mujoco.MjModel = self.env.sim.model._model
        self.data: mujoco.MjData = self.env.sim.data._data
        self.robot = self.env.robots[0]
        self._joint_samplers = list(self.env.object_property_initializers)
        self._starts = read_starts(files.starts(task))
        self._draws_before_episode = [_Draws.first(env_seed)]

    def reset(self, episode: Episode) -> None:
        start = self._draw_start(episode.seed) if episode.training else self._evaluated_start(episode.id)
        self.env.sim.set_state_from_flattened(start)
        self.env.sim.forward()
        self.update_appearance()

    def update_appearance(self) -> None:
        """Light or put out the stove."""
        self.env._post_process()

    def goal_holds(self) -> bool:
        return bool(self.env._check_success())

    def _evaluated_start(self, episode_id: int) -> NDArray[np.float64]:
        known = self._draws_before_episode
        while len(known) <= episode_id:
            known.append(self._place(known[-1]))
        self._place(known[episode_id])
        return self._starts[episode_id]

    def _draw_start(self, seed: int) -> NDArray[np.float64]:
        self._place(_Draws.first(seed))
        arm = self.robot._ref_joint_pos_indexes
        self.data.qpos[arm] += np.random.default_rng(seed).normal(0, _ARM_NOISE_RADIANS, len(arm))
        return self.env.sim.get_state().flatten()

    def _place(self, draws: _Draws) -> _Draws:
        """Do what one reset of the reference does, and return what it leaves for the next."""
        model_loads = draws.model_loads
        with _global_generator(draws.generator):
            while True:
                model_loads += 1
                self.env.object_property_initializers = self._joint_samplers * model_loads
                self._restore_compiled_state()
                try:
                    self.env._reset_internal()
                except RandomizationError:
                    continue
                self.env.sim.forward()
                self.env.visualize(dict.fromkeys(self.env._visualizations, False))
                return _Draws(np.random.get_state(), model_loads)

    def _restore_compiled_state(self) -> None:
        for field, values in self.env.compiled_fields.items():
            getattr(self.model, field)[:] = values
        self.robot.gripper.current_action = np.zeros(self.robot.gripper.dof)
        mujoco.mj_resetData(self.model, self.data)
        # Once for compiling and once for the renderer. Each pass moves the solver's warm start.
        for _ in range(2):
            mujoco.mj_forward(self.model, self.data)


@contextmanager
def _global_generator(state: Any) -> Iterator[None]:
    """LIBERO draws from numpy's global generator, which a policy in this process may use too."""
    theirs = np.random.get_state()
    np.random.set_state(state)
    try:
        yield
    finally:
        np.random.set_state(theirs)


def _build_env(definition: str, textured: bool) -> Any:
    """LIBERO's environment as its evaluation wrapper makes it, less the renderer and the sensors."""
    problem = TASK_MAPPING[bddl_utils.get_problem_info(definition)["problem_name"]]

    class Env(problem):  # type: ignore[misc,valid-type]
        def _assert_problem_name(self) -> None:
            """LIBERO compares the name of the class, which subclassing changes."""

        def _initialize_sim(self) -> None:
            xml = self.model.get_xml()
            super()._initialize_sim(xml if textured else _without_textures(xml))
            # MuJoCo keeps the source of the last model that it loaded, with a copy of every texture.
            mujoco.MjModel.from_xml_string("<mujoco/>")
            self.sim.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
            self.compiled_fields = {
                field: getattr(self.sim.model, field).copy() for field in _MODEL_FIELDS_THAT_EPISODES_ALTER
            }

        def _setup_observables(self) -> dict[str, Any]:
            return {}

    return Env(
        definition,
        robots=["Panda"],
        controller_configs=robosuite.load_controller_config(default_controller="OSC_POSE"),
        initialization_noise=None,
        use_camera_obs=False,
        has_offscreen_renderer=False,
    )


def _without_textures(xml: str) -> str:
    """Decoding the textures takes most of the time and memory that compiling a scene needs."""
    root = ElementTree.fromstring(xml)
    for assets in root.findall("asset"):
        for texture in assets.findall("texture"):
            assets.remove(texture)
        for material in assets.findall("material"):
            material.attrib.pop("texture", None)
    return ElementTree.tostring(root, encoding="unicode")
