"""The picture of a choice of sensors."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ..core.axes import axis_order
from ..core.inputs import Floats, as_floats
from ..core.labels import column_labels
from ..design.design import Design
from .drawing import drawing
from .figures import COLORS, FilePath, finish, panels


def plot_design(design: Design, path: FilePath | None = None, points: ArrayLike | None = None) -> Figure:
    """What the sensors achieve as they are added, and where they lie among the candidates. Collective.

    `points` has a position for each candidate; of three coordinates, the two that vary most are drawn.
    """
    with drawing(design.comm):
        places, names = _places(points, len(design.single_gains))
        figure, (progress, where) = panels(2, width=4.8)
        figure.set_layout_engine("constrained")  # or a long strip would flatten both panels
        values = np.cumsum([0, *design.gains]) if design.std is None else design.std
        progress.plot(values, "o-", color=COLORS["updated"])
        label = "information gained (nats)" if design.std is None else "sd left in the goal"
        progress.set(xlabel="sensors added", ylabel=label, ylim=(0, None))
        progress.xaxis.set_major_locator(MaxNLocator(integer=True))

        gains, gain = design.single_gains, "nats from one sensor alone"
        if design.std is not None:
            gains, gain = gains / design.std[0] ** 2, "share of the variance that one sensor removes"
        size = np.clip(12_000 / len(places), 2, 40)
        if len(names) == 2:
            dots = where.scatter(places[:, 0], places[:, 1], c=gains, s=size, cmap="Blues", linewidths=0)
            figure.colorbar(dots, ax=where, label=gain, location="bottom", shrink=0.8, aspect=30)
            where.set(xlabel=names[0], ylabel=names[1], aspect="equal", facecolor="0.85")
        else:
            places = np.column_stack([places, gains])
            where.scatter(places[:, 0], places[:, 1], s=size / 2, color=COLORS["initial"], linewidths=0)
            where.set(xlabel=names[0], ylabel=gain)
        _mark(where, places, design)
        return finish(figure, path, design.comm.rank)


def _places(points: ArrayLike | None, count: int) -> tuple[Floats, list[str]]:
    """One or two coordinates of each candidate, and their names."""
    if points is None:
        return np.arange(count, dtype=float)[:, None], ["candidate"]
    table = as_floats(points, "points")
    if table.shape not in [(count,), (count, 1), (count, 2), (count, 3)]:
        raise ValueError(f"points must have a row for each of the {count} candidates, but has shape {table.shape}.")
    columns = column_labels(points, "points")
    table = table[:, axis_order(columns)] if columns else table.reshape(count, -1)
    extents = np.ptp(table, axis=0)
    drawn = np.sort(np.argsort(-extents, kind="stable")[: np.clip(np.count_nonzero(extents), 1, 2)])
    return table[:, drawn], ["xyz"[axis] for axis in drawn]


def _mark(axes: Axes, places: Floats, design: Design) -> None:
    if len(design.fixed):
        axes.plot(*places[design.fixed].T, "s", color=COLORS["observed"], label="fixed", clip_on=False)
    chosen = places[design.indices]
    axes.plot(*chosen.T, "o", color=COLORS["posterior"], ms=12, mec="white", label="chosen, in order", clip_on=False)
    for number, place in enumerate(chosen, start=1):
        axes.annotate(str(number), place, ha="center", va="center_baseline", color="white", fontsize=8)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
