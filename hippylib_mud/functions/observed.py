"""The observed density of a function's outputs."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..core.covariance import Covariance
from ..core.inputs import Floats, as_vector
from ..core.labels import Labels, align_vector, entry_labels, leading, row_labels
from ..core.protocols import Data, State
from ..population.sheet import pair_with_times
from ..population.table import Population


class FunctionData(Data):
    """A Gaussian density of data that are a state's whole solution. `labels` name them, if the user has."""

    table: Floats | None = None
    shape: tuple[int, ...] | None = None
    """That of a row of a `Population`'s table, which the function may return as it is."""
    has_discarded_labels = False
    """Whether the order of the data matters, and their SciPy distribution would have discarded any labels."""

    def __init__(self, mean: Floats, covariance: Covariance, labels: Labels | None = None) -> None:
        self.observed, self.covariance, self.labels = mean, covariance, labels
        self.variances, self.correlated = covariance.variances, covariance.correlated

    @property
    def sensor_names(self) -> list[Hashable] | None:
        return None if self.labels is None or self.labels.default else self.labels.names

    def predict(self, state: State) -> Floats:
        return state.solution

    def whiten(self, block: Floats) -> Floats:
        return self.covariance.whiten(block)

    def color(self, block: Floats) -> Floats:
        return self.covariance.color(block)


def observed_data(observed: Any) -> FunctionData:
    if isinstance(observed, Population):
        return _table_data(observed)
    mean, covariance, labels = _normal(observed)
    data = FunctionData(mean, Covariance(covariance, len(mean), "The covariance of observed"), labels)
    # Only the classic frozen distributions, which have `args`, retain their parameters as given.
    if hasattr(observed, "logpdf") and not hasattr(observed, "args"):
        data.has_discarded_labels = not _is_exchangeable(mean, covariance)
    return data


def _is_exchangeable(mean: Floats, covariance: Floats) -> bool:
    """Return whether every permutation of the variables gives the same normal distribution."""
    parts = [mean, covariance]
    if covariance.ndim == 2:
        parts = [mean, covariance.diagonal(), covariance[~np.eye(len(mean), dtype=bool)]]
    return all((part == part[:1]).all() for part in parts)


def _table_data(population: Population) -> FunctionData:
    (B, times, sheet, _), *others = population.experiments
    if others or B is not None:
        raise ValueError(
            "A FunctionModel's function gives the readings itself: give mud.Population one table and no B."
        )
    size = population.readings.values.shape[1]
    labels = sheet.columns
    if times is not None:
        labels = pair_with_times(times.tolist(), labels.names) if labels and not labels.default else None
    data = FunctionData(np.zeros(size), Covariance(1.0, size), labels)
    data.readings, data.shape = population.readings, sheet.shape
    return data


def _normal(observed: Any) -> tuple[Floats, Floats, Labels | None]:
    """The mean, the covariance and the labels. SciPy's distributions share no class, nor export their own."""
    kind = type(observed).__name__
    if kind == "multivariate_normal_frozen":
        return as_vector(observed.mean, "The mean of observed"), observed.cov_object.covariance, None
    # `X * scale + loc` stores X in an attribute that has no public accessor.
    base = observed._dist if kind == "ShiftedScaledDistribution" else observed
    if type(base).__name__ in ("Normal", "StandardNormal"):
        return _independent(observed.mean(), observed.standard_deviation())
    family = getattr(getattr(observed, "dist", None), "name", None)
    if family == "norm":
        return _independent(*observed.args, **observed.kwds)
    parts = _listed(observed)
    if parts and all(hasattr(part, "logpdf") for part in parts):
        means, variances, _ = zip(*map(_normal, parts), strict=True)
        if any(len(mean) > 1 for mean in means):
            raise ValueError(
                "observed must list one distribution for each datum, but one is of several data. Arithmetic between a "
                "series and a distribution gives such a list: use scipy.stats.norm(means, deviations) instead."
            )
        return np.concatenate(means), np.concatenate(variances, axis=None), row_labels(observed, "observed")
    actual = f"scipy.stats.{family}" if family else f"a {type(base).__name__}"
    raise ValueError(
        "observed must be a normal distribution, such as scipy.stats.norm(means, deviations) or "
        f"scipy.stats.multivariate_normal(mean, covariance), not {actual}. "
        "Give a table of specimens as mud.Population(table). mud.DensityProblem takes any density."
    )


def _listed(observed: Any) -> list:
    if isinstance(observed, Mapping):
        return list(observed.values())
    return list(observed) if np.iterable(observed) else []


def _independent(loc: Any = 0.0, scale: Any = 1.0) -> tuple[Floats, Floats, Labels | None]:
    names = "the loc of observed", "the scale of observed"
    labels = leading(entry_labels(loc, names[0]), entry_labels(scale, names[1]))
    mean, deviation = (
        as_vector(align_vector(values, name, labels), name) for values, name in zip((loc, scale), names, strict=True)
    )
    size = max(mean.size, deviation.size)
    if not size or {mean.size, deviation.size} - {1, size}:
        raise ValueError(f"observed has {mean.size} means and {deviation.size} standard deviations.")
    if (deviation <= 0).any():
        raise ValueError(f"The standard deviations of observed must be positive, but one is {deviation.min():g}.")
    return np.broadcast_to(mean, size).copy(), np.broadcast_to(deviation**2, size), labels
