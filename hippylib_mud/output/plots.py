"""Pictures of a result. Each function is collective and returns its figure; rank 0 writes it if there is a path."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..population.comparison import TableConsistency
from ..sampling.consistency import Consistency
from .drawing import drawing
from .figures import COLORS, FilePath, finish, panels
from .findings import Findings

Check = Consistency | TableConsistency

MOST_NAMES = 30  # that fit along an axis
_BAND: dict[str, Any] = {"color": COLORS["initial"], "alpha": 0.2, "linewidth": 0}
_CHECK_COLORS = [COLORS[name] for name in ("updated", "other", "posterior")]


def plot_spectrum(result: Findings, path: FilePath | None = None) -> Figure:
    """The singular values, with the cut between kept and dropped."""
    with drawing(result.everyone):
        figure, (axes,) = panels(1, width=5.5)
        sigma, rank = result.spectrum, result.rank
        index = np.arange(1, len(sigma) + 1)
        axes.plot(index[:rank], sigma[:rank], ".", color=COLORS["updated"], label=f"{rank} kept")
        axes.plot(
            index[rank:], sigma[rank:], ".", color=COLORS["initial"], label="dropped" if len(sigma) > rank else None
        )
        axes.axhline(1, color=COLORS["observed"], linewidth=0.8, label="σ = 1")
        axes.axvline(rank + 0.5, color=COLORS["observed"], linewidth=0.8, linestyle="--", label="cut")
        axes.set(yscale="log", xlabel="direction", ylabel="σ = predicted spread / observed spread")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], min(1e-3, sigma[:rank].min(initial=1) / 2)))
        axes.legend()
        return finish(figure, path, result.everyone.rank)


def plot_predictions(result: Findings, path: FilePath | None = None) -> Figure:
    """The observed mean against the data at the MUD and MAP points, and their differences."""
    if not result.data:
        raise ValueError("This result has no list of data to plot: its misfit is a field, or is the model's own.")
    with drawing(result.everyone):
        figure, (values, errors) = panels(2)
        observed, deviation = result.data["observed"], result.data["deviation"]
        values.axline((np.nanmin(observed), np.nanmin(observed)), slope=1, color=COLORS["observed"], linewidth=0.8)
        errors.axhspan(-1, 1, color=COLORS["initial"], alpha=0.15, linewidth=0)
        for point, color, marker in [("map", COLORS["posterior"], "x"), ("mud", COLORS["updated"], ".")]:
            values.plot(observed, result.data[point], marker, color=color, markersize=5, label=point.upper())
            errors.plot(observed, (result.data[point] - observed) / deviation, marker, color=color, markersize=5)
        values.set(xlabel="observed", ylabel="predicted")
        errors.set(xlabel="observed", ylabel="(predicted − observed) / observed sd")
        values.legend()
        return finish(figure, path, result.everyone.rank)


def plot_consistency(checks: Check | Mapping[str, Check], path: FilePath | None = None) -> Figure:
    """How an ensemble's data compare with what was observed, for one check or several named ones.

    A band is what sampling error explains, for the first check.
    """
    named: Mapping[str, Any] = checks if isinstance(checks, Mapping) else {"samples": checks}
    first = next(iter(named.values()))
    with drawing(first.comm):
        return finish(
            (_against_density if isinstance(first, Consistency) else _against_table)(named), path, first.comm.rank
        )


def _against_density(checks: Mapping[str, Consistency]) -> Figure:
    """The mean and the spread in each kept direction."""
    figure, (means, spreads) = panels(2)
    mean, low, high = next(iter(checks.values())).limits
    means.axhspan(-mean, mean, **_BAND)
    spreads.axhspan(low, high, **_BAND, label="observed, with sampling error")
    for (name, check), color in zip(checks.items(), cycle(_CHECK_COLORS)):
        index = np.arange(1, len(check.mean) + 1)
        means.plot(index, check.mean, ".", color=color)
        spreads.plot(index, check.spread, ".", color=color, label=name)
    means.set(xlabel="kept direction", ylabel="mean / observed sd")
    spreads.set(xlabel="kept direction", ylabel="spread / observed sd", ylim=(0, None))
    spreads.legend()
    return figure


def _against_table(checks: Mapping[str, TableConsistency]) -> Figure:
    """The spread at each sensor and in each leading mode, and the shape of the first mode."""
    figure, (sensors, modes, shape) = panels(3)
    first = next(iter(checks.values()))
    sensors.axhspan(*first.sensor_limits, **_BAND)
    index = np.arange(1, len(first.mode_limits) + 1)
    modes.bar(index, first.mode_limits - 1 / first.mode_limits, 1, 1 / first.mode_limits, **_BAND)
    for (name, check), color in zip(checks.items(), cycle(_CHECK_COLORS)):
        sensors.plot(check.sensor_spread, ".", color=color, markersize=4)
        modes.plot(np.arange(1, len(check.mode_spread) + 1), check.mode_spread, "o", color=color)
        table = check.table_scores[:, 0]
        for scores, style in [(table, COLORS["observed"])] * (check is first) + [(check.scores[:, 0], color)]:
            ordered = np.sort(scores - table.mean()) / table.std()
            label = "table" if scores is table else name
            shape.step(ordered, np.linspace(0, 1, len(ordered) + 1)[1:], where="post", color=style, label=label)
    for axes, label in [(sensors, "reading"), (modes, "leading mode")]:
        axes.axhline(1, color=COLORS["observed"], linewidth=0.8)
        axes.set(xlabel=label, ylabel="spread / the table's", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if (names := first.sensor_names) != [str(j) for j in range(len(names))]:
        step = -(-len(names) // MOST_NAMES)
        sensors.set_xticks(range(0, len(names), step), names[::step], rotation=90, fontsize="x-small", parse_math=False)
    shape.set(xlabel="first mode, in the table's sd", ylabel="share of specimens below")
    shape.legend()
    return figure
