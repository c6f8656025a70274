"""What all plots share: their look, legend and files."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from udvla_bench.analysis.results import Estimate
from udvla_bench.core.errors import one_line

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
_MARKERS = "osD^vP*X<"
LEGEND_LENGTH = 32

_STYLE: Any = {
    "text.parse_math": False, "text.usetex": False, "font.size": 9, "axes.titlelocation": "left",
    "axes.titleweight": "bold", "axes.titlesize": 10, "axes.spines.top": False, "axes.spines.right": False,
    "axes.edgecolor": "#8a94a3", "axes.grid": True, "axes.axisbelow": True, "grid.color": "#e3e7ed",
    "legend.frameon": False, "legend.fontsize": 8, "svg.hashsalt": "udvla-bench", "pdf.fonttype": 42,
}  # fmt: skip


@dataclass(frozen=True)
class Plot:
    title: str
    canvas: Canvas

    def render(self, format: str) -> bytes:
        """As "svg", "png" or "pdf"."""
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        output = io.BytesIO()
        with styled():
            self.canvas.savefig(output, format=format, dpi=160, bbox_inches="tight", metadata=undated)
        return output.getvalue()

    def write(self, folder: Path, stem: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for format in ("png", "pdf"):
            (folder / f"{stem}.{format}").write_bytes(self.render(format))


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def look(index: int) -> dict[str, Any]:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 4.5,
    }


def add_legend(axes: Axes, labels: Sequence[str]) -> None:
    """To the right of the axes, for the series drawn with `look`."""
    handles = [axes.plot([], [], linestyle="", **look(index))[0] for index in range(len(labels))]
    texts = [shortened(label, LEGEND_LENGTH) for label in labels]
    axes.legend(handles, texts, loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0)


def with_errors(estimates: Sequence[Estimate], full: float) -> tuple[np.ndarray, np.ndarray]:
    """The means, and the lengths of their intervals' two arms, as `errorbar` takes them."""
    means, lows, highs = full * np.array([(each.mean, each.low, each.high) for each in estimates], float).T
    return means, np.abs([means - lows, highs - means])


def fit_costs(axes: Axes, values: Sequence[float]) -> None:
    """Make the x axis logarithmic where its values span more than a factor of four."""
    if min(values) > 0 and max(values) > 4 * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 100 * min(values) else (1,)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(x=0.08)


def shortened(text: str, length: int) -> str:
    """Long names differ at their ends, so the middle goes."""
    return one_line(text if len(text) <= length else f"{text[: length // 3]}…{text[-(2 * length // 3) :]}")
