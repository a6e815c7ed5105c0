"""Pictures of a `DensityProblem`. Needs no FEniCS."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.inputs import Floats
from ..core.labels import Labels, find
from ..tables.density import Density
from ..tables.density_problem import DensityProblem
from ..tables.rows import effective_size
from .figures import COLORS, FilePath, finish, panels

type Columns = Sequence[int | str] | None
MAX_PANELS = 8
_SHOWN = 4  # columns, unless the user chooses them
_POINTS = 3000  # of each kind in a scatter plot


def plot_push_forward(problem: DensityProblem, path: FilePath | None = None, outputs: Columns = None) -> Figure:
    """The observed and predicted densities, and the updated push-forward, one panel for each output.

    The last is a histogram of the reweighted samples, so its match with the observed curve is a
    real check. If predictability fails it is left out, and the rest shows why.
    """
    chosen = _choose(outputs, problem.output_names, problem.qoi.shape[1], "Q")
    figure, axes = panels(len(chosen), width=5.6 if len(chosen) == 1 else 4.2)
    for ax, (column, label) in zip(axes, chosen, strict=True):
        values = problem.qoi[:, column]
        spans = [_span(values, problem.weights)]
        _histogram(ax, values, problem.weights, "predicted")
        if problem.answerable:
            spans.append(_span(values, problem.updated_weights))
            _histogram(ax, values, problem.updated_weights, "updated", "updated push-forward")
        if problem.observed.draws is not None:
            spans.append(_span(problem.observed.draws[:, column]))
        _observed_curve(ax, problem.observed, column, spans)
        ax.set(xlabel=label, xlim=_view(spans))
    if fault := problem.predictability.fault:
        figure.suptitle(f"Predictability fails: {fault.split('. ')[0]}", color=COLORS["posterior"], wrap=True)
    return _finish_densities(figure, axes, path)


def plot_marginals(problem: DensityProblem, path: FilePath | None = None, parameters: Columns = None) -> Figure:
    """The initial and updated marginals, one panel for each parameter; by default the first four."""
    chosen = _choose(parameters, problem.parameter_names, problem.samples.shape[1], "λ")
    figure, axes = panels(len(chosen), width=3.4 if len(chosen) > 2 else 4.2)
    for ax, (column, label) in zip(axes, chosen, strict=True):
        _histogram(ax, problem.samples[:, column], problem.weights, "initial")
        _histogram(ax, problem.samples[:, column], problem.updated_weights, "updated")
        ax.set_xlabel(label)
    return _finish_densities(figure, axes, path)


def plot_scatter(problem: DensityProblem, path: FilePath | None = None, parameters: Columns = (0, 1)) -> Figure:
    """Draws from the initial and updated densities in the plane of two parameters."""
    chosen = _choose(parameters, problem.parameter_names, problem.samples.shape[1], "λ")
    if len(chosen) != 2:
        raise ValueError(f"A scatter plot needs two parameters, not {len(chosen)}.")
    (x, x_label), (y, y_label) = chosen
    figure, (ax,) = panels(1, width=5.2, height=4.4)
    rng = np.random.default_rng(0)
    for kind, weights in (("initial", problem.weights), ("updated", problem.updated_weights)):
        count = min(_POINTS, int(1 / weights.max()))  # as many as rejection sampling would give
        points = problem.samples[rng.choice(len(weights), count, p=weights)]
        ax.scatter(points[:, x], points[:, y], s=6, color=COLORS[kind], alpha=0.6, linewidths=0, label=kind)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, markerscale=3)
    return finish(figure, path)


def _choose(wanted: Columns, names: list[str] | None, count: int, symbol: str) -> list[tuple[int, str]]:
    """The index and label of each column asked for, by its number or its name in a data frame."""
    labels = names or ([symbol] if count == 1 else [f"{symbol}$_{{{i + 1}}}$" for i in range(count)])
    if wanted is None:
        wanted = range(min(count, _SHOWN))
    chosen = []
    for key in [wanted] if isinstance(wanted, int | str) else wanted:
        index = find(key, Labels(list(labels), "the columns")) if isinstance(key, str) else key
        if index is None or index not in range(count):
            named = f"a name that occurs once in {names}, or " if names else ""
            raise ValueError(f"There is no column {key!r}. Give {named}a number from 0 to {count - 1}.")
        chosen.append((index, labels[index]))
    if not 0 < len(chosen) <= MAX_PANELS:
        raise ValueError(f"Choose between 1 and {MAX_PANELS} columns for one figure, not {len(chosen)}.")
    return chosen


def _span(values: Floats, weights: Floats | None = None) -> tuple[float, float]:
    """The range of the values, less any far tail that would flatten the picture."""
    low, left, right, high = np.quantile(values, [1e-4, 0.05, 0.95, 1 - 1e-4], weights=weights, method="inverted_cdf")
    return max(low, 2 * left - right), min(high, 2 * right - left)


def _view(spans: list[tuple[float, float]]) -> tuple[float, float]:
    """Everything, unless the last span would then be a sliver."""
    low, high = spans[-1]
    if len(spans) < 3:  # no update to zoom in on
        return float(np.min(spans)), float(np.max(spans))
    return max(np.min(spans), low - 5 * (high - low)), min(np.max(spans), high + 5 * (high - low))


def _histogram(ax: Axes, values: Floats, weights: Floats, kind: str, label: str | None = None) -> None:
    bins = int(np.clip(2 * effective_size(weights) ** (1 / 3), 6, 60))
    masses, edges = np.histogram(values, bins, _span(values, weights), weights=weights)
    ax.stairs(masses / np.diff(edges), edges, fill=True, color=COLORS[kind], alpha=0.5, label=label or kind)


def _observed_curve(ax: Axes, observed: Density, column: int, spans: list[tuple[float, float]]) -> None:
    """The density itself for one output; for several, a marginal from its draws, if it has any."""
    if observed.dimension == 1:
        grid = np.unique([np.linspace(*span, 300) for span in [*spans, _view(spans)]])
        ax.plot(grid, observed.pdf(grid), color=COLORS["observed"], label="observed")
    elif observed.draws is not None:
        heights, edges = np.histogram(observed.draws[:, column], 24, spans[-1], density=True)
        ax.plot((edges[1:] + edges[:-1]) / 2, heights, color=COLORS["observed"], label="observed")


def _finish_densities(figure: Figure, axes: list[Axes], path: FilePath | None) -> Figure:
    axes[0].set_ylabel("density")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return finish(figure, path)
