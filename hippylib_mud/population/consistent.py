"""Samples of a population's updated density: a new specimen's data, and the initial spread where no sensor sees."""

from functools import partial

import numpy as np

from ..algorithms.confirmation import SAME_DATA
from ..algorithms.whitened import WhitenedModel
from ..core.blocks import combine
from ..core.covariance import Covariance
from ..core.inputs import Floats
from ..core.parallel import require_memory
from ..core.protocols import ForwardSolveError, State
from ..sampling.correction import correct
from ..sampling.draws import Scatter
from ..sampling.effort import Effort
from ..sampling.ensemble import Ensemble
from ..sampling.scores import Scores
from .densities import Densities, NewSpecimens
from .specimens import MIN_SIGNAL_TO_NOISE
from .statistics import compute_signal_modes, sample_normal

FINEST_MODE = 0.02  # of the leading mode's spread: finer ones show at no sensor
SCORE_TOLERANCE = 0.15  # of a mode's spread, which an error this large widens by 1%
DEPENDENT = 1e-10  # a relative variance that round-off explains


class ModeScores(Scores):
    """A state's data along the population's leading modes, scaled so that `correct` meets the tolerance."""

    def __init__(
        self, model: WhitenedModel, anchor: State, densities: Densities, tolerance: float = SCORE_TOLERANCE
    ) -> None:
        """The anchor is the state at the centre, and the data are in their own units."""
        self.model, self.anchor = WhitenedModel(model.forward, densities.updated.space), anchor
        estimate, sensors = densities.estimate, densities.estimate.sensor_indices
        ratios, modes, _ = compute_signal_modes(estimate.covariance, estimate.information, MIN_SIGNAL_TO_NOISE)
        finest = FINEST_MODE * ratios[0]
        ratios, modes = ratios[ratios >= finest], modes[:, ratios >= finest]
        scale, noise = estimate.scale[sensors, None], Covariance(estimate.average_noise, len(sensors))
        responses = model.forward.push(anchor, model.space.to_primal(combine(densities.directions, modes)))
        lengths = ratios * np.sqrt(ratios**2 + 1 + finest**2) * tolerance / SAME_DATA
        self.functionals = np.zeros(responses.shape)
        self.functionals[sensors] = noise.whiten(noise.whiten(responses[sensors] / scale), True) / scale / lengths
        self.gradient = (estimate.information @ modes / lengths).T
        """The scores' with respect to the coefficients, at the centre."""

    def each_functional(self) -> list[Floats]:
        return [column[:, None] for column in self.functionals.T]

    def require_truthful(self, state: State) -> None:
        """A table's data are the model's own."""


def sample_updated_density(
    model: WhitenedModel, anchor: State, densities: Densities, specimens: NewSpecimens, seed: int | None, linear: bool
) -> Ensemble:
    """Return a sample for each new specimen. It starts from the Gaussian form, and moves until it has their data."""
    layout, estimate, count = model.space.layout, densities.estimate, specimens.block.shape[1]
    require_memory(
        layout.comm, 2 * count * layout.rows, f"{count} samples", "Draw them in batches with different seeds."
    )
    own, shared = (generator.spawn(1)[0] for generator in densities.create_generators(seed))
    coefficients = specimens.coefficients + sample_normal(
        estimate.updated_covariance - estimate.covariance, count, shared
    )
    samples = Ensemble(model.space, densities.updated.sample_given(coefficients, own), effort=Effort())
    if model.forward.linear:
        return samples
    data = ModeScores(model, anchor, densities)
    targets = data.gradient @ coefficients

    def compute_remainder(i: int) -> Floats:
        try:
            state = model.forward.evaluate(specimens.block[:, [i]], anchor)
        except ForwardSolveError:
            return np.zeros((len(targets), 1))  # the linear target then stands, and `correct` reports a miss
        return data.scores(state) - data.gradient @ specimens.coefficients[:, [i]]

    if not linear:
        with layout.groups.progress("simulating", "specimens", count) as bar:
            targets += np.hstack(layout.groups.share(compute_remainder, count, bar))
    scatter = _build_scatter(densities, data.gradient, specimens.coefficients, coefficients)
    return correct(data, samples, targets, scatter, linear, seed)


def _build_scatter(densities: Densities, gradient: Floats, specimens: Floats, coefficients: Floats) -> Scatter:
    """Return the Gaussian form, given a sample's specimen and its linear scores."""
    updated, extra = densities.updated, densities.estimate.updated_covariance - densities.estimate.covariance
    explained = extra @ gradient.T @ np.linalg.pinv(gradient @ extra @ gradient.T, DEPENDENT, hermitian=True) @ gradient
    means = specimens + explained @ (coefficients - specimens)

    def sample_deviation(generator: np.random.Generator) -> Floats:
        free = updated.space.comm.bcast(sample_normal(extra, 1, generator))
        return updated.sample_given(free - explained @ free, generator) - updated.centre

    covariance = partial(updated.apply_covariance_given, extra - explained @ extra)
    return Scatter(updated.centre, lambda i: updated.compute_mean_given(means[:, [i]]), sample_deviation, covariance)
