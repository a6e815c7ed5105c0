"""Data-consistent inversion on a table of samples: π_up(λ) = π_init(λ) · π_obs(Q(λ)) / π_pred(Q(λ))."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import scipy.special
from numpy.typing import ArrayLike, NDArray

from ..core.inputs import Floats, as_count
from ..core.labels import Labels, align_table, align_vector, column_labels, entry_labels, leading, row_labels
from ..core.spectrum import PredictabilityWarning
from .agreement import disagreement
from .density import Density
from .diagnostics import PredictabilityError, SamplePredictability, unreached_share
from .distributions import DensityLike, as_observed, as_supplied
from .initial_density import InitialDensity
from .mud_search import MudSearch
from .prediction import Prediction, Ratio
from .rows import as_table, as_weights, effective_size

# A step that comes round again only corrects. A greater ratio is an estimate's thin tail, and grows with each sweep.
_MAX_REPEATED_RATIO = 10.0


class DensityProblem:
    """Reweights samples of the initial density so that their outputs follow the observed density.

    Labelled inputs are matched by their labels. Results are in the order of the rows and columns of `samples`.

    Args:
        samples: Draws from the initial density, one in each row.
        qoi: The model's outputs at them, one row for each sample.
        observed: A SciPy distribution, a list of independent ones, a function that gives the
            density, or measurements with one row for each specimen.
        initial: The initial density, which only the MUD point needs. By default it is inferred.
        predicted: The density of `qoi`. By default it is estimated.
        weights: Weights under which the samples represent the initial density.
        strict: If predictability fails, every answer raises `PredictabilityError` while the
            ratios and diagnostics stay readable. False returns the answers all the same.
    """

    def __init__(
        self,
        samples: ArrayLike,
        qoi: ArrayLike,
        observed: DensityLike,
        initial: DensityLike = None,
        predicted: DensityLike = None,
        weights: ArrayLike | None = None,
        strict: bool = True,
    ) -> None:
        self.samples = as_table(samples, "samples")
        self._rows = leading(row_labels(samples, "samples"), row_labels(qoi, "qoi"), entry_labels(weights, "weights"))
        parameters = column_labels(samples, "samples")
        self.parameter_names = _names(parameters)
        self.weights = as_weights(align_vector(weights, "weights", self._rows), len(self.samples))
        self.strict = strict
        supplied = as_supplied(initial, "initial", self.samples.shape[1], parameters)
        self._origin = InitialDensity(self.samples, self.weights, supplied)
        self._earlier: tuple[Ratio, ...] = ()
        self._earlier_log_ratios = np.zeros(len(self.samples))
        self._set_map(qoi, observed, predicted)

    def with_observed(self, observed: DensityLike) -> DensityProblem:
        """The same problem for another observed density. The work on the predicted density is reused."""
        problem = copy.copy(self)
        problem._set_ratios(as_observed(observed, self.qoi.shape[1], self._outputs), stacklevel=3)
        return problem

    def update(self, qoi: ArrayLike, observed: DensityLike, predicted: DensityLike = None) -> DensityProblem:
        """The next problem in a chain: other outputs of the same samples, with this update as its start."""
        problem = copy.copy(self)
        problem.weights = as_weights(self.updated_weights, len(self.samples))
        problem._rows = leading(self._rows, row_labels(qoi, "qoi"))
        problem._earlier = (*self._earlier, self._ratio)
        problem._earlier_log_ratios = self._earlier_log_ratios + self.log_ratios
        problem._set_map(qoi, observed, predicted)
        return problem

    def _set_map(self, qoi: ArrayLike, observed: DensityLike, predicted: DensityLike) -> None:
        table = as_table(qoi, "qoi")
        (size, parameters), outputs = self.samples.shape, table.shape[1]
        if len(table) != size:
            raise ValueError(
                f"samples has {size} rows and qoi has {len(table)}, but their lengths must match: "
                "give one row of each for every sample."
            )
        table = as_table(align_table(qoi, "qoi", rows=self._rows), "qoi")
        # Sweeps come back to the same outputs, which are then stored and modelled once.
        self.qoi = next((ratio.qoi for ratio in self._earlier if np.array_equal(ratio.qoi, table)), table)
        columns = column_labels(qoi, "qoi")
        self.output_names = _names(columns)
        density = as_observed(observed, outputs, columns)
        self._outputs = leading(columns, density.labels)
        supplied = as_supplied(predicted, "predicted", outputs, self._outputs)
        self._prediction = Prediction(self.qoi, self.weights, parameters, supplied)
        self._set_ratios(density, stacklevel=4)

    def _set_ratios(self, observed: Density, stacklevel: int) -> None:
        self._ratio, log_predicted = self._prediction.against(observed)
        repeated = any(ratio.qoi is self.qoi and ratio.observed is observed for ratio in self._earlier)
        if repeated and not self._prediction.supplied:
            self._ratio = replace(self._ratio, ceiling=np.log(_MAX_REPEATED_RATIO))
        self.observed, self.predicted = self._ratio.observed, self._ratio.predicted
        self._mud_point: Floats | None = None
        log_observed = self.observed.logpdf(self.qoi)
        if np.isposinf(log_observed).any():
            raise ValueError(f"observed is infinite at qoi[{log_observed.argmax()}]. Remove that sample.")
        counted = self.weights > 0
        self.log_ratios = np.full(len(counted), -np.inf)
        self.log_ratios[counted] = np.minimum(log_observed[counted] - log_predicted[counted], self._ratio.ceiling)

        # Shifting by the largest term keeps the weights exact where every ratio underflows.
        logs = self.log_ratios + np.log(self.weights, out=np.zeros(len(counted)), where=counted)
        peak = logs.max()
        terms = np.exp(logs - peak) if peak > -np.inf else np.zeros(len(logs))
        self._updated = terms / max(terms.sum(), 1)
        mean = float(np.exp(peak) * terms.sum())
        free, draws = slice(-1 if observed.on_simplex else None), observed.draws
        self.predictability = SamplePredictability(
            mean_ratio=mean,
            mean_ratio_error=mean * float(np.linalg.norm(self._updated - self.weights)),
            effective_size=effective_size(terms) if terms.any() else 0.0,
            unreached=unreached_share(self.qoi[counted, free], None if draws is None else draws[:, free]),
            outputs=self.qoi.shape[1],
        )
        if self.predictability and observed.data is not None:
            names = _titles("parameter", self.parameter_names, self.samples)
            names += _titles("output", self.output_names, self.qoi)
            found = disagreement(self.samples, self.qoi, self._updated, *observed.data, names)
            self.predictability = replace(self.predictability, disagreement=found)
        if not self.predictability:
            warnings.warn(str(self.predictability), PredictabilityWarning, stacklevel=stacklevel)

    @property
    def ratios(self) -> Floats:
        """r = π_obs / π_pred at each sample; zero at a sample of zero weight."""
        return np.exp(self.log_ratios)

    @property
    def mean_ratio(self) -> float:
        """The mean of r over the initial samples, which is 1 if predictability holds."""
        return self.predictability.mean_ratio

    @property
    def mean_ratio_error(self) -> float:
        """The standard error of the mean ratio. It leaves out the error of an estimated density."""
        return self.predictability.mean_ratio_error

    @property
    def effective_size(self) -> float:
        """How many independent draws from the updated density the reweighted samples are worth."""
        return self.predictability.effective_size

    @property
    def answerable(self) -> bool:
        """Whether the answers below are given. If not, they raise `PredictabilityError`."""
        return bool(self.predictability) or (not self.strict and self.effective_size > 0)

    @property
    def updated_weights(self) -> Floats:
        """The weights, summing to one, under which the samples follow the updated density."""
        if not self.answerable:
            override = " To see the answer regardless, pass strict=False." if self.effective_size else ""
            raise PredictabilityError(f"{self.predictability}{override}")
        return self._updated.copy()

    @property
    def kl_divergence(self) -> float:
        """KL(π_up ‖ π_init): the mean of r log r, with r scaled to mean 1."""
        return float(scipy.special.rel_entr(self.updated_weights, self.weights).sum())

    @property
    def mud_index(self) -> int:
        """The row of the sample at which the updated density is greatest. In many parameters, use `mud_point`."""
        search = self._search()
        if not search.best_sample_serves:
            warnings.warn(
                f"{self.effective_size:.0f} effective samples cannot locate a maximum in "
                f"{self.samples.shape[1]} parameters: the best sample may be far from it. Use mud_point.",
                stacklevel=2,
            )
        return int(search.ranking()[0])

    @property
    def mud_point(self) -> Floats:
        """Where the updated density is greatest: the best sample in one or two parameters, else a point between them.

        Raises `PredictabilityError` if its error is estimated at over half an updated standard deviation.
        """
        search = self._search()
        if self._mud_point is None:
            self._mud_point = search.point()
        return self._mud_point.copy()

    def _search(self) -> MudSearch:
        ratios, logs = (*self._earlier, self._ratio), self._earlier_log_ratios + self.log_ratios
        return MudSearch(self._origin, ratios, self._prediction, self.updated_weights, logs)

    def mean(self, values: ArrayLike | None = None) -> Floats:
        """The updated mean of the parameters, or of any `values` with one row for each sample."""
        return self.updated_weights @ self._per_sample(values)

    def covariance(self, values: ArrayLike | None = None) -> Floats:
        """The updated covariance matrix of the parameters, or of any `values`."""
        return np.atleast_2d(np.cov(self._per_sample(values).T, aweights=self.updated_weights))

    def _per_sample(self, values: ArrayLike | None) -> Floats:
        table = self.samples if values is None else as_table(align_table(values, "values", self._rows), "values")
        if len(table) != len(self.samples):
            raise ValueError(f"values must have one row for each of {len(self.samples)} samples, not {len(table)}.")
        return table

    def accept(self, seed: int | None = 0) -> NDArray[np.bool_]:
        """Rejection sampling: a mask of the samples that are independent draws from the updated density."""
        weights = self.updated_weights
        return _generator(seed).random(len(weights)) * weights.max() < weights

    def resample(self, count: int, seed: int | None = 0) -> Floats:
        """`count` rows of the samples, drawn with replacement from the updated density."""
        return _generator(seed).choice(self.samples, as_count(count, "count"), p=self.updated_weights)

    def __repr__(self) -> str:
        (size, parameters), outputs = self.samples.shape, self.qoi.shape[1]
        text = f"DensityProblem: {size} samples, {parameters} parameter(s), {outputs} output(s)"
        text += f"\n  {self.predictability}"
        if self.answerable:
            text += f"\n  KL divergence {self.kl_divergence:.4g}, effective samples {self.effective_size:.0f}"
        return text


def _names(labels: Labels | None) -> list[str] | None:
    return None if labels is None else [str(name) for name in labels.names]


def _titles(kind: str, names: list[str] | None, table: Floats) -> list[str]:
    return [f"{kind} {name}" for name in names or range(table.shape[1])]


def _generator(seed: int | None) -> np.random.Generator:
    """A stream apart from default_rng(seed), which may well have drawn the samples themselves."""
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
