"""The distribution of a quantity over a population, with an interval for each of its figures."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import scipy.special

from ..core.inputs import Floats, as_floats
from ..core.parallel import ALONE, Comm
from .outputs import Form
from .posterior import SOURCES, Distribution, QuantityPosterior, Statistic
from .shapes import TAIL_SAMPLES
from .surrogate import fit_surrogate
from .transform import Transform, clip_infinite_values
from .uncertainty import UncertaintyComponents

MAX_PRINTED_ENTRIES = 6
CHUNK_ENTRIES = 32  # whose replicates stay in the processor's cache
SMALL_PROBABILITY = 1e-3
_REMEDIES = {
    "specimens": "few specimens: test more",
    "noise": "noise: add or improve sensors",
    "spread": "the fitted spread where no sensor sees: add sensors there",
    "unseen": "the mean where no sensor sees: add sensors there",
    "samples": "Monte Carlo error: ask for more samples",
}


class Estimate:
    """A figure and its interval: numbers, or arrays of the quantity's shape. Nothing here is collective."""

    def __init__(self, prediction: Prediction, statistic: Statistic) -> None:
        self._prediction, self._statistic = prediction, statistic

    @cached_property
    def value(self) -> Any:
        return self._map_entries(lambda posterior, statistic: posterior.compute_value(statistic)[None])[0]

    @property
    def low(self) -> Any:
        return self._interval[0]

    @property
    def high(self) -> Any:
        return self._interval[1]

    def interval(self, confidence: float) -> tuple[Any, Any]:
        level = (1 + as_probability(confidence, "confidence")) / 2
        return self._compute_bound(level, -1), self._compute_bound(level, 1)

    def at_least(self, confidence: float = 0.95) -> Any:
        """Return a one-sided bound: the true figure is above it with this confidence. It warns if that is −inf."""
        return self._compute_design_value(confidence, -1)

    def at_most(self, confidence: float = 0.95) -> Any:
        """Return a one-sided bound: the true figure is below it with this confidence. It warns if that is inf."""
        return self._compute_design_value(confidence, 1)

    @cached_property
    def shares(self) -> dict[str, Any]:
        """Each source's share of the interval's squared width."""
        return dict(zip(SOURCES, self._map_entries(QuantityPosterior.compute_shares), strict=True))

    @property
    def dominant(self) -> Any:
        """The source with the largest share."""
        names = np.array(SOURCES)[np.argmax(list(self.shares.values()), axis=0)]
        return names if names.ndim else str(names)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if np.ndim(self.value):
            return f"Estimate(value={self.value}, low={self.low}, high={self.high})"
        figures = self.value, self.low, self.high
        is_small = self._statistic.kind.startswith("chance") and self.value < SMALL_PROBABILITY
        return "{} ({} to {})".format(
            *([f"{x:.1e}" if x else "0" for x in figures] if is_small else _round_figures(figures))
        )

    @cached_property
    def _interval(self) -> tuple[Any, Any]:
        return self.interval(self._prediction.confidence)

    def _compute_design_value(self, confidence: float, side: int) -> Any:
        bound = self._compute_bound(as_probability(confidence, "confidence"), side)
        if np.isinf(bound).any():
            causes = " ".join(self._prediction.describe_failures())
            message = (
                f"There is no finite {'upper' if side > 0 else 'lower'} bound at confidence={confidence}. {causes}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        elif not self._statistic.kind.startswith("chance") and (sentences := self._prediction.describe_constants()):
            warnings.warn(sentences[0], RuntimeWarning, stacklevel=3)
        return bound

    def _compute_bound(self, confidence: float, side: int) -> Any:
        level = confidence if side > 0 else 1 - confidence
        return self._map_entries(lambda posterior, statistic: posterior.compute_bound(statistic, level, side)[None])[0]

    def _map_entries(self, compute: Callable[[QuantityPosterior, Statistic], Floats]) -> list[Any]:
        """Return each row that `compute` gives, in the quantity's shape."""
        shape, (kind, argument) = self._prediction.shape, self._statistic
        parts = [
            compute(posterior, Statistic(kind, argument[entries] if argument.ndim else argument))
            for entries, posterior in self._prediction.posteriors
        ]
        return [row.reshape(shape) if shape else row.item() for row in np.hstack(parts)]


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """What `Result.predict` returns. Index it by name for a dictionary, or by position for an array's entry."""

    table: Floats
    """A flat row for each sample at which the function has not failed."""
    scores: Floats
    """A row for each too: the control variates."""
    transform: Transform
    is_boolean: np.ndarray
    form: Form
    uncertainty: UncertaintyComponents
    """Of the values after `transform`."""
    distribution: Distribution
    confidence: float
    failed_fraction: float
    """Of the samples."""
    calls: int
    failures: list[str]
    """The reason for each call of the function that failed."""
    notes: list[str]
    """What the fit has left out, and the checks that it fails."""
    comm: Comm = ALONE
    name: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        if None not in self.form:
            raise ValueError(f"This prediction has the parts {list(self.form)}. Choose one, as in prediction[name].")
        return self.form[None]

    @property
    def samples(self) -> Floats:
        """The quantity for each new specimen."""
        return self.table.reshape(len(self.table), *self.shape)

    @cached_property
    def mean(self) -> Estimate:
        return Estimate(self, Statistic("mean", np.zeros(())))

    @cached_property
    def std(self) -> Estimate:
        return Estimate(self, Statistic("std", np.zeros(())))

    def quantile(self, probability: float) -> Estimate:
        """Return the value that this share of the population stays below."""
        return Estimate(
            self, Statistic("quantile", np.array(scipy.special.ndtri(as_probability(probability, "probability"))))
        )

    def chance_below(self, threshold: Any) -> Estimate:
        """Return the share of the population that is at most the threshold."""
        return Estimate(self, Statistic("chance_below", self._read_thresholds(threshold)))

    def chance_above(self, threshold: Any) -> Estimate:
        """Return the share of the population that exceeds the threshold."""
        return Estimate(self, Statistic("chance_above", self._read_thresholds(threshold)))

    @cached_property
    def posteriors(self) -> list[tuple[slice, QuantityPosterior]]:
        """One for each chunk of entries."""
        posteriors = []
        for start in range(0, self.table.shape[1], CHUNK_ENTRIES):
            entries = slice(start, start + CHUNK_ENTRIES)
            transform = self.transform.select_entries(entries)
            values = transform.apply(self.table[:, entries])
            surrogate = fit_surrogate(clip_infinite_values(values), self.scores, self._score_inverse)
            uncertainty = self.uncertainty.select_entries(entries)
            posterior = QuantityPosterior(
                values,
                transform,
                self.is_boolean[entries],
                surrogate,
                uncertainty,
                self.distribution,
                self.failed_fraction,
            )
            posteriors.append((entries, posterior))
        return posteriors

    def keys(self) -> list[Hashable]:
        return [name for name in self.form if name is not None]

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the names of a dictionary's parts, or the entries along an array's first axis."""
        if self.form == {None: ()}:
            raise TypeError("This prediction is of one number, and has no entries.")
        return iter(self.keys() or [self[i] for i in range(self.shape[0])])

    def __getitem__(self, key: Any) -> Prediction:
        indices = np.arange(self.table.shape[1])
        if None in self.form:
            indices, name = indices.reshape(self.shape)[key], f"{self.name}[{str(key).strip('()')}]"
        else:
            ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.form.values()])
            indices = dict(zip(self.form, np.split(indices, ends[:-1]), strict=True))[key].reshape(self.form[key])
            name = str(key)
        flat = np.ravel(indices)
        uncertainty = self.uncertainty.select_entries(flat)
        return replace(
            self,
            table=self.table[:, flat],
            transform=self.transform.select_entries(flat),
            is_boolean=self.is_boolean[flat],
            form={None: np.shape(indices)},
            uncertainty=uncertainty,
            name=name,
        )

    def __getstate__(self) -> dict[str, Any]:
        """A communicator means nothing in another process."""
        return {name: value for name, value in vars(self).items() if name not in ("comm", "posteriors")}

    def iterate_scalars(self) -> Iterator[Prediction]:
        """Yield every single number of the quantity, in order."""
        if self.form == {None: ()}:
            yield self
        else:
            for key in self.keys() or range(self.shape[0]):
                yield from self[key].iterate_scalars()

    def describe_failures(self) -> list[str]:
        """Return a sentence on the calls that failed, and one on those that gave infinite values."""
        sentences = []
        if self.failures:
            sentences.append(
                f"f failed in {len(self.failures)} of {self.calls} calls, first with {self.failures[0].rstrip('.')}. "
                "Each bound counts those samples as beyond it."
            )
        if count := np.isinf(self.table).any(axis=1).sum():
            sentences.append(f"f is infinite at {count} of {len(self.table)} samples.")
        if self.uncertainty.failed_fraction:
            sentences.append(f"f is not finite at {self.uncertainty.failed_fraction:.0%} of the possible mean fields.")
        return sentences

    def describe_constants(self) -> list[str]:
        """Return a sentence on the entries, other than booleans, that vary in too few samples to show a tail."""
        count, median = len(self.table), np.quantile(self.table, 0.5, axis=0, method="lower")
        differing_counts = np.count_nonzero(self.table != median, axis=0)
        is_constant = differing_counts < max(TAIL_SAMPLES, count / self.uncertainty.specimen_count)
        is_constant &= np.isfinite(median) & ~self.is_boolean
        if not is_constant.any():
            return []
        exceptions = f"but {largest} of " if (largest := differing_counts[is_constant].max()) else ""
        entries = f" in {is_constant.sum()} of {is_constant.size} entries" if is_constant.size > 1 else ""
        return [
            f"f is constant over all {exceptions}{count} samples{entries}. If it has other values in rare specimens, "
            "the bounds on its mean, sd and quantiles are too narrow. Use chance_above or chance_below instead."
        ]

    def __repr__(self) -> str:
        count = self.uncertainty.specimen_count
        source = f"the population of {count} specimens" if np.isfinite(count) else "the updated density"
        assumption = f", assumed {self.distribution}" if self.distribution else ""
        lines = [
            f"Prediction for {source}{assumption}, from {len(self.table)} samples, with {self.confidence:.0%} intervals"
        ]
        for scalar in islice(self.iterate_scalars(), MAX_PRINTED_ENTRIES):
            figures = {"mean": scalar.mean, "sd": scalar.std}
            figures |= {f"{percent}% quantile": scalar.quantile(percent / 100) for percent in (1, 99)}
            lines += [f"  {scalar.name}"] * bool(scalar.name)
            for label, figure in figures.items():
                remark = f"most doubt from {_REMEDIES[figure.dominant]}" if figure.high > figure.low else ""
                remark = remark if np.isfinite([figure.low, figure.high]).all() else "no finite bound"
                lines.append(f"  {'  ' * bool(scalar.name)}{label:<14}{figure!s:<31} {remark}".rstrip())
        if self.table.shape[1] > MAX_PRINTED_ENTRIES:
            lines.append(f"  and {self.table.shape[1] - MAX_PRINTED_ENTRIES} more entries")
        return "\n".join(
            lines + [f"  {text}" for text in self.notes + self.describe_failures() + self.describe_constants()]
        )

    @cached_property
    def _score_inverse(self) -> Floats:
        return np.linalg.pinv(self.scores - self.scores.mean(axis=0))

    def _read_thresholds(self, threshold: Any) -> Floats:
        given = as_floats(threshold, "threshold")
        if given.shape not in ((), self.shape):
            raise ValueError(f"threshold must be one number or have the shape {self.shape}, not {given.shape}.")
        return np.broadcast_to(given, self.shape).ravel()


def as_probability(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number between 0 and 1, such as 0.9 for 90%, not {value!r}.")
    return float(value)


def _round_figures(figures: tuple[float, float, float]) -> list[str]:
    """Return a value and its bounds, to two digits of the interval's width."""
    size, width = max(map(abs, figures)), figures[2] - figures[1]
    is_resolved = np.isfinite(size) and width > 1e-14 * size
    if not is_resolved or not 1e-3 < size < 1e7:
        digits = 2 + int(np.log10(size / width).clip(0, 14)) if is_resolved else 4
        return [f"{x:.{digits}g}" for x in figures]
    decimals = 1 - int(np.floor(np.log10(width)))
    if figures[1] * figures[2] > 0 and not round(figures[0], decimals):  # the interval spans orders of magnitude
        return [f"{x:.2g}" for x in figures]
    return [f"{round(x, decimals):,.{max(decimals, 0)}f}" for x in figures]
