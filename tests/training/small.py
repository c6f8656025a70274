"""A recipe that trains in a moment, and ways to look at what it gives."""

from safetensors.numpy import load_file

from udvla_policies.udvla.training.trainer import UdvlaTrainer

RECIPE = {
    "steps": 6,
    "batch": 8,
    "stored_as": "float32",
    "model": {"layers": 2, "width": 16, "heads": 2, "mlp": 32},
    "images": {"patch": 16, "codes": 8},
    "optimizer": {"kind": "muon", "rate": 0.006, "warmup_steps": 2},
}


def trainer(data, out, seed=0, **changes):
    recipe = {name: value for name, value in (RECIPE | changes).items() if value is not None}
    return UdvlaTrainer(recipe, data, seed, out)


def train(data, out, **changes):
    trainer(data, out, **changes).run()
    return weights(out)


def weights(folder):
    return load_file(folder / "model.safetensors")


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max(abs(first[name] - second[name]).max() for name in first)
