"""The checks of a fit that take no solve of the model."""

from collections.abc import Iterator

import numpy as np
import scipy.special
import scipy.stats

from ..core.inputs import Floats
from .comparison import CHECK_LEVEL, find_exceedances
from .iteration import Iterate, PopulationIteration
from .likelihood import invert_information
from .screening import compute_deviations
from .statistics import CRITICAL_DEVIANCE, compute_signal_modes, sample_normal
from .structures import FieldMixture

ORDER_MODES = 3
MAX_UNRESOLVED_FRACTION = 0.25  # of a field's variance
SIMULATED_SPECIMENS, MAX_COLUMNS = 300, 500


def find_failed_checks(iteration: PopulationIteration, iterate: Iterate) -> list[str]:
    """Return a sentence for each check that the fit fails."""
    is_used = iterate.fitted.model.observed.any(axis=1)
    duals = compute_signal_modes(iterate.covariance, iterate.effects.information, 1)[2][:ORDER_MODES]
    return [
        *_check_bounds(iteration, iterate),
        *_check_resolution(iteration, iterate),
        *check_row_order(iterate.effects.means[is_used] @ duals.T),
    ]


def check_row_order(scores: Floats) -> Iterator[str]:
    """Test each column for positive serial correlation of its ranks, with the variance of Bartels (JASA 77, 1982)."""
    count = len(scores)
    if count < 3:
        return
    ranks = scipy.stats.rankdata(scores, axis=0) - (count + 1) / 2
    ratios = np.sum(np.diff(ranks, axis=0) ** 2, axis=0) / np.sum(ranks**2, axis=0).clip(1)
    variance = 4 * (count - 2) * (5 * count**2 - 2 * count - 9) / (5 * count * (count + 1) * (count - 1) ** 2)
    shape = (4 / variance - 1) / 2  # of the beta distribution on (0, 4) with that variance
    if scipy.special.betainc(shape, shape, ratios.min() / 4) < CHECK_LEVEL / len(ratios):
        yield (
            f"the rows drift or cluster in their order (serial correlation {1 - ratios.min() / 2:.2f} in mode "
            f"{ratios.argmin() + 1}). Unless they were sorted, they are not independent, and intervals are too narrow"
        )


def _check_resolution(iteration: PopulationIteration, iterate: Iterate) -> Iterator[str]:
    """Test whether a field needs variance at correlation lengths below the mesh's cell size."""
    signal, components = iterate.fitted.model.structures["signal"], iteration.components
    if not isinstance(signal, FieldMixture):
        return
    count, lengths = len(signal.terms), np.array([term.length for term in components.terms])
    covariance = invert_information(iterate.fitted.curvature)[:count, :count]
    for index, field in enumerate(components.fields):
        is_short = (signal.fields == index) & (lengths < field.cell_size)
        weight = is_short @ signal.weights
        fraction = weight / signal.weights[signal.fields == index].sum()
        if fraction > MAX_UNRESOLVED_FRACTION and weight**2 > CRITICAL_DEVIANCE * (is_short @ covariance @ is_short):
            yield (
                f"{fraction:.0%} of the variance of {field.name} is at lengths below the mesh's cell size of "
                f"{field.cell_size:.3g}. Refine the mesh, or check the noise and the model"
            )


def _check_bounds(iteration: PopulationIteration, iterate: Iterate) -> list[str]:
    """Compare the linearized table with specimens that are simulated from the fit."""
    model, effects, generator = iterate.fitted.model, iterate.effects, np.random.default_rng(0)
    rows, columns = np.flatnonzero(model.observed.any(axis=1)), np.flatnonzero(model.observed.any(axis=0))
    rows = rows[np.argsort(iteration.table.rank_entries(0)[rows])]
    columns = columns[np.argsort(iteration.table.rank_entries(1)[columns])][:: -(-len(columns) // MAX_COLUMNS)]
    deviations = np.where(model.observed, compute_deviations(iteration.linearization, iterate.fitted, effects), np.nan)
    sources = np.resize(rows, max(SIMULATED_SPECIMENS, len(rows)))
    coefficients = effects.means[sources] + sample_normal(effects.conditional_covariance, len(sources), generator).T
    cells, root = np.ix_(sources, columns), iteration.noise.root[columns]
    simulated = np.sqrt(np.broadcast_to(model.noise, model.observed.shape)[cells])
    simulated *= np.where(model.observed[cells], generator.standard_normal(simulated.shape), np.nan)
    simulated += coefficients @ iteration.linearization.design[columns].T
    simulated += generator.standard_normal((len(sources), root.shape[1])) @ root.T
    table = deviations[np.ix_(rows, columns)]
    simulated += np.nanmean(table, axis=0) - np.nanmean(simulated, axis=0)
    return find_exceedances(table, simulated, [str(iteration.readings.columns[j]) for j in columns])
