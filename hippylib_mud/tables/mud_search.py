"""The MUD point from samples: the best sample where they lie close together, and a point between them elsewhere.

In ten parameters the best of 50,000 samples is over a standard deviation from the peak. So the model is replaced by
a polynomial through the samples, and the updated density is maximized with that. The answer is given only if the
polynomial predicts samples that it has not seen, and a second search from other samples finds as high a point.

Errors here are in standard deviations of the updated density, over all parameters together.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.special
from numpy.typing import NDArray

from ..core.inputs import Floats
from .ascent import Objective, climb
from .diagnostics import PredictabilityError
from .initial_density import InitialDensity
from .prediction import Prediction, Ratio
from .rows import even_draws
from .surrogate import Surrogate

MAX_ERROR = 0.5
_FEW = 2  # dimensions, in which the best sample always serves
_TRAINING = 4000  # samples in each polynomial
_WIDE_SHARE = 0.2  # of them follow the initial density, so that the polynomial invents no peak far from the update
_ACCURACY = 0.003  # at which a polynomial stops growing
_STARTS = 4  # best samples from which to climb, besides the updated mean


class _Unresolved(Exception):
    """Why the search has no answer, and the way out."""


def spacing(updated: Floats, dimension: int) -> float:
    """The radius around the peak of a Gaussian update in which one sample is expected."""
    count = 1 / (updated @ updated)
    return float(np.sqrt(2) * np.exp((scipy.special.gammaln(dimension / 2 + 1) - np.log(count)) / dimension))


@dataclass(frozen=True)
class MudSearch:
    """The maximizer of π_init times all the `ratios`, the last of which comes from `prediction`."""

    initial: InitialDensity
    ratios: tuple[Ratio, ...]
    prediction: Prediction
    updated: Floats
    """The samples' weights under the updated density."""
    log_ratios: Floats
    """The sum over all the ratios, at each sample."""

    def ranking(self) -> NDArray[np.intp]:
        """The rows of the samples, from the greatest updated density down."""
        rows = np.flatnonzero(self.updated)
        return rows[np.argsort(-(self.log_ratios[rows] + self.initial.logs[rows]), kind="stable")]

    @property
    def best_sample_serves(self) -> bool:
        """Whether the best sample is near the peak."""
        return self._dimension <= _FEW or spacing(self.updated, self._dimension) <= MAX_ERROR

    def point(self) -> Floats:
        """The MUD point, or a `PredictabilityError` if the samples cannot locate it."""
        ranking = self.ranking()
        if self._dimension > _FEW:
            try:
                return self.initial.complete(self._search(ranking[:_STARTS])[None])[0]
            except _Unresolved as reason:
                if not self.best_sample_serves:
                    raise PredictabilityError(
                        f"The samples cannot locate the MUD point in {self.initial.free.shape[1]} parameters: the "
                        f"best one is about {spacing(self.updated, self._dimension):.2g} standard deviations from "
                        f"it, and {reason} mean() and resample() are not affected."
                    ) from None
        return self.initial.samples[ranking[0]].copy()

    @property
    def _maps(self) -> list[Floats]:
        """Each table of outputs once, however many sweeps have used it."""
        return list({id(ratio.qoi): ratio.qoi for ratio in self.ratios}.values())

    @property
    def _dimension(self) -> int:
        """The directions in which the peak must be found. Under a flat initial density, only the outputs count."""
        parameters = self.initial.free.shape[1]
        return min(parameters, sum(qoi.shape[1] for qoi in self._maps)) if self.initial.flat else parameters

    @property
    def _box(self) -> tuple[Floats, Floats]:
        counted = self.initial.free[self.initial.weights > 0]
        return counted.min(axis=0), counted.max(axis=0)

    def _search(self, best_rows: NDArray[np.intp]) -> Floats:
        log_initial = self.initial.between_samples()
        if log_initial is None:
            raise _Unresolved("the initial density, being neither uniform nor Gaussian, is unknown. Pass initial=.")
        free, box = self.initial.free, self._box
        mean = self.updated @ free
        scale = np.sqrt(self.updated @ (free - mean) ** 2)
        half = np.random.default_rng(0).permutation(len(free)) % 2 == 0
        if not (scale.all() and self.updated[half].any() and self.updated[~half].any()):
            raise _Unresolved("too few samples carry the update. Add samples.")

        models, misfit = self._fit(half)
        objective = _log_updated(log_initial, self.ratios, models)
        # On a ridge the first start is kept, so the answer is the one nearest the mean.
        ends = [climb(objective, start, box, scale) for start in (np.clip(mean, *box), *free[best_rows])]
        heights = objective(np.array([end for end, _ in ends]))
        point, reached = ends[int(np.argmax(heights >= heights.max() - _ACCURACY))]
        if not reached or not np.isfinite(heights.max()) or self._beyond_the_outputs(point, models):
            raise _Unresolved("the updated density rises to an edge, or has no peak. Check the densities' tails.")

        second = _log_updated(log_initial, self._ratios_from(~half), self._fit(~half)[0])
        other, _ = climb(second, point, box, scale)
        # A Gaussian's logarithm falls by half the squared distance. Unlike distance, this also suits a ridge.
        pair = np.array([point, other])
        with np.errstate(invalid="ignore"):
            drop = min(np.ptp(objective(pair)), np.ptp(second(pair)))
        error = np.sqrt(misfit**2 + 2 * drop + self.initial.peak_error(point) ** 2)
        if not error <= MAX_ERROR:
            raise _Unresolved(
                f"a search between them is uncertain by {error:.2g}. Add samples, or pass initial= and predicted= "
                "if you know them."
            )
        return point

    def _fit(self, training: NDArray[np.bool_]) -> tuple[dict[int, Objective], float]:
        """A stand-in for each map from the `training` samples, and the largest error of one at the other samples."""
        free = self.initial.free
        emphasis = training * ((1 - _WIDE_SHARE) * self.updated + _WIDE_SHARE * self.initial.weights)
        rows = np.flatnonzero(emphasis)
        # Weighted draws without replacement, as the first arrivals of exponential clocks.
        arrivals = np.random.default_rng(1).exponential(size=len(rows)) / emphasis[rows]
        rows = rows[np.argsort(arrivals)[: max(_TRAINING, 2 * free.shape[1])]]
        unseen, shares = even_draws(~training * self.updated, _TRAINING)

        models, misfit, box = {}, 0.0, self._box
        for qoi in self._maps:
            models[id(qoi)], whitener = _stand_in(free[rows], qoi, rows, self.updated, box)
            errors = (models[id(qoi)](free[unseen]) - qoi[unseen]) @ whitener
            misfit = max(misfit, float(np.sqrt(shares @ (errors**2).sum(axis=1))))
        if not misfit <= MAX_ERROR:
            raise _Unresolved(
                f"a polynomial through them misses the outputs by {misfit:.2g} of their updated spread. Add "
                "samples, use fewer parameters, or give the model itself to solve()."
            )
        return models, misfit

    def _ratios_from(self, rows: NDArray[np.bool_]) -> tuple[Ratio, ...]:
        """The ratios with the last estimate made from those rows alone. It corrects the errors of earlier ones."""
        if self.prediction.supplied:
            return self.ratios
        *earlier, last = self.ratios
        try:
            predicted = self.prediction.estimate(last.observed, rows * self.prediction.weights)
        except ValueError:
            raise _Unresolved("too few samples are left to check a search between them. Add samples.") from None
        return (*earlier, replace(last, predicted=predicted))

    def _beyond_the_outputs(self, point: Floats, models: dict[int, Objective]) -> bool:
        """Whether the peak owes its height to a predicted density lower than at any sample, where none is known."""
        last = self.ratios[-1]
        lowest = last.predicted.logpdf(last.qoi[self.prediction.weights > 0]).min()
        return bool(last.predicted.logpdf(models[id(last.qoi)](point[None]))[0] < lowest - _ACCURACY)


def _stand_in(
    points: Floats, qoi: Floats, rows: NDArray[np.intp], updated: Floats, box: tuple[Floats, Floats]
) -> tuple[Objective, Floats]:
    """Polynomials for the outputs at `rows`, and the matrix that measures their error in the updated spread."""
    centered = (qoi - updated @ qoi) * np.sqrt(updated)[:, None]
    deviations = np.linalg.norm(centered, axis=0) + np.finfo(float).tiny
    _, sigma, axes = np.linalg.svd(centered / deviations, full_matrices=False)
    spans = sigma > 1e-9  # fractions that sum to one have a direction with no spread
    whitener = axes[spans].T / sigma[spans] / deviations[:, None]
    accuracies = _ACCURACY / np.linalg.norm(whitener, axis=1)
    parts = [Surrogate(points, values, accuracy, box) for values, accuracy in zip(qoi[rows].T, accuracies, strict=True)]
    return lambda points: np.column_stack([part(points) for part in parts]), whitener


def _log_updated(
    log_initial: Callable[[Floats], Floats], ratios: tuple[Ratio, ...], models: dict[int, Objective]
) -> Objective:
    def objective(points: Floats) -> Floats:
        outputs = {key: model(points) for key, model in models.items()}
        logs = np.array([log_initial(points), *(ratio.log(outputs[id(ratio.qoi)]) for ratio in ratios)])
        return np.where(np.isneginf(logs).any(axis=0), -np.inf, logs).sum(axis=0)

    return objective
