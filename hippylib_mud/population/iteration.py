"""The fit's iteration: linearize, maximize the likelihood, and update the specimens through the true model."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..algorithms.newton import Iteration
from ..algorithms.whitened import Point, WhitenedModel
from ..core.covariance import Covariance
from ..core.inputs import Floats
from ..core.parallel import rank_generator, require_memory, together
from ..core.readings import Readings
from .components import CovarianceComponents
from .errors import build_misfit_error
from .likelihood import Likelihood
from .linearization import Linearization
from .mean import MeanFit, SharedMeanEstimator, SpecimenEffects, get_stacked_mean
from .noise import NoiseModel
from .outliers import Exclusions
from .scaling import ScaledTable
from .screening import OutlierScreen
from .settings import Settings
from .specimens import SpecimenPoint, build_modes
from .statistics import build_noise, compute_matrix_power, compute_signal_modes
from .structures import FieldMixture, Structure, Term, Unstructured
from .subspace import InformedSubspace, compute_term_units, find_field_directions, find_scalar_directions
from .variances import LinearizedTable, VarianceEstimator
from .weighted import reweight_model

# The likelihood's least noise, which round-off allows, relative to the table's leading principal component.
FLOOR_WITH_OWN_DESIGNS, FLOOR_WITH_SHARED_DESIGN = 1e-4, 4e-4
RESOLUTION_OF_DRAWS = 2e-3  # likewise: fitting them more closely would take more solves and change no spread
FIRST_NOISE = 0.03  # of the spread: the first subspace resolves this much, where the noise is not given
MAX_CENTRE_SHIFT = 0.25  # initial standard deviations, over which the shared Jacobian is reused
# A specimen's last step may be this times the root of the fit's tolerance, in conditional standard deviations: it moves
# the fit only at second order.
SPECIMEN_TOLERANCE = 4.5
READMISSION_ITERATIONS = 3
TABLE_COPIES = 16  # of the table and of the design, that the likelihood holds at once


class Iterate(NamedTuple):
    fitted: Likelihood
    effects: SpecimenEffects
    mean: MeanFit
    subspace: InformedSubspace

    @property
    def covariance(self) -> Floats:
        """That of the specimens' coefficients: of their conditional means, and about those."""
        freedom = self.fitted.model.observed.any(axis=1).sum() - 1
        return self.effects.means.T @ self.effects.means / freedom + self.effects.conditional_covariance


class PopulationIteration:
    """One run of the fit. Every method is collective."""

    def __init__(
        self,
        model: WhitenedModel,
        centre: Point,
        readings: Readings,
        table: ScaledTable,
        components: CovarianceComponents,
        term_variances: Floats,
        linear: bool,
        settings: Settings,
    ) -> None:
        """`model` has its data in their own units."""
        self.readings, self.table, self.components, self.term_variances = readings, table, components, term_variances
        self._model, self._linear, self._settings = model, linear, settings
        self.exclusions = Exclusions(table, readings.keep_outliers)
        self.history: list[Iteration] = []
        self._scalar_directions = find_scalar_directions(model.space) if components.is_scalar else None
        own_designs = self._has_own_designs()
        self.tolerance = settings.get_tolerance(own_designs)
        floor = FLOOR_WITH_OWN_DESIGNS if own_designs else FLOOR_WITH_SHARED_DESIGN
        resolution = floor if own_designs or linear else RESOLUTION_OF_DRAWS
        self.noise = NoiseModel(readings, table.scale, floor * table.leading_spread, resolution * table.leading_spread)
        self.linearization = Linearization(model, centre, table.values, table.scale, own_designs)
        self.variances = VarianceEstimator(self.noise, self.tolerance, settings.max_iterations)
        self.term_units = compute_term_units(components, term_variances)
        lengths, fields = np.array([term.length for term in components.terms]), components.term_fields
        if components.is_scalar:
            lengths, fields = np.zeros(1), np.zeros(1, dtype=int)
        self._mean_estimator = SharedMeanEstimator(lengths, fields, table.plausible_variance, self.noise.resolution)
        plausible = table.plausible_variance
        space = components.combine_terms(plausible * self.term_units)
        self._screen = OutlierScreen(
            self.exclusions, self.linearization, self.variances, space, plausible, components.is_scalar
        )
        self._resolved_noise = np.zeros(0)
        self.latest: Iterate | None = None

    def advance(self) -> bool:
        """Take one iteration, and return whether the fit has converged."""
        earlier = self.latest
        if earlier is None or self._is_subspace_outdated(earlier):
            self._update_subspace()
        if earlier is not None and not self._linear:
            self._update_specimens(earlier)
        elif earlier is not None and self.linearization.own_designs:  # a proportional noise needs their predictions
            self.linearization.extrapolate_points(earlier.mean.coefficients + earlier.effects.means)
        needs_points = self.linearization.own_designs or not self._linear
        self.latest = latest = self._fit_linearized(has_remainders=earlier is not None or not needs_points)
        change = np.inf if earlier is None else self._measure_change(earlier, latest)
        self.linearization.move_centre(latest.mean.coefficients)
        if self.components.is_scalar and not self._linear:
            self.linearization.update_design()
        self._record_iteration(latest, change)
        if len(self.history) > 2 and change > self.history[-2].step:  # it oscillates
            self.linearization.relaxation /= 2
        return change <= self.tolerance and self.variances.converged and not self._is_subspace_outdated(latest)

    def get_term_weights(self, fitted: Likelihood) -> Floats:
        """Return the weight of each of the components' terms. Scalars have none."""
        signal = fitted.model.structures["signal"]
        return signal.weights * self.term_units if isinstance(signal, FieldMixture) else np.zeros(0)

    def get_stationary_covariance(self, iterate: Iterate) -> Floats:
        """Return the coefficients' covariance under those terms, or the initial one of scalars."""
        if self.components.is_scalar:
            return iterate.subspace.terms[0]
        return np.sum([term.values for term in iterate.fitted.model.structures["signal"].list_summands()], axis=0)

    def _has_own_designs(self) -> bool:
        """Return whether each specimen's readings are at least as many as its scalars, or the model is linear."""
        if self._scalar_directions is None or self.readings.noise.ndim == 2:
            return False
        counts = self.exclusions.is_cell_used.sum(axis=1)
        return self._linear or bool(np.median(counts[counts > 0]) >= self._scalar_directions[1].shape[1])

    def _update_subspace(self) -> None:
        table, linearization, counts = self.table, self.linearization, self.exclusions.is_cell_used.sum(axis=0)
        variances = np.where(self.readings.estimated, FIRST_NOISE**2, self.readings.noise_variances / table.scale**2)
        if self.latest is not None:
            variances = self.latest.fitted.model.noise.mean(axis=0)
        self._resolved_noise = variances / counts.clip(1) + self.noise.resolution**2
        deviations = np.where(np.isnan(table.values).all(axis=0) | self.exclusions.is_constant, np.inf, table.scale)
        weighted = reweight_model(
            self._model, linearization.centre, self.readings.medians, deviations * np.sqrt(self._resolved_noise)
        )
        directions, dual = self._scalar_directions or find_field_directions(
            *weighted, self._settings.find_subspace, self._settings.seed
        )
        (count, size), rank = table.values.shape, dual.shape[1]
        floats = (TABLE_COPIES * size + self._model.space.rows) * (rank + count)
        floats += 4 * count * size * rank * linearization.own_designs
        floats += np.sum(np.isnan(table.values).sum(axis=1).clip(max=rank) ** 2) * 3
        require_memory(self._model.comm, floats, f"A table of {count} × {size}", "Use fewer readings, or more nodes.")
        subspace = InformedSubspace.build(self.components, directions, dual, self.term_variances)
        linearization.set_subspace(subspace)
        self.variances.set_terms(subspace.terms, self._build_first_signal(subspace), table.plausible_variance)

    def _build_first_signal(self, subspace: InformedSubspace) -> Structure:
        ratio, fields = self.table.variance_ratio, self.components.term_fields
        if not self.components.is_scalar:
            return FieldMixture(
                list(map(Term, subspace.terms)), np.where(np.diff(fields, prepend=-1), ratio, 0.0), fields=fields
            )
        root = (
            subspace.terms[0]
            if self._linear
            else self.linearization.find_linear_range(self.exclusions.is_cell_used.any(axis=0))
        )
        return Unstructured(np.sqrt(max(ratio, 1)) * root, root)

    def _is_subspace_outdated(self, iterate: Iterate) -> bool:
        """Return whether the centre has moved far, or the noise is so low that the omitted directions could show."""
        if self.components.is_scalar:
            return False
        linearization, is_used = self.linearization, self.exclusions.is_cell_used.any(axis=0)
        shift = linearization.centre_point.coefficients - linearization.design_coefficients
        has_moved = not self._linear and iterate.subspace.measure_amplitude(MAX_CENTRE_SHIFT, shift) > 1
        is_complete = linearization.design.shape[1] >= min(is_used.sum(), self._model.space.layout.size)
        ratios = self._resolved_noise / self.noise.limit_resolution(iterate.fitted.model.noise[0])
        return has_moved or (not is_complete and bool(np.median(ratios[is_used]) > 1.5))

    def _fit_linearized(self, has_remainders: bool) -> Iterate:
        def get_table() -> LinearizedTable:
            table, is_used = self.linearization.build_table(), self.exclusions.is_cell_used
            if is_used.any(axis=1).sum() < 2:
                raise build_misfit_error("it fits fewer than 2 specimens")
            return table._replace(responses=np.where(is_used, table.responses, np.nan))

        def screen(fitted: Likelihood, wide: Likelihood) -> bool:
            offsets = self.latest.mean.offsets if self.latest and has_remainders else None
            return not self.readings.keep_outliers and self._screen.update_exclusions(fitted, wide, offsets)

        if len(self.history) < READMISSION_ITERATIONS:
            self._screen.allow_readmission()
        fitted, subspace = self.variances.fit(get_table, screen, has_remainders), self.linearization.subspace
        effects = SpecimenEffects.build(fitted)
        if self.linearization.own_designs:
            return Iterate(fitted, effects, get_stacked_mean(fitted, effects, self.variances.offsets), subspace)
        return Iterate(fitted, effects, self._mean_estimator.fit(fitted, subspace.terms), subspace)

    def _update_specimens(self, iterate: Iterate) -> None:
        """Move each specimen to its conditional mode or draw. Its random numbers stay, so the fit can converge."""
        linearization, is_used = self.linearization, self.exclusions.is_cell_used
        if iterate.subspace is not linearization.subspace:  # the covariances are needed in the new coefficients
            iterate = self._fit_linearized(has_remainders=len(self.history) > 1)
        subspace, centre, covariance = (
            iterate.subspace,
            linearization.centre_point,
            iterate.fitted.model.levels[0].covariance,
        )
        space, stationary = (
            self.components.combine_terms(self.get_term_weights(iterate.fitted)),
            self.get_stationary_covariance(iterate),
        )
        modes = build_modes(
            space, subspace.dual, stationary, covariance, iterate.effects.information, self.components.is_scalar
        )
        measure = partial(subspace.measure_amplitude, np.sqrt(self.table.plausible_variance))
        fitter = linearization.build_fitter(modes, measure, SPECIMEN_TOLERANCE * np.sqrt(self.tolerance))
        readings = np.where(is_used, self.table.values - iterate.mean.offsets, np.nan)
        indices = np.flatnonzero(is_used.any(axis=1)).tolist()

        def find_mode(i: int) -> SpecimenPoint:
            point = linearization.get_point(i)
            noise = self.noise.compute_variances(point.predictions**2)
            return fitter.fit(readings[i], noise, centre.parameter, centre.coefficients, point)

        if linearization.own_designs:
            return linearization.update_points(find_mode, indices)

        draws = space.sample(len(indices), rank_generator(space.comm, self._settings.seed))
        coefficients = space.layout.inner(subspace.dual, draws)
        recolouring = compute_matrix_power(covariance, 0.5) @ compute_matrix_power(stationary, -0.5)
        corrections = modes.from_coefficients @ (recolouring @ coefficients - coefficients)
        draws += centre.parameter + modes.primal @ corrections
        coefficients += centre.coefficients[:, None] + modes.to_coefficients @ corrections
        noise = build_noise(self.noise.limit_resolution(iterate.fitted.model.noise[0]), self.noise.root)
        white = np.random.default_rng([self._settings.seed, 1]).standard_normal((len(noise), len(indices)))
        errors = Covariance(noise, len(noise)).color(white[self.table.rank_entries(1)])
        ranks = dict(zip(indices, np.argsort(np.argsort(self.table.rank_entries(0)[indices])), strict=True))

        def draw_specimen(i: int) -> SpecimenPoint:
            k = ranks[i]
            return fitter.fit(
                readings[i] + errors[:, k], noise, draws[:, [k]], coefficients[:, k], linearization.get_point(i)
            )

        return linearization.update_points(draw_specimen, indices)

    def _measure_change(self, earlier: Iterate, latest: Iterate) -> float:
        """Return the change in the mean and in the standard deviation along the modes, relative to their spread
        with the noise. A field's modes are weighted by the reciprocal of their number."""
        ratios, _, duals = compute_signal_modes(latest.covariance, latest.effects.information, 0)
        fractions = ratios**2 / (1 + ratios**2)
        shifts = duals @ (latest.mean.coefficients - self.linearization.centre_point.coefficients)
        if earlier.subspace is not latest.subspace:
            duals = duals @ self._model.space.layout.inner(latest.subspace.dual, earlier.subspace.primal)
        variances = 1 + fractions * (np.sum(duals @ earlier.covariance * duals, axis=1) - 1)
        weights = np.ones(len(ratios)) if self.components.is_scalar else 1 / np.arange(1, len(ratios) + 1)
        return float(np.sqrt(np.average(np.log(variances) ** 2 / 4 + fractions * shifts**2, weights=weights)))

    def _record_iteration(self, iterate: Iterate, change: float) -> None:
        fitted, layout = iterate.fitted, self._model.space.layout
        misfit = float(np.sum(fitted.model.noise * fitted.residuals**2) / 2)
        work = self.variances.step_count, self._model.forward.solves
        cost = -self.compute_log_likelihood(fitted)
        self.history.append(Iteration("REML", cost, misfit, change, self.linearization.relaxation, *work))
        if self._settings.callback is not None:
            parameter = layout.vector(self.linearization.centre.state.parameter)
            with together(layout.groups.everyone):
                self._settings.callback(self.history[-1], parameter)

    def compute_log_likelihood(self, fitted: Likelihood) -> float:
        """Return the objective for the readings in their own units, with no constant from the mean's flat prior."""
        counts = fitted.model.observed.sum(axis=0)
        value = fitted.value - fitted.precision.observation_count / counts.sum() * counts @ np.log(self.table.scale)
        return float(value + sum(np.linalg.slogdet(level.covariance)[1] for level in fitted.model.levels[1:]) / 2)
