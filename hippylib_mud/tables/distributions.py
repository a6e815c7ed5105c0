"""Every way to give a density, as a `Density`: a distribution, several independent ones, or a function."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import scipy.stats
from numpy.typing import ArrayLike

from ..core.inputs import Floats
from ..core.labels import (
    Labels,
    align_table,
    align_vector,
    column_labels,
    entry_labels,
    leading,
    positions,
    require_positional,
    row_labels,
)
from ..core.statistic_rows import omit_statistic_rows
from .density import DRAWS, SIMPLEX_TOLERANCE, Density, estimate_density, flat_if_single, on_columns
from .rows import as_table

DensityLike = Any  # whatever `as_density` takes; SciPy's distributions share no base class
_DIRICHLET = type(scipy.stats.dirichlet([1, 1]))  # SciPy does not export the class
_PROBE_COUNT = 100  # points at which a density is compared with its permutations


def as_density(density: DensityLike, name: str, dimension: int, labels: Labels | None = None) -> Density | None:
    """The density that `density` describes, with its variables in the order of `labels`; None if it is no density."""
    density = _owner(density)
    _check_dimension(density, name, dimension)
    if isinstance(density, Density):
        return density.ordered(labels, name)
    if isinstance(getattr(density, "dist", None), scipy.stats.rv_continuous):
        density, labels = _align_parameters(density, name, labels)
        return replace(_wrap_distribution(density, name, dimension), labels=labels)
    if hasattr(density, "logpdf"):
        wrapped = _wrap_distribution(density, name, dimension)
        is_scipy = type(density).__module__.startswith("scipy.")
        if is_scipy and labels and not labels.default and not _is_exchangeable(wrapped):
            require_positional(labels, name, "Otherwise give the table as a plain array in the distribution's order.")
        return wrapped
    if hasattr(density, "logpmf"):
        raise ValueError(f"{name} is a discrete distribution. Give a continuous one.")
    if hasattr(density, "score_samples"):  # scikit-learn's word for logpdf
        return Density(name, dimension, density.score_samples)
    if callable(function := getattr(density, "pdf", density)):
        return Density(name, dimension, partial(_log_of, function))
    if _lists_densities(density):
        joint = _independent(list(align_vector(density, name, labels)), name, dimension)
        return replace(joint, labels=labels or row_labels(density, name))
    return None


def as_observed(observed: DensityLike, dimension: int, labels: Labels | None) -> Density:
    """`as_density`, or an estimate from measurements."""
    if density := as_density(observed, "observed", dimension, labels):
        return density
    observed = omit_statistic_rows(observed, "observed")
    table = as_table(align_table(observed, "observed", columns=labels), "observed", dimension)
    return replace(estimate_density(table, name="observed"), labels=labels or column_labels(observed, "observed"))


def as_supplied(density: DensityLike, name: str, dimension: int, labels: Labels | None) -> Density | None:
    """`as_density` for an argument that may be None, but not a table."""
    if density is None:
        return None
    if supplied := as_density(density, name, dimension, labels):
        return supplied
    # An array might be samples or density values, and a wrong guess would go unnoticed.
    raise ValueError(f"{name} must be a distribution or a function. For samples of it, pass estimate_density(values).")


def _wrap_distribution(distribution: Any, name: str, dimension: int) -> Density:
    """Return the `Density` of an object with a `logpdf` method."""
    if isinstance(distribution, scipy.stats.gaussian_kde):  # it takes points as columns
        draws, data = distribution.resample(DRAWS, seed=0).T, (distribution.dataset.T, distribution.weights)
        return Density(name, dimension, partial(on_columns, distribution.logpdf), draws, data=data)
    if isinstance(distribution, _DIRICHLET):
        return _dirichlet(distribution, name, dimension)
    return Density(name, dimension, partial(_joint_logpdf, distribution), _draw(distribution, dimension))


def _align_parameters(frozen: Any, name: str, labels: Labels | None) -> tuple[Any, Labels | None]:
    """Return a distribution such as `norm(series, 1)` with its parameters in one order, and that order's labels."""
    name = f"the parameters of {name}"
    own = leading(*(entry_labels(value, name) for value in (*frozen.args, *frozen.kwds.values())))
    if own is None:
        return frozen, None
    order = positions(own, labels)

    def align_parameter(value: Any) -> Floats:
        # A plain array has the order of the labelled parameters.
        vector = np.asarray(align_vector(value, name, own), dtype=float).ravel()
        return vector[order] if order and len(vector) == len(order) else vector

    keywords = {key: align_parameter(value) for key, value in frozen.kwds.items()}
    return frozen.dist(*map(align_parameter, frozen.args), **keywords), labels if order else own


def _is_exchangeable(density: Density) -> bool:
    """Return whether permuting the variables leaves the density unchanged at some of its draws."""
    if density.dimension == 1:
        return True
    points = (
        density.draws
        if density.draws is not None
        else np.random.default_rng(0).normal(size=(_PROBE_COUNT, density.dimension))
    )
    points = points[:_PROBE_COUNT]
    expected = density.logpdf(points)
    # A cyclic shift and one transposition generate all permutations.
    permutations = np.roll(range(density.dimension), 1), [1, 0, *range(2, density.dimension)]
    return all(np.allclose(density.logpdf(points[:, order]), expected, rtol=1e-10) for order in permutations)


def _owner(density: DensityLike) -> DensityLike:
    """The distribution whose method was given: it knows its layout, can draw, and does not underflow."""
    owner, method = getattr(density, "__self__", None), getattr(density, "__name__", "")
    if method in ("pdf", "logpdf", "evaluate", "__call__") and hasattr(owner, "logpdf"):
        return owner
    return owner if method == "score_samples" and owner is not None else density


def _check_dimension(density: DensityLike, name: str, dimension: int) -> None:
    """SciPy would broadcast one column across all the variables of a joint distribution."""
    if isinstance(density, scipy.stats.gaussian_kde):
        stated = density.d
    else:
        stated = getattr(density, "dimension", getattr(density, "dim", dimension))
    if isinstance(stated, int) and stated != dimension:
        raise ValueError(f"{name} is a density in {stated} variable(s), but it must be in {dimension}.")


def _lists_densities(density: DensityLike) -> bool:
    """Whether it is a list, dictionary or series with a density among its entries."""
    if isinstance(density, dict):
        density = list(density.values())
    elif getattr(density, "dtype", None) == np.dtype(object) and np.ndim(density) == 1:
        density = list(density)
    return isinstance(density, list | tuple) and any(hasattr(part, "logpdf") or callable(part) for part in density)


def _independent(items: list[DensityLike], name: str, dimension: int) -> Density:
    parts = [part for item in items if (part := as_density(item, name, 1))]
    if not len(items) == len(parts) == dimension:
        raise ValueError(f"{name} must list one distribution for each of {dimension} variable(s), not {len(parts)}.")
    # Each part draws with the same seed, so shuffle them apart.
    rng = np.random.default_rng(0)
    columns = [rng.permutation(part.draws) for part in parts if part.draws is not None]
    draws = np.hstack(columns) if len(columns) == dimension else None
    return Density(name, dimension, partial(_independent_logpdf, parts), draws)


def _dirichlet(distribution: Any, name: str, dimension: int) -> Density:
    """The density of all the fractions, or of all but the last. SciPy's own raises where it should be zero."""
    alpha = np.asarray(distribution.alpha, dtype=float)
    if dimension not in (len(alpha), len(alpha) - 1):
        raise ValueError(f"{name} is a density of {len(alpha)} fractions, but it must be in {dimension} variable(s).")
    draws = distribution.rvs(DRAWS, random_state=np.random.default_rng(0))[:, :-1]
    density = Density(name, len(alpha) - 1, partial(_dirichlet_logpdf, alpha), draws)
    return density.with_last_fraction() if dimension == len(alpha) else density


def _dirichlet_logpdf(alpha: Floats, table: Floats) -> Floats:
    last = 1 - table.sum(axis=1)
    inside = (table >= 0).all(axis=1) & (last > -SIMPLEX_TOLERANCE)
    # The last fraction is a difference, and so is known only to round-off.
    fractions = np.c_[table, np.maximum(last, np.finfo(float).eps)][inside]
    constant = scipy.special.gammaln(alpha.sum()) - scipy.special.gammaln(alpha).sum()
    logs = np.full(len(table), -np.inf)
    logs[inside] = constant + scipy.special.xlogy(alpha - 1, fractions).sum(axis=1)
    return logs


def _joint_logpdf(distribution: Any, table: Floats) -> Floats:
    logs = np.asarray(distribution.logpdf(table))
    # A one-variable family answers entry by entry, which describes independent variables.
    return logs.sum(axis=1) if logs.shape == table.shape else logs


def _independent_logpdf(parts: list[Density], table: Floats) -> Floats:
    return np.sum([part.logpdf(column) for part, column in zip(parts, table.T, strict=True)], axis=0)


def _log_of(pdf: Callable[[Floats], ArrayLike], table: Floats) -> Floats:
    values = pdf(flat_if_single(table).copy())
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(values)


def _draw(distribution: Any, dimension: int) -> Floats | None:
    """Draws from one of SciPy's distributions. None if it cannot draw; `logpdf` reports any misfit."""
    rng = np.random.default_rng(0)
    try:
        if hasattr(distribution, "ppf"):
            draws = distribution.ppf(rng.random((DRAWS, dimension)))
        elif hasattr(distribution, "icdf"):
            draws = distribution.icdf(rng.random((DRAWS, dimension)))
        else:
            draws = distribution.rvs(size=DRAWS, random_state=rng)
        return np.reshape(draws, (DRAWS, dimension))
    except AttributeError, TypeError, ValueError:
        return None
