"""Comparing an ensemble's data with the table itself.

The ensemble's data get the table's noise and gaps. If both then come from one population, any reshuffling of rows
between them is as likely as the real split, so the reshufflings show how far each statistic can stray by chance.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse.linalg
import scipy.stats

from ..core.inputs import TINY, Floats
from ..core.parallel import ALONE, Comm
from ..sampling.consistency import FALSE_ALARMS
from ..sampling.spread import LEAST_SHARE
from .statistics import compute_median

SHUFFLES = 999
MOST_MODES = 8
SHAPE_MODES = 3
LEADING_VARIANCE = 0.99  # the modes that hold this share of the noise-free variance are compared
CLIP = 3.0  # standard deviations: beyond it one specimen would decide a shape
SURELY_SHORT = 3  # of the ensemble's own standard errors
CHECK_LEVEL = 1e-3  # the false alarm rate of each test that is not a permutation test
BOUNDS = {0.01: "99% bound", 0.0: "range"}  # by the fraction of the ensemble beyond each


class _Kind(NamedTuple):
    small: float
    """What no count of samples makes worth an alarm."""
    tell: Callable[[float], str]
    signed: bool = True


_RATIO = _Kind(0.05, lambda value: f"is {np.exp(value):.2f} of the table's")
_SHIFT = _Kind(0.1, lambda value: f"is off by {abs(value):.2f} of the spread")
_LARGEST = _SHIFT._replace(signed=False)
_SHAPE = _Kind(0.3, lambda value: f"is too {'high' if value > 0 else 'low'}")


class _Test(NamedTuple):
    subject: str
    values: Floats
    """For the real split, and then for each reshuffling."""
    kind: _Kind

    @property
    def matters(self) -> bool:
        return bool(abs(self.values[0]) > self.kind.small)

    def distances(self) -> Floats:
        scaled = (self.values - self.values[1:].mean()) / (self.values[1:].std() + 1e-9)
        return np.abs(scaled) if self.kind.signed else scaled

    def __str__(self) -> str:
        return f"{self.subject} {self.kind.tell(self.values[0])}"


@dataclass(frozen=True)
class TableConsistency:
    """An ensemble against a population's table. It is true when they differ by no more than chance explains."""

    sensor_spread: Floats
    """For each reading, the ensemble's standard deviation over the table's, both with noise. NaN if it is not used."""
    mode_spread: Floats
    """The same in the leading modes."""
    mode_limits: Floats
    """The factor by which chance can move each of those."""
    sensor_limits: tuple[float, float]
    """The least and the most that pass at the typical sensor."""
    table_scores: Floats
    scores: Floats
    """A row for each specimen and for each sample that could be solved, and a column for each leading mode."""
    mismatched: list[str]
    """Each difference that chance does not explain, the worst first."""
    failed: list[int]
    """The samples whose forward solve failed."""
    sensor_names: list[str]
    comm: Comm = field(default=ALONE, repr=False, compare=False)

    @property
    def typical_spread(self) -> float:
        return float(np.exp(np.nanmean(np.log(self.sensor_spread))))

    @property
    def consistent(self) -> bool:
        return not self.mismatched and not self.failed

    def __bool__(self) -> bool:
        return self.consistent

    def __str__(self) -> str:
        verdict, (low, high) = "consistent" if self else "NOT consistent", self.sensor_limits
        lines = [
            f"{len(self.scores)} samples are {verdict} with the table of {len(self.table_scores)} specimens",
            f"  sensors  spread {self.typical_spread:.2f} of the table's, where {low:.2f} to {high:.2f} would pass",
            f"  modes    spread {self.mode_spread.min():.2f} to {self.mode_spread.max():.2f} in the leading "
            f"{len(self.mode_spread)}",
            *(f"  off      {text}" for text in self.mismatched[:4]),
        ]
        if self.failed:
            lines.append(f"  the forward solve failed for {len(self.failed)} more, first sample {self.failed[0]}")
        return "\n".join(lines)


def find_exceedances(table: Floats, ensemble: Floats, names: list[str]) -> list[str]:
    """Return a sentence if the table's specimens lie beyond the ensemble's bounds too often.

    The bounds are order statistics: at each sensor, and of each row's most extreme reading. If the rows are
    exchangeable, the number of specimens beyond one has a beta-binomial distribution. Both arrays may have gaps.
    """
    centres = compute_median(pooled := np.vstack([table, ensemble]))
    spreads = np.sqrt(np.nanmean((pooled - centres) ** 2, axis=0)) + TINY
    extremes = [
        np.nan_to_num(np.abs(rows - centres) / spreads).max(axis=1, keepdims=True) for rows in (table, ensemble)
    ]
    signed = [np.hstack([rows, -rows]) for rows in (table, ensemble)]
    families = [(signed, [f"at sensor {name}" for name in names] * 2), (extremes, ["in their most extreme reading"])]
    for ((measured, simulated), labels), (tail, bound) in itertools.product(families, BOUNDS.items()):
        counts, sizes = np.sum(~np.isnan(measured), axis=0), np.sum(~np.isnan(simulated), axis=0).clip(1)
        ranks = np.ceil(tail * sizes).astype(int).clip(1)
        beyond = np.sum(measured > np.take_along_axis(np.sort(simulated, axis=0), (sizes - ranks)[None], 0), axis=0)
        worst = np.argmax(beyond - counts * ranks / (sizes + 1))
        size, rank = sizes[worst], ranks[worst]
        p_value = scipy.stats.betabinom.sf(beyond[worst] - 1, counts[worst], rank, size + 1 - rank)
        if p_value < CHECK_LEVEL / len(labels) / len(BOUNDS):
            return [f"{beyond[worst]} of {counts[worst]} specimens exceed the samples' {bound} {labels[worst]}"]
    return []


def compare_tables(table: Floats, data: Floats, variances: Floats, names: list[str], seed: int = 0) -> dict:
    """Return the fields of a `TableConsistency`. `data` has a row for each sample, with noise of these variances."""
    generator, count = np.random.default_rng(seed), len(table)
    data = np.where(np.isnan(table)[np.arange(len(data)) % count], np.nan, data)
    pooled = np.vstack([table, data])
    read, spreads = ~np.isnan(pooled), np.nanstd(pooled, axis=0) + TINY
    pooled = np.nan_to_num((pooled - np.nanmean(pooled, axis=0)) / spreads)
    signal = 1 - np.mean(np.minimum(variances / spreads**2, 1))
    scores = _leading_scores(pooled, read, signal)

    in_table = np.tile(np.arange(len(pooled)) < count, (SHUFFLES + 1, 1))
    in_table[1:] = generator.permuted(in_table[1:], axis=1)
    at_sensors, shifts, worst = _at_sensors(pooled, read, in_table)
    in_modes = _differences(scores, np.ones(scores.shape), in_table)
    shapes = _shape_differences(scores[:, :SHAPE_MODES].clip(-CLIP, CLIP), in_table)
    tests = [
        _Test("the spread at the typical sensor", at_sensors[1], _RATIO),
        _Test("the spread in the typical mode", in_modes[1].mean(axis=1), _RATIO),
        _Test(f"the mean at sensor {names[worst]}", shifts, _LARGEST),
        *(_Test(f"the spread in mode {k}", values, _RATIO) for k, values in enumerate(in_modes[1].T, 1)),
        *(_Test(f"the mean in mode {k}", values, _SHIFT) for k, values in enumerate(in_modes[0].T, 1)),
    ]
    for name, table_of_values in shapes.items():
        tests += [_Test(f"the {name} in mode {k}", values, _SHAPE) for k, values in enumerate(table_of_values.T, 1)]

    # One limit for all the statistics together, each in units of its own scatter.
    distances = np.column_stack([test.distances() for test in tests])
    limit = np.quantile(distances[1:].max(axis=1), 1 - FALSE_ALARMS)
    scatter, own_error = at_sensors[1][1:].std(), np.sqrt(count / len(pooled))
    # An ensemble that falls well short of this very table is too narrow, whatever another table might have been.
    short = min(np.log(1 - (1 - LEAST_SHARE**2) * signal) / 2, -SURELY_SHORT * own_error * scatter)
    least = max(-limit * scatter, short)
    distances[0, 0] = np.inf if at_sensors[1][0] < least else distances[0, 0]
    worst_first = [(tests[j], distances[0, j]) for j in np.argsort(-distances[0])]
    return {
        "sensor_spread": at_sensors[0],
        "mode_spread": np.exp(in_modes[1][0]),
        "mode_limits": np.exp(limit * in_modes[1][1:].std(axis=0)),
        "sensor_limits": (float(np.exp(least)), float(np.exp(limit * scatter))),
        "table_scores": scores[:count],
        "scores": scores[count:],
        "mismatched": [str(test) for test, distance in worst_first if distance > limit and test.matters]
        + find_exceedances(table, data, names),
    }


def _leading_scores(pooled: Floats, read: np.ndarray, signal: float) -> Floats:
    """Each row's least-squares fit, over the readings that it has, by the modes of both sets together."""
    count = min(MOST_MODES, *pooled.shape)
    if min(pooled.shape) > 4 * count:
        _, sigma, modes = scipy.sparse.linalg.svds(pooled, count, v0=np.ones(min(pooled.shape)))
    else:
        _, sigma, modes = np.linalg.svd(pooled, full_matrices=False)
    order = np.argsort(-sigma)[:count]
    modes = modes[
        order[: 1 + np.searchsorted(np.cumsum(sigma[order] ** 2), LEADING_VARIANCE * signal * np.sum(pooled**2))]
    ]
    modes *= np.sign(modes.sum(axis=1, keepdims=True) + TINY)
    grams = np.einsum("ij,kj,lj->ikl", read.astype(float), modes, modes, optimize=True) + 0.01 * np.eye(len(modes))
    scores = np.linalg.solve(grams, (pooled @ modes.T)[:, :, None])[:, :, 0]
    return (scores - scores.mean(axis=0)) / (scores.std(axis=0) + TINY)


def _differences(values: Floats, read: np.ndarray, in_table: np.ndarray) -> tuple[Floats, Floats]:
    """For each split and column, the ensemble's mean less the table's, and the log of their spreads' ratio."""
    sums = [(in_table @ part, part.sum(axis=0)) for part in (read.astype(float), values, values**2)]
    means, variances = [], []
    for count, first, second in ([part for part, _ in sums], [whole - part for part, whole in sums]):
        means.append(first / np.maximum(count, 1))
        variances.append(np.where(count > 1, (second - first * means[-1]) / np.maximum(count - 1, 1), 1).clip(1e-12))
    return means[1] - means[0], np.log(variances[1] / variances[0]) / 2


def _at_sensors(pooled: Floats, read: np.ndarray, in_table: np.ndarray) -> tuple[tuple[Floats, Floats], Floats, int]:
    """Each sensor's ratio of spreads and each split's mean log ratio; each split's largest shift; where the real is."""
    ratios, shifts = [], []
    for start in range(0, len(in_table), 100):  # so that memory does not grow with the shuffles
        shift, log_ratio = _differences(pooled, read, in_table[start : start + 100].astype(float))
        shift = np.abs(shift) * np.sqrt(read.sum(axis=0) / read.sum(axis=0).max())
        if start == 0:
            each, worst = np.exp(log_ratio[0]), int(shift[0].argmax())
        ratios.append(log_ratio.mean(axis=1))
        shifts.append(shift.max(axis=1))
    return (each, np.concatenate(ratios)), np.concatenate(shifts), worst


def _shape_differences(scores: Floats, in_table: np.ndarray) -> dict[str, Floats]:
    """The ensemble's skewness less the table's, and the same of the kurtosis's root, which a gap makes small."""
    found = []
    for members in (in_table, ~in_table):
        m1, m2, m3, m4 = (members @ scores**power / members.sum(axis=1, keepdims=True) for power in (1, 2, 3, 4))
        variance = (m2 - m1**2).clip(1e-12)
        third, fourth = m3 - 3 * m1 * m2 + 2 * m1**3, m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
        found.append((third / variance**1.5, 3 * np.log((fourth / variance**2).clip(1))))
    return {"skewness": found[1][0] - found[0][0], "kurtosis": found[1][1] - found[0][1]}
