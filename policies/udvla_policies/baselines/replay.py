import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from udvla_bench import Actions, Chunk, Needs, Observation, Options, Policy, PolicyInfo, UsageError
from udvla_bench.toolkit import PolicySetup, check_actions, fingerprint_files, holding_still

_CHUNK = 100


class ReplayOptions(Options):
    actions: Path = Field(exclude=True)
    """An .npz file whose array `actions`, (T, dim), runs in order across subtasks."""


class ReplayPolicy(Policy[ReplayOptions]):
    """Plays recorded actions, then holds still."""

    options_type = ReplayOptions
    needs = Needs(cameras=())
    max_batch = 1024
    own_process = False

    def __init__(self, options: ReplayOptions, setup: PolicySetup) -> None:
        super().__init__(options, setup)
        path, space = options.actions.expanduser(), setup.protocol.action
        self._actions = _read_actions(path, space.size)
        self._hold = np.tile(holding_still(space.assumed_parts, self._actions[-1]), (_CHUNK, 1))
        self.info = PolicyInfo(
            checkpoint=path.name, fingerprint=fingerprint_files([path]), caveats=("replayed actions",)
        )

    def act(self, observations: Sequence[Observation]) -> list[Chunk]:
        chunks = (self._actions[observation.step : observation.step + _CHUNK] for observation in observations)
        return [Chunk(chunk if len(chunk) else self._hold) for chunk in chunks]


def _read_actions(path: Path, action_size: int) -> Actions:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return check_actions(arrays["actions"], action_size)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"Cannot replay {path}: {error}. Save it with numpy.savez(FILE, actions=ARRAY), "
            f"the array of shape (T, {action_size})."
        ) from None
