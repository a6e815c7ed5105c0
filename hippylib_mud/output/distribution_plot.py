"""The picture of a prediction."""

from itertools import islice

import numpy as np
import scipy.special
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..core.inputs import Floats, as_vector
from ..prediction.prediction import Prediction
from .drawing import drawing
from .figures import COLORS, FilePath, finish, panels

MOST_PANELS = 4
SCORES = np.linspace(-3.25, 3.25, 53)
PERCENTS = (0.1, 1, 5, 20, 50, 80, 95, 99, 99.9)


def plot_distribution(
    prediction: Prediction, path: FilePath | None = None, measured: ArrayLike | None = None, label: str = "value"
) -> Figure:
    """The share of the population below each value, with its interval, on the scale where a normal one is straight.

    `measured` are real values of a single quantity, to be drawn on top. `label` is for one with no name. Collective.
    """
    with drawing(prediction.comm):
        parts = list(islice(prediction.iterate_scalars(), MOST_PANELS + 1))
        if len(parts) > (MOST_PANELS if measured is None else 1):
            raise ValueError("This prediction has too many entries for one picture. Choose by prediction[key].")
        figure, row = panels(len(parts), width=5.2, height=4)
        for axes, part in zip(row, parts, strict=True):
            _draw(axes, part, None if measured is None else as_vector(measured, "measured"))
            axes.set_xlabel(part.name or label, parse_math=False)
        row[0].set_ylabel("share of the population below, in percent")
        row[0].legend(loc="upper left")
        return finish(figure, path, prediction.comm.rank)


def _draw(axes: Axes, prediction: Prediction, measured: Floats | None) -> None:
    quantiles = [prediction.quantile(probability) for probability in scipy.special.ndtr(SCORES)]
    values, lows, highs = np.ma.masked_invalid([(q.value, q.low, q.high) for q in quantiles]).T
    label = f"{prediction.confidence:.0%} interval"
    axes.fill_betweenx(SCORES, lows, highs, color=COLORS["updated"], alpha=0.2, linewidth=0, label=label)
    axes.plot(values, SCORES, color=COLORS["updated"], label="predicted")
    if measured is not None:
        scores = scipy.special.ndtri((np.arange(len(measured)) + 0.625) / (len(measured) + 0.25))
        axes.plot(np.sort(measured), scores, ".", color=COLORS["observed"], markersize=4, label="measured")
    axes.set_yticks(scipy.special.ndtri(np.array(PERCENTS) / 100), [f"{percent:g}" for percent in PERCENTS])
    axes.set_ylim(-3.25, 3.25)
    axes.locator_params(axis="x", nbins=6)
    axes.grid(alpha=0.3)
