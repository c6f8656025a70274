"""The loss of a finished training, as a table and a plot."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from udvla_policies.udvla.training.resuming import Losses

_POINTS = 200


def write_curves(folder: Path, losses: Losses) -> None:
    table = np.column_stack([np.arange(1, len(losses) + 1), losses])
    header = "step,image_loss,action_loss"
    np.savetxt(
        folder / "loss.csv", table, fmt=("%d", "%.4f", "%.4f"), delimiter=",", header=header, comments=""
    )
    steps, *curves = np.transpose(
        [rows.mean(axis=0) for rows in np.array_split(table, min(_POINTS, len(table)))]
    )
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "cross-entropy (nats)"})
    for label, curve in zip(("image", "action"), curves, strict=True):
        if curve.any():
            axes.plot(steps, curve, label=label)
    axes.legend()
    figure.savefig(folder / "loss.png")
