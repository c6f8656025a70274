"""Small data sets of random numbers, in the layouts of CALVIN's and LIBERO's."""

import numpy as np

SPANS = [(100, 108), (104, 115)]
LIBERO_TASKS = {
    "KITCHEN_SCENE10_close_the_top_drawer": "close the top drawer",
    "put_the_bowl_on_the_plate": "put the bowl on the plate",
}


def write_calvin(folder, spans=SPANS):
    """Returns each step's arrays by number."""
    rng = np.random.default_rng(0)
    (folder / "lang_annotations").mkdir(parents=True)
    steps = {}
    for number in range(100, 116):
        steps[number] = {
            "rgb_static": rng.integers(256, size=(20, 20, 3), dtype=np.uint8),
            "rgb_gripper": rng.integers(256, size=(8, 8, 3), dtype=np.uint8),
            **{name: rng.normal(size=7) for name in ("actions", "rel_actions")},
            "robot_obs": rng.normal(size=15),
            "scene_obs": rng.normal(size=24),
        }
        np.savez_compressed(folder / f"episode_{number:07d}.npz", **steps[number])
    language = {
        "ann": ["open the drawer", np.str_("turn on the led")],
        "task": ["open_drawer", "turn_on_led"],
        "emb": rng.normal(size=(2, 1, 384)).astype(np.float32),
    }
    annotations = {"language": language, "info": {"episodes": [], "indx": spans}}
    np.save(folder / "lang_annotations" / "auto_lang_ann.npy", annotations)
    return steps


def write_libero(folder, demos=11):
    """Returns each demonstration's arrays, in order."""
    import h5py

    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    written = []
    for task in LIBERO_TASKS:
        with h5py.File(folder / f"{task}_demo.hdf5", "w") as file:
            for number in range(demos):
                steps = 3 + number
                arrays = {
                    "actions": rng.normal(size=(steps, 7)),
                    "obs/agentview_rgb": rng.integers(256, size=(steps, 6, 6, 3), dtype=np.uint8),
                    "obs/eye_in_hand_rgb": rng.integers(256, size=(steps, 6, 6, 3), dtype=np.uint8),
                    "obs/ee_states": rng.normal(size=(steps, 6)),
                    "obs/gripper_states": rng.normal(size=(steps, 2)),
                }
                demo = file.create_group(f"data/demo_{number}")
                demo.update(arrays)
                demo.attrs["num_samples"] = steps
                written.append(arrays)
    return written
