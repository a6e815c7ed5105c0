"""`result.population`: how the specimens differ from each other."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import numpy as np

from ..algorithms.whitened import WhitenedModel
from ..core.covariance import Covariance
from ..core.fields import Mask
from ..core.inputs import TINY, Floats
from ..core.protocols import ForwardSolveError, State, Vector
from ..core.readings import Readings
from ..sampling.consistency import push_forward
from ..sampling.ensemble import Ensemble
from ..sampling.gaussian import LowRankGaussian
from .comparison import TableConsistency, compare_tables
from .consistent import sample_updated_density
from .densities import Densities, NewSpecimens
from .specimens import SpecimenFitter, SpecimenPoint, build_modes, predict_readings
from .statistics import get_variances
from .summary import compute_length_shares, format_summary

Reopen = Callable[[], AbstractContextManager[tuple[WhitenedModel, State]]]

MODE_TOLERANCE = 0.1  # of a specimen's last step, in conditional standard deviations
MAX_RESIDUAL = 5.0  # the root mean square, in noise levels, at which a specimen's fit that stops short has failed


class FittedPopulation:
    """Methods are collective, and so are `mean`, `mean_density`, `gaussian`, `correlation` and `specimens`."""

    def __init__(self, densities: Densities, reopen: Reopen, linear: bool) -> None:
        """`reopen` gives the model with its data in their own units, and its state at the centre."""
        self.densities, self._estimate, self.reopen, self.linear = densities, densities.estimate, reopen, linear

    def sample(self, n: int, seed: int | None = None) -> Ensemble:
        """Return `n` new specimens. They take no solve of the model, unless its domain is bounded."""
        return Ensemble(self.densities.initial, self.sample_specimens(n, seed).block)

    def pointwise_variance(self, tolerance: float = 0.03, seed: int = 0) -> Vector:
        """Return the between-specimen variance of each unknown, to a relative error of `tolerance`."""
        return self.densities.population.pointwise_variance(tolerance, seed)

    @property
    def mean(self) -> Vector:
        """The specimens' mean field."""
        return self.densities.initial.layout.vector(self.densities.centre)

    @property
    def mean_density(self) -> LowRankGaussian:
        """How well the population's mean field is known."""
        return self.densities.mean

    @property
    def gaussian(self) -> LowRankGaussian:
        """The Gaussian with the mean and the covariance of `sample`."""
        return self.densities.population

    @property
    def specimens(self) -> Ensemble:
        """The conditional mode of each row of the table, found at the first use.

        A row that is empty or was left out has the mean field, and is listed in `failed`.
        """
        if self.densities.specimens is None:
            with self.reopen() as (model, centre):
                self.densities.specimens = self._find_modes(model, centre)
        return self.densities.specimens

    @property
    def std(self) -> Floats:
        """The standard deviation of each scalar, and of each field as a root mean square over the domain."""
        return self._estimate.field_deviations[:, 0]

    @property
    def correlation(self) -> Floats:
        """The correlation matrix of the parameter's scalars, in their order. It is empty if there are none."""
        if self._estimate.correlation.size:
            return self._estimate.correlation
        functionals = self.densities.components.find_scalars()[1]
        if not functionals.shape[1]:
            return self._estimate.correlation
        covariance = self.densities.initial.layout.inner(functionals, self.gaussian.covariance(functionals))
        return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()) + TINY)

    @property
    def lengths(self) -> list[dict[float, float]]:
        """For each field, the share of its variance at each correlation length. A uniform change has length inf."""
        return compute_length_shares(self._estimate)

    @property
    def log_likelihood(self) -> float:
        """The objective at the estimate: the penalized restricted log-likelihood of the linearized model."""
        return self._estimate.log_likelihood

    @property
    def noise_variance(self) -> Floats:
        """That of each reading for the average specimen, given or estimated. It is NaN for one that was left out."""
        estimate = self._estimate
        variances = np.full(len(estimate.scale), np.nan)
        variances[estimate.sensor_indices] = (get_variances(estimate.average_noise) - estimate.noise_floor**2).clip(0)
        return variances * estimate.scale**2

    @property
    def misfit_specimens(self) -> list[int]:
        """The rows that no plausible parameter gives, which were left out."""
        return self._estimate.misfit_specimens.tolist()

    @property
    def misfit_sensors(self) -> list[int]:
        """Likewise the columns, counted along a specimen's flattened readings."""
        return self._estimate.misfit_sensors.tolist()

    @property
    def misfit_readings(self) -> list[tuple[int, int]]:
        """Likewise single cells, as (row, column)."""
        return [(row, column) for row, column in self._estimate.misfit_readings.tolist()]

    @property
    def unusual_specimens(self) -> list[int]:
        """The rows that lie far from the others, but that a plausible parameter gives. They were kept."""
        return self._estimate.unusual_specimens.tolist()

    def __repr__(self) -> str:
        return format_summary(self._estimate)

    def sample_specimens(self, n: int, seed: int | None) -> NewSpecimens:
        """Return what `sample` does, with the coefficients."""
        return self.densities.sample_specimens(n, seed, self.find_failures)

    def find_failures(self, block: Floats) -> Mask:
        """Return for each column whether the model has no solution there."""
        with self.reopen() as (model, centre):

            def fails(index: int) -> bool:
                try:
                    model.forward.evaluate(block[:, [index]], centre)
                except ForwardSolveError:
                    return True
                return False

            return np.array(model.space.layout.groups.share(fails, block.shape[1]))

    def sample_updated(self, n: int, seed: int | None) -> Ensemble:
        """Return what `Result.sample_consistent` does."""
        seed = self.densities.initial.layout.groups.seed(seed)
        specimens = self.sample_specimens(n, seed)
        with self.reopen() as (model, centre):
            return sample_updated_density(model, centre, self.densities, specimens, seed, self.linear)

    def check_samples(self, samples: Iterable[Vector]) -> TableConsistency:
        """Return what `Result.check_consistency` does."""
        estimate, ensemble = self._estimate, Ensemble.of(self.densities.initial, samples)
        with self.reopen() as (model, centre):
            readings = _get_readings(model)
            data, failed = push_forward(model, centre, ensemble, lambda state: predict_readings(model.forward, state))
        sensors, names = estimate.sensor_indices, [str(name) for name in readings.columns]
        data, generator = (data / estimate.scale)[:, sensors], np.random.default_rng(1)
        proportional = np.sqrt(estimate.proportional_noise) * data * generator.standard_normal(data.shape)
        data += proportional + Covariance(estimate.noise, len(sensors)).color(generator.standard_normal(data.T.shape)).T
        # The table lacks the floor's noise, which would else count against the ensemble in the finest modes.
        table = estimate.select_cells(readings)
        table += estimate.noise_floor * generator.standard_normal(table.shape)
        found = compare_tables(table, data, get_variances(estimate.average_noise), [names[j] for j in sensors])
        spreads = np.full(len(estimate.scale), np.nan)
        spreads[sensors] = found.pop("sensor_spread")
        found["mismatched"] += estimate.failed_checks
        return TableConsistency(
            spreads, **found, failed=failed, sensor_names=names, comm=model.space.layout.groups.everyone
        )

    def _find_modes(self, model: WhitenedModel, centre: State) -> Ensemble:
        estimate, densities, groups = self._estimate, self.densities, model.space.layout.groups
        stationary, sensors, scale = estimate.stationary_covariance, estimate.sensor_indices, estimate.scale
        covariance = estimate.covariance if estimate.is_scalar else (stationary + estimate.covariance) / 2
        modes = build_modes(
            densities.stationary_space, densities.dual, stationary, covariance, estimate.information, estimate.is_scalar
        )
        design = model.forward.push(centre, modes.primal) / scale[:, None] @ modes.from_coefficients
        fitter = SpecimenFitter(
            model.forward, centre, design, scale, modes, lambda step: 0.0, MODE_TOLERANCE, not self.linear
        )
        start = SpecimenPoint(
            centre.parameter, np.zeros(len(covariance)), predict_readings(model.forward, centre) / scale
        )
        readings = _get_readings(model)
        table = np.full((len(estimate.specimen_indices), len(scale)), np.nan)
        table[:, sensors] = estimate.select_cells(readings) - estimate.offsets

        def find_mode(i: int) -> tuple[Floats, bool]:
            point, noise = start, np.ones(len(scale)) if estimate.noise.ndim == 1 else np.eye(len(scale))
            for _ in range(2):  # the second fit starts with the specimen's own Jacobian and noise
                noise[np.ix_(*[sensors] * noise.ndim)] = estimate.compute_noise(point.predictions[sensors])
                point = fitter.fit(table[i], noise, start.parameter, start.coefficients, point)
            residual = np.sqrt(np.nanmean((table[i] - point.predictions) ** 2 / get_variances(noise)))
            return point.parameter, point.converged or residual < MAX_RESIDUAL

        with groups.progress("fitting", "specimens", len(table)) as bar:
            parameters, is_fitted = zip(*groups.share(find_mode, len(table), bar), strict=True)
        block = np.asfortranarray(np.repeat(centre.parameter, estimate.row_count, axis=1))
        block[:, estimate.specimen_indices] = np.hstack(parameters)
        failed = np.setdiff1d(np.arange(estimate.row_count), estimate.specimen_indices[list(is_fitted)])
        return Ensemble(model.space, block, failed.tolist())


def _get_readings(model: WhitenedModel) -> Readings:
    assert model.forward.data
    assert model.forward.data.readings
    return model.forward.data.readings
