"""One map's outputs at the samples, and the pair of densities whose ratio updates them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.inputs import Floats
from .density import Density, estimate_density, estimate_straightened
from .straightening import Straightening

_ROWS_TO_HALVE = 20  # for each column. Halves of fewer give erratic estimates, and all of them give one kernel or two.


@dataclass(frozen=True)
class Ratio:
    """r = π_obs / π_pred for the map with outputs `qoi`."""

    qoi: Floats
    observed: Density
    predicted: Density
    ceiling: float = np.inf
    """The greatest value of log r."""

    def log(self, outputs: Floats) -> Floats:
        """log r at each row; −∞ where either density is zero."""
        observed, predicted = self.observed.logpdf(outputs), self.predicted.logpdf(outputs)
        logs = np.subtract(observed, predicted, out=np.full(len(outputs), -np.inf), where=predicted > -np.inf)
        return np.minimum(logs, self.ceiling)


class Prediction:
    """The predicted density of `qoi`, in the coordinates that suit each observed density. Nothing is fitted twice."""

    def __init__(self, qoi: Floats, weights: Floats, parameters: int, supplied: Density | None) -> None:
        self.qoi, self.weights, self.supplied = qoi, weights, supplied
        self._parameters = parameters
        self._evaluated: dict[object, tuple[Density, Floats]] = {}

    def against(self, observed: Density) -> tuple[Ratio, Floats]:
        """The ratio for that observed density, and log π_pred at each sample."""
        observed = self._along_the_sheet(observed)
        key = None if self.supplied else (observed.straightening or None, observed.on_simplex)
        if key not in self._evaluated:
            predicted = self.supplied or self.estimate(observed, self.weights)
            logs = predicted.logpdf(self.qoi)
            impossible = np.isneginf(logs) & (self.weights > 0)
            if impossible.any():
                raise ValueError(
                    f"predicted is zero at qoi[{impossible.argmax()}], so it is not the density of these "
                    "outputs. Correct it, or leave it out to have it estimated."
                )
            self._evaluated[key] = predicted, logs
        predicted, logs = self._evaluated[key]
        return Ratio(self.qoi, observed, predicted), logs

    def estimate(self, observed: Density, weights: Floats) -> Density:
        """The density of the outputs under `weights`, in the coordinates of `observed`."""
        if observed.straightening:
            predicted = estimate_straightened(self.qoi, weights, "qoi", observed.straightening)
        elif observed.on_simplex:
            predicted = estimate_density(self.qoi[:, :-1], weights, "qoi").with_last_fraction()
        else:
            predicted = estimate_density(self.qoi, weights, "qoi")
        outputs = self.qoi.shape[1] - observed.on_simplex
        if outputs > self._parameters:
            raise ValueError(
                f"qoi has {outputs} outputs of {self._parameters} parameter(s), so they lie on a surface and "
                f"have no density. Keep at most {self._parameters}, or combine them with principal_components. "
                "If the model has other random inputs, add them to samples."
            )
        return predicted

    def _along_the_sheet(self, observed: Density) -> Density:
        """Our estimate from measurements, made again where the outputs' sheet is flat if it fits them better there."""
        if observed.data is None or not observed.estimated or observed.straightening or not self._straightening:
            return observed
        table, shares = observed.data
        if _held_out_score(self._straightening(table), shares) < _held_out_score(table, shares):
            return observed
        return replace(estimate_straightened(table, shares, observed.name, self._straightening), labels=observed.labels)

    @cached_property
    def _straightening(self) -> Straightening:
        return Straightening(self.qoi[self.weights > 0])


def _held_out_score(table: Floats, shares: Floats) -> float:
    """How well an estimate from each half of the rows predicts the other half; −∞ if there is no estimate.

    Judged on its own rows, the estimate with more kernels would win, and that is the one in the worse coordinates.
    """
    half = np.random.default_rng(0).permutation(len(table)) % 2 == 0
    whole = half | ~half
    folds = [(half, ~half), (~half, half)] if len(table) >= _ROWS_TO_HALVE * table.shape[1] else [(whole, whole)]
    try:
        fits = [(estimate_density(table[seen], shares[seen]), judged) for seen, judged in folds]
    except ValueError:
        return -np.inf
    return float(sum(shares[rows] @ fit.logpdf(table[rows]) for fit, rows in fits))
