"""LIBERO's five suites and their 130 tasks, known without LIBERO installed.

The names in `task_names.json`, and their order, are LIBERO's (MIT, copyright 2023 Lifelong Robot Learning).
"""

import json
import re
from functools import cache
from pathlib import Path

from udvla_bench import Task

STEP_LIMITS = {
    "libero_spatial": 220,
    "libero_object": 280,
    "libero_goal": 300,
    "libero_10": 520,
    "libero_90": 400,
}
EPISODES_PER_TASK = 50
CAMERAS = {"main": "agentview", "wrist": "robot0_eye_in_hand"}
"""The scene's name for each of our cameras."""


@cache
def tasks_of(group: str) -> tuple[Task, ...]:
    names = json.loads(Path(__file__).with_name("task_names.json").read_bytes())[group]
    return tuple(
        Task(name=name, id=number, group=group, episodes=EPISODES_PER_TASK)
        for number, name in enumerate(names)
    )


def instruction_of(task_name: str) -> str:
    """Policies are trained on the wording of the file name, which often differs from the one inside it."""
    return re.sub(r"^[A-Z_]+SCENE\d+_", "", task_name).replace("_", " ")
