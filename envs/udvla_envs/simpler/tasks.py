"""The four Bridge tasks, and where their objects start."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

EPISODES = 24


@dataclass(frozen=True)
class BridgeTask:
    name: str
    env_id: str
    """Without its version: "-v0" on ms2, "-v1" on ms3."""
    instruction: str
    source: str
    target: str
    """The model folders of the object to move and of its destination."""
    step_limit: int = 60
    in_sink: bool = False


TASKS = {
    task.name: task
    for task in (
        BridgeTask(
            "spoon",
            "PutSpoonOnTableClothInScene",
            "put the spoon on the towel",
            source="bridge_spoon_generated_modified",
            target="table_cloth_generated_shorter",
        ),
        BridgeTask(
            "carrot",
            "PutCarrotOnPlateInScene",
            "put carrot on plate",
            source="bridge_carrot_generated_modified",
            target="bridge_plate_objaverse_larger",
        ),
        BridgeTask(
            "stack",
            "StackGreenCubeOnYellowCubeBakedTexInScene",
            "stack the green block on the yellow block",
            source="baked_green_cube_3cm",
            target="baked_yellow_cube_3cm",
        ),
        BridgeTask(
            "eggplant",
            "PutEggplantInBasketScene",
            "put eggplant into yellow basket",
            source="eggplant",
            target="dummy_sink_target_plane",
            step_limit=120,
            in_sink=True,
        ),
    )
}


@dataclass(frozen=True)
class ObjectPoses:
    """Where the two objects are dropped: world x and y in metres, and the source's yaw in radians."""

    source: tuple[float, float]
    target: tuple[float, float]
    yaw: float

    def quaternions(self, roll: float = 0, pitch: float = 0) -> NDArray[np.float64]:
        """The orientations of the source and the target, as rows of w, x, y, z."""
        from scipy.spatial.transform import Rotation

        return Rotation.from_euler("xyz", [[roll, pitch, self.yaw], [0, 0, 0]]).as_quat(scalar_first=True)


# Opposite corners of the areas that the evaluated episodes span.
_TABLE = ((-0.235, -0.075), (-0.085, 0.075))
_SINK = ((-0.115, 0.191), (-0.095, 0.221))
_BASKET = (-0.125, 0.025)
# Half the spoon's length plus half the towel's diagonal: no object starts on its target.
_LEAST_SEPARATION_M = 0.14


def ms2_eggplant_layout(episode_id: int) -> ObjectPoses:
    """The original simulator's start for an eggplant episode: one of 2 x 4 cells, at one of 3 yaws."""
    cell, turn = divmod(episode_id, 3)
    (x_low, y_low), (x_high, y_high) = _SINK
    position = (x_low, x_high)[cell // 4], float(np.linspace(y_low, y_high, 4)[cell % 4])
    return ObjectPoses(position, _BASKET, (0, np.pi / 4, -np.pi / 4)[turn])


def training_layout(task: BridgeTask, seed: int) -> ObjectPoses:
    """A start drawn from the same area as the evaluated ones, which lie on a grid."""
    rng = np.random.default_rng(seed)
    if task.in_sink:
        return ObjectPoses(tuple(rng.uniform(*_SINK)), _BASKET, rng.uniform(-np.pi / 4, np.pi / 4))
    while True:
        source, target = rng.uniform(*_TABLE, size=(2, 2))
        if np.linalg.norm(source - target) >= _LEAST_SEPARATION_M:
            return ObjectPoses((source[0], source[1]), (target[0], target[1]), rng.uniform(-np.pi, np.pi))
