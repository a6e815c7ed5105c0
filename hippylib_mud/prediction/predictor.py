"""From a user's function to a `Prediction`. Every function is collective."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ..core.inputs import Floats, as_count
from ..core.protocols import Layout, Vector
from ..population.fitted import FittedPopulation
from ..population.statistics import compute_signal_modes
from ..population.summary import describe_exclusions
from ..sampling.ensemble import Ensemble
from .outputs import QuantityEvaluator
from .posterior import Distribution
from .prediction import Prediction, as_probability
from .transform import Transform, select_log_signs
from .uncertainty import UncertaintyComponents, UncertaintyProbe

SAMPLES_PER_SPECIMEN = 8  # Monte Carlo error then widens an interval by 6% at most
DEFAULT_SAMPLE_RANGE = 500, 4000
MIN_SAMPLES = 40  # fewer show no tails to extrapolate
SAMPLES_PER_SCORE, MAX_SCORES = 15, 30  # in the regression for the control variates


class Predictor:
    """The arguments of `Result.predict`, checked before any long work."""

    def __init__(
        self,
        f: Callable[[Vector], Any],
        layout: Layout,
        confidence: float,
        samples: int | None,
        distribution: str | None,
    ) -> None:
        self._evaluator, self._layout = QuantityEvaluator(f, layout), layout
        self._confidence = as_probability(confidence, "confidence")
        self._count = None if samples is None else as_count(samples, "samples", minimum=MIN_SAMPLES)
        name = None if distribution is None else str(distribution).lower().replace("-", "")
        if name not in (None, "normal", "lognormal"):
            raise ValueError(f'distribution must be None, "normal" or "lognormal", not {distribution!r}.')
        self._distribution = cast(Distribution, name)

    def predict_for_density(self, sample: Callable[[int], tuple[Ensemble, Floats]]) -> Prediction:
        """Return the prediction for a known density. `sample(count)` gives samples and their standard normal scores."""
        samples, scores = sample(self._count or DEFAULT_SAMPLE_RANGE[0])
        values, is_valid = self._evaluate_samples(samples.block)
        uncertainty = UncertaintyComponents.for_known_density(values.shape[1])
        scores = _select_scores(scores, is_valid)
        transform = self._fit_transform(values, scores, np.inf)
        return self._build_prediction(values, scores, transform, uncertainty, is_valid, [])

    def predict_for_population(self, population: FittedPopulation, seed: int) -> Prediction:
        estimate = population.densities.estimate
        count = self._count or int(
            np.clip(SAMPLES_PER_SPECIMEN * len(estimate.specimen_indices), *DEFAULT_SAMPLE_RANGE)
        )
        specimens = population.sample_specimens(count, seed)
        values, is_valid = self._evaluate_samples(specimens.block)
        duals = compute_signal_modes(estimate.covariance, estimate.information, 0)[2]
        scores = _select_scores((duals[:0] if specimens.redrawn_count else duals) @ specimens.coefficients, is_valid)
        transform = self._fit_transform(values, scores, len(estimate.specimen_indices))
        block = specimens.block[:, is_valid]
        uncertainty, changes_sign = self._measure_uncertainty(population, block, values, transform, seed + 1)
        if changes_sign.any() and not self._distribution:
            transform = Transform.from_samples(values, np.where(changes_sign, 0.0, transform.log_sign))
            uncertainty = self._measure_uncertainty(population, block, values, transform, seed + 1)[0]
        notes = [f"left out: {text}" for text in describe_exclusions(estimate)]
        notes += [f"CHECK: {text}" for text in estimate.failed_checks]
        if specimens.redrawn_count:
            notes.append(f"{specimens.redrawn_count} samples were drawn again, since the model has no solution there")
        return self._build_prediction(values, scores, transform, uncertainty, is_valid, notes)

    def _fit_transform(self, values: Floats, scores: Floats, specimen_count: float) -> Transform:
        if self._distribution:
            return Transform.from_samples(values, np.full(values.shape[1], float(self._distribution == "lognormal")))
        return Transform.from_samples(values, select_log_signs(values, scores, specimen_count))

    def _measure_uncertainty(
        self, population: FittedPopulation, block: Floats, values: Floats, transform: Transform, seed: int
    ) -> tuple[UncertaintyComponents, np.ndarray]:
        """Return the components in standardized values, and the entries that left their logarithm's domain."""
        changes_sign = np.zeros(values.shape[1], dtype=bool)

        def evaluate_standardized(parameters: Floats) -> Floats:
            rows = self._evaluator.evaluate(parameters)
            changes_sign[((np.sign(rows) * transform.log_sign <= 0) & (transform.log_sign != 0)).any(axis=0)] = True
            return transform.apply(rows)

        probe = UncertaintyProbe(population, evaluate_standardized, block, transform.apply(values), seed)
        return probe.measure(), changes_sign

    def _evaluate_samples(self, block: Floats) -> tuple[Floats, np.ndarray]:
        """Return the rows of the samples at which the function does not fail, and which samples those are."""
        values = self._evaluator.evaluate(block)
        is_valid = ~np.isnan(values[:, :1]).any(axis=1)
        if is_valid.sum() < len(values) / 2:
            first = self._evaluator.failures[0]
            raise ValueError(f"f failed at {np.sum(~is_valid)} of {len(values)} samples, first with {first}")
        if not values.size:
            raise ValueError("f returns no values.")
        if self._distribution == "lognormal" and (lowest := np.nanmin(values)) <= 0:
            raise ValueError(f'distribution="lognormal" needs a positive quantity, but f gives {lowest:.6g}.')
        return values if is_valid.all() else values[is_valid], is_valid

    def _build_prediction(
        self,
        values: Floats,
        scores: Floats,
        transform: Transform,
        uncertainty: UncertaintyComponents,
        is_valid: np.ndarray,
        notes: list[str],
    ) -> Prediction:
        return Prediction(
            table=values,
            scores=scores,
            transform=transform,
            is_boolean=self._evaluator.is_boolean,
            form=self._evaluator.form,
            uncertainty=uncertainty,
            distribution=self._distribution,
            confidence=self._confidence,
            failed_fraction=float(np.mean(~is_valid)),
            calls=self._evaluator.call_count,
            failures=self._evaluator.failures,
            notes=notes,
            comm=self._layout.groups.everyone,
        )


def _select_scores(scores: Floats, is_valid: np.ndarray) -> Floats:
    """Return the control variates, with a row for each valid sample."""
    # A selected subset of the samples has other moments than the control variates assume.
    score_count = min(len(is_valid) // SAMPLES_PER_SCORE, MAX_SCORES) if is_valid.all() else 0
    return scores[:score_count, is_valid].T
