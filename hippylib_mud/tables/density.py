"""A probability density, and its estimate from a table of samples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..core.containers import adapt_container
from ..core.inputs import Floats
from ..core.labels import Labels, align_table, align_vector, column_labels, positions, row_labels
from ..core.statistic_rows import omit_statistic_rows
from .local_likelihood import LocalLikelihood
from .mixture import Mixture
from .rows import as_table, as_weights, effective_size
from .straightening import Straightening

MAX_DIMENSION = 20  # of an estimated density
DRAWS = 4000
SIMPLEX_TOLERANCE = 1e-5  # on a sum of fractions, which may have been stored with six digits


@dataclass(frozen=True, repr=False)
class Density:
    """A probability density. Points are rows; with one variable a flat array will do."""

    name: str
    dimension: int
    _logpdf: Callable[[Floats], ArrayLike]
    draws: Floats | None = None
    """Equally likely points that show where the mass lies; None for a bare function."""
    labels: Labels | None = None
    """The names of the variables, by which labelled points are matched."""
    data: tuple[Floats, Floats] | None = None
    """The rows that it was fitted to, and their shares."""
    estimated: bool = False
    """Whether this package made that fit, and so may make it again in better coordinates."""
    straightening: Straightening | None = None
    """Those coordinates."""
    on_simplex: bool = False
    """Whether the variables sum to one, so that this is a density of all but the last."""

    def logpdf(self, points: ArrayLike) -> Floats:
        """log π at each point: −∞ where the density is zero, and never NaN."""
        points = adapt_container(points, "points")
        if self.dimension > 1 and np.ndim(points) < 2:  # one point
            points = align_vector(points, "points", self.labels)
        else:
            points = align_table(points, "points", columns=self.labels)
        table = as_table(points, "points", self.dimension)
        needs = f"{self.name} must give one density for each point of a {table.shape} table"
        try:
            logs = np.asarray(self._logpdf(table), dtype=float)
        except (TypeError, ValueError, IndexError) as error:
            raise ValueError(f"{needs}, all in one call, but it raised: {error}") from error
        if logs.size != len(table):
            raise ValueError(f"{needs}, but it gave shape {logs.shape}.")
        if np.isnan(logs).any():
            raise ValueError(
                f"{self.name} is negative or NaN at {table[np.isnan(logs).argmax()]}. Check its "
                "parameters, and that a function returns the density and not its logarithm."
            )
        return logs.ravel()

    def pdf(self, points: ArrayLike) -> Floats:
        """π at each point."""
        return np.exp(self.logpdf(points))

    def ordered(self, labels: Labels | None, name: str) -> Density:
        """The same density with its variables in the order of `labels`. Errors call it `name`."""
        order = positions(self.labels and Labels(self.labels.names, f"the variables of {name}"), labels)
        if order is None:
            return self
        return replace(
            self,
            _logpdf=partial(_on_selection, self._logpdf, list(np.argsort(order))),
            draws=None if self.draws is None else self.draws[:, order],
            labels=labels,
            data=self.data and (self.data[0][:, order], self.data[1]),
            straightening=None,
        )

    def with_last_fraction(self) -> Density:
        """The same density with one more variable, which brings the sum to one."""
        draws = None if self.draws is None else np.c_[self.draws, 1 - self.draws.sum(axis=1)]
        return Density(self.name, self.dimension + 1, partial(_on_simplex, self._logpdf), draws, on_simplex=True)

    def __repr__(self) -> str:
        return f"Density({self.name!r}, dimension={self.dimension})"


def estimate_density(values: ArrayLike, weights: ArrayLike | None = None, name: str = "values") -> Density:
    """A smooth density fitted to the rows of `values`, with nothing to tune, in time linear in their number.

    The result does not depend on the columns' units. It keeps a data frame's column names, and matches
    labelled points by them. Errors call the input `name`.
    """
    if weights is None:  # a row with a weight is a sample, whatever its label
        values = omit_statistic_rows(values, name)
    table = as_table(values, name)
    shares = as_weights(align_vector(weights, "weights", row_labels(values, name)), len(table))
    counted = shares > 0
    points, shares = np.ascontiguousarray(table[counted].T), shares[counted]
    _check_estimable(points, shares, name)

    rng = np.random.default_rng(0)
    draws = points.T[np.searchsorted(np.cumsum(shares)[:-1], rng.random(DRAWS))]
    fit = LocalLikelihood(points[0], shares) if len(points) == 1 else Mixture(points, shares, name)
    logpdf, labels = partial(on_columns, fit.logpdf), column_labels(values, name)
    return Density(name, len(points), logpdf, draws, labels, data=(points.T, shares), estimated=True)


def estimate_straightened(table: Floats, weights: Floats, name: str, straightening: Straightening) -> Density:
    """The density of the rows of `table`, estimated in the coordinates that `straightening` gives."""
    flat = estimate_density(straightening(table), weights, name)
    shares = as_weights(weights, len(table))
    draws = table[np.random.default_rng(0).choice(len(table), DRAWS, p=shares)]
    logpdf = partial(_on_straightened, flat.logpdf, straightening)
    return replace(flat, _logpdf=logpdf, draws=draws, data=(table, shares), straightening=straightening)


def _check_estimable(points: Floats, weights: Floats, name: str) -> None:
    dimension, size = len(points), effective_size(weights)
    if dimension > MAX_DIMENSION:
        raise ValueError(
            f"{name} has {dimension} columns, and a density can be estimated in at most {MAX_DIMENSION}. "
            "Rows must be samples. Reduce the columns, as principal_components does, or supply the density."
        )
    if size < dimension + 3.5:
        raise ValueError(
            f"{name} has only {size:.3g} effective rows, too few to estimate a density in {dimension} "
            f"variable(s). Give at least {dimension + 4}, or supply the density as a distribution."
        )
    for index, column in enumerate(points):
        label = f"Column {index} of {name}" if dimension > 1 else name
        if np.ptp(column) <= 1e-13 * np.abs(column).max():
            raise ValueError(f"{label} is constant at {column[0]:g}, so it has no density. Remove it, or let it vary.")
        if len(np.unique(column[:100])) < 5 and len(np.unique(column)) < 5:
            raise ValueError(
                f"{label} has fewer than 5 distinct values, so it has no density. Use a continuous quantity."
            )


def on_columns(logpdf: Callable[[Floats], Floats], table: Floats) -> Floats:
    """A function that takes points as columns, at the rows of `table`."""
    return logpdf(flat_if_single(table).T)


def flat_if_single(table: Floats) -> Floats:
    """A table of one column as a flat array, and any other as it is."""
    return table[:, 0] if table.shape[1] == 1 else table


def _on_selection(logpdf: Callable[[Floats], ArrayLike], columns: list[int], table: Floats) -> ArrayLike:
    return logpdf(table[:, columns])


def _on_straightened(logpdf: Callable[[Floats], Floats], straightening: Straightening, table: Floats) -> Floats:
    return logpdf(straightening(table))


def _on_simplex(logpdf: Callable[[Floats], ArrayLike], table: Floats) -> Floats:
    return np.where(np.abs(table.sum(axis=1) - 1) < SIMPLEX_TOLERANCE, logpdf(table[:, :-1]), -np.inf)
