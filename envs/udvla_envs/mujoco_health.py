"""MuJoCo answers a NaN by resetting its state and carrying on, which would pass for a failed episode."""

import mujoco

_BLOW_UPS = (
    mujoco.mjtWarning.mjWARN_BADQPOS,
    mujoco.mjtWarning.mjWARN_BADQVEL,
    mujoco.mjtWarning.mjWARN_BADQACC,
)


def has_diverged(data: mujoco.MjData) -> bool:
    """Since the data was last reset by `mj_resetData`."""
    return any(data.warning[kind].number for kind in _BLOW_UPS)
