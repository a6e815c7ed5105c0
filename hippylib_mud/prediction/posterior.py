"""The posterior distribution of a quantity's distribution, by quasi-Monte Carlo.

A replicate moves and scales the normal score as the posterior of a normal mean and variance does. For a normal
quantity that gives the exact tolerance factor, and with noise a generalized pivot of the one-way random-effects
model. A bound is the safer of those in two scenarios.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import scipy.special

from ..core.inputs import TINY, Floats
from .replicates import Pivots, QuantityShape, Replicates, compute_pivots
from .shapes import EmpiricalShape, LognormalShape
from .surrogate import Surrogate
from .ties import StepShape, compute_binomial_bound, compute_ranks
from .transform import Transform, clip_infinite_values
from .uncertainty import UncertaintyComponents

Distribution = Literal["normal", "lognormal"] | None

TAIL_SCORE = 1.0  # beyond which a tail's own fit applies
SOURCES = ("specimens", "noise", "spread", "unseen", "samples")
# For each scenario: the prior standard deviation of its unknown skew λ, and N times the variance with which N specimens
# estimate that. A Weibull distribution's lower tail has λ up to 0.35, and 2/N gives an order statistic's variance.
SKEW_UNCERTAINTY = (0.35, 3.0), (0.15, 2.0)
RANK_VARIANCE = 0.6  # times 1/n: that of a sample median beyond that of a sample mean
MIN_STRETCH = 0.05


class Statistic(NamedTuple):
    kind: Literal["mean", "std", "quantile", "chance_below", "chance_above"]
    argument: Floats
    """A quantile's normal score, or a threshold for each entry."""


class QuantityPosterior:
    """For some entries of a quantity. It is held as the standardized values of a `Transform`.

    The first scenario is the Gaussian hierarchical model. The second has the specimens' own distribution, and the
    rougher mean field. Both have a further skew that few specimens would not show. A stated `distribution` replaces
    the shapes of both, and has no such skew. Where samples tie, a probability's bound is also no less safe than the
    binomial one.
    """

    def __init__(
        self,
        values: Floats,
        transform: Transform,
        is_boolean: np.ndarray,
        surrogate: Surrogate,
        uncertainty: UncertaintyComponents,
        distribution: Distribution,
        failed_fraction: float,
    ) -> None:
        """`values` are the standardized samples at which the function has not failed."""
        self._surrogate, self._uncertainty, self._distribution = surrogate, uncertainty, distribution
        self._sample_count, self._failed_fraction = len(values), failed_fraction
        self._infinite_fractions = np.array([np.mean(values == side * np.inf, axis=0) for side in (-1, 1)])
        self._transform, self._is_boolean, self._ordered = transform, is_boolean, np.sort(values, axis=0)
        self._moment_ratios = np.ones((2, 2, values.shape[1]))
        ordered = self._ordered
        self._has_ties = (ordered[0] == ordered[-1]) & np.isfinite(ordered[0]) | is_boolean
        self._shapes: list[QuantityShape]
        if distribution:
            self._shapes = [LognormalShape.from_moments(surrogate.mean, surrogate.variance, 0 * surrogate.mean)] * 2
            return
        self._has_ties = ((ordered[1:] == ordered[:-1]) & np.isfinite(ordered[1:])).any(axis=0)
        values = clip_infinite_values(ordered)
        self._moment_ratios[1] = transform.compute_moment_ratios(values)
        deviations = values - values.mean(axis=0)
        rescaled = surrogate.mean + deviations * np.sqrt((surrogate.variance + TINY) / (deviations.var(axis=0) + TINY))
        values = np.where(self._has_ties, values, rescaled)  # control variates would move a point mass
        smooth = EmpiricalShape.from_samples(values, uncertainty.specimen_count, surrogate.gaussian)
        empirical = StepShape(smooth, values, self._has_ties) if self._has_ties.any() else smooth
        self._shapes = [surrogate.gaussian if np.isfinite(uncertainty.specimen_count) else empirical, empirical]

    def compute_value(self, statistic: Statistic) -> Floats:
        """Return the estimate, among the samples at which the function has not failed."""
        replicates = self._build_replicates(1, (), 0)
        replicates = replace(
            replicates,
            shift=np.where(self._has_ties, 0, replicates.shift),
            stretch=np.where(self._has_ties, 1, replicates.stretch),
        )
        value = self._compute_statistic(statistic, replicates, 1, 0)[0]
        if not self._is_boolean.any():
            return value
        probability = self._transform.invert(self._ordered).mean(axis=0)
        return np.where(self._is_boolean, evaluate_bernoulli(statistic, probability), value)

    def compute_bound(self, statistic: Statistic, level: float, side: int) -> Floats:
        """Return the posterior's quantile at this level. `side` is 1 for an upper bound and −1 for a lower one."""
        bound = self._compute_scenario_bound(statistic, level, side)
        if not self._is_boolean.any():
            return bound
        # Every statistic of a boolean is a function of its probability of being true.
        chance, mean = Statistic("chance_above", np.full(len(bound), 0.5)), Statistic("mean", np.zeros(()))
        ends = []
        for end in (-1, 1):
            end_level = level if end == side else 1 - level
            candidates = [self._compute_scenario_bound(one, end_level, end, (1,), False) for one in (chance, mean)]
            candidates.append(self._compute_binomial_bound(chance, end_level, end))
            ends.append((end * np.max(end * np.array(candidates), axis=0)).clip(0, 1))
        extremes = [evaluate_bernoulli(statistic, one) for one in (*ends, np.clip(0.5, *ends))]
        return np.where(self._is_boolean, side * np.max(side * np.array(extremes), axis=0), bound)

    def _compute_scenario_bound(
        self,
        statistic: Statistic,
        level: float,
        side: int,
        scenarios: Collection[int] = (0, 1),
        counts_failures: bool = True,
    ) -> Floats:
        """Return the safest bound of the scenarios. With `counts_failures`, a failed sample makes a moment infinite."""
        bounds = []
        cases = [(scenario, self._build_replicates(scenario, SOURCES, 1 + scenario)) for scenario in scenarios]
        if 0 in scenarios and (tail := self._select_tail(statistic)):
            cases.append((0, replace(cases[0][1], shape=tail)))
        for scenario, replicates in cases:
            values = self._compute_statistic(statistic, replicates, scenario, side * counts_failures)
            if fraction := self._uncertainty.failed_fraction:
                worst = side * np.inf if statistic.kind in ("mean", "quantile") else 0.0
                worst = worst if side < 0 else 1.0 if statistic.kind.startswith("chance") else np.inf
                values = np.where(self._get_pivots().failure_rank < fraction, worst, values)
            bounds.append(_select_quantile(values, level))
        if self._has_ties.any() and statistic.kind != "quantile":
            binomial = self._compute_binomial_bound(statistic, level, side)
            bounds.append(np.where(np.isnan(binomial), bounds[0], binomial))
        return side * np.max(side * np.array(bounds), axis=0)

    def _select_tail(self, statistic: Statistic) -> LognormalShape | None:
        """Return the Gaussian model's tail that the statistic lies in, or None if that adds nothing to its shape."""
        gaussian, (lower, upper) = self._surrogate.gaussian, self._surrogate.tails
        if statistic.kind in ("mean", "std") or self._shapes[0] is not gaussian:
            return None
        if statistic.kind == "quantile":
            is_low, is_high = statistic.argument < -TAIL_SCORE, statistic.argument > TAIL_SCORE
        else:
            thresholds = self._transform.apply(statistic.argument)
            is_low = thresholds < lower.compute_values(np.array(-TAIL_SCORE))
            is_high = thresholds > upper.compute_values(np.array(TAIL_SCORE))
        tail = np.where(is_low, lower, np.where(is_high, upper, gaussian))
        return None if np.array_equal(tail, gaussian) else LognormalShape(*tail)

    def _compute_binomial_bound(self, statistic: Statistic, level: float, side: int) -> Floats:
        """Return the bound on a probability where samples tie, or on the mean of a two-valued quantity. Else NaN."""
        ordered, failed = self._ordered, self._failed_fraction
        if statistic.kind.startswith("chance"):
            fraction = compute_ranks(ordered, self._transform.apply(statistic.argument)[None])[0] / len(ordered)
            # Beyond an extreme sample that is not tied, the continuous tail gives the bound.
            is_tail = (fraction == 0) & (ordered[0] < ordered[1]) | (fraction == 1) & (ordered[-2] < ordered[-1])
            fraction = fraction if statistic.kind == "chance_below" else 1 - fraction
            is_binomial, low, high = self._has_ties & ~is_tail, np.zeros(()), np.ones(())
        else:
            fraction = np.mean(ordered > ordered[0], axis=0)
            is_binomial = ((ordered == ordered[0]) | (ordered == ordered[-1])).all(axis=0) & (statistic.kind == "mean")
            is_binomial &= self._has_ties & np.isfinite(ordered).all(axis=0)
            low, high = np.where(is_binomial, self._transform.invert(ordered[[0, -1]]), 0)
        trial_count = 1 / (1 / self._uncertainty.specimen_count + 1 / len(ordered))
        bound = compute_binomial_bound((1 - failed) * fraction + failed * (side > 0), trial_count, level, side)
        return np.where(is_binomial, low + (high - low) * bound, np.nan)

    def compute_shares(self, statistic: Statistic) -> Floats:
        """Return a row for each source: its share of the interval's squared width."""
        widths = []
        for source in SOURCES:
            values = self._compute_statistic(
                statistic, self._build_replicates(1, [source], 2 if source == "unseen" else 0), 1, 0
            )
            with np.errstate(invalid="ignore"):
                widths.append(np.nan_to_num(_select_quantile(values, 0.95) - _select_quantile(values, 0.05)))
        squares = (widths / (np.max(widths, axis=0) + TINY)) ** 2
        return squares / np.maximum(squares.sum(axis=0), 1)

    def _get_pivots(self) -> Pivots:
        return compute_pivots(self._uncertainty.specimen_count, self._uncertainty.noise_freedom)

    def _build_replicates(self, scenario: int, sources: Collection[str], roughness: int) -> Replicates:
        """Return the replicates with only these sources of uncertainty. `roughness` selects one of the shifts."""
        uncertainty, pivots, variance = self._uncertainty, self._get_pivots(), self._surrogate.variance + TINY
        open_fractions = uncertainty.open_variances / np.maximum(
            variance, uncertainty.term_weights[0] @ uncertainty.open_variances
        )
        determined = 1 - uncertainty.term_weights[0] @ open_fractions
        ratio, location, skew_variance = np.ones((1, 1)), np.zeros((1, 1)), 0.0
        if "specimens" in sources:
            ratio = ratio + determined * (pivots.specimen_variance - 1)
            prior, unit_variance = SKEW_UNCERTAINTY[scenario]
            skew_variance += 1 / (prior**-2 + uncertainty.specimen_count / unit_variance)
        if "noise" in sources and uncertainty.mean_noise.any():
            ratio = ratio + uncertainty.error_variance / variance * (pivots.specimen_variance - pivots.noise_variance)
            location = location + np.sqrt(uncertainty.mean_noise / variance) * (
                np.sqrt(pivots.noise_variance) * pivots.noise_mean
            )
        offset = np.zeros((1, 1))
        if "spread" in sources and open_fractions.size:
            fitted, draws = uncertainty.term_weights[0], uncertainty.term_weights[1:]
            draws = draws[(pivots.weight_rank[:, 0] * len(draws)).astype(int)]
            ratio = ratio + (draws - fitted) @ open_fractions
            offset = (np.sqrt(draws) - np.sqrt(fitted)) @ uncertainty.roughness_effects
        scale = np.sqrt(ratio.clip(0))
        if "specimens" in sources:
            location = location + scale * (pivots.specimen_mean / np.sqrt(uncertainty.specimen_count))
        is_empirical = not isinstance(self._shapes[scenario], LognormalShape)
        if "samples" in sources:
            # A logarithm that the samples select can fit them exactly, so one sample's share stays unexplained.
            is_selected = (self._transform.log_sign != 0) & (self._distribution is None)
            unexplained = np.maximum(self._surrogate.unexplained, is_selected / self._sample_count)
            location = location + np.sqrt(unexplained / self._sample_count) * pivots.sample_mean
            scale = scale * (
                1 + np.sqrt(unexplained * (1 - unexplained / 2) / self._sample_count) * pivots.sample_variance
            )
            skew_variance += 2 / self._sample_count
        skew = np.sqrt(skew_variance) * pivots.skew if not self._distribution and skew_variance else np.zeros((1, 1))
        rank_error = np.sqrt(RANK_VARIANCE / self._sample_count) * pivots.sample_quantile
        rank_error = rank_error if is_empirical and "samples" in sources else np.zeros((1, 1))
        shifts = LognormalShape(*uncertainty.shifts[roughness])
        shift = (
            shifts.compute_values(pivots.shift) if "unseen" in sources and shifts.slope.any() else shifts.median[None]
        )
        stretch = np.maximum(1 + uncertainty.stretch * shift, MIN_STRETCH)
        return Replicates(
            self._shapes[scenario], self._surrogate.mean, location, scale, skew, rank_error, shift + offset, stretch
        )

    def _compute_statistic(self, statistic: Statistic, replicates: Replicates, scenario: int, side: int) -> Floats:
        """Return the statistic of each replicate. A failed call lies on the unsafe `side` of the bound, if any."""
        if statistic.kind == "quantile":
            return self._evaluate_quantile(statistic.argument, replicates, side)
        if statistic.kind in ("mean", "std"):
            return self._evaluate_moment(statistic.kind, replicates, scenario, side)
        direction = 1 if statistic.kind == "chance_below" else -1
        thresholds, (lowest, highest) = self._transform.apply(statistic.argument), self._uncertainty.limits
        finite = np.where(np.isfinite(thresholds), thresholds, 0)
        if isinstance(replicates.shape, LognormalShape) and isinstance(self._shapes[1], StepShape):
            finite = self._shapes[1].correct_continuity(finite)
        scores = replicates.locate_values(finite[None])
        is_below = (thresholds < lowest) | (thresholds == -np.inf)
        scores = np.where(thresholds >= highest, np.inf, np.where(is_below, -np.inf, scores))
        scores = scores.clip(*self._compute_finite_scores())
        if side and (fraction := self._failed_fraction):
            chances = (1 - fraction) * scipy.special.ndtr(direction * scores) + fraction * (side > 0)
            scores = direction * scipy.special.ndtri(chances)
        return scipy.special.ndtr(direction * replicates.compute_own_scores(scores))

    def _evaluate_quantile(self, score: Floats, replicates: Replicates, side: int) -> Floats:
        scores = replicates.compute_shape_scores(score)
        if side and (fraction := self._failed_fraction):
            scores = side * scipy.special.ndtri((scipy.special.ndtr(side * scores) / (1 - fraction)).clip(0, 1))
        lowest, highest = self._compute_finite_scores()
        is_low, is_high = scores <= lowest, scores >= highest
        values = replicates.compute_quantiles(np.where(is_low | is_high, 0, scores)).clip(*self._uncertainty.limits)
        values = self._transform.invert(np.where(is_high, np.inf, np.where(is_low, -np.inf, values)))
        # Without a stated distribution, a failed call may have a value outside the logarithm's domain.
        return values if self._distribution else np.where(is_high, np.inf, np.where(is_low, -np.inf, values))

    def _evaluate_moment(self, kind: str, replicates: Replicates, scenario: int, side: int) -> Floats:
        mean, deviation = self._transform.invert_moments(*replicates.compute_moments())
        mean, deviation = mean * self._moment_ratios[scenario, 0], deviation * self._moment_ratios[scenario, 1]
        has_low, has_high = self._infinite_fractions > 0
        has_low, has_high = (
            has | (self._failed_fraction > 0 and side == end) for has, end in [(has_low, -1), (has_high, 1)]
        )
        if kind == "std":
            return np.where(self._infinite_fractions.any(axis=0) | has_high, np.inf, deviation)
        has_high = has_high & ~(has_low & (side < 0))
        return np.where(has_high, np.inf, np.where(has_low, -np.inf, mean))

    def _compute_finite_scores(self) -> tuple[Floats, Floats]:
        """Return the scores between which the quantity is finite."""
        low, high = scipy.special.ndtri(self._infinite_fractions)
        return low, -high


def evaluate_bernoulli(statistic: Statistic, probability: Floats) -> Floats:
    """Return the statistic of a quantity that is 1 with this probability, and else 0."""
    if statistic.kind == "mean":
        return probability
    if statistic.kind == "std":
        return np.sqrt(probability * (1 - probability))
    if statistic.kind == "quantile":
        return 1.0 * (probability > scipy.special.ndtr(-statistic.argument))
    above = np.where(statistic.argument < 0, 1, np.where(statistic.argument < 1, probability, 0))
    return above if statistic.kind == "chance_above" else 1 - above


def _select_quantile(values: Floats, level: float) -> Floats:
    """Return an order statistic of each column, which needs no arithmetic on infinite values."""
    index = min(int(level * len(values)), len(values) - 1)
    return np.partition(np.ascontiguousarray(values.T), index, axis=1)[:, index]
