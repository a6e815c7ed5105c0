"""From the last iteration of a fit to its `PopulationEstimate`."""

from typing import Any

import numpy as np

from ..core.blocks import CHUNK, combine
from ..core.covariance import Covariance
from ..core.inputs import TINY, Floats
from ..core.parallel import rank_generator
from ..core.protocols import Coordinates, ForwardSolveError
from .components import CovarianceComponents
from .diagnostics import find_failed_checks
from .estimate import PopulationEstimate, compute_fingerprint
from .iteration import Iterate, PopulationIteration
from .likelihood import invert_information
from .noise import NoiseModel
from .precision import eliminate_level
from .statistics import ROUND_OFF, build_noise, compute_matrix_power, compute_median, get_variances
from .structures import WeightedSum

PRINCIPAL_SCORE_COUNT = 10  # a specimen's neighbours are those in so many leading modes
UNSEEN_DRAWS = 4 * CHUNK
NOTHING_UNSEEN = 1e-6  # of the initial variance
DOMAIN_PROBE_DISTANCE = 4.5  # standard deviations along each scalar, or along each of a field's leading modes
DOMAIN_PROBE_MODES = 2
MIN_UNIT_FACTOR, UNIT_FACTOR_SCATTER = 3, 0.5


def build_estimate(iteration: PopulationIteration, linear: bool) -> tuple[Floats, Floats, PopulationEstimate]:
    """Return a rotation of the directions, their σ against the table's covariance, and the estimate. Collective."""
    iterate = iteration.latest
    assert iterate
    model, noise, table = iterate.fitted.model, iteration.noise, iteration.table
    specimens, sensors = np.flatnonzero(model.observed.any(axis=1)), np.flatnonzero(model.observed.any(axis=0))
    specimens = specimens[np.argsort(table.rank_entries(0)[specimens])]
    squares = iteration.linearization.build_table().squared_predictions
    squares = np.sum(model.observed * squares, axis=0) / model.observed.sum(axis=0).clip(1)
    design, average_noise = iteration.linearization.design[sensors], _build_noise(noise, squares, sensors)
    whitened = Covariance(average_noise, len(sensors)).whiten(design)
    information = whitened.T @ whitened

    means, conditional = _shrink_specimens(iterate, specimens, iteration.components.is_scalar)
    covariance = means.T @ means / (len(means) - 1) + conditional
    values, rotation = np.linalg.eigh(_make_symmetric(eliminate_level(information, covariance)[0] @ information))
    sigma, rotation = np.sqrt(values[::-1].clip(ROUND_OFF * values[-1])), rotation[:, ::-1]
    rotation = rotation * np.where(means[0] @ rotation < 0, -1, 1)  # so that a seed fixes the samples

    fields, widened = _describe_fields(iteration, iterate, covariance)
    covariances: dict[str, Any] = _compute_mean_covariances(iterate, widened, covariance, len(specimens)) | {
        "stationary_covariance": iteration.get_stationary_covariance(iterate),
        "widened_covariance": widened,
        "information": information,
        "conditional_covariance": conditional,
        "error_covariance": _compute_error_covariance(iterate, len(specimens)) * iteration.components.is_scalar,
    }
    covariances = {name: _make_symmetric(rotation.T @ matrix @ rotation) for name, matrix in covariances.items()}
    left, spreads, _ = np.linalg.svd(means @ np.linalg.qr(design, mode="r").T, full_matrices=False)
    responses = np.ma.masked_invalid(model.responses[:, sensors] if model.designs.ndim == 2 else means @ design.T)
    signal = responses.var(axis=0, ddof=1) - (get_variances(average_noise) if model.designs.ndim == 2 else 0)
    signal += np.sum(design @ conditional * design, axis=1) * (model.designs.ndim == 3)
    estimate = PopulationEstimate(
        log_likelihood=iteration.compute_log_likelihood(iterate.fitted),
        **fields,
        **covariances,
        specimen_means=means @ rotation,
        principal_scores=(left * spreads)[:, :PRINCIPAL_SCORE_COUNT],
        mean_roughness=iterate.mean.roughness,
        is_bounded=not linear and _has_domain_boundary(iteration, covariance),
        specimen_indices=specimens,
        sensor_indices=sensors,
        scale=table.scale,
        average_noise=average_noise,
        **_describe_noise(iteration, iterate, sensors),
        offsets=iterate.mean.offsets[sensors],
        discrepancy=iterate.mean.discrepancy,
        reproduced=float(np.sum(design @ covariance * design) / max(signal.sum(), TINY)),
        row_count=len(table.values),
        gap_fraction=float(np.isnan(table.values[np.ix_(specimens, sensors)]).mean()),
        fingerprint=compute_fingerprint(iteration.readings),
        **_describe_exclusions(iteration),
        failed_checks=find_failed_checks(iteration, iterate),
    )
    return rotation, sigma, estimate


def _build_noise(noise: NoiseModel, squares: Floats, sensors: np.ndarray) -> Floats:
    return build_noise(noise.compute_actual_variances(squares)[sensors] + noise.resolution**2, noise.root[sensors])


def _make_symmetric(matrix: Floats) -> Floats:
    return (matrix + matrix.T) / 2


def _shrink_specimens(iterate: Iterate, specimens: np.ndarray, is_scalar: bool) -> tuple[Floats, Floats]:
    """Return the specimens' conditional means and covariance. Few specimens span few of a field's directions, so
    their scatter is shrunk toward Σ: by a half for 2, by a fifth for 5, and by under 2% from 20."""
    weight = 0 if is_scalar else 6 / (len(specimens) ** 2 + 8)
    conditional = (1 - weight) * iterate.effects.conditional_covariance + weight * iterate.fitted.model.levels[
        0
    ].covariance
    return np.sqrt(1 - weight) * iterate.effects.means[specimens], conditional


def _compute_error_covariance(iterate: Iterate, count: int) -> Floats:
    """Return the inverse of a specimen's information, bounded so that an unseen variance is uncertain by about 140%."""
    fitted = iterate.fitted.model.levels[0].covariance
    bound = 2 / np.sqrt(count) * np.linalg.inv(np.eye(len(fitted)) + fitted)
    return compute_matrix_power(iterate.effects.information + bound, -1)


def _describe_fields(
    iteration: PopulationIteration, iterate: Iterate, covariance: Floats
) -> tuple[dict[str, Any], Floats]:
    """Return the estimate's entries for the terms and the fields, and the widened covariance."""
    components, subspace, fitted = iteration.components, iterate.subspace, iterate.fitted
    weights, identity, units = iteration.get_term_weights(fitted), np.eye(len(covariance)), iteration.term_units
    space, stationary = components.combine_terms(weights), iteration.get_stationary_covariance(iterate)
    variances, unseen, scalars = _compute_moments(components, space, subspace.dual, stationary, covariance)
    initial, initial_unseen, _ = _compute_moments(components, components.initial, subspace.dual, identity, identity)
    ratios = (unseen + NOTHING_UNSEEN * initial) / (initial_unseen + NOTHING_UNSEEN * initial + TINY)
    updated_weights = (np.diff(components.term_fields, prepend=-1) > 0) * np.maximum(ratios, 1)[components.term_fields]
    widened = identity if components.is_scalar else np.tensordot(updated_weights, subspace.terms, 1)
    if components.is_scalar:
        unseen = np.trace(subspace.grams @ iterate.effects.conditional_covariance, axis1=1, axis2=2) * initial
        unseen *= np.trace(subspace.grams @ np.linalg.inv(identity + iterate.effects.information), axis1=1, axis2=2)
    is_free = np.r_[
        np.ones(len(units), dtype=bool), *map(_find_active_terms, list(fitted.model.structures.values())[1:])
    ]
    errors = (
        np.zeros((0, 0)) if components.is_scalar else invert_information(fitted.curvature[np.ix_(is_free, is_free)])
    )
    deviations = np.sqrt(scalars.diagonal()) + TINY**0.5
    return {
        "term_weights": weights,
        "term_weight_covariance": errors[: len(units), : len(units)] * units * units[:, None],
        "term_variances": iteration.term_variances,
        "term_lengths": np.array([term.length for term in components.terms]),
        "term_fields": components.term_fields,
        "updated_weights": updated_weights,
        "field_deviations": np.column_stack([np.sqrt(variances), np.sqrt(initial), unseen / (variances + TINY)]),
        "field_names": [field.name for field in components.fields],
        "correlation": np.where(np.eye(len(scalars)), 1, scalars / deviations / deviations[:, None]),
    }, widened


def _find_active_terms(structure: object) -> np.ndarray:
    assert isinstance(structure, WeightedSum)
    return (structure.weights > 0) & structure.is_free


def _compute_moments(
    components: CovarianceComponents, space: Coordinates, dual: Floats, stationary: Floats, covariance: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each field's variance, the part that the coefficients leave open, and the scalars' covariance matrix.

    The coefficients have `covariance` in place of `stationary`. Only the open part of a field is sampled.
    """
    layout, (_, functionals) = space.layout, components.find_scalars()
    gain = combine(space.to_primal(space.from_dual(dual)), compute_matrix_power(stationary, -1))
    unseen = np.zeros(len(components.fields))
    slopes = layout.inner(functionals, gain)
    scalars = slopes @ covariance @ slopes.T
    if not components.is_scalar:
        draws = space.sample(UNSEEN_DRAWS, rank_generator(space.comm, 0))
        draws -= combine(gain, layout.inner(dual, draws))
        unseen, values = components.compute_mean_squares(draws) / UNSEEN_DRAWS, layout.inner(functionals, draws)
        scalars += values @ values.T / UNSEEN_DRAWS
    seen = components.compute_mean_squares(combine(gain, compute_matrix_power(covariance, 0.5)))
    return seen + unseen, unseen, scalars


def _compute_mean_covariances(iterate: Iterate, widened: Floats, covariance: Floats, count: int) -> dict[str, Floats]:
    """Return the covariances of the mean's errors, and that of the updated density."""
    fitted, information = iterate.fitted.model.levels[0].covariance, iterate.mean.information
    values, vectors = np.linalg.eigh(widened - fitted)
    excess = vectors * np.sqrt(values.clip(0))
    prior = fitted + excess @ excess.T  # the wider of the two, in every direction
    of_population = np.add(
        *_split_posterior(prior, _make_symmetric(eliminate_level(information, fitted / count)[0] @ information))
    )
    noise, unseen = _split_posterior(prior, information)
    # Where the mean is no better known than before, the spread rises from the fitted to the initial one.
    rise = of_population @ np.linalg.solve(prior, excess)
    return {
        "updated_covariance": covariance + rise @ rise.T,
        "mean_covariance": of_population,
        "mean_noise_covariance": noise,
        "mean_unseen_covariance": unseen,
    }


def _split_posterior(prior: Floats, information: Floats) -> tuple[Floats, Floats]:
    """Return the posterior covariance in the directions that the information decides, and in the others."""
    root = compute_matrix_power(prior, 0.5)
    values, vectors = np.linalg.eigh(root @ information @ root)
    factor = root @ vectors / np.sqrt(1 + values.clip(0))
    seen, unseen = factor[:, values > 1], factor[:, values <= 1]
    return seen @ seen.T, unseen @ unseen.T


def _has_domain_boundary(iteration: PopulationIteration, covariance: Floats) -> bool:
    """Return whether the model fails far out along a scalar, or along one of a field's leading modes."""
    linearization, subspace = iteration.linearization, iteration.linearization.subspace
    if iteration.components.is_scalar:
        slopes = subspace.space.layout.inner(iteration.components.find_scalars()[1], subspace.primal)
    else:
        slopes = np.linalg.eigh(subspace.grams.sum(axis=0))[1][:, -DOMAIN_PROBE_MODES:].T
    steps = slopes @ covariance / (np.sqrt(np.sum(slopes @ covariance * slopes, axis=1, keepdims=True)) + TINY)
    steps = DOMAIN_PROBE_DISTANCE * np.vstack([steps, -steps])

    def fails(index: int) -> bool:
        centre = linearization.centre.state
        try:
            linearization.model.forward.evaluate(centre.parameter + subspace.primal @ steps[index, :, None], centre)
        except ForwardSolveError:
            return True
        return False

    return any(linearization.map_specimens(fails, range(len(steps))))


def _describe_noise(iteration: PopulationIteration, iterate: Iterate, sensors: np.ndarray) -> dict[str, Any]:
    noise, fitted, readings = iteration.noise, iterate.fitted, iteration.readings
    freedom = np.sum(noise.is_estimated * fitted.model.noise * fitted.cell_precisions)
    return {
        "noise": _build_noise(noise, np.zeros(1), sensors),
        "proportional_noise": noise.proportional_variances[sensors],
        "noise_limit": iteration.variances.noise_limit[sensors],
        "noise_floor": noise.resolution,
        "noise_freedom": float(max(freedom, 1)) if noise.is_estimated.any() else np.inf,
        "is_noise_estimated": bool(readings.estimated.any()),
        "is_noise_contradicted": bool(noise.is_contradicted.any()),
        "stated_noise": float(np.sqrt(np.median((readings.noise_variances / iteration.table.scale**2)[sensors]))),
    }


def _describe_exclusions(iteration: PopulationIteration) -> dict[str, Any]:
    exclusions, readings = iteration.exclusions, iteration.readings
    specimens, sensors, unusual = map(np.flatnonzero, (exclusions.specimens, exclusions.sensors, exclusions.is_unusual))
    cells = np.argwhere(exclusions.cells & exclusions.is_sensor_used)
    unusual_sensors = np.flatnonzero(
        (iteration.variances.is_unusual_sensor | iteration.noise.is_unusual_sensor) & exclusions.is_sensor_used
    )
    return {
        "constant_columns": np.flatnonzero(exclusions.is_constant),
        "misfit_specimens": specimens,
        "unit_factors": _estimate_unit_factors(readings.values[specimens], readings.medians),
        "misfit_sensors": sensors,
        "misfit_readings": cells,
        "unusual_specimens": unusual,
        "specimen_names": [str(readings.specimens[i]) for i in specimens],
        "sensor_names": [str(readings.columns[j]) for j in sensors],
        "reading_names": [f"{readings.columns[j]} of specimen {readings.specimens[i]}" for i, j in cells],
        "unusual_specimen_names": [str(readings.specimens[i]) for i in unusual],
        "unusual_sensor_names": [str(readings.columns[j]) for j in unusual_sensors],
        "omissions": list(readings.omissions),
    }


def _estimate_unit_factors(rows: Floats, medians: Floats) -> Floats:
    """Return each row's ratio to the medians, or NaN unless it is far from 1 and much the same in all columns."""
    ratios = rows / np.where(medians != 0, medians, np.nan)
    factors = compute_median(ratios, axis=1)
    is_uniform = compute_median(np.abs(ratios - factors[:, None]), axis=1) < UNIT_FACTOR_SCATTER * factors
    return np.where(is_uniform & ((factors > MIN_UNIT_FACTOR) | (factors < 1 / MIN_UNIT_FACTOR)), factors, np.nan)
